//! Waiting for work whose duration can be predicted: sleep most of it, poll briefly, then block.

use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::thread::futex;

use crate::monitor::WaitInstruction;
use crate::{Polling, Strategy};

/// The share of a predicted time that a hybrid wait sleeps through, unless the policy says.
pub const DEFER_FRACTION: f64 = 0.9;
/// Unless the policy sets a budget, polling lasts this long past the predicted completion.
const POLL_PAST_PREDICTION: Duration = Duration::from_micros(50);
/// A device raises no interrupt for user space, so blocking on one is a series of naps.
const NAPS: (Duration, Duration) = (Duration::from_micros(10), Duration::from_millis(2));

/// What a waiter should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Sleep(Duration),
    Poll,
    Block,
}

/// One wait, from submission to completion.
#[derive(Debug)]
pub(crate) struct Wait {
    started: Instant,
    /// The end of the first sleep, and then of polling, both counted from `started`.
    sleep_until: Duration,
    poll_until: Duration,
}

impl Wait {
    /// Starts a wait for work that should take `predicted`, on a machine where a sleep lasts
    /// `overshoot` longer than asked.
    pub fn begin(polling: &Polling, predicted: Duration, overshoot: Duration) -> Self {
        let (sleep_until, poll_until) = match polling.strategy {
            Strategy::Spin => (Duration::ZERO, Duration::MAX),
            Strategy::Block => (predicted.saturating_sub(overshoot), Duration::ZERO),
            Strategy::Hybrid => {
                let fraction = polling.defer_fraction.filter(|fraction| !fraction.is_nan());
                let awake = predicted.mul_f64(fraction.unwrap_or(DEFER_FRACTION).clamp(0.0, 1.0));
                let poll_until = match polling.spin_budget {
                    Some(budget) => awake.saturating_add(budget),
                    None => predicted.saturating_add(POLL_PAST_PREDICTION),
                };
                (awake.saturating_sub(overshoot), poll_until)
            }
        };
        Self {
            started: Instant::now(),
            sleep_until,
            poll_until,
        }
    }

    /// The time since the wait began.
    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    fn step(&self, elapsed: Duration) -> Step {
        if elapsed < self.sleep_until {
            Step::Sleep(self.sleep_until - elapsed)
        } else if elapsed < self.poll_until {
            Step::Poll
        } else {
            Step::Block
        }
    }

    /// Waits until a device makes `status` non-zero. Returns false if `limit`, counted from the
    /// start of the wait, passes first. May be called for one record after another.
    pub fn for_status(&self, status: &AtomicU8, limit: Duration) -> bool {
        let pending = || status.load(Ordering::Acquire) == 0;
        while pending() {
            let elapsed = self.elapsed();
            let Some(left) = limit.checked_sub(elapsed) else {
                // This thread may have been descheduled since it last looked.
                return !pending();
            };
            match self.step(elapsed) {
                Step::Sleep(time) => std::thread::sleep(time.min(left)),
                Step::Poll => WaitInstruction::detect().pause(status.as_ptr(), pending),
                // Naps grow with the wait, which bounds the added latency to a share of it.
                Step::Block => std::thread::sleep((elapsed / 16).clamp(NAPS.0, NAPS.1).min(left)),
            }
        }
        true
    }

    /// Waits until another thread sets `latch`.
    pub fn for_latch(&self, latch: &Latch) {
        while !latch.is_set() {
            match self.step(self.elapsed()) {
                Step::Sleep(time) => latch.sleep(Some(time)),
                Step::Poll => {
                    WaitInstruction::detect().pause(latch.0.as_ptr().cast(), || !latch.is_set());
                }
                Step::Block => latch.sleep(None),
            }
        }
    }
}

/// A flag with one waiter. Setting it costs a system call only if the waiter sleeps.
#[derive(Debug, Default)]
pub(crate) struct Latch(AtomicU32);

