//! What building and submitting a descriptor costs the submitting thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::burst::Burst;
use super::config::DsaConfig;
use super::cutter::Cutter;
use super::driver::Dsa;
use super::pages::MEMBERS;
use super::queue::{Queue, Session};
use crate::device::Device;
use crate::wait::Wait;
use crate::{EngineKind, Op, Path, Polling};

const ROUNDS: usize = 501;
const COPY_BYTES: u32 = 64;

/// Median times for one descriptor. Waiting for it is not included.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SubmissionCost {
    /// On `dsa-model`, `submit_ns` is the cost of waking the model, not of an instruction.
    pub engine: EngineKind,
    /// The submission path.
    pub path: Path,
    /// How many descriptors were built and submitted together.
    pub descriptors: usize,
    /// Whether they went as one batch descriptor.
    pub batched: bool,
    /// Cutting it from its operation and storing it with a cleared record, in nanoseconds.
    pub build_ns: f64,
    /// Handing it to the queue, in nanoseconds.
    pub submit_ns: f64,
}

/// Measures each path that `config` can use, for one descriptor and for as many as a queue takes
/// together. Empty without a healthy queue.
pub fn submission_costs(config: DsaConfig) -> Vec<SubmissionCost> {
    let dsa = Dsa::new(config);
    let mut costs = Vec::new();
    for path in dsa.paths() {
        let found = dsa
            .queues()
            .find_map(|queue| Some((queue, queue.session(Some(path))?)));
        let Some((queue, session)) = found else {
            continue;
        };
        let most = if session.route.batches {
            session.limits.max_batch
        } else {
            session.limits.depth
        };
        for count in [1, MEMBERS.min(most as usize)] {
            costs.extend(measure(dsa.kind(), queue, session, count));
        }
    }
    costs
}

fn measure(
    engine: EngineKind,
    queue: &Arc<Queue>,
    session: Session,
    count: usize,
) -> Option<SubmissionCost> {
    let len = COPY_BYTES as usize;
    // Leaked on failure, when the device may still write it.
    let mut memory = std::mem::ManuallyDrop::new(vec![1_u8; (count + 1) * len]);
    let src = memory.as_mut_ptr();
    let ops: Vec<_> = (1..=count)
        .map(|at| Op::Copy {
            dst: src.wrapping_add(at * len),
            src,
            len,
        })
        .collect();
    let mut burst = Burst::new(queue, session)?;
    let (mut clock, mut build, mut submit) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let before = Instant::now();
        let started = Instant::now();
        let mut cutter = Cutter::new(&ops, 0);
        while let Some((descriptor, tag)) = cutter.cut(COPY_BYTES) {
            // SAFETY: `memory` is freed only once every round has settled.
            unsafe { burst.push(descriptor, tag) };
        }
        let built = Instant::now();
        burst
            .advance(|_| Wait::begin(&Polling::default(), Duration::ZERO, Duration::ZERO))
            .ok()?;
        submit.push(built.elapsed());
        build.push(built - started);
        clock.push(started - before);
        burst.run().ok()?;
    }
    drop(std::mem::ManuallyDrop::into_inner(memory));
    let [clock, build, submit] =
        [clock, build, submit].map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1);
    let each = |time: Duration| time.saturating_sub(clock).as_secs_f64() * 1e9 / count as f64;
    Some(SubmissionCost {
        engine,
        path: session.route.path,
        descriptors: count,
        batched: session.route.batches && count > 1,
        build_ns: each(build),
        submit_ns: each(submit),
    })
}
