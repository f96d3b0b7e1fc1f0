//! Requests whose copy runs on the engine while the caller goes on.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use memlane_engine::{Op, Options};

use super::call::Call;
use super::calls::{Key, NewCall};
use super::core::{Core, Prepared};
use crate::process::lock;
use crate::settings::Mode;
use crate::telemetry::Stopwatch;
use crate::{CallOptions, Payload, Result};

/// A batch stops growing here. Its calls are all sent at its end, so a larger one would only delay them.
const BATCH_BYTES: usize = 8 << 20;

/// One call's copy.
struct Job {
    key: Key,
    ops: Vec<Op>,
    len: usize,
    options: Options,
    /// Keeps the source alive.
    payload: Payload<'static>,
}

/// What the calls of one pipeline share.
#[derive(Default)]
pub(super) struct Window {
    unanswered: AtomicUsize,
    /// `None` while the engine has none of this pipeline's copies; else those that wait behind them.
    waiting: Mutex<Option<VecDeque<Job>>>,
}

/// One unanswered call's place in a window.
pub(super) struct Seat(pub(super) Arc<Window>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.unanswered.fetch_sub(1, Relaxed);
    }
}

/// Starts a call without waiting for its copy or its answer.
pub(super) fn submit(
    core: &Arc<Core>,
    operation: &str,
    payload: Payload<'static>,
    options: &CallOptions<'_>,
    seat: Option<Seat>,
) -> Result<Call> {
    let short =
        (seat.is_none()).then(|| core.start_short(operation, &payload, options, Mode::Async));
    let key = match short.flatten() {
        Some(key) => key,
        None => start(core, operation, payload, options, seat)?,
    };
    let call = Call::new(core, key);
    if core
        .hub
        .update_quietly(|state| state.role.is_congested(&state.links))
    {
        // Without the thread, the queue still moves whenever the caller waits.
        let _ = core.watcher.rouse(&core.hub);
    }
    Ok(call)
}

#[inline(never)]
fn start(
    core: &Arc<Core>,
    operation: &str,
    payload: Payload<'static>,
    options: &CallOptions<'_>,
    seat: Option<Seat>,
) -> Result<Key> {
    let (engine, settings) = (
        core.session.engine(),
        core.session.settings().overridden(options.overrides()),
    );
    let mode = seat.as_ref().map_or(Mode::Async, |_| Mode::Pipelined);
    let mut prepared = core.prepare(operation, &payload, options, mode)?;
    let window = seat.as_ref().map(|seat| Arc::clone(&seat.0));
    prepared.call.seat = seat;
    let deadline = options.patience.deadline;
    let offloaded = |len| engine.offloads(len, &settings.copy_options(engine, len, false));

    Ok(match prepared {
        Prepared {
            streams: true,
            copies: Some((_, len)),
            ..
        } => {
            let options = settings.copy_options(engine, len, window.is_none());
            if offloaded(len) {
                core.stream_later(prepared, payload, options, deadline)?
            } else {
                core.stream_now(prepared, &payload, options, deadline)?
            }
        }
        Prepared {
            call,
            copies: Some((ops, len)),
            ..
        } if offloaded(len) => {
            let alone =
                window.is_none() && core.hub.peek(|state| state.role.is_alone(&state.links));
            let call = NewCall {
                copying: Some(payload.addresses()),
                ..call
            };
            let key = core.start(call, deadline)?;
            let job = Job {
                key,
                ops,
                len,
                options: settings.copy_options(engine, len, alone),
                payload,
            };
            let now = match &window {
                Some(window) => window.hold(job),
                None => Some(job),
            };
            if let Some(job) = now {
                run(core, vec![job], window);
            }
            key
        }
        prepared => {
            // SAFETY: `payload` is alive until this function returns.
            let call = unsafe { core.copy_now(prepared, &settings, false)? };
            core.start(call, deadline)?
        }
    })
}

