//! A cache's size, and the policies that say where and how each copy is made.

use memlane_engine::EngineChoice;

use super::{Block, Topology};

/// What a policy is told about an access.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Access<'a> {
    /// What is asked for.
    pub block: &'a Block,
    /// The NUMA node of the calling thread.
    pub caller_node: u32,
    /// The machine's nodes.
    pub topology: &'a Topology,
}

/// How to make one copy. What is not set follows the workload's policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CopyPlan {
    pub(super) engine: Option<EngineChoice>,
    pub(super) cache_injection: Option<bool>,
    pub(super) on_sidecar: bool,
}

impl CopyPlan {
    /// The engine to copy with.
    #[must_use]
    pub fn engine(mut self, engine: EngineChoice) -> Self {
        self.engine = Some(engine);
        self
    }

    /// Whether to write through the processor's cache.
    #[must_use]
    pub fn cache_injection(mut self, inject: bool) -> Self {
        self.cache_injection = Some(inject);
        self
    }

    /// Has the sidecar's engine copy, into a segment of the entry's own. The block must lie in
    /// shared memory.
    #[must_use]
    pub fn on_sidecar(mut self) -> Self {
        self.on_sidecar = true;
        self
    }
}

type Placement = dyn Fn(Access<'_>) -> u32 + Send + Sync;
type CopyPolicy = dyn Fn(Access<'_>, u32) -> CopyPlan + Send + Sync;

/// A cache's size and policies.
#[derive(Default)]
pub struct CacheOptions {
    pub(super) capacity: Option<usize>,
    pub(super) placement: Option<Box<Placement>>,
    pub(super) copy: Option<Box<CopyPolicy>>,
}

impl CacheOptions {
    /// As much as the pod's quota allows, in the high-bandwidth memory nearest to each caller, or
    /// on the caller's own node where there is none.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most bytes to keep.
    #[must_use]
    pub fn capacity(mut self, bytes: usize) -> Self {
        self.capacity = Some(bytes);
        self
    }

    /// Chooses the NUMA node for every access. A block has one entry on each node chosen for it.
    #[must_use]
    pub fn placement(mut self, policy: impl Fn(Access<'_>) -> u32 + Send + Sync + 'static) -> Self {
        self.placement = Some(Box::new(policy));
        self
    }

    /// Plans each copy, given the node that was chosen.
    #[must_use]
    pub fn copy(
        mut self,
        policy: impl Fn(Access<'_>, u32) -> CopyPlan + Send + Sync + 'static,
    ) -> Self {
        self.copy = Some(Box::new(policy));
        self
    }
}
