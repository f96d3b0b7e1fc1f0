//! Calibration's measurements, and the thresholds and crossovers drawn from them.
//!
//! The machine may be busy. So each figure is a low quantile of repeated copies, rivals take turns
//! so that noise hits both, and each threshold is clamped to a range in which no choice is bad.

mod fit;
mod gpu;

use std::cell::Cell;
use std::hint::black_box;
use std::time::{Duration, Instant};

use self::fit::fit;
use crate::calibration::Tuning;
use crate::device::{Device, DeviceError, Request};
use crate::gpu::Gpu;
use crate::limits::spare_memory;
use crate::{
    Buffer, Calibration, Engine, EngineChoice, EngineKind, Op, Options, Path, PathFit, Polling,
    Sample, Strategy,
};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// Each of the two buffers: large enough to overflow most last-level caches.
const SCRATCH: usize = 64 * MIB;
/// Nothing more is measured after this, and what is missing keeps its assumed figure.
const BUDGET: Duration = Duration::from_millis(1500);
/// Each device path's share of that. It is kept for the path, however slow the CPU's turn was.
const DEVICE_BUDGET: Duration = Duration::from_millis(200);
/// Repeats of one size stop at this time or this count.
const REPEATS: (Duration, usize) = (Duration::from_millis(20), 25);

pub(crate) fn calibrate(
    engine: &Engine,
    device: &dyn Device,
    gpu: &Gpu,
    tuning: &Tuning,
) -> Calibration {
    let started = Instant::now();
    let mut calibration = Calibration {
        fingerprint: engine.fingerprint(),
        ..Calibration::default()
    };
    calibration.sleep_overshoot_ns = sleep_overshoot_ns();
    let device_paths = device.paths();
    let reserved = device_paths.iter().map(|_| DEVICE_BUDGET).sum();
    if let Some(bench) = Bench::new(engine, started + BUDGET.saturating_sub(reserved)) {
        let crossover = bench
            .cache_crossover()
            .unwrap_or(calibration.cache_crossover_bytes);
        calibration.cache_crossover_bytes = crossover;
        calibration.paths = bench.cpu_paths(crossover);
        let cpu_cost = calibration
            .fit(Path::Cached)
            .map_or(0.03, |fit| fit.ns_per_byte);
        let mut bench = Some(bench);
        for path in device_paths {
            calibration
                .paths
                .extend(device_path(&mut bench, device, path, tuning, cpu_cost));
        }
        if let Some((path, fit)) = bench.and_then(|bench| gpu::calibrate(bench, gpu, tuning)) {
            calibration.paths.push(path);
            calibration.gpu = Some(fit);
        }
    }
    calibration.elapsed_ms = started.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
    calibration
}

/// The processor's model, as far as the kernel tells it. A VM may give all of them one name.
pub(crate) fn processor() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name: &str| {
        let mut fields = info.lines().filter_map(|line| line.split_once(':'));
        fields
            .find(|(key, _)| key.trim() == name)
            .map(|(_, value)| value.trim())
    };
    let numbers = ["cpu family", "model", "CPU implementer", "CPU part"];
    let numbers: Vec<&str> = numbers.into_iter().filter_map(field).collect();
    format!(
        "{} ({})",
        field("model name").unwrap_or(std::env::consts::ARCH),
        numbers.join("/")
    )
}

fn sleep_overshoot_ns() -> u64 {
    const NAP: Duration = Duration::from_micros(100);
    let mut late: [Duration; 15] = std::array::from_fn(|_| {
        let started = Instant::now();
        std::thread::sleep(NAP);
        started.elapsed().saturating_sub(NAP)
    });
    late.sort_unstable();
    // A waiter polls for this long, so a loaded machine must not make it large.
    late[late.len() / 2]
        .as_nanos()
        .min(200_000)
        .try_into()
        .unwrap_or_default()
}

/// Fits one device path. Leaves `bench` empty if the device stalls, since it keeps the buffers.
fn device_path(
    bench: &mut Option<Bench>,
    device: &dyn Device,
    path: Path,
    tuning: &Tuning,
    cpu_cost: f64,
) -> Option<PathFit> {
    let polling = Polling {
        strategy: Strategy::Spin,
        ..Polling::default()
    };
    let request = Request {
        inject: false,
        path: Some(path),
        polling,
        tuning,
    };
    bench.as_mut()?.deadline = Instant::now() + DEVICE_BUDGET;
    let stalled = Cell::new(false);
    let copy = |op: &Op| {
        if stalled.get() {
            return false;
        }
        // SAFETY: the buffers outlive the call, and are leaked after a stall.
        let result = unsafe { device.execute(std::slice::from_ref(op), &request, &mut Vec::new()) };
        stalled.set(matches!(result, Err(DeviceError::Stalled(_))));
        result.is_ok()
    };
    let samples = bench.as_ref()?.samples(sizes(4 * KIB, 4 * MIB, 4), &copy);
    if stalled.get() {
        std::mem::forget(bench.take());
    }
    let mut fit = fit(device.kind(), path, samples)?;
    // Offloading frees the CPU once a copy would take it longer than a round trip to the device.
    let worthwhile = |&bytes: &usize| cpu_cost * bytes as f64 >= fit.fixed_ns;
    fit.threshold_bytes = sizes(Tuning::MIN_THRESHOLD, MIB, 2)
        .find(worthwhile)
        .unwrap_or(MIB);
    Some(fit)
}

fn sizes(from: usize, to: usize, factor: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(from), move |size| Some(size * factor))
        .take_while(move |&size| size <= to)
}

/// Whether repeats of a copy use the same addresses, or move through the buffers.
#[derive(Clone, Copy, PartialEq)]
enum Data {
    Warm,
    Cold,
}

