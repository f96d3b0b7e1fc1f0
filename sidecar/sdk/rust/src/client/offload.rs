//! Requests whose copy runs on the engine while the caller goes on.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use memlane_engine::{Op, Options};

use super::call::Call;
use super::calls::{Key, NewCall};
use super::core::{Core, Prepared};
use crate::process::lock;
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
    pub(super) unanswered: Arc<AtomicUsize>,
    /// `None` while the engine has none of this pipeline's copies; else those that wait behind them.
    waiting: Mutex<Option<VecDeque<Job>>>,
}

/// Starts a call without waiting for its copy or its answer.
pub(super) fn submit(
    core: &Arc<Core>,
    operation: &str,
    payload: Payload<'static>,
    options: &CallOptions<'_>,
    window: Option<&Arc<Window>>,
) -> Result<Call> {
    let (engine, settings) = (
        core.session.engine(),
        core.session.settings().overridden(options.overrides()),
    );
    let prepared = core.prepare(operation, &payload, options)?;
    let counter = window.map(|window| Arc::clone(&window.unanswered));
    let deadline = options.patience.deadline;
    let offloaded = |len| engine.offloads(len, &settings.copy_options(engine, len, false));

    let key = match prepared {
        Prepared {
            message,
            in_place,
            copies: Some((ops, len)),
        } if offloaded(len) => {
            let alone =
                window.is_none() && core.hub.peek(|state| state.role.is_alone(&state.links));
            let call = NewCall {
                message,
                in_place,
                copying: Some(payload.addresses()),
                window: counter,
            };
            let key = core.start(call, deadline)?;
            let job = Job {
                key,
                ops,
                len,
                options: settings.copy_options(engine, len, alone),
                payload,
            };
            let now = match window {
                Some(window) => window.hold(job),
                None => Some(job),
            };
            if let Some(job) = now {
                run(core, vec![job], window.cloned());
            }
            key
        }
        prepared => {
            // SAFETY: `payload` is alive until this function returns.
            let call = unsafe { core.copy_now(prepared, &settings, false)? };
            core.start(
                NewCall {
                    window: counter,
                    ..call
                },
                deadline,
            )?
        }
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

fn run(core: &Arc<Core>, mut batch: Vec<Job>, window: Option<Arc<Window>>) {
    let options = batch[0].options;
    let ops = batch
        .iter_mut()
        .flat_map(|job| std::mem::take(&mut job.ops))
        .collect();
    let done = {
        let core = Arc::clone(core);
        move |report: Result<_, _>| {
            let report = report.map_err(crate::transport::stalled);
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
            core.hub
                .update(|state| keys.iter().for_each(|key| state.role.copied(*key, &report)));
        }
    };
    // SAFETY: `done` keeps the sources alive, and each call's slot keeps its block until `copied`.
    unsafe { core.session.engine().submit(ops, &options, Box::new(done)) };
}

impl Window {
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