fn run(core: &Arc<Core>, mut batch: Vec<Job>, window: Option<Arc<Window>>) {
    let options = batch[0].options;
    let ops: Vec<_> = batch
        .iter_mut()
        .flat_map(|job| std::mem::take(&mut job.ops))
        .collect();
    let stopwatch = Stopwatch::start(&ops, &options);
    let done = {
        let core = Arc::clone(core);
        move |report: Result<_, _>| {
            let report = report.map_err(crate::transport::stalled);
            let time = stopwatch.stop(core.session.engine(), &report);
            if let Some(next) = window.as_ref().and_then(|window| window.next_batch()) {
                run(&core, next, window);
            }
            let (keys, payloads): (Vec<_>, Vec<_>) =
                batch.into_iter().map(|job| (job.key, job.payload)).unzip();
            // Sources are let go before anyone hears that they are reusable; a stalled device keeps them.
            if report.is_ok() {
                drop(payloads)
            } else {
                std::mem::forget(payloads)
            }
            core.hub.update(|state| {
                keys.iter()
                    .for_each(|key| state.role.copied(*key, &report, time))
            });
        }
    };
    // SAFETY: `done` keeps the sources alive, and each call's slot keeps its block until `copied`.
    unsafe { core.session.engine().submit(ops, &options, Box::new(done)) };
}

impl Window {
    /// A place for one more call, if fewer than `depth` are unanswered.
    pub(super) fn seat(self: &Arc<Self>, depth: usize) -> Option<Seat> {
        let one_more = |unanswered| (unanswered < depth).then_some(unanswered + 1);
        self.unanswered
            .fetch_update(Relaxed, Relaxed, one_more)
            .ok()
            .map(|_| Seat(Arc::clone(self)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unanswered.load(Relaxed) == 0
    }

    /// Keeps `job` for the next batch if the engine is busy with this pipeline, or gives it back to run now.
    fn hold(&self, job: Job) -> Option<Job> {
        let mut waiting = lock(&self.waiting);
        if let Some(waiting) = waiting.as_mut() {
            waiting.push_back(job);
            return None;
        }
        *waiting = Some(VecDeque::new());
        Some(job)
    }

    fn next_batch(&self) -> Option<Vec<Job>> {
        let mut guard = lock(&self.waiting);
        let Some((first, waiting)) = guard
            .as_mut()
            .and_then(|waiting| Some((waiting.pop_front()?, waiting)))
        else {
            *guard = None;
            return None;
        };
        let mut len = first.len;
        let fits = |job: &&Job| {
            len += job.len;
            job.options == first.options && len <= BATCH_BYTES
        };
        let more = waiting.iter().take_while(fits).count();
        Some(
            std::iter::once(first)
                .chain(waiting.drain(..more))
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn job(key: Key, len: usize, inject: bool) -> Job {
        Job {
            key,
            ops: Vec::new(),
            len,
            options: Options {
                inject,
                ..Options::default()
            },
            payload: ().into(),
        }
    }

    #[test]
    fn copies_that_queue_behind_another_go_as_one_batch_while_they_are_alike_and_small() {
        let window = Window::default();
        assert!(window.hold(job(0, MIB, false)).is_some());
        let waiting = [
            (MIB, false),
            (MIB, false),
            (MIB, false),
            (MIB, true),
            (BATCH_BYTES, true),
        ];
        for (key, (len, inject)) in (1..).zip(waiting) {
            assert!(window.hold(job(key, len, inject)).is_none());
        }

        let keys = |batch: Vec<Job>| batch.iter().map(|job| job.key).collect::<Vec<_>>();
        let batches: Vec<_> = std::iter::from_fn(|| window.next_batch())
            .map(keys)
            .collect();
        assert_eq!(batches, [vec![1, 2, 3], vec![4], vec![5]]);
        assert!(window.hold(job(6, MIB, false)).is_some());
    }
}