/// Runs one copy, and says whether its time counts. A copy that a device declined, or finished
/// only after a page fault, does not.
type Copier<'a> = &'a dyn Fn(&Op) -> bool;

struct Bench<'a> {
    engine: &'a Engine,
    src: Buffer,
    dst: Buffer,
    offset: Cell<usize>,
    deadline: Instant,
}

impl<'a> Bench<'a> {
    fn new(engine: &'a Engine, deadline: Instant) -> Option<Self> {
        let len = SCRATCH.min(spare_memory().map_or(SCRATCH, |spare| spare / 4)) / MIB * MIB;
        let (mut src, mut dst) = (Buffer::new(len).ok()?, Buffer::new(len).ok()?);
        src.fill(1);
        dst.fill(2);
        Some(Self {
            engine,
            src,
            dst,
            offset: Cell::new(0),
            deadline,
        })
    }

    fn cpu(&self, threads: Option<usize>, inject: bool) -> impl Fn(&Op) -> bool {
        let options = Options {
            engine: EngineChoice::Cpu,
            threads,
            threshold: Some(0),
            inject,
            ..Options::default()
        };
        // SAFETY: `time` passes copies within the buffers.
        move |op| unsafe { self.engine.run(std::slice::from_ref(op), &options) }.is_ok()
    }

    /// The lower quartile of each rival's times for a copy of `len`, in nanoseconds.
    fn time<const N: usize>(
        &self,
        len: usize,
        data: Data,
        rivals: [Copier; N],
    ) -> Option<[f64; N]> {
        let started = Instant::now();
        let mut times = [const { Vec::new() }; N];
        for round in 0..REPEATS.1 {
            if round >= 3 && started.elapsed() > REPEATS.0 {
                break;
            }
            for (copy, times) in rivals.iter().zip(&mut times) {
                if len > self.src.len() || Instant::now() > self.deadline {
                    return None;
                }
                let op = self.next_copy(len, data);
                // The rival has just left the cache in its own favourite state.
                if data == Data::Warm {
                    copy(&op);
                }
                let before = Instant::now();
                if copy(&op) {
                    times.push(before.elapsed());
                }
            }
        }
        times.iter().all(|times| !times.is_empty()).then(|| {
            times.map(|mut times| {
                times.sort_unstable();
                times[times.len() / 4].as_nanos().max(1) as f64
            })
        })
    }

    fn next_copy(&self, len: usize, data: Data) -> Op {
        let at =
            Some(self.offset.get()).filter(|at| data == Data::Cold && at + len <= self.src.len());
        let at = at.unwrap_or(0);
        self.offset.set(at + len);
        Op::Copy {
            dst: self.dst.at(at),
            src: self.src.at(at),
            len,
        }
    }

    /// Times each size on data that is not in the cache, where cost is linear in size.
    fn samples(&self, sizes: impl Iterator<Item = usize>, copy: Copier) -> Vec<Sample> {
        sizes
            .map_while(|bytes| {
                Some(Sample {
                    bytes,
                    ns: self.time(bytes, Data::Cold, [copy])?[0],
                })
            })
            .collect()
    }

    /// Caching a copy is for its reader's sake, so the time includes reading the destination.
    fn cache_crossover(&self) -> Option<usize> {
        let [cached, streaming] = [true, false].map(|inject| {
            let copy = self.cpu(Some(1), inject);
            move |op: &Op| {
                let copied = copy(op);
                black_box(
                    self.dst[..op.bytes()]
                        .iter()
                        .step_by(64)
                        .fold(0, |all, byte| all | byte),
                );
                copied
            }
        });
        // Within the cache the win is large, so a narrow one is noise. A loss gets a second try.
        let wins = |len| {
            let [cached, streaming] = self.time(len, Data::Warm, [&cached, &streaming])?;
            Some(cached * 1.2 < streaming)
        };
        let (mut largest_win, mut len) = (MIB, 2 * MIB);
        while wins(len)? || wins(len)? {
            (largest_win, len) = (len, 2 * len);
            if len > self.src.len() / 2 {
                break;
            }
        }
        // Halfway to the first loss, so that a round payload and its header fall on one side.
        Some(largest_win + largest_win / 2)
    }

    fn cpu_paths(&self, crossover: usize) -> Vec<PathFit> {
        let cpu = |path, samples| fit(EngineKind::Cpu, path, samples);
        let cached = self.samples(sizes(64 * KIB, 16 * MIB, 4), &self.cpu(Some(1), true));
        let streaming = self.samples(sizes(64 * KIB, SCRATCH, 4), &self.cpu(Some(1), false));
        let mut fits: Vec<PathFit> = cpu(Path::Cached, cached)
            .into_iter()
            .chain(cpu(Path::Streaming, streaming))
            .collect();
        if self.engine.threads(None) > 1 {
            let shared = self.samples(sizes(2 * MIB, SCRATCH, 2), &self.cpu(None, false));
            let threshold_bytes = self.worker_threshold(crossover);
            fits.extend(cpu(Path::Workers, shared).map(|fit| PathFit {
                threshold_bytes,
                ..fit
            }));
        }
        fits
    }

    /// The smallest size at which waking workers clearly pays. Never so small that a wake-up could
    /// outlast the copy, nor so large that a busy moment switches the workers off.
    fn worker_threshold(&self, crossover: usize) -> usize {
        let pays = |&len: &usize| {
            let (alone, shared) = (
                self.cpu(Some(1), len <= crossover),
                self.cpu(None, len <= crossover),
            );
            self.time(len, Data::Warm, [&alone, &shared])
                .is_some_and(|[alone, shared]| shared * 1.25 < alone)
        };
        sizes(2 * MIB, 4 * MIB, 2).find(pays).unwrap_or(8 * MIB)
    }
}
