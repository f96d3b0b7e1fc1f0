//! Keeps one channel between each client and each replica that it may call.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use memlane_wire::control::{ChannelId, ChannelInfo, Delivery, EndpointId, Identity, ToProcess};
use memlane_wire::{Code, Fault};

use super::endpoints::Role;
use super::ledger::Scope;
use super::remote::BRIDGE;
use super::{Broker, Effect, EndpointKey, PodKey, ProcessId, SegmentId};
use crate::limits::{RINGS_PER_NODE, RINGS_PER_POD};
use crate::names::Qualified;

/// Keeps a peer that breaks every channel from keeping the sidecar busy.
pub(super) const BACKOFF: Duration = Duration::from_secs(3);
/// How long a replaced channel may go on. Without an end, a client could ignore a change to `isolated`.
pub(super) const DRAIN_LIMIT: Duration = Duration::from_secs(300);

/// One side of a channel. It stays on record after its process has gone.
#[derive(Clone, Debug)]
pub struct End {
    pub process: ProcessId,
    pub pod: PodKey,
    pub pid: u32,
}

#[derive(Debug)]
pub struct Channel {
    /// An end that has not been presented since a restart is described on its peer's word.
    pub info: ChannelInfo,
    pub service: Qualified,
    pub client: Option<End>,
    pub replica: Option<End>,
    pub drain_deadline: Option<Instant>,
    /// Rings that came with it after a restart. Their presenter pays until the client is known.
    pub adopted_rings: Vec<SegmentId>,
}

impl Channel {
    pub fn client_key(&self) -> Option<EndpointKey> {
        self.client
            .as_ref()
            .map(|end| (end.process, self.info.client))
    }

    fn replica_key(&self) -> Option<EndpointKey> {
        self.replica
            .as_ref()
            .map(|end| (end.process, self.info.replica))
    }

    pub fn ends(&self) -> impl Iterator<Item = &End> {
        self.client.iter().chain(&self.replica)
    }
}

impl Broker {
    pub fn channels(&self) -> impl Iterator<Item = &ChannelInfo> {
        self.channels.values().map(|channel| &channel.info)
    }

    /// The pod whose calls a channel carries, if `process` is what answers them.
    pub fn client_served_by(&self, process: ProcessId, id: ChannelId) -> Option<&PodKey> {
        let channel = self.channels.get(&id)?;
        let answers = process == ProcessId::RELAY
            || (channel.replica.as_ref()).is_some_and(|end| end.process == process);
        Some(&channel.client.as_ref().filter(|_| answers)?.pod)
    }

    /// An end says that its channel closed. Returns the channel, if `process` is an end of it.
    pub fn closed(
        &mut self,
        process: ProcessId,
        id: ChannelId,
        now: Instant,
    ) -> Option<ChannelInfo> {
        let channel = self.channels.get(&id)?;
        let info = channel
            .ends()
            .any(|end| end.process == process)
            .then(|| channel.info.clone())?;
        // The relay may still be passing on a departed server's last replies, and reports the end itself.
        if info.delivery != Delivery::Isolated {
            self.broke(id, now);
        }
        Some(info)
    }

    /// The channel is over, or could not be made.
    pub fn broke(&mut self, id: ChannelId, now: Instant) {
        let Some(channel) = self.end_channel(id) else {
            return;
        };
        let bridge = channel.leaves_node().then_some(BRIDGE);
        if let (Some(client), Some(replica)) =
            (channel.client_key(), channel.replica_key().or(bridge))
            && channel.drain_deadline.is_none()
        {
            self.backoffs.insert((client, replica), now + BACKOFF);
        }
        self.reconcile(&channel.service, now);
    }

