//! What an engine says about itself.

use serde::{Deserialize, Serialize};

use crate::dsa::DsaStatus;
use crate::{EngineKind, GpuStatus, Kernel, WaitInstruction};

/// What an engine has to work with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct EngineStatus {
    /// The engine that `auto` gives a large copy to.
    pub auto: EngineKind,
    /// The CPU back end.
    pub cpu: CpuStatus,
    /// The instruction that polling uses.
    pub wait_instruction: WaitInstruction,
    /// The DSA queues, and why each is or is not usable.
    pub dsa: DsaStatus,
    /// The GPU, or why there is none.
    #[serde(default)]
    pub gpu: GpuStatus,
}

/// The state of the CPU back end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct CpuStatus {
    /// The instructions that write around the cache.
    pub kernel: Kernel,
    /// The CPUs that the cgroup's quota and the affinity mask allow.
    pub usable_cpus: usize,
    /// How many threads share a large copy by default.
    pub workers: usize,
    /// How many worker threads have been needed so far.
    pub started_workers: usize,
}
