//! A batch of operations, cut into spans that threads run in any order.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::calibration::Tuning;
use crate::cpu::Writer;
use crate::cpu::gather::Plan;
use crate::device::{Device, DeviceError, Request};
use crate::pool::lock;
use crate::{EngineKind, Error, Fallback, Op, Outcome, Polling, Report};

/// The most that a thread claims at once, which bounds how long another tenant waits for it.
const CPU_SPAN: usize = 1 << 20;
/// Spans shrink to this near a job's end, so that threads finish together.
const CPU_LAST_SPAN: usize = 64 << 10;
/// Large enough to keep several devices busy through one sleep.
const DEVICE_SPAN: usize = 32 << 20;

/// One operation, measured in units that can be run apart.
enum Task {
    /// Anything but a strided gather. A unit is a byte, or an element whose bytes are swapped.
    Linear(Op),
    Strided(Plan),
}

impl Task {
    fn new(op: &Op) -> Self {
        match *op {
            Op::Gather {
                dst,
                src,
                item,
                ref dims,
            } if op.bytes() > 0 => {
                let plan = Plan::new(dst, src, item, dims);
                plan.as_copy().map_or(Self::Strided(plan), Self::Linear)
            }
            _ => Self::Linear(op.clone()),
        }
    }

    /// The number of units, and the bytes in each.
    fn size(&self) -> (usize, usize) {
        match self {
            Self::Linear(op) => (op.bytes() / op.grain(), op.grain()),
            Self::Strided(plan) => (plan.units(), plan.unit_bytes()),
        }
    }
}

/// A place in a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursor {
    task: usize,
    unit: usize,
    /// The bytes before this place.
    bytes: usize,
}

/// The part of a job that one thread has claimed. It may cover many small operations.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    from: Cursor,
    to: Cursor,
}

impl Span {
    pub fn bytes(&self) -> usize {
        self.to.bytes - self.from.bytes
    }
}

/// A device, and what a job needs to use it from any thread.
pub(crate) struct Offload {
    pub device: Arc<dyn Device>,
    pub tuning: Arc<Tuning>,
    pub inject: bool,
    pub polling: Polling,
}

/// The outcome of part of an operation.
struct Partial {
    task: usize,
    bytes: Range<usize>,
    outcome: Outcome,
}

#[derive(Default)]
struct Progress {
    partials: Vec<Partial>,
    fallback: Option<Fallback>,
    device_injected: bool,
    stalled: Option<String>,
}

pub(crate) struct Job {
    tasks: Vec<Task>,
    bytes: usize,
    writer: Writer,
    cpu_threads: usize,
    offload: Option<Offload>,
    /// Cleared when the device declines a span. The rest of the job then runs on the CPU.
    on_device: AtomicBool,
    progress: Mutex<Progress>,
}

impl Job {
    /// A job for `route`'s device, or else for the CPU, with the reason if that is a fallback.
    pub fn new(
        ops: &[Op],
        writer: Writer,
        cpu_threads: usize,
        route: Result<Offload, Option<Fallback>>,
    ) -> Self {
        let tasks: Vec<Task> = ops.iter().map(Task::new).collect();
        let (mut bytes, mut strided) = (0, 0);
        for task in &tasks {
            let (units, unit_bytes) = task.size();
            bytes += units * unit_bytes;
            strided += if matches!(task, Task::Strided(_)) {
                units * unit_bytes
            } else {
                0
            };
        }
        let (offload, fallback) = match route {
            Ok(_) if strided > bytes / 2 => (None, Some(Fallback::Strided)),
            Ok(offload) => (Some(offload), None),
            Err(fallback) => (None, fallback),
        };
        let on_device = AtomicBool::new(offload.is_some());
        let progress = Mutex::new(Progress {
            fallback,
            ..Progress::default()
        });
        Self {
            tasks,
            bytes,
            writer,
            cpu_threads,
            offload,
            on_device,
            progress,
        }
    }

    pub fn on_device(&self) -> bool {
        self.on_device.load(Relaxed)
    }

    /// How many threads may work on the job at once.
    pub fn threads(&self) -> usize {
        if self.on_device() {
            1
        } else {
            self.cpu_threads
        }
    }

    /// Cuts the span that starts at `cursor`, and moves the cursor past it.
    pub fn claim(&self, cursor: &mut Cursor) -> Span {
        let from = *cursor;
        let size = if self.on_device() {
            DEVICE_SPAN
        } else if self.cpu_threads == 1 {
            CPU_SPAN
        } else {
            let share = (self.bytes - from.bytes) / (2 * self.cpu_threads);
            share
                .next_multiple_of(CPU_LAST_SPAN)
                .clamp(CPU_LAST_SPAN, CPU_SPAN)
        };
        while let Some(task) = self.tasks.get(cursor.task) {
            let (units, unit_bytes) = task.size();
            let room = size.saturating_sub(cursor.bytes - from.bytes);
            let taken = (units - cursor.unit).min(room.div_ceil(unit_bytes));
            cursor.unit += taken;
            cursor.bytes += taken * unit_bytes;
            if cursor.unit < units {
                break;
            }
            (cursor.task, cursor.unit) = (cursor.task + 1, 0);
        }
        Span { from, to: *cursor }
    }

