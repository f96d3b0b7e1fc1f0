//! Timing a copy, beside what the calibration predicts for it.

use memlane_engine::{Engine, Op, Options, Report};

use super::{nanos, now};
use crate::Result;

/// A smaller copy on the calling thread takes less than the histograms resolve.
const SMALLEST_TIMED: usize = 16 << 10;

/// How long a message's copy took. Both are zero for one too small to time.
#[derive(Clone, Copy, Debug, Default)]
pub struct CopyTime {
    pub(super) took: u64,
    /// Zero if the calibration has no figure for it.
    pub(super) predicted: u64,
}

/// A copy that has begun: its size and when, if it is timed.
#[derive(Clone, Copy)]
pub(crate) struct Stopwatch(Option<(usize, u64)>);

impl Stopwatch {
    #[inline]
    pub(crate) fn start(ops: &[Op], options: &Options) -> Self {
        let bytes = ops.iter().map(Op::bytes).sum();
        let is_timed = bytes >= options.threshold.unwrap_or(usize::MAX).min(SMALLEST_TIMED);
        Self(is_timed.then(|| (bytes, now())))
    }

    #[inline]
    pub(crate) fn stop(self, engine: &Engine, report: &Result<Report>) -> CopyTime {
        let (Some((bytes, started)), Ok(report)) = (self.0, report) else {
            return CopyTime::default();
        };
        CopyTime {
            took: now().saturating_sub(started),
            predicted: engine.predict(bytes, report).map_or(0, nanos),
        }
    }
}
