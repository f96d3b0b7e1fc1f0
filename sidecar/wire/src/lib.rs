//! Segments, rings and messages shared between memlane processes.
//!
//! This crate holds mechanism and no policy. Whatever a peer wrote is untrusted here: metadata is
//! copied out once and checked, and a failed check is a [`Violation`] that costs the peer its channel.

pub mod control;
pub mod counters;
pub mod dtype;
pub mod fork;
pub mod frame;
pub mod handling;
pub mod lane;
pub mod limits;
pub mod manifest;
pub mod ranges;
pub mod ring;
pub mod segment;
pub mod socket;
pub mod stream;
pub mod tally;
pub mod value;

pub mod errand;
mod fault;

pub use fault::{Code, Fault, Violation};

// Lengths cross the wire as 64-bit numbers, and the casts below rely on that.
const _: () = assert!(usize::BITS == 64, "memlane needs a 64-bit target");

/// A wire length as an in-memory one.
#[inline]
#[expect(clippy::cast_possible_truncation, reason = "usize has 64 bits")]
pub const fn to_usize(length: u64) -> usize {
    length as usize
}
