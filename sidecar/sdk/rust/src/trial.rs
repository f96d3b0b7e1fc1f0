//! A trial interleaves candidate settings with the current ones, in slices of the monotonic clock.
//!
//! Every process of a workload works out the same arm from the clock alone, so all of them, with
//! their threads and their CPU time, are in one arm at a time.

use serde::{Deserialize, Serialize};

use crate::Deadline;
use crate::settings::Settings;

/// The settings that the sidecar sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    /// What holds outside a trial, and in its control arm.
    #[serde(flatten)]
    pub settings: Settings,
    /// The trial, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
}

/// When a candidate is in force.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    /// The settings on trial.
    pub candidate: Settings,
    /// Which of two sets of counters it uses, so that the last trial's late calls stay out of it.
    pub bank: bool,
    /// Decides which slice of each round is the candidate's.
    pub seed: u64,
    /// The slices in a round.
    pub slices: u64,
    /// The length of a slice.
    pub slice_ns: u64,
    /// When it ends by itself, on `CLOCK_MONOTONIC`.
    pub until_ns: u64,
}

/// One arm of one trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arm(pub(crate) u8);

impl Arm {
    /// How many there are.
    pub const COUNT: u8 = 4;

    /// The arm with this number, as its counters are labelled.
    pub fn from_number(number: u8) -> Option<Self> {
        (number < Self::COUNT).then_some(Self(number))
    }

    /// As in [`Trial::bank`].
    pub fn bank(self) -> bool {
        self.0 & 2 != 0
    }

    /// Whether it is the candidate rather than the control.
    pub fn is_candidate(self) -> bool {
        self.0 & 1 != 0
    }
}

/// What is in force at one moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Turn {
    /// The settings.
    pub settings: Settings,
    /// `None` outside a trial.
    pub arm: Option<Arm>,
    /// When that may next change.
    pub until: Deadline,
}

impl Schedule {
    /// What is in force at `now`.
    pub fn at(&self, now: Deadline) -> Turn {
        let now = now.to_wire();
        let Some(trial) = self.trial.filter(|trial| now < trial.until_ns) else {
            return Turn {
                settings: self.settings,
                arm: None,
                until: Deadline::NEVER,
            };
        };
        let (slice_ns, slices) = (trial.slice_ns.max(1_000_000), trial.slices.max(2));
        let slice = now / slice_ns;
        // A fixed place would keep step with periodic traffic, and with another workload's trial.
        let is_candidate = slice % slices == scramble(trial.seed ^ (slice / slices)) % slices;
        Turn {
            settings: if is_candidate {
                trial.candidate
            } else {
                self.settings
            },
            arm: Some(Arm(2 * u8::from(trial.bank) + u8::from(is_candidate))),
            until: Deadline::from_wire((slice + 1).saturating_mul(slice_ns).min(trial.until_ns)),
        }
    }
}

/// A hash whose every bit depends on every bit of `value`, and is the same in every release.
pub(crate) fn scramble(value: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    (0..3).fold(value, |bits, _| {
        let product = (bits ^ ODD).wrapping_mul(ODD);
        product ^ (product >> 32)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLICE: u64 = 100_000_000;

    fn schedule(seed: u64, slices: u64) -> Schedule {
        let candidate = Settings {
            copy_threads: Some(3),
            ..Settings::default()
        };
        let trial = Trial {
            candidate,
            bank: true,
            seed,
            slices,
            slice_ns: SLICE,
            until_ns: 4000 * SLICE,
        };
        Schedule {
            trial: Some(trial),
            ..Schedule::default()
        }
    }

    fn candidates(schedule: &Schedule) -> Vec<bool> {
        let turns = (0..4000).map(|slice| schedule.at(Deadline::from_wire(slice * SLICE + 1)));
        turns
            .inspect(|turn| {
                let is_candidate = turn.arm.unwrap().is_candidate();
                assert_eq!(turn.settings.copy_threads.is_some(), is_candidate);
            })
            .map(|turn| turn.settings.copy_threads.is_some())
            .collect()
    }

    #[test]
    fn the_candidate_has_one_slice_of_every_round() {
        for round in candidates(&schedule(1, 4)).chunks(4) {
            assert_eq!(round.iter().filter(|is| **is).count(), 1);
        }
    }

    #[test]
    fn a_trial_keeps_step_with_neither_another_nor_the_clock() {
        let [one, other] = [1 << 40, 2 << 40].map(|seed| candidates(&schedule(seed, 2)));
        let agreeing = one.iter().zip(&other).filter(|(a, b)| a == b).count();
        assert!((1800..2200).contains(&agreeing), "{agreeing} of 4000");
        let first_in_round = one.iter().step_by(2).filter(|is| **is).count();
        assert!((900..1100).contains(&first_in_round), "{first_in_round}");
    }

    #[test]
    fn a_trial_ends_by_itself() {
        let turn = schedule(1, 2).at(Deadline::from_wire(4000 * SLICE));
        assert_eq!((turn.arm, turn.until), (None, Deadline::NEVER));
        assert_eq!(turn.settings, Settings::default());
    }
}
