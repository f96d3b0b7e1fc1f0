//! Replicas on other nodes. No channel reaches them, so all that a client gets is where they are.

use std::collections::BTreeMap;
use std::time::Instant;

use memlane_wire::{Code, Fault};

use super::Broker;
use crate::names::Qualified;

/// Keeps the message readable, and within one control datagram.
const NODES_NAMED: usize = 8;

/// The other nodes that have a replica of each service.
pub type RemoteReplicas = BTreeMap<Qualified, Vec<String>>;

impl Broker {
    pub fn set_remote_replicas(&mut self, replicas: RemoteReplicas, now: Instant) {
        self.remote = replicas;
        self.reconcile_all(now);
    }

    /// What to tell a client of `service`, which has no replica here, if it has some elsewhere.
    pub(super) fn elsewhere(&self, service: &Qualified) -> Option<Fault> {
        let nodes = self.remote.get(service).filter(|nodes| !nodes.is_empty())?;
        let (named, others) = nodes.split_at(nodes.len().min(NODES_NAMED));
        let rest = match others.len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let message = format!(
            "no replica of {service} is running on this node, only on {}{rest}; run one here, or \
             bring this pod to one with the memlane.io/colocate annotation",
            named.join(", ")
        );
        Some(Fault::new(Code::Unavailable, message))
    }
}
