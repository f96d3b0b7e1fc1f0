//! Runs one call of the C library on the engine, and counts it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use memlane::settings::Settings;
use memlane::telemetry::{Work, WorkCounter};
use memlane::{Attachment, ConnectOptions};
use memlane_engine::{EngineChoice, EngineKind, Op, Options, Outcome, Report};

use crate::{Call, Link, Operation, policy};

/// No call is cut into shorter pieces, whatever the gate says: between threads, or because it
/// overlaps itself.
const SHORTEST_PIECE: usize = 64 << 10;

pub struct Offloader {
    link: &'static Link,
    attachment: Attachment,
    /// A restrained call of this size or more writes around the cache.
    streams_from: AtomicUsize,
    /// Finding a counter takes a lock, which a restrained call must not.
    restrained: [WorkCounter; 4],
}

fn work(operation: Operation, engine: EngineKind, outcome: &str, size: Option<usize>) -> Work<'_> {
    Work {
        kind: "preload",
        service: "",
        operation: operation.name(),
        engine: engine.name(),
        outcome,
        size,
    }
}

impl Offloader {
    pub fn start(link: &'static Link) -> memlane::Result<Self> {
        let attachment = Attachment::open(&ConnectOptions::new())?;
        // This reads the cgroup's limits, which a restrained call must find done.
        attachment.engine().status();
        let counter =
            |operation| attachment.work(&work(operation, EngineKind::Cpu, "restrained", None));
        Ok(Self {
            link,
            streams_from: usize::MAX.into(),
            restrained: Operation::ALL.map(counter),
            attachment,
        })
    }

    fn settings(&self) -> Settings {
        let mut settings = self.attachment.settings();
        if self.link.offloads_everything {
            settings.offload_threshold.get_or_insert(0);
        }
        settings
    }

    pub fn follow_policy(&self) {
        let (engine, settings) = (self.attachment.engine(), self.settings());
        for (gate, size) in self.link.gates.iter().zip(policy::gates(engine, &settings)) {
            // A store would take the line from every thread that is copying.
            if gate.load(Relaxed) != size {
                gate.store(size, Relaxed);
            }
        }
        let streams_from = policy::streams_from(engine, &settings);
        self.streams_from.store(streams_from, Relaxed);
    }

    /// False if the C library should do it, in which case nothing has been written.
    ///
    /// # Safety
    /// The call's buffers are valid, as the C function demands.
    pub unsafe fn run(&self, call: &mut Call) -> bool {
        let (operation, size, started) = (call.operation, call.size, Instant::now());
        let options = if !call.restrained {
            let mut settings = self.settings();
            if size <= SHORTEST_PIECE {
                // A worker would wake to find nothing left.
                settings.copy_threads = Some(1);
            }
            settings.copy_options(self.attachment.engine(), size, true)
        } else if operation != Operation::Memcmp && size >= self.streams_from.load(Relaxed) {
            // On these terms the engine takes no lock and allocates nothing.
            Options {
                engine: EngineChoice::Cpu,
                threads: Some(1),
                ..Options::default()
            }
        } else {
            return false;
        };
        // SAFETY: the caller's promise.
        let report = unsafe {
            match operation {
                Operation::Memcpy | Operation::Memmove => self.copy(call, &options),
                Operation::Memset => Some(self.fill(call, &options)),
                Operation::Memcmp => self.compare(call, &options),
            }
        };
        let Some(report) = report else {
            return false;
        };
        let (bytes, time) = (size as u64, started.elapsed());
        if call.restrained {
            self.restrained[operation as usize].add(1, bytes, time);
        } else {
            let outcome = report.fallback.map_or("", |fallback| fallback.name());
            let work = work(operation, report.engine, outcome, Some(size));
            self.attachment.work(&work).add(1, bytes, time);
        }
        true
    }

    fn gate(&self, call: &Call) -> usize {
        self.link.gates[call.operation as usize].load(Relaxed)
    }

    /// # Safety
    /// As [`memlane_engine::Engine::run`].
    unsafe fn execute(&self, op: Op, options: &Options) -> Report {
        // SAFETY: the caller's promise.
        let result = unsafe { self.attachment.engine().run(&[op], options) };
        result.unwrap_or_else(|stalled| {
            // The program would reuse memory that a device may still write.
            eprintln!("memlane: {stalled}");
            std::process::abort()
        })
    }

    /// glibc's `memcpy` tolerates overlap, and programs rely on it, so both functions come here.
    unsafe fn copy(&self, call: &Call, options: &Options) -> Option<Report> {
        let (dst, src, size) = (call.first, call.second, call.size);
        let piece = dst.addr().abs_diff(src.addr()).min(size);
        if piece == 0 || (piece < size && piece < self.gate(call).max(SHORTEST_PIECE)) {
            return None;
        }
        let reports = (0..size).step_by(piece).map(|done| {
            let len = piece.min(size - done);
            let at = if dst.addr() < src.addr() {
                done
            } else {
                size - done - len
            };
            // SAFETY: the piece lies in both buffers, does not overlap itself, and overwrites only
            // what earlier pieces have read.
            unsafe {
                let (dst, src) = (dst.add(at), src.add(at));
                self.execute(Op::Copy { dst, src, len }, options)
            }
        });
        // The last piece can be too short to say how the call went.
        reports.reduce(|first, _| first)
    }

    unsafe fn fill(&self, call: &Call, options: &Options) -> Report {
        let (dst, pattern, len) = (call.first, u64::from_ne_bytes([call.fill; 8]), call.size);
        // SAFETY: the caller's promise.
        unsafe { self.execute(Op::Fill { dst, pattern, len }, options) }
    }

    /// The engine reads all that it is given, so the pieces start small and double.
    unsafe fn compare(&self, call: &mut Call, options: &Options) -> Option<Report> {
        let (mut first, smallest) = (None, self.gate(call).max(SHORTEST_PIECE));
        while call.same < call.size {
            let len = call.same.max(smallest).min(call.size - call.same);
            // SAFETY: the piece lies in both buffers.
            let report = unsafe {
                let (a, b) = (call.first.add(call.same), call.second.add(call.same));
                self.execute(Op::Compare { a, b, len }, options)
            };
            let outcome = report.outcomes[0];
            first.get_or_insert(report);
            if let Outcome::DiffersAt(at) = outcome {
                call.same += at;
                break;
            }
            call.same += len;
        }
        first
    }
}
