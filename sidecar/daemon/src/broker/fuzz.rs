//! Whatever processes say in set-up, the broker keeps to its limits and to who may reach whom, and
//! forgets them once they have gone.

use std::time::{Duration, Instant};

use memlane_wire::control::{ChannelId, Delivery, Identity, Purpose, ToProcess, ToSidecar};
use memlane_wire::limits::CONTROL_BYTES;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Broker, Effect, Found, Member, PodKey, ProcessId, SegmentId};
use crate::api::Account;
use crate::limits::Share;
use crate::policy::{self, Policies};

const POOL: u64 = 100 << 20;
const QUOTA: u64 = 40 << 20;
/// A namespace and a pod for each process. The last two share a pod.
const PROCESSES: [(&str, &str); 4] = [("away", "a"), ("home", "b"), ("home", "c"), ("home", "c")];

/// Each line is a byte that picks a process, and a packet from it. In place of a packet, `!` closes
/// its socket, `+` lets time pass, and `-` frees the oldest segment.
pub fn conversation(input: &[u8]) -> bool {
    let mut node = Node::new();
    for line in input.split(|byte| *byte == b'\n') {
        let Some((who, packet)) = line.split_first() else {
            continue;
        };
        let who = usize::from(*who) % PROCESSES.len();
        let _: Option<ToProcess> = parse(packet);
        match (packet, parse(packet)) {
            (b"!", _) => node.disconnect(who),
            (b"+", _) => {
                node.now += Duration::from_secs(200);
                node.broker.tick(node.now);
            }
            (b"-", _) if !node.memory.is_empty() => {
                node.broker.freed(node.memory.remove(0), node.now);
            }
            (_, Some(message)) => node.hear(who, message),
            _ => {}
        }
        node.carry_out();
    }
    let was_served = !node.opened.is_empty();
    node.close();
    was_served
}

fn parse<M: Serialize + DeserializeOwned>(packet: &[u8]) -> Option<M> {
    let message: M = serde_json::from_slice(packet).ok()?;
    let written = serde_json::to_vec(&message).unwrap();
    let again: M = serde_json::from_slice(&written).unwrap();
    assert_eq!(
        std::mem::discriminant(&again),
        std::mem::discriminant(&message)
    );
    Some(message)
}

/// Stands for the real node, which needs descriptors.
struct Node {
    broker: Broker,
    now: Instant,
    processes: [Option<ProcessId>; PROCESSES.len()],
    opened: Vec<ChannelId>,
    /// Segments and rings that are not freed yet.
    memory: Vec<SegmentId>,
}

impl Node {
    fn new() -> Self {
        let policies = Policies {
            default: policy::parse(format!("memory: {{quota: {QUOTA}}}").as_bytes()).unwrap(),
            ..Policies::default()
        };
        Self {
            broker: Broker::new(POOL, Share::WHOLE, policies),
            now: Instant::now(),
            processes: Default::default(),
            opened: Vec::new(),
            memory: Vec::new(),
        }
    }

    fn process(&mut self, who: usize) -> ProcessId {
        let (namespace, pod) = PROCESSES[who];
        *self.processes[who].get_or_insert_with(|| {
            let member = Member {
                identity: Identity::new(namespace, pod, pod, pod),
                pod: PodKey::new(namespace, pod),
                pid: 1,
                serves: Some(["svc".to_owned()].into()),
                version: 1,
            };
            self.broker.join(member).unwrap()
        })
    }

    /// Ids are random, so an input names a channel by the order of their opening.
    fn channel(&self, named: ChannelId) -> ChannelId {
        let opened = self.opened.get(memlane_wire::to_usize(named));
        opened.copied().unwrap_or(named)
    }

    fn purpose(&self, named: Purpose) -> Purpose {
        match named {
            Purpose::Replies(channel) => Purpose::Replies(self.channel(channel)),
            other => other,
        }
    }

