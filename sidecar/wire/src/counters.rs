//! What each end of a channel has sent, counted in its ring's header page.
//!
//! The sidecar maps that page read-only, so status is exact and costs a call no system call. The
//! numbers are the sender's own word: they inform people, and decide nothing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::frame::Journey;

/// How many engine codes have a counter. Code 0 means that nothing was copied.
pub const ENGINES: usize = 8;
/// How many fallback codes have a counter. Code 0 means that there was no fallback.
pub const FALLBACKS: usize = 16;

/// A count with one writer.
#[derive(Debug)]
#[repr(transparent)]
pub struct Counter(AtomicU64);

impl Counter {
    /// The count so far.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Adds without a locked instruction, which one writer does not need.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }
}

/// Messages, and the payload bytes in them.
#[derive(Debug)]
#[repr(C)]
pub struct Traffic {
    /// Requests or replies.
    pub messages: Counter,
    /// Their payload bytes.
    pub bytes: Counter,
}

impl Traffic {
    #[inline]
    fn add(&self, bytes: u64) {
        self.messages.add(1);
        self.bytes.add(bytes);
    }
}

/// The counters of one direction of a channel. Each message is in `inline` or in one of `by_engine`.
#[derive(Debug)]
#[repr(C)]
pub struct Counters {
    /// Messages that travelled in the ring.
    pub inline: Traffic,
    /// Messages in segments, by the code of the engine that copied them.
    pub by_engine: [Traffic; ENGINES],
    /// Messages whose copy went through the cache.
    pub injected: Counter,
    /// Calls answered with an error.
    pub failures: Counter,
    /// Messages whose copy missed its engine, by the code of the reason.
    pub fallbacks: [Counter; FALLBACKS],
}

impl Counters {
    /// Counts one message with `bytes` of payload.
    #[inline]
    pub fn record(&self, journey: Journey, inline: bool, bytes: u64) {
        if inline {
            return self.inline.add(bytes);
        }
        self.by_engine[usize::from(journey.engine) % ENGINES].add(bytes);
        self.injected.add(journey.injected.into());
        if journey.fallback != 0 {
            self.fallbacks[usize::from(journey.fallback) % FALLBACKS].add(1);
        }
    }
}
