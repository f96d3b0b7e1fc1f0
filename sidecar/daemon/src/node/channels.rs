//! Makes channels, and joins the isolated ones to the relay.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use memlane_wire::control::{ChannelId, ChannelInfo, Delivery, EndpointId, Identity, ToProcess};
use memlane_wire::frame::Direction;
use memlane_wire::lane::{self, CounterPage};
use memlane_wire::segment::{self, Pages};
use memlane_wire::socket;

use super::Node;
use super::meters::Tap;
use crate::broker::{ProcessId, SegmentId};
use crate::pool;
use crate::relay::{End, Event, Route, Sender};

impl Node {
    pub(super) fn open(
        &mut self,
        channel: ChannelInfo,
        client: ProcessId,
        replica: ProcessId,
        rings: &[SegmentId],
    ) {
        let mut unmade = rings.to_vec();
        match self.make_ends(&channel, &mut unmade) {
            Ok([client_end, replica_end]) => {
                let ends = [
                    (replica, channel.replica, replica_end),
                    (client, channel.client, client_end),
                ];
                for (process, endpoint, End { socket, ring }) in ends {
                    if let (ProcessId::RELAY, Some(bridge)) = (process, &self.bridge) {
                        bridge.open(channel.clone(), End { socket, ring }, self.relay.accounts());
                        continue;
                    }
                    self.post(
                        process,
                        ToProcess::Channel {
                            endpoint,
                            channel: channel.clone(),
                        },
                        [socket, ring],
                    );
                }
            }
            Err(error) => {
                self.failures.raise(format!(
                    "cannot make a channel to {}: {error}",
                    channel.service
                ));
                self.broker.broke(channel.id, Instant::now());
                unmade
                    .into_iter()
                    .for_each(|ring| self.broker.freed(ring, Instant::now()));
            }
        }
    }

    pub(super) fn end(&mut self, channel: &ChannelInfo) {
        if channel.delivery == Delivery::Isolated {
            self.relay.close(channel.id);
        }
        if let (Delivery::Remote, Some(bridge)) = (channel.delivery, &self.bridge) {
            bridge.close(channel.id);
        }
        self.meters.retire(channel);
    }

    pub(super) fn resume(
        &mut self,
        process: ProcessId,
        endpoint: EndpointId,
        channel: ChannelInfo,
        ring: BorrowedFd,
    ) -> io::Result<()> {
        let (id, page) = (channel.id, CounterPage::map(ring)?);
        if let Some(direction) = self.broker.resume(process, endpoint, channel) {
            self.meters.attach(id, Tap::Sender(direction), page);
            self.find_or_adopt(ring, |node| {
                pool::is_ours(ring).then(|| node.broker.adopt_ring(process, id))
            });
        }
        Ok(())
    }

    pub(super) fn report_violation(&self, channel: &ChannelInfo, violation: &str) {
        let ChannelInfo {
            id,
            service,
            caller,
            server,
            ..
        } = channel;
        self.violations.raise(format!(
            "channel {id:016x} from {} to {} of {service} was closed for a protocol violation: {violation}",
            caller.pod, server.pod
        ));
    }

    pub(super) fn relay_event(&mut self, event: Event) {
        match event {
            Event::Allocate {
                handle,
                channel,
                direction,
                needed,
                wanted,
            } => {
                self.reap();
                self.broker
                    .allocate_snapshots(handle, channel, direction, needed, wanted);
            }
            Event::Retire { handle } => self.broker.retire(ProcessId::RELAY, handle),
            Event::Release { handle } => self.broker.release(ProcessId::RELAY, handle),
            Event::Closed { channel, violation } => {
                if let Some(violation) = violation
                    && let Some(info) = self.broker.channels().find(|info| info.id == channel)
                {
                    self.report_violation(info, &violation);
                }
                self.broker.broke(channel, Instant::now());
            }
        }
    }

    pub(super) fn post_to_relay(&self, message: ToProcess, segment: Option<OwnedFd>) {
        match (message, segment) {
            (ToProcess::Segment { handle }, Some(segment)) => {
                self.relay.answer(handle, Ok(segment))
            }
            (ToProcess::NoRoom { handle, no_room }, _) => self.relay.answer(handle, Err(no_room)),
            (ToProcess::Revoke { channel, fault }, _) => self.relay.farewell(channel, fault),
            (ToProcess::Trim, _) => self.trim_relay(None),
            (ToProcess::TrimChannels { channels }, _) => self.trim_relay(Some(channels)),
            (other, _) => unreachable!("the relay has no endpoint, yet was sent {other:?}"),
        }
    }

    fn trim_relay(&self, only: Option<BTreeSet<ChannelId>>) {
        (self.bridge.iter()).for_each(|bridge| bridge.trim(only.clone()));
        self.relay.trim(only);
    }

    /// Gives the relay the policies now in force.
    pub(super) fn update_relay(&self) {
        for channel in self
            .broker
            .channels()
            .filter(|channel| channel.delivery == Delivery::Isolated)
        {
            self.relay.update(
                channel.id,
                self.sender(&channel.caller),
                self.sender(&channel.server),
            );
        }
    }

    /// The client's end and the replica's. Each ring that gets made is taken out of `unmade`.
    fn make_ends(
        &mut self,
        channel: &ChannelInfo,
        unmade: &mut Vec<SegmentId>,
    ) -> io::Result<[End; 2]> {
        let mut link = |taps: [Tap; 2]| -> io::Result<(End, End)> {
            let (near, far) = socket::pair()?;
            let mut end = |socket, tap| -> io::Result<End> {
                let ring = segment::create("memlane-ring", lane::SEGMENT_BYTES, Pages::Ordinary)?;
                self.meters
                    .attach(channel.id, tap, CounterPage::map(&ring)?);
                self.watch(
                    ring.as_fd(),
                    *unmade.last().expect("the broker names every ring"),
                )?;
                unmade.pop();
                Ok(End { socket, ring })
            };
            Ok((end(near, taps[0])?, end(far, taps[1])?))
        };
        let (requests, replies) = (Direction::Request, Direction::Reply);
        if channel.delivery != Delivery::Isolated {
            return Ok(link([Tap::Sender(requests), Tap::Sender(replies)])?.into());
        }
        let (client_end, toward_client) = link([Tap::Sender(requests), Tap::Relay(replies)])?;
        let (replica_end, toward_server) = link([Tap::Sender(replies), Tap::Relay(requests)])?;
        self.relay.open(Route {
            channel: channel.clone(),
            client: toward_client,
            server: toward_server,
            caller: self.sender(&channel.caller),
            replica: self.sender(&channel.server),
        });
        Ok([client_end, replica_end])
    }

    pub(super) fn sender(&self, identity: &Identity) -> Sender {
        let mut workload = DefaultHasher::new();
        (&identity.namespace, &identity.workload).hash(&mut workload);
        Sender {
            schedule: self.broker.policies().schedule(identity),
            tenant: workload.finish(),
        }
    }
}
