//! Chained calls as an application sees them: the options, and what became of each argument.

use memlane_wire::limits::WINDOW;

/// How a client treats calls that take the results of others. The results are the same whatever
/// these say; the switches are there to measure what each part is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chaining {
    /// How many results each replica keeps for later calls to take, up to [`limits::WINDOW`](WINDOW).
    /// It is also how many small calls share a doorbell. With 0, each result goes through the client.
    pub window: usize,
    /// Whether a server passes results on. If not, the client does, as it does for an evicted one.
    pub forwarding: bool,
    /// Whether a replica may start a call before this client's earlier ones have ended.
    pub out_of_order: bool,
    /// Whether the small calls of a chain are sent together, for at most a millisecond's delay.
    pub packing: bool,
    /// Whether a result that a later call takes stays with its server until it is asked for.
    pub lazy_fetch: bool,
}

impl Chaining {
    /// The window that a client has unless it names another.
    pub const DEFAULT_WINDOW: usize = WINDOW / 2;
}

impl Default for Chaining {
    fn default() -> Self {
        Self {
            window: Self::DEFAULT_WINDOW,
            forwarding: true,
            out_of_order: true,
            packing: true,
            lazy_fetch: true,
        }
    }
}

/// How a pending result reached the call that took it. From [`Inline`](Self::Inline) on, it went
/// through the client, for the reason that the variant gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Forwarding {
    /// It never left the replica that made it.
    Server,
    /// The sidecar copied it from one service to the other.
    Sidecar,
    /// It came from another service, and was small enough to travel in the rings.
    Inline,
    /// It was not in the replica's window.
    Evicted,
    /// The call had to go to another replica than the one that made it.
    OtherReplica,
    /// It was made on another node.
    Remote,
    /// It came from another service, and the sidecar could not be reached to copy it.
    NoSidecar,
}

impl Forwarding {
    /// Every variant, in order.
    pub const ALL: [Self; 7] = [
        Self::Server,
        Self::Sidecar,
        Self::Inline,
        Self::Evicted,
        Self::OtherReplica,
        Self::Remote,
        Self::NoSidecar,
    ];

    /// The spelling that telemetry and Python use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Sidecar => "sidecar",
            Self::Inline => "inline",
            Self::Evicted => "evicted",
            Self::OtherReplica => "other-replica",
            Self::Remote => "remote",
            Self::NoSidecar => "no-sidecar",
        }
    }
}

/// What a client's chains have done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChainCounts {
    pub(super) arguments: [u64; Forwarding::ALL.len()],
    /// Results that were never sent to the client, because nothing there used them.
    pub unfetched: u64,
    /// Calls that waited for later ones, to share their doorbell.
    pub packed: u64,
}

impl ChainCounts {
    /// How many pending results reached their calls in this way.
    pub fn arguments(&self, way: Forwarding) -> u64 {
        self.arguments[way as usize]
    }
}
