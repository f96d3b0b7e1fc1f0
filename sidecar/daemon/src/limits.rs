//! What one tenant may take of the node. `docs/limits.md` states these, and a test compares the two.

use std::time::Duration;

/// Open connections, identified or not.
pub const CONNECTIONS: usize = 4096;
/// Connections from one pod that have not been admitted yet. All its processes return at once
/// after a restart.
pub const ARRIVALS_PER_POD: usize = PROCESSES_PER_POD;
/// How long a new connection may stay silent.
pub const HELLO_PATIENCE: Duration = Duration::from_secs(5);
pub const PROCESSES_PER_POD: usize = 256;
/// Clients and servers.
pub const ENDPOINTS_PER_POD: usize = 512;
pub const RINGS_PER_POD: usize = 2048;
pub const RINGS_PER_NODE: usize = 8192;
/// Segments that a pod's processes are on record as mapping.
pub const HANDLES_PER_POD: usize = 1 << 16;
/// Messages that a pod may leave unread, beyond its sockets' buffers. There is room for every
/// channel that a new replica can be handed at once.
pub const UNREAD_PER_POD: usize = 8192;
/// Bulk operations that run at once for a process. Its socket is not read while it wants more.
pub const ERRANDS_PER_PROCESS: usize = 8;
/// How much of the broker's thread one pod's set-up may take in the long run.
pub const SET_UP_PERCENT: u32 = 10;
/// How much of that thread's time a pod that has been quiet may take at once.
pub const SET_UP_BURST: Duration = Duration::from_secs(1);
/// What a connection is charged beyond the broker's own time, for the agent's.
pub const CONNECTION_COST: Duration = Duration::from_millis(1);
/// Requests of servers and the relay that may wait for one client pod's set-up time.
pub const POSTPONED_PER_POD: usize = 4096;
/// The default [`Share`] where tenants do not trust each other.
pub const SHARE_PERCENT: u8 = 80;
/// Bytes in the name of a service, a namespace or a workload, as in a Kubernetes object's.
pub const NAME_BYTES: usize = 253;

/// How much a tenant may hold of what the others leave. Below 100% there is always some left for
/// one more, and yet many tenants together can use nearly everything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub percent: u8,
}

impl Share {
    pub const WHOLE: Self = Self { percent: 100 };

    /// The most that a tenant may hold of `total` while others hold `taken`.
    pub fn of(self, total: u64, taken: u64) -> u64 {
        total.saturating_sub(taken) * u64::from(self.percent) / 100
    }

    /// Whether a tenant may have `own` out of `total` things while others have `taken`.
    pub fn allows(self, own: usize, total: usize, taken: usize) -> bool {
        own as u64 <= self.of(total as u64, taken as u64)
    }
}
