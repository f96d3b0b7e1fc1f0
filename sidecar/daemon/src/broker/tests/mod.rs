//! The broker's decisions, with no process or descriptor involved.

mod channels;
mod cluster;
mod memory;
mod restart;
mod shares;

use std::time::Instant;

use memlane_wire::Fault;
use memlane_wire::control::{ChannelInfo, Handle, Identity, NoRoom, Purpose, ToProcess};

use super::{Broker, Effect, Member, PodKey, ProcessId, SegmentId};
use crate::limits::Share;
use crate::names::Qualified;
use crate::policy::{self, Policies};

const MIB: u64 = 1 << 20;
const CLIENT: u64 = 1;
const REPLICA: u64 = 2;

/// A pool of 100 MiB, in which each pod's quota is 40 MiB.
struct Rig {
    broker: Broker,
    now: Instant,
    last_handle: Handle,
}

/// A client and a replica of `home/svc`, and the channel between them.
struct Pair {
    client: ProcessId,
    server: ProcessId,
    channel: ChannelInfo,
}

impl Rig {
    fn new() -> Self {
        Self::sharing(Share::WHOLE)
    }

    fn sharing(share: Share) -> Self {
        let default = policy::parse(b"memory: {quota: 40Mi}").unwrap();
        let broker = Broker::new(
            100 * MIB,
            share,
            Policies {
                default,
                ..Policies::default()
            },
        );
        Self {
            broker,
            now: Instant::now(),
            last_handle: 0,
        }
    }

    /// A process of the pod `namespace/name`, which is also its workload and service account.
    fn arrive(&mut self, pod: &str) -> ProcessId {
        self.knock(pod).unwrap()
    }

    fn knock(&mut self, pod: &str) -> Result<ProcessId, Fault> {
        let (namespace, name) = pod.split_once('/').unwrap();
        let identity = Identity::new(namespace, name, name, name);
        let serves = Some(["svc".to_owned()].into());
        self.broker.join(Member {
            identity,
            pod: PodKey::new(namespace, name),
            pid: 1,
            serves,
            version: 1,
        })
    }

    fn join(&mut self, pod: &str) -> ProcessId {
        let process = self.arrive(pod);
        self.broker.presented(process, self.now);
        process
    }

    fn client(&mut self, pod: &str) -> ProcessId {
        let process = self.join(pod);
        self.broker.connect(process, CLIENT, "home/svc", self.now);
        process
    }

    fn server(&mut self, pod: &str) -> ProcessId {
        let process = self.join(pod);
        self.broker.serve(process, REPLICA, "svc", self.now);
        process
    }

    fn pair(&mut self, client_pod: &str) -> Pair {
        let (client, server) = (self.client(client_pod), self.server("home/server"));
        Pair {
            client,
            server,
            channel: self.opened().pop().expect("a channel"),
        }
    }

    fn set_policy(&mut self, workload: &str, text: &str) {
        let workload = Qualified::parse(workload, "").unwrap();
        let policy = policy::parse(text.as_bytes()).unwrap();
        self.broker.edit_policies(self.now, |policies| {
            policies.workloads.insert(workload, policy)
        });
    }

    fn effects(&mut self) -> Vec<Effect> {
        std::iter::from_fn(|| self.broker.next_effect()).collect()
    }

    fn opened(&mut self) -> Vec<ChannelInfo> {
        let channel = |effect| match effect {
            Effect::Open { channel, .. } => Some(channel),
            _ => None,
        };
        self.effects().into_iter().filter_map(channel).collect()
    }

    fn sent(&mut self) -> Vec<(ProcessId, ToProcess)> {
        let message = |effect| match effect {
            Effect::Send(process, message) => Some((process, message)),
            _ => None,
        };
        self.effects().into_iter().filter_map(message).collect()
    }

    /// Asks for exactly `mib`. Effects after the answer stay queued.
    fn allocate(
        &mut self,
        process: ProcessId,
        purpose: Purpose,
        mib: u64,
    ) -> Result<(Handle, SegmentId), NoRoom> {
        self.effects();
        self.last_handle += 1;
        self.broker
            .allocate(process, self.last_handle, purpose, mib * MIB, mib * MIB);
        match self.broker.next_effect() {
            Some(Effect::Allocate(order)) => Ok((order.handle, order.id)),
            Some(Effect::Send(_, ToProcess::NoRoom { no_room, .. })) => Err(no_room),
            other => panic!("{other:?}"),
        }
    }

    /// Each pod's charges, as `pod account live+retired` in MiB.
    fn charges(&self) -> Vec<String> {
        let lines = self.broker.pod_status().into_iter().flat_map(|pod| {
            pod.accounts.into_iter().map(move |held| {
                format!(
                    "{} {} {}+{}",
                    pod.name,
                    held.account,
                    held.live_bytes / MIB,
                    held.retired_bytes / MIB
                )
            })
        });
        lines.collect()
    }
}
