//! What `memlane status` and `memlane check` say about DSA.

use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::config::Split;
use super::descriptor::Status;
use super::problem::Problem;
use super::queue::Queue;
use super::sysfs::Limits;
use crate::{EngineKind, Path};

/// A process's DSA queues.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct DsaStatus {
    /// `dsa`, or `dsa-model` when the queues are simulated.
    pub engine: EngineKind,
    /// Whether DSA is meant to work in this process. False on a node that simply has none.
    pub expected: bool,
    /// How a large job is spread over devices.
    pub split: Split,
    /// Why no queue is usable. Absent while one is.
    pub problem: Option<Problem>,
    /// Every queue that was found or named, in use or not.
    pub queues: Vec<QueueStatus>,
}

/// Whether a queue takes work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(rename = "DsaQueueState"))]
#[serde(rename_all = "lowercase")]
pub enum QueueState {
    /// It opened, and completed a no-op.
    Healthy,
    /// It is disabled, or not this process's to use.
    Skipped,
    /// It should work and does not. It is tried again later.
    Failed,
    /// It failed and did not drain, so its jobs' buffers are quarantined.
    Stalled,
}

/// One work queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(rename = "DsaQueueStatus"))]
#[serde(rename_all = "camelCase")]
pub struct QueueStatus {
    /// Such as `wq0.1`.
    pub name: String,
    /// Such as `dsa0`.
    pub device: String,
    /// The device's NUMA node, if the firmware names one.
    pub numa_node: Option<u32>,
    /// Whether it takes work.
    pub state: QueueState,
    /// Why it takes none.
    pub problem: Option<Problem>,
    /// What sysfs said when the queue was last seen enabled.
    pub limits: Option<Limits>,
    /// How descriptors reach a healthy queue.
    pub path: Option<Path>,
    /// Whether that path takes batch descriptors.
    pub batches: bool,
    /// Why the portal could not be mapped, which leaves `write()`.
    pub portal_refused: Option<String>,
    /// How often the queue has been closed for a failure.
    pub failures: u64,
    /// The latest such failure, even if the queue has recovered.
    pub last_failure: Option<Problem>,
    /// Descriptors submitted, alone or as members of a batch.
    pub descriptors: u64,
    /// Batch descriptors submitted.
    pub batch_descriptors: u64,
    /// Bytes that the device has processed.
    pub bytes: u64,
    /// Descriptors that stopped at a missing page.
    pub page_faults: u64,
    /// Submissions that found too little room.
    pub queue_full: u64,
    /// Descriptors that failed for another reason.
    pub errors: u64,
    /// The latest of those: its raw status and what that means.
    pub last_error: Option<String>,
}

impl QueueStatus {
    pub(super) fn of(queue: &Queue, numa_node: Option<u32>) -> Self {
        let history = queue.health.history().clone();
        let stalled = history
            .draining_since
            .is_some_and(|since| since.elapsed() >= queue.config.drain_timeout);
        let (state, problem) = match history.problem {
            None => (QueueState::Healthy, None),
            Some(cause) if stalled => (QueueState::Stalled, Some(Problem::stalled(&cause))),
            problem if queue.health.is_expected() => (QueueState::Failed, problem),
            problem => (QueueState::Skipped, problem),
        };
        let route = history
            .routes
            .first()
            .filter(|_| state == QueueState::Healthy);
        let counters = &queue.counters;
        let last_error = counters.last_error.load(Relaxed);
        Self {
            name: queue.name.to_string(),
            device: queue.name.device_name(),
            numa_node,
            state,
            problem,
            limits: history.limits,
            path: route.map(|route| route.path),
            batches: route.is_some_and(|route| route.batches),
            portal_refused: history.portal_refused,
            failures: history.failures,
            last_failure: history.last_failure,
            descriptors: counters.descriptors.load(Relaxed),
            batch_descriptors: counters.batches.load(Relaxed),
            bytes: counters.bytes.load(Relaxed),
            page_faults: counters.page_faults.load(Relaxed),
            queue_full: counters.full.load(Relaxed),
            errors: counters.errors.load(Relaxed),
            last_error: (last_error != 0).then(|| format!("{:?}", Status(last_error))),
        }
    }
}

/// The problem that best explains why none of `queues` is usable.
pub(super) fn summary(queues: &[QueueStatus]) -> Option<Problem> {
    if queues
        .iter()
        .any(|queue| queue.state == QueueState::Healthy)
    {
        return None;
    }
    // A broken queue says more than a skipped one, and an enabled one more than a disabled one.
    let telling = queues
        .iter()
        .min_by_key(|queue| (queue.state == QueueState::Skipped, queue.limits.is_none()));
    Some(Problem::no_usable_queue(telling.and_then(|queue| {
        Some((&*queue.name, queue.problem.as_ref()?))
    })))
}