    /// Whether `cursor` has passed the last operation.
    pub fn ends_at(&self, cursor: Cursor) -> bool {
        cursor.task == self.tasks.len()
    }

    /// Each task that `span` covers part of, with its index and the part covered: in bytes if it is
    /// linear, and else in units.
    fn pieces(&self, span: Span) -> impl Iterator<Item = (usize, &Task, Range<usize>)> {
        let tasks = self
            .tasks
            .iter()
            .enumerate()
            .take(span.to.task + 1)
            .skip(span.from.task);
        tasks.filter_map(move |(index, task)| {
            let start = if index == span.from.task {
                span.from.unit
            } else {
                0
            };
            let end = if index == span.to.task {
                span.to.unit
            } else {
                task.size().0
            };
            let scale = match task {
                Task::Linear(op) => op.grain(),
                Task::Strided(_) => 1,
            };
            (start < end).then_some((index, task, start * scale..end * scale))
        })
    }

    /// # Safety
    /// As [`crate::Engine::run`], and no span is run twice.
    pub unsafe fn execute(&self, span: Span) {
        let offload = self.offload.as_ref().filter(|_| self.on_device());
        // SAFETY: the caller's promise.
        let offloaded = offload.is_some_and(|offload| unsafe { self.offload_span(offload, span) });
        for (index, task, units) in self.pieces(span) {
            match task {
                // SAFETY: the caller's promise, for part of the operation.
                Task::Strided(plan) => unsafe { plan.execute(units, self.writer) },
                Task::Linear(_) if offloaded => {}
                Task::Linear(op) => {
                    // SAFETY: as above.
                    if let Some(outcome) = unsafe { self.writer.execute(&op.part(units.clone())) } {
                        lock(&self.progress).partials.push(Partial {
                            task: index,
                            bytes: units,
                            outcome,
                        });
                    }
                }
            }
        }
        self.writer.fence();
    }

    /// Gives the linear part of `span` to the device. Returns false if the CPU has to do it.
    unsafe fn offload_span(&self, offload: &Offload, span: Span) -> bool {
        let linear = || {
            self.pieces(span)
                .filter_map(|(index, task, bytes)| match task {
                    Task::Linear(op) => Some((index, op, bytes)),
                    Task::Strided(_) => None,
                })
        };
        let ops: Vec<Op> = linear().map(|(_, op, bytes)| op.part(bytes)).collect();
        if ops.is_empty() || lock(&self.progress).stalled.is_some() {
            return true;
        }
        let Offload {
            device,
            tuning,
            inject,
            polling,
        } = offload;
        let request = Request {
            inject: *inject,
            path: None,
            polling: *polling,
            tuning,
        };
        let mut outcomes = Vec::new();
        // SAFETY: the caller's promise, for parts of the operations.
        let result = unsafe { device.execute(&ops, &request, &mut outcomes) };
        let mut progress = lock(&self.progress);
        match result {
            Ok(injected) => {
                progress.device_injected = injected;
                let yielding = linear().filter(|(_, op, _)| op.initial_outcome().is_some());
                let partials = yielding.zip(outcomes);
                progress
                    .partials
                    .extend(partials.map(|((task, _, bytes), outcome)| Partial {
                        task,
                        bytes,
                        outcome,
                    }));
            }
            Err(DeviceError::Stalled(cause)) => progress.stalled = Some(cause),
            Err(DeviceError::Declined(fallback)) => {
                progress.fallback = Some(fallback);
                self.on_device.store(false, Relaxed);
            }
        }
        self.on_device()
    }

    /// The result, once every span has run.
    pub fn finish(&self) -> Result<Report, Error> {
        let progress = std::mem::take(&mut *lock(&self.progress));
        if let Some(cause) = progress.stalled {
            return Err(Error::Stalled(cause));
        }
        let (engine, injected) = match &self.offload {
            Some(offload) if self.on_device() => (offload.device.kind(), progress.device_injected),
            _ => (EngineKind::Cpu, self.writer.injects()),
        };
        let outcomes = self.join(progress.partials);
        Ok(Report {
            engine,
            threads: self.threads(),
            injected,
            fallback: progress.fallback,
            outcomes,
        })
    }

    /// Joins the outcomes of parts into one for each operation.
    fn join(&self, mut partials: Vec<Partial>) -> Vec<Outcome> {
        partials.sort_unstable_by_key(|partial| (partial.task, partial.bytes.start));
        let mut partials = partials.into_iter().peekable();
        let joined = self.tasks.iter().enumerate().filter_map(|(index, task)| {
            let Task::Linear(op) = task else { return None };
            let mut whole = op.initial_outcome()?;
            while let Some(Partial { bytes, outcome, .. }) =
                partials.next_if(|partial| partial.task == index)
            {
                whole = whole.then(outcome, bytes);
            }
            Some(whole)
        });
        joined.collect()
    }
}
