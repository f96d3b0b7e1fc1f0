//! Policies: their format, and which one governs a workload.

mod parse;
mod scalar;
mod settings;
mod spec;

use std::collections::BTreeMap;

pub use self::parse::parse;
pub use self::spec::{Allow, DeliveryChoice, Placement, Policy};
use crate::names::Qualified;

/// The policies in force. A workload's own replaces the default one whole.
#[derive(Debug, Default)]
pub struct Policies {
    pub default: Policy,
    pub workloads: BTreeMap<Qualified, Policy>,
}

impl Policies {
    pub fn of(&self, namespace: &str, workload: &str) -> &Policy {
        let key = Qualified {
            namespace: namespace.to_owned(),
            name: workload.to_owned(),
        };
        self.workloads.get(&key).unwrap_or(&self.default)
    }
}
