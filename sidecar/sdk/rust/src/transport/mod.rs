//! What clients, servers and the sidecar's relay have in common: channels, and the memory they lend.
//!
//! Locks are taken in this order: a [`Hub`], an [`Outbound`], an [`Arena`], the session. Dropping a
//! [`Parcel`] or a [`Block`] takes only later locks, so it is safe under a hub's.

mod arena;
mod held;
mod hub;
mod inbound;
mod link;
mod lobby;
mod outbound;
mod parcel;
mod sockets;
mod state;
mod stream;
#[cfg(test)]
mod tests;

pub use arena::{Arena, Block, Grant, Refusal, Room, Supplier};
pub use held::{Held, Ledger};
pub use hub::{Hub, SPIN_BUDGET};
pub use inbound::Incoming;
pub use link::{Ending, Link, Opening, Serial};
pub use lobby::Lobby;
pub use outbound::{Loan, Outbound, Packed, doorbells};
pub use parcel::Parcel;
pub(crate) use state::FEW;
pub use state::{Role, State};
pub use stream::{MARK_ROOM, STREAM_FROM, Stream};

use std::time::Duration;

use memlane_engine::{Polling, Strategy};

use crate::{Error, ErrorKind};

/// How often channels are looked after while no thread waits on them.
pub const TICK: Duration = Duration::from_millis(200);

/// How soon a sender that found no room asks the sidecar again.
pub const RETRY: Duration = Duration::from_millis(10);

/// Clients learn a replica's load up to this, so that a busy one need not update them at all.
pub(crate) const LOAD_CEILING: usize = 32;

/// For waits whose latency is not worth a core.
pub const BLOCK: Polling = Polling {
    strategy: Strategy::Block,
    spin_budget: None,
    defer_fraction: None,
};

/// The error for a payload of `len` bytes that was still waiting for room at its deadline.
pub(crate) fn late_for_room(len: usize, refusal: Option<&Refusal>) -> Error {
    let cause = refusal.map_or(
        "the sidecar had not yet made a segment; allow a longer timeout",
        Refusal::message,
    );
    let message =
        format!("the deadline passed while a payload of {len} bytes waited for memory: {cause}");
    Error::new(ErrorKind::DeadlineExceeded, message)
}

/// The error for a call whose copy could not be finished.
pub fn stalled(error: memlane_engine::Error) -> Error {
    Error::new(ErrorKind::Unavailable, error.to_string())
}

/// The answer to a call that its caller no longer wants.
pub fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the call was cancelled")
}
