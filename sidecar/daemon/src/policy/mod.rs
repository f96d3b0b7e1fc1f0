//! Policies: their format, and which one governs a workload.

mod in_force;
mod parse;
mod scalar;
mod settings;
mod spec;
mod tuning;

use std::collections::BTreeMap;

use memlane::trial::Schedule;
use memlane_wire::control::Identity;

pub use self::in_force::InForce;
pub use self::parse::parse;
pub use self::spec::{Allow, DeliveryChoice, Placement, Policy, Remote};
pub use self::tuning::{RefusedTuning, Tuned, Tuning, Tunings};
use crate::names::Qualified;

/// The policies in force. A pod's own replaces its workload's whole, and that the default one.
#[derive(Debug, Default)]
pub struct Policies {
    pub default: Policy,
    pub workloads: BTreeMap<Qualified, Policy>,
    /// In a rollout, two pods of one workload can be under different policies.
    pub pods: BTreeMap<Qualified, Policy>,
    /// What the tuner puts in place of `auto`, by workload.
    pub tunings: Tunings,
}

impl Policies {
    pub fn of(&self, identity: &Identity) -> &Policy {
        let key = |name| Qualified::known(&identity.namespace, name);
        (self.pods.get(&key(&identity.pod)))
            .or_else(|| self.workloads.get(&key(&identity.workload)))
            .unwrap_or(&self.default)
    }

    /// What a process applies itself: its policy, with the tuner's values and trial.
    pub fn schedule(&self, identity: &Identity) -> Schedule {
        let policy = self.of(identity);
        let untuned = || Schedule {
            settings: policy.settings(),
            trial: None,
        };
        (self.tuning(identity)).map_or_else(untuned, |tuned| tuned.schedule(policy))
    }

    pub fn in_force(&self, identity: &Identity) -> InForce {
        let written = self.of(identity).clone();
        let tuned = self.tuning(identity).map(|tuned| tuned.apply(&written));
        InForce {
            tuned: tuned.unwrap_or_else(|| written.clone()),
            written,
        }
    }

    fn tuning(&self, identity: &Identity) -> Option<&Tuned> {
        let workload = Qualified::known(&identity.namespace, &identity.workload);
        self.tunings.get(&workload)
    }
}