    /// The segment that comes with a message: a known one, or else one from an earlier sidecar.
    fn attached(&mut self, process: ProcessId, handle: u64) -> Option<SegmentId> {
        let known = self.memory.get(memlane_wire::to_usize(handle)).copied();
        known.or_else(|| {
            let found = Found {
                bytes: 2 << 20,
                huge: false,
                account: Account::Requests,
            };
            let adopted = self.broker.adopt(process, found);
            self.memory.extend(adopted);
            adopted
        })
    }

    fn hear(&mut self, who: usize, message: ToSidecar) {
        let (process, now) = (self.process(who), self.now);
        match message {
            ToSidecar::Connect { endpoint, service } => {
                self.broker.connect(process, endpoint, &service, now);
            }
            ToSidecar::ConnectIsolated { endpoint, service } => {
                (self.broker).connect_isolated(process, endpoint, &service, now);
            }
            ToSidecar::Serve { endpoint, service } => {
                self.broker.serve(process, endpoint, &service, now);
            }
            ToSidecar::Draining { endpoint } => self.broker.drain(process, endpoint, now),
            ToSidecar::Leave { endpoint } => self.broker.leave(process, endpoint, now),
            ToSidecar::Resume {
                endpoint,
                mut channel,
            } => {
                let id = self.channel(channel.id);
                channel.id = id;
                if self.broker.resume(process, endpoint, channel).is_some() {
                    self.memory.push(self.broker.adopt_ring(process, id));
                }
            }
            ToSidecar::Own {
                handle,
                purpose,
                retired,
            } => {
                if let Some(id) = self.attached(process, handle) {
                    (self.broker).own(process, handle, id, self.purpose(purpose), retired);
                }
            }
            ToSidecar::Hold { handle } => {
                if let Some(id) = self.attached(process, handle) {
                    self.broker.hold(process, handle, id);
                }
            }
            ToSidecar::Presented => self.broker.presented(process, now),
            ToSidecar::Allocate {
                handle,
                purpose,
                needed,
                wanted,
            } => (self.broker).allocate(process, handle, self.purpose(purpose), needed, wanted),
            ToSidecar::Retire { handle } => self.broker.retire(process, handle),
            ToSidecar::Release { handle } => self.broker.release(process, handle),
            ToSidecar::Closed { channel, .. } => {
                self.broker.closed(process, self.channel(channel), now);
            }
            _ => {}
        }
    }

    fn carry_out(&mut self) {
        while let Some(effect) = self.broker.next_effect() {
            match effect {
                Effect::Send(_, message) => {
                    let packet = serde_json::to_vec(&message).unwrap();
                    assert!(packet.len() <= CONTROL_BYTES);
                    assert_eq!(serde_json::from_slice(&packet).ok(), Some(message));
                }
                Effect::Open { channel, rings, .. } => {
                    assert_eq!(channel.caller.namespace, channel.server.namespace);
                    assert_eq!(channel.service, format!("{}/svc", channel.server.namespace));
                    assert_ne!(channel.delivery, Delivery::Remote);
                    self.opened.push(channel.id);
                    self.memory.extend(rings);
                }
                Effect::Allocate(order) => {
                    assert!((order.needed..=QUOTA).contains(&order.bytes));
                    assert!(self.broker.ledger.used() <= POOL);
                    self.broker.made(&order, order.bytes, false);
                    self.memory.push(order.id);
                }
                Effect::End(_) => {}
            }
        }
    }

    fn disconnect(&mut self, who: usize) {
        if let Some(process) = self.processes[who].take() {
            self.broker.disconnect(process, self.now);
        }
    }

    fn close(mut self) {
        (0..PROCESSES.len()).for_each(|who| self.disconnect(who));
        self.carry_out();
        let mut broker = self.broker;
        (self.memory.into_iter()).for_each(|id| broker.freed(id, self.now));
        assert_eq!((broker.ledger.used(), broker.rings.total()), (0, 0));
        assert!(broker.channels.is_empty() && broker.endpoints.is_empty());
        assert!(broker.pods.is_empty() && broker.processes.is_empty());
    }
}
