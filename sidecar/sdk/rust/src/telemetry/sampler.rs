//! Which calls are timed.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use memlane_wire::frame::Stamp;

use crate::trial::scramble;

/// Calls of this size are always timed: the clock costs them under 2%.
const ALWAYS_TIMED: usize = 64 << 10;
/// Timed calls are kept between these distances apart, in nanoseconds, as far as traffic allows.
const NEAREST: u64 = 100_000;
const FARTHEST: u64 = 400_000;

/// One client's choice. Threads that race on it only move a sample by a call or two.
#[derive(Default)]
pub(crate) struct Sampler {
    /// Small calls since the last one that was timed.
    skipped: AtomicU32,
    /// How many to skip this time.
    gap: AtomicU32,
    /// The gap is drawn from below two to the power of this.
    level: AtomicU32,
    last_timed: AtomicU64,
}

impl Sampler {
    /// If a call of `bytes` is to be timed: its start, and how many calls it stands for.
    #[inline]
    pub(crate) fn sample(&self, bytes: usize, now: impl FnOnce() -> u64) -> Stamp {
        if bytes >= ALWAYS_TIMED {
            return Stamp::new(now(), 1);
        }
        let skipped = self.skipped.load(Relaxed);
        if skipped < self.gap.load(Relaxed) {
            self.skipped.store(skipped + 1, Relaxed);
            return Stamp::NONE;
        }
        let now = now();
        self.draw_gap(now);
        Stamp::new(now, skipped + 1)
    }

    #[cold]
    fn draw_gap(&self, now: u64) {
        let level = self.level.load(Relaxed);
        let level = match now.saturating_sub(self.last_timed.swap(now, Relaxed)) {
            ..NEAREST => (level + 1).min(Stamp::HEAVIEST.ilog2() + 1),
            NEAREST..FARTHEST => level,
            slow => level.saturating_sub((slow / FARTHEST).ilog2() + 1),
        };
        // A fixed gap could keep step with a loop, and time only one of its calls.
        let gap = u32::from(scramble(now).to_le_bytes()[0]) % (1 << level);
        self.level.store(level, Relaxed);
        self.gap.store(gap.min(Stamp::HEAVIEST - 1), Relaxed);
        self.skipped.store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The weights of `calls` small calls that come `apart` nanoseconds apart.
    fn weights(sampler: &Sampler, from: u64, apart: u64, calls: u64) -> Vec<u64> {
        (0..calls)
            .map(|call| sampler.sample(64, || from + call * apart).weight())
            .collect()
    }

    #[test]
    fn fast_calls_are_rarely_timed_and_the_weights_add_up_to_all_of_them() {
        let weights = weights(&Sampler::default(), 1 << 30, 500, 100_000);
        let timed = weights.iter().filter(|weight| **weight > 0).count();
        assert!((1000..2500).contains(&timed), "{timed}");
        assert!((100_000 - 127..=100_000).contains(&weights.iter().sum::<u64>()));
    }

    #[test]
    fn slow_calls_and_large_ones_are_all_timed_even_after_a_burst() {
        let sampler = Sampler::default();
        weights(&sampler, 1 << 30, 500, 10_000);
        assert_eq!(sampler.sample(ALWAYS_TIMED, || 1 << 31).weight(), 1);
        let slow = weights(&sampler, 1 << 32, 1_000_000, 400);
        assert_eq!(slow[200..], [1; 200]);
    }
}
