//! Calls that cross the network: channels from a client to the bridge, while its service has
//! replicas only on other nodes, and the bridge's own clients, for callers that are not here.

use std::collections::BTreeMap;
use std::time::Instant;

use memlane_wire::control::{ChannelId, ChannelInfo, Delivery, Identity};
use memlane_wire::{Code, Fault};

use super::channels::{Channel, End};
use super::endpoints::Role;
use super::{Broker, Effect, EndpointKey, ProcessId};
use crate::names::Qualified;
use crate::policy::Remote;

/// Keeps the message readable, and within one control datagram.
const NODES_NAMED: usize = 8;
/// Stands for the replica of a channel that leaves the node.
pub(super) const BRIDGE: EndpointKey = (ProcessId::RELAY, 0);

/// The other nodes that have a replica of each service.
pub type RemoteReplicas = BTreeMap<Qualified, Vec<String>>;

/// Where the caller behind one of the bridge's clients is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// It has no SDK, and calls over HTTP or gRPC.
    Gateway,
    /// On another node, which gave it this quota. Its calls are never sent on, so none can loop.
    Peer { quota: u64 },
}

/// Where a channel's calls may go.
pub struct WayOut {
    /// Never empty.
    pub nodes: Vec<String>,
    /// The caller's.
    pub quota: u64,
}

impl Channel {
    /// Whether its far end is the bridge.
    pub(super) fn leaves_node(&self) -> bool {
        self.info.delivery == Delivery::Remote && self.replica.is_none()
    }
}

impl Broker {
    pub fn set_remote_replicas(&mut self, replicas: RemoteReplicas, now: Instant) {
        self.remote = replicas;
        self.reconcile_all(now);
    }

    /// There is now a bridge that reaches other nodes.
    pub fn open_egress(&mut self, now: Instant) {
        self.has_egress = true;
        self.reconcile_all(now);
    }

    /// Marks a process that has just joined as one of the bridge's clients.
    pub fn set_origin(&mut self, process: ProcessId, origin: Origin) {
        (self.processes.entry(process)).and_modify(|process| process.origin = Some(origin));
    }

    /// `None` once the channel's calls should go back to its client.
    pub fn way_out(&self, id: ChannelId) -> Option<WayOut> {
        let channel = (self.channels.get(&id)).filter(|it| it.drain_deadline.is_none())?;
        Some(WayOut {
            nodes: self.nodes_of(&channel.service)?.to_vec(),
            quota: self.policy(&channel.info.caller).memory.quota.0,
        })
    }

    /// Whether a client that the bridge ran for `caller` would get a channel, or why not.
    pub fn prospect(
        &self,
        service: &Qualified,
        caller: &Identity,
        origin: Origin,
    ) -> Result<(), Fault> {
        let mut refusal = None;
        // A replica that is still presenting has been told that it is registered, so it counts.
        for (_, server) in self.serving(service) {
            match self.admit(service, caller, server) {
                Ok(_) => return Ok(()),
                Err(fault) => refusal = Some(fault),
            }
        }
        if refusal.is_none() && self.may_leave(service, caller, Some(origin)) {
            return Ok(());
        }
        let elsewhere = || self.elsewhere(service, caller);
        let elsewhere = (origin == Origin::Gateway).then(elsewhere).flatten();
        Err(refusal.or(elsewhere).unwrap_or_else(|| {
            let message = format!(
                "no replica of {service} is running; start one, or look for its name in `memlane status`"
            );
            Fault::new(Code::Unavailable, message)
        }))
    }

    pub(super) fn origin(&self, process: ProcessId) -> Option<Origin> {
        self.processes.get(&process)?.origin
    }

    pub(super) fn quota_of(&self, process: ProcessId, identity: &Identity) -> u64 {
        match self.origin(process) {
            Some(Origin::Peer { quota }) => quota,
            _ => self.policy(identity).memory.quota.0,
        }
    }