    /// When [`Self::tick`] next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        let drains = self
            .channels
            .values()
            .filter_map(|channel| channel.drain_deadline);
        let backoffs = self.backoffs.values().copied();
        drains.chain(backoffs).chain(self.rings_freed_at).min()
    }

    pub fn tick(&mut self, now: Instant) {
        self.backoffs.retain(|_, until| *until > now);
        self.reconcile_all(now);
    }

    pub(super) fn reconcile_all(&mut self, now: Instant) {
        (self.short_of_rings, self.rings_freed_at) = (false, None);
        let registered = self.endpoints.values().map(|endpoint| &endpoint.service);
        let open = self.channels.values().map(|channel| &channel.service);
        for service in registered.chain(open).cloned().collect::<BTreeSet<_>>() {
            self.reconcile(&service, now);
        }
    }

    /// Brings the channels of `service` in line with its endpoints and their policies.
    pub(super) fn reconcile(&mut self, service: &Qualified, now: Instant) {
        let outdated = self.recheck(service, now);
        self.open_missing(service);
        // After the replacements, so that a client always has a channel to call on.
        for channel in outdated {
            if let Some((client, _)) = self.channels[&channel].client_key() {
                self.send(client, ToProcess::Drain { channel });
            }
        }
    }

    /// No one is left to report these channels closed.
    pub(super) fn end_abandoned_channels(&mut self) {
        let is_registered =
            |key: Option<_>| key.is_some_and(|key| self.endpoints.contains_key(&key));
        let abandoned = self.channels.values().filter(|channel| {
            !is_registered(channel.client_key()) && !is_registered(channel.replica_key())
        });
        for id in abandoned.map(|channel| channel.info.id).collect::<Vec<_>>() {
            self.end_channel(id);
        }
    }

    /// Revokes what is no longer allowed, and returns the channels whose delivery has just changed.
    /// A channel with only one end presented is checked too, or its other end could dodge the check.
    fn recheck(&mut self, service: &Qualified, now: Instant) -> Vec<ChannelId> {
        let (mut outdated, mut revoked) = (Vec::new(), Vec::new());
        for channel in self
            .channels
            .values()
            .filter(|channel| channel.service == *service)
        {
            let info = &channel.info;
            // The node that takes a call decides on its access.
            let is_current = match channel.leaves_node() {
                true => Ok(self.still_leaves(channel)),
                false => (self.admit(service, &info.caller, &info.server))
                    .map(|delivery| self.delivery_for(channel.client_key(), delivery))
                    .map(|delivery| [delivery, Delivery::Remote].contains(&info.delivery)),
            };
            match (is_current, channel.drain_deadline) {
                (Err(fault), _) => revoked.push((info.id, fault)),
                (Ok(false), None) => outdated.push(info.id),
                (Ok(_), Some(deadline)) if deadline <= now => {
                    let message = format!(
                        "the delivery to {service} changed {} s ago, and its old channel was closed \
                         with calls unanswered; call again",
                        DRAIN_LIMIT.as_secs()
                    );
                    revoked.push((info.id, Fault::new(Code::PeerLost, message)));
                }
                (Ok(_), _) => {}
            }
        }
        for (channel, fault) in revoked {
            let revoked = &self.channels[&channel];
            let relay = (revoked.info.delivery == Delivery::Isolated).then_some(ProcessId::RELAY);
            for process in Vec::from_iter(revoked.ends().map(|end| end.process).chain(relay)) {
                self.send(
                    process,
                    ToProcess::Revoke {
                        channel,
                        fault: fault.clone(),
                    },
                );
            }
            self.end_channel(channel);
        }
        for id in &outdated {
            self.channels
                .entry(*id)
                .and_modify(|c| c.drain_deadline = Some(now + DRAIN_LIMIT));
        }
        outdated
    }

    fn open_missing(&mut self, service: &Qualified) {
        let live = self
            .channels
            .values()
            .filter(|c| c.service == *service && c.drain_deadline.is_none());
        let joined: BTreeSet<_> = live
            .map(|Channel { info, .. }| {
                [
                    lasting(&info.caller, info.client),
                    lasting(&info.server, info.replica),
                ]
            })
            .collect();
        let (mut clients, mut replicas) = (Vec::new(), BTreeMap::new());
        for (key, endpoint) in &self.endpoints {
            match endpoint.role {
                _ if endpoint.service != *service || self.is_presenting(key.0) => {}
                Role::Client { .. } => clients.push(*key),
                Role::Replica { draining } => drop(replicas.insert(*key, draining)),
            }
        }

        let is_served = replicas.values().any(|draining| !draining);
        for client in clients {
            let (mut reachable, mut obstacle) = (false, None);
            for (&replica, &draining) in &replicas {
                let pair = [client, replica]
                    .map(|(process, id)| lasting(&self.processes[&process].member.identity, id));
                if joined.contains(&pair) {
                    reachable = true;
                } else if !draining {
                    match self.open(service, client, replica) {
                        Ok(()) => reachable = true,
                        Err(fault) => obstacle = Some(fault),
                    }
                }
            }
            if !is_served {
                match self.reach_out(service, client) {
                    Ok(leaves) => reachable |= leaves,
                    Err(fault) => obstacle = Some(fault),
                }
            }
            let caller = &self.processes[&client.0].member.identity;
            let is_barred = obstacle.is_none() && self.stays_home(caller);
            let obstacle = obstacle.or_else(|| self.elsewhere(service, caller));
            self.set_obstacle(client, obstacle.filter(|_| !reachable), is_barred);
        }
    }

    /// Opens a channel now, or when the pair's back-off is over.
    fn open(
        &mut self,
        service: &Qualified,
        client: EndpointKey,
        replica: EndpointKey,
    ) -> Result<(), Fault> {
        let [caller, server] = [client, replica].map(|(id, _)| self.processes[&id].member.clone());
        let delivery = self.admit(service, &caller.identity, &server.identity)?;
        let delivery = self.delivery_for(Some(client), delivery);
        // What the bridge writes is a snapshot already, so it needs no relay.
        let delivery = self.origin(client.0).map_or(delivery, |_| Delivery::Remote);
        if self.backoffs.contains_key(&(client, replica)) {
            return Ok(());
        }
        let count = if delivery == Delivery::Isolated { 4 } else { 2 };
        let rings = self.take_rings(service, &caller.pod, count)?;

        let info = ChannelInfo {
            id: unguessable(),
            version: caller.version.min(server.version),
            service: service.to_string(),
            delivery,
            client: client.1,
            caller: caller.identity,
            replica: replica.1,
            server: server.identity,
        };
        let channel = Channel {
            info: info.clone(),
            service: service.clone(),
            client: Some(End {
                process: client.0,
                pod: caller.pod,
                pid: caller.pid,
            }),
            replica: Some(End {
                process: replica.0,
                pod: server.pod,
                pid: server.pid,
            }),
            drain_deadline: None,
            adopted_rings: Vec::new(),
        };
        self.channels.insert(info.id, channel);
        self.introduce_ends(info.id);
        self.effects.push_back(Effect::Open {
            channel: info,
            client: client.0,
            replica: replica.0,
            rings,
        });
        Ok(())
    }

    pub(super) fn take_rings(
        &mut self,
        service: &Qualified,
        pod: &PodKey,
        count: usize,
    ) -> Result<Vec<SegmentId>, Fault> {
        let at_home = self.rings.in_namespace_of(pod);
        let elsewhere = self.rings.total() - at_home;
        let limit = if self.rings.of(pod) + count > RINGS_PER_POD {
            Some(format!("a pod may have {RINGS_PER_POD} rings"))
        } else if !self
            .share
            .allows(at_home + count, RINGS_PER_NODE, elsewhere)
        {
            let namespace = &pod.namespace;
            Some(format!(
                "namespace {namespace} has its share of the node's {RINGS_PER_NODE} rings"
            ))
        } else {
            None
        };
        if let Some(limit) = limit {
            self.short_of_rings = true;
            let message = format!(
                "there is no room for a channel to {service}: {limit}; close some clients, or share \
                 one between threads"
            );
            return Err(Fault::new(Code::QuotaExceeded, message));
        }
        let rings: Vec<_> = (0..count).map(|_| SegmentId(self.next_id())).collect();
        rings.iter().for_each(|ring| self.rings.insert(*ring, pod));
        Ok(rings)
    }

    fn set_obstacle(&mut self, client: EndpointKey, fault: Option<Fault>, is_barred: bool) {
        if let Some(Role::Client { obstacle, .. }) =
            self.endpoints.get_mut(&client).map(|e| &mut e.role)
            && *obstacle != fault
        {
            obstacle.clone_from(&fault);
            let (process, endpoint) = client;
            let message = match fault {
                Some(fault) if is_barred => ToProcess::Barred { endpoint, fault },
                fault => ToProcess::Obstacle { endpoint, fault },
            };
            self.send(process, message);
        }
    }

    /// Once both ends are known, the client pays for rings and replies, and the replica can map its
    /// requests.
    pub(super) fn introduce_ends(&mut self, id: ChannelId) {
        let channel = &self.channels[&id];
        let (Some(client), Some(replica)) = (&channel.client, &channel.replica) else {
            return;
        };
        for ring in &channel.adopted_rings {
            if self.rings.remove(*ring) {
                self.rings.insert(*ring, &client.pod);
            }
        }
        for replies in self.ledger.in_scope(Scope::Channel(id)) {
            replies.payer = client.pod.clone();
        }
        if channel.info.delivery != Delivery::Isolated {
            for requests in self
                .ledger
                .in_scope(Scope::Client((client.process, channel.info.client)))
            {
                requests.peers.insert(replica.pod.clone());
            }
        }
    }

    fn end_channel(&mut self, id: ChannelId) -> Option<Channel> {
        let channel = self.channels.remove(&id)?;
        // Whatever their writer says, these are of no more use to the client that paid for them.
        self.ledger
            .in_scope(Scope::Channel(id))
            .for_each(|entry| entry.writer = None);
        self.effects.push_back(Effect::End(channel.info.clone()));
        Some(channel)
    }
}

/// Names an endpoint across reconnections, so that a channel is not doubled while only one of its
/// ends has presented it.
fn lasting(identity: &Identity, endpoint: EndpointId) -> (EndpointId, String, String) {
    (endpoint, identity.namespace.clone(), identity.pod.clone())
}

/// Knowing a channel's id is what lets an end present it after a restart.
pub(super) fn unguessable() -> u64 {
    let mut bytes = [0; 8];
    rustix::io::retry_on_intr(|| {
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
    })
    .expect("the kernel has random numbers");
    u64::from_ne_bytes(bytes)
}
