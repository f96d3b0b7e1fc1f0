//! Points in time that mean the same in every process of a node.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// A moment on `CLOCK_MONOTONIC`, or never.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(u64);

impl Deadline {
    /// The deadline that never passes.
    pub const NEVER: Self = Self(u64::MAX);

    /// The present moment.
    pub fn now() -> Self {
        let now = clock_gettime(ClockId::Monotonic);
        Self(now.tv_sec.unsigned_abs() * 1_000_000_000 + now.tv_nsec.unsigned_abs())
    }

    /// `timeout` from now.
    pub fn after(timeout: Duration) -> Self {
        Self::now().plus(timeout)
    }

    /// This much later.
    #[must_use]
    pub fn plus(self, time: Duration) -> Self {
        Self(
            self.0
                .saturating_add(u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)),
        )
    }

    /// Whether it has passed. [`NEVER`](Self::NEVER) costs no look at the clock.
    #[inline]
    pub fn has_passed(self) -> bool {
        self != Self::NEVER && self <= Self::now()
    }

    /// The time left; `None` for never.
    pub fn remaining(self) -> Option<Duration> {
        (self != Self::NEVER).then(|| Duration::from_nanos(self.0.saturating_sub(Self::now().0)))
    }

    /// The clock's reading at the deadline, as Python's `time.monotonic` gives it; `None` for never.
    pub fn monotonic(self) -> Option<Duration> {
        (self != Self::NEVER).then(|| Duration::from_nanos(self.0))
    }

    pub(crate) fn from_wire(nanos: u64) -> Self {
        if nanos == 0 { Self::NEVER } else { Self(nanos) }
    }

    pub(crate) fn to_wire(self) -> u64 {
        if self == Self::NEVER { 0 } else { self.0 }
    }
}
