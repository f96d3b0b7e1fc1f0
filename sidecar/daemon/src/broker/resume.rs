//! Takes back the shared channels that outlived a sidecar. Presenting one grants nothing: it is
//! checked against today's policies like any other.

use memlane_wire::control::{ChannelId, ChannelInfo, Delivery, EndpointId, ToProcess};
use memlane_wire::frame::Direction;
use memlane_wire::{Code, Fault};

use super::channels::{Channel, End};
use super::endpoints::Role;
use super::{Broker, ProcessId, SegmentId};
use crate::limits::RINGS_PER_NODE;
use crate::names;

/// Every channel that a node can have, since one server may be an end of them all.
const PRESENTED_PER_POD: usize = RINGS_PER_NODE / 2;
/// Each has its counters mapped, and a process may have only so many mappings.
const PRESENTED_PER_NODE: usize = 4 * PRESENTED_PER_POD;

impl Broker {
    /// Takes note of a channel that an earlier sidecar made, and says which way this end sends.
    pub fn resume(
        &mut self,
        process: ProcessId,
        endpoint: EndpointId,
        info: ChannelInfo,
    ) -> Option<Direction> {
        let id = info.id;
        let Some(direction) = self.accept_end(process, endpoint, info) else {
            let message = "the sidecar restarted and could not take this channel back; call again";
            let fault = Fault::new(Code::PeerLost, message);
            self.send(process, ToProcess::Revoke { channel: id, fault });
            return None;
        };
        if direction == Direction::Request && self.channels[&id].drain_deadline.is_some() {
            self.send(process, ToProcess::Drain { channel: id });
        }
        self.introduce_ends(id);
        Some(direction)
    }

    /// Counts a ring that came with a resumed channel.
    pub fn adopt_ring(&mut self, process: ProcessId, channel: ChannelId) -> SegmentId {
        let id = SegmentId(self.next_id());
        if let Some(process) = self.processes.get(&process) {
            self.rings.insert(id, &process.member.pod);
        }
        self.channels
            .entry(channel)
            .and_modify(|channel| channel.adopted_rings.push(id));
        self.introduce_ends(channel);
        id
    }

    /// Records a presented end under the identity that this sidecar established for it.
    fn accept_end(
        &mut self,
        process: ProcessId,
        endpoint: EndpointId,
        info: ChannelInfo,
    ) -> Option<Direction> {
        let member = self
            .member(process)
            .filter(|_| self.is_presenting(process))?
            .clone();
        let registered = self.endpoints.get(&(process, endpoint))?;
        let service = registered.service.clone();
        let (direction, claimed, peer) = match registered.role {
            Role::Client { .. } => (Direction::Request, info.client, &info.server),
            Role::Replica { .. } => (Direction::Reply, info.replica, &info.caller),
        };
        let presented = self
            .channels
            .values()
            .flat_map(Channel::ends)
            .filter(|end| end.pod == member.pod)
            .count();
        let plausible = claimed == endpoint
            && info.delivery == Delivery::Shared
            && info.service == service.to_string()
            && [&peer.namespace, &peer.workload]
                .iter()
                .all(|name| names::check(name).is_ok())
            && presented < PRESENTED_PER_POD
            && self.channels.len() < PRESENTED_PER_NODE;
        if !plausible {
            return None;
        }

        let (client, replica) = (info.client, info.replica);
        let fresh = Channel {
            info,
            service: service.clone(),
            client: None,
            replica: None,
            drain_deadline: None,
            adopted_rings: Vec::new(),
        };
        let channel = self.channels.entry(fresh.info.id).or_insert(fresh);
        let known = &channel.info;
        if (
            known.client,
            known.replica,
            known.delivery,
            &channel.service,
        ) != (client, replica, Delivery::Shared, &service)
        {
            return None;
        }
        let (end, identity) = match direction {
            Direction::Request => (&mut channel.client, &mut channel.info.caller),
            Direction::Reply => (&mut channel.replica, &mut channel.info.server),
        };
        if end.as_ref().is_some_and(|end| end.pod != member.pod) {
            return None;
        }
        *end = Some(End {
            process,
            pod: member.pod,
            pid: member.pid,
        });
        *identity = member.identity;
        Some(direction)
    }
}