impl Latch {
    const CLEAR: u32 = 0;
    const SLEEPING: u32 = 1;
    const SET: u32 = 2;

    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Acquire) == Self::SET
    }

    pub fn set(&self) {
        if self.0.swap(Self::SET, Ordering::Release) == Self::SLEEPING {
            // Waking a valid private word cannot fail.
            let _ = futex::wake(&self.0, futex::Flags::PRIVATE, 1);
        }
    }

    /// Blocks until the latch is set, and clears it for the next use.
    pub fn take(&self) {
        while !self.is_set() {
            self.sleep(None);
        }
        self.0.store(Self::CLEAR, Ordering::Relaxed);
    }

    /// Sleeps at most `time`. May return early.
    fn sleep(&self, time: Option<Duration>) {
        // If `set` comes first, the word is not SLEEPING and the kernel returns at once. If it
        // comes second, it sees SLEEPING and wakes us.
        let _ = self.0.compare_exchange(
            Self::CLEAR,
            Self::SLEEPING,
            Ordering::Relaxed,
            Ordering::Relaxed,
        );
        let timeout = time.and_then(|time| time.try_into().ok());
        let _ = futex::wait(
            &self.0,
            futex::Flags::PRIVATE,
            Self::SLEEPING,
            timeout.as_ref(),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STRATEGIES: [Strategy; 3] = [Strategy::Hybrid, Strategy::Spin, Strategy::Block];

    fn us(micros: u64) -> Duration {
        Duration::from_micros(micros)
    }

    fn wait(strategy: Strategy, predicted: Duration) -> Wait {
        Wait::begin(
            &Polling {
                strategy,
                ..Polling::default()
            },
            predicted,
            us(60),
        )
    }

    #[test]
    fn hybrid_sleeps_then_polls_then_blocks() {
        let wait = wait(Strategy::Hybrid, us(1000));
        assert_eq!(wait.step(us(0)), Step::Sleep(us(840)));
        assert_eq!(wait.step(us(900)), Step::Poll);
        assert_eq!(wait.step(us(1049)), Step::Poll);
        assert_eq!(wait.step(us(1050)), Step::Block);
    }

    #[test]
    fn hybrid_does_not_sleep_when_the_sleep_would_overshoot() {
        assert_eq!(wait(Strategy::Hybrid, us(50)).step(us(0)), Step::Poll);
    }

    #[test]
    fn the_policy_sets_the_deferral_and_the_budget() {
        let polling = Polling {
            spin_budget: Some(us(10)),
            defer_fraction: Some(0.5),
            ..Polling::default()
        };
        let wait = Wait::begin(&polling, us(1000), us(60));
        assert_eq!(wait.step(us(0)), Step::Sleep(us(440)));
        assert_eq!(wait.step(us(509)), Step::Poll);
        assert_eq!(wait.step(us(510)), Step::Block);
    }

    #[test]
    fn a_nonsensical_deferral_never_sleeps_past_the_prediction() {
        for fraction in [f64::NAN, f64::INFINITY, -1.0, 7.0] {
            let polling = Polling {
                defer_fraction: Some(fraction),
                ..Polling::default()
            };
            assert!(Wait::begin(&polling, us(1000), us(0)).sleep_until <= us(1000));
        }
    }

    #[test]
    fn spin_always_polls_and_block_never_does() {
        for elapsed in [0, 500, 990, 1_000_000].map(us) {
            assert_eq!(wait(Strategy::Spin, us(1000)).step(elapsed), Step::Poll);
            assert_ne!(wait(Strategy::Block, us(1000)).step(elapsed), Step::Poll);
        }
    }

    #[test]
    fn every_strategy_sees_a_late_completion() {
        for strategy in STRATEGIES {
            let (status, latch) = (AtomicU8::new(0), Latch::default());
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    std::thread::sleep(us(3000));
                    status.store(1, Ordering::Release);
                    std::thread::sleep(us(3000));
                    latch.set();
                });
                assert!(wait(strategy, us(500)).for_status(&status, Duration::from_secs(60)));
                wait(strategy, us(500)).for_latch(&latch);
                assert!(latch.is_set());
            });
        }
    }

    #[test]
    fn every_strategy_gives_up_at_its_limit() {
        for strategy in STRATEGIES {
            let wait = wait(strategy, Duration::from_secs(3600));
            assert!(!wait.for_status(&AtomicU8::new(0), us(2000)));
            assert!(wait.elapsed() >= us(2000));
        }
    }
}