    /// Whether a channel to the bridge is still the way for its client's calls.
    pub(super) fn still_leaves(&self, channel: &Channel) -> bool {
        let mut replicas = self.serving(&channel.service);
        replicas.all(|(process, _)| self.is_presenting(process))
            && self.may_leave(&channel.service, &channel.info.caller, None)
    }

    /// Gives a client with no replica here a channel to the bridge, unless it has one. False if its
    /// calls may not leave.
    pub(super) fn reach_out(
        &mut self,
        service: &Qualified,
        client: EndpointKey,
    ) -> Result<bool, Fault> {
        let caller = self.processes[&client.0].member.clone();
        if !self.may_leave(service, &caller.identity, self.origin(client.0)) {
            return Ok(false);
        }
        let is_its_own = |channel: &Channel| {
            channel.leaves_node()
                && channel.client_key() == Some(client)
                && channel.drain_deadline.is_none()
        };
        if self.channels.values().any(is_its_own) || self.backoffs.contains_key(&(client, BRIDGE)) {
            return Ok(true);
        }
        let rings = self.take_rings(service, &caller.pod, 2)?;
        let info = ChannelInfo {
            id: super::channels::unguessable(),
            version: caller.version,
            service: service.to_string(),
            delivery: Delivery::Remote,
            client: client.1,
            caller: caller.identity,
            replica: BRIDGE.1,
            // Each call may reach another replica.
            server: Identity::new(&service.namespace, &service.name, "remote", ""),
        };
        let channel = Channel {
            info: info.clone(),
            service: service.clone(),
            client: Some(End {
                process: client.0,
                pod: caller.pod,
                pid: caller.pid,
            }),
            replica: None,
            drain_deadline: None,
            adopted_rings: Vec::new(),
        };
        self.channels.insert(info.id, channel);
        self.effects.push_back(Effect::Open {
            channel: info,
            client: client.0,
            replica: BRIDGE.0,
            rings,
        });
        Ok(true)
    }

    /// Whether `caller` has chosen to fail at once when its replicas are elsewhere.
    pub(super) fn stays_home(&self, caller: &Identity) -> bool {
        self.policy(caller).remote == Remote::Never
    }

    /// What to tell a client of `service`, which has no replica here, if it has some elsewhere.
    pub(super) fn elsewhere(&self, service: &Qualified, caller: &Identity) -> Option<Fault> {
        let nodes = self.nodes_of(service)?;
        let (named, others) = nodes.split_at(nodes.len().min(NODES_NAMED));
        let rest = match others.len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let otherwise = match self.stays_home(caller) {
            true => "take `remote: never` out of its policy",
            false => "turn on the gateway",
        };
        let message = format!(
            "no replica of {service} is running on this node, only on {}{rest}; run one here, \
             bring this pod to one with the memlane.io/colocate annotation, or {otherwise}",
            named.join(", ")
        );
        Some(Fault::new(Code::Unavailable, message))
    }

    fn may_leave(&self, service: &Qualified, caller: &Identity, origin: Option<Origin>) -> bool {
        self.has_egress
            && !matches!(origin, Some(Origin::Peer { .. }))
            && !self.stays_home(caller)
            && self.nodes_of(service).is_some()
    }

    fn nodes_of(&self, service: &Qualified) -> Option<&[String]> {
        Some(&**self.remote.get(service)?).filter(|nodes| !nodes.is_empty())
    }

    /// The replicas here that take new calls.
    fn serving(&self, service: &Qualified) -> impl Iterator<Item = (ProcessId, &Identity)> {
        let serves = move |(key, endpoint): (&EndpointKey, &super::Endpoint)| {
            let takes_calls = matches!(endpoint.role, Role::Replica { draining: false })
                && endpoint.service == *service;
            let member = self.member(key.0).filter(|_| takes_calls)?;
            Some((key.0, &member.identity))
        };
        self.endpoints.iter().filter_map(serves)
    }
}
