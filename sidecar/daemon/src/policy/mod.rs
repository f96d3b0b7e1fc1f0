//! Policies: their format, and which one governs a workload.

mod parse;
mod scalar;
mod settings;
mod spec;

use std::collections::BTreeMap;

use memlane_wire::control::Identity;

pub use self::parse::parse;
pub use self::spec::{Allow, DeliveryChoice, Placement, Policy, Remote};
use crate::names::Qualified;

/// The policies in force. A pod's own replaces its workload's whole, and that the default one.
#[derive(Debug, Default)]
pub struct Policies {
    pub default: Policy,
    pub workloads: BTreeMap<Qualified, Policy>,
    /// In a rollout, two pods of one workload can be under different policies.
    pub pods: BTreeMap<Qualified, Policy>,
}

impl Policies {
    pub fn of(&self, identity: &Identity) -> &Policy {
        let key = |name: &str| Qualified {
            namespace: identity.namespace.clone(),
            name: name.to_owned(),
        };
        (self.pods.get(&key(&identity.pod)))
            .or_else(|| self.workloads.get(&key(&identity.workload)))
            .unwrap_or(&self.default)
    }
}
