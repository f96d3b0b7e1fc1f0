//! What each word of a row means. Times are in nanoseconds. A later release may only add words at
//! the end of a row.

/// The inclusive upper bounds of a histogram's buckets: five to a decade, from 1 µs to 10 s.
pub const BOUNDS_NS: [u64; 36] = {
    let (mut bounds, mut at, mut decade) = ([0; 36], 0, 1_000);
    while at < bounds.len() {
        bounds[at] = [1, 2, 3, 5, 7][at % 5] * decade;
        at += 1;
        if at % 5 == 0 {
            decade *= 10;
        }
    }
    bounds
};

/// A histogram is its sum, a count for each bound, and a count for what is above them all.
pub const HISTOGRAM_WORDS: usize = BOUNDS_NS.len() + 2;

/// The word of a histogram that counts `nanos`.
#[inline]
pub fn bucket(nanos: u64) -> usize {
    1 + BOUNDS_NS.partition_point(|bound| *bound < nanos)
}

/// The inclusive upper bounds of the size classes.
pub const SIZE_CLASSES: [&str; 11] = [
    "1Ki", "4Ki", "16Ki", "64Ki", "256Ki", "1Mi", "4Mi", "16Mi", "64Mi", "256Mi", "+Inf",
];

/// The place of `bytes` in [`SIZE_CLASSES`].
#[inline]
pub fn size_class(bytes: usize) -> usize {
    let bits = usize::BITS - (bytes.saturating_sub(1) >> 10).leading_zeros();
    (bits.div_ceil(2) as usize).min(SIZE_CLASSES.len() - 1)
}

/// The words of [`Family::Calls`](super::Family::Calls).
pub mod calls {
    use super::HISTOGRAM_WORDS;

    /// Calls that ended.
    pub const COUNT: usize = 0;
    /// Payload bytes that this side sent.
    pub const SENT: usize = 1;
    /// Payload bytes that it received.
    pub const RECEIVED: usize = 2;
    /// Copies that went through the cache.
    pub const INJECTED: usize = 3;
    /// The calls in flight at the start of each timed call, summed.
    pub const CONCURRENCY: usize = 4;
    /// The time of the copies that had a prediction.
    pub const MEASURED: usize = 5;
    /// What was predicted for them.
    pub const PREDICTED: usize = 6;
    /// The absolute differences between the two, summed.
    pub const PREDICTION_ERROR: usize = 7;
    /// The histogram of whole calls.
    pub const DURATION: usize = 8;
    /// The histogram of time spent waiting for room, a replica or a handler.
    pub const QUEUE: usize = DURATION + HISTOGRAM_WORDS;
    /// The histogram of this side's copy.
    pub const COPY: usize = QUEUE + HISTOGRAM_WORDS;
    /// The histogram of a client's wait for its answer, or of a server's handler.
    pub const SERVICE: usize = COPY + HISTOGRAM_WORDS;
    pub(in crate::tally) const WORDS: usize = SERVICE + HISTOGRAM_WORDS;
}

/// The words of [`Family::Trial`](super::Family::Trial).
pub mod trial {
    /// Calls that began in the arm.
    pub const COUNT: usize = 0;
    /// Those that failed.
    pub const ERRORS: usize = 1;
    /// Their payload bytes, in both directions.
    pub const BYTES: usize = 2;
    /// The histogram of whole calls.
    pub const DURATION: usize = 3;
    pub(in crate::tally) const WORDS: usize = DURATION + super::HISTOGRAM_WORDS;
}

/// The words of [`Family::Usage`](super::Family::Usage) and [`Family::TrialUsage`](super::Family::TrialUsage).
pub mod usage {
    /// The whole process's CPU time.
    pub const CPU: usize = 0;
    /// The time in which it was spent.
    pub const WALL: usize = 1;
    pub(in crate::tally) const WORDS: usize = 2;
}

/// The words of [`Family::Work`](super::Family::Work).
pub mod work {
    /// How many operations.
    pub const COUNT: usize = 0;
    /// Their bytes.
    pub const BYTES: usize = 1;
    /// Their time.
    pub const TIME: usize = 2;
    pub(in crate::tally) const WORDS: usize = 3;
}

/// The words of [`Family::Levels`](super::Family::Levels), which are set rather than added to.
pub mod levels {
    /// Calls in flight.
    pub const ACTIVE: usize = 0;
    /// Those that are not yet sent, or not yet started.
    pub const QUEUED: usize = 1;
    /// The largest block that needs no new segment.
    pub const LARGEST_FREE_BLOCK: usize = 2;
    pub(in crate::tally) const WORDS: usize = 3;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_the_bucket_below_it() {
        let buckets = [0, 1_000, 1_001, 7_000, 10_000_000_000, u64::MAX].map(bucket);
        assert_eq!(buckets, [1, 1, 2, 5, 36, HISTOGRAM_WORDS - 1]);
        let sizes = [0, 1024, 1025, 1 << 20, (1 << 20) + 1, 256 << 20, usize::MAX];
        assert_eq!(
            sizes.map(|bytes| SIZE_CLASSES[size_class(bytes)]),
            ["1Ki", "1Ki", "4Ki", "1Mi", "4Mi", "256Mi", "+Inf"]
        );
    }
}
