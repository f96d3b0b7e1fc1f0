//! Decides who gets which channel and how much memory.
//!
//! The broker is a plain state machine: it touches no descriptor and reads no clock. It is told what
//! happened, and answers with [`Effect`]s for the [node](crate::node) to carry out.

mod access;
mod channels;
mod endpoints;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod ledger;
mod remote;
mod report;
mod resume;
mod room;
mod segments;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use memlane_wire::control::{ChannelId, ChannelInfo, EndpointId, Identity, ToProcess};
use memlane_wire::{Code, Fault};

use self::channels::Channel;
use self::endpoints::Endpoint;
pub use self::ledger::SegmentId;
use self::ledger::{Ledger, Rings};
pub use self::remote::{Origin, RemoteReplicas};
pub use self::segments::{Found, Order};
use crate::limits::{CONNECTIONS, PROCESSES_PER_POD, Share};
use crate::names::Qualified;
use crate::policy::{Policies, Policy};

/// One connection to the sidecar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessId(u64);

impl ProcessId {
    /// The sidecar's own relay and bridge, as writers of segments.
    pub const RELAY: Self = Self(0);
}

/// What holds a quota.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodKey {
    namespace: Arc<str>,
    uid: Arc<str>,
}

impl PodKey {
    /// Outside Kubernetes, a process's name stands for the `uid`.
    pub fn new(namespace: &str, uid: &str) -> Self {
        Self {
            namespace: namespace.into(),
            uid: uid.into(),
        }
    }
}

/// An endpoint's id is known to its peers, so it means something only together with its process.
type EndpointKey = (ProcessId, EndpointId);

/// A process whose identity is established.
#[derive(Clone, Debug)]
pub struct Member {
    pub identity: Identity,
    pub pod: PodKey,
    pub pid: u32,
    /// The names that it may serve in its namespace; `None` allows any.
    pub serves: Option<BTreeSet<String>>,
    /// The protocol version agreed with it.
    pub version: u32,
}

#[derive(Debug)]
struct Process {
    member: Member,
    presenting: bool,
    /// Set for a client that the bridge runs.
    origin: Option<Origin>,
}

/// Something for the node to do, in order.
#[derive(Debug, PartialEq)]
pub enum Effect {
    Send(ProcessId, ToProcess),
    /// Make the channel and hand out its ends. It has two rings, or four if it is isolated.
    /// If it leaves the node, its replica is [`ProcessId::RELAY`].
    Open {
        channel: ChannelInfo,
        client: ProcessId,
        replica: ProcessId,
        rings: Vec<SegmentId>,
    },
    /// The channel is over: stop relaying it, and add its counters to the totals.
    End(ChannelInfo),
    /// Make a segment, and report to [`Broker::made`] or [`Broker::not_made`].
    Allocate(Order),
}

#[derive(Debug)]
pub struct Broker {
    pool_limit: u64,
    share: Share,
    policies: Policies,
    remote: RemoteReplicas,
    has_egress: bool,
    processes: BTreeMap<ProcessId, Process>,
    /// The processes of each pod that has any.
    pods: BTreeMap<PodKey, BTreeSet<ProcessId>>,
    endpoints: BTreeMap<EndpointKey, Endpoint>,
    channels: BTreeMap<ChannelId, Channel>,
    /// Pairs of client and replica whose channel broke, and when each may have another.
    backoffs: BTreeMap<(EndpointKey, EndpointKey), Instant>,
    /// Whether some pair went without a channel for want of rings.
    short_of_rings: bool,
    /// When rings were freed that such a pair could have.
    rings_freed_at: Option<Instant>,
    ledger: Ledger,
    rings: Rings,
    segments_allocated: u64,
    last_id: u64,
    effects: VecDeque<Effect>,
}

impl Broker {
    pub fn new(pool_limit: u64, share: Share, policies: Policies) -> Self {
        Self {
            pool_limit,
            share,
            policies,
            remote: RemoteReplicas::new(),
            has_egress: false,
            processes: BTreeMap::new(),
            pods: BTreeMap::new(),
            endpoints: BTreeMap::new(),
            channels: BTreeMap::new(),
            backoffs: BTreeMap::new(),
            short_of_rings: false,
            rings_freed_at: None,
            ledger: Ledger::default(),
            rings: Rings::default(),
            segments_allocated: 0,
            last_id: 0,
            effects: VecDeque::new(),
        }
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// Admits a process, which starts by presenting what it has.
    pub fn join(&mut self, member: Member) -> Result<ProcessId, Fault> {
        self.check_process(&member)?;
        let process = ProcessId(self.next_id());
        (self.pods.entry(member.pod.clone()).or_default()).insert(process);
        self.processes.insert(
            process,
            Process {
                member,
                presenting: true,
                origin: None,
            },
        );
        Ok(process)
    }

    fn check_process(&self, member: &Member) -> Result<(), Fault> {
        let Identity { namespace, pod, .. } = &member.identity;
        let at_home = (self.pods.iter())
            .filter(|(key, _)| key.namespace == member.pod.namespace)
            .map(|(_, processes)| processes.len())
            .sum::<usize>();
        let elsewhere = self.processes.len() - at_home;
        let message = if self.pods.get(&member.pod).map_or(0, BTreeSet::len) >= PROCESSES_PER_POD {
            format!(
                "pod {pod} already has {PROCESSES_PER_POD} processes connected; use fewer of them"
            )
        } else if !self.share.allows(at_home + 1, CONNECTIONS, elsewhere) {
            format!(
                "namespace {namespace} has {at_home} processes connected, which is its share of the \
                 node's {CONNECTIONS}; use fewer of them, or raise the sidecar's --share"
            )
        } else {
            return Ok(());
        };
        Err(Fault::new(Code::QuotaExceeded, message))
    }

    /// The process has presented everything, and may now be given channels.
    pub fn presented(&mut self, process: ProcessId, now: Instant) {
        if self
            .processes
            .get_mut(&process)
            .is_some_and(|p| std::mem::take(&mut p.presenting))
        {
            for service in self.services_of(process) {
                self.reconcile(&service, now);
            }
        }
    }

    /// The process's socket closed. It may be dead, or it may come back and present its channels.
    pub fn disconnect(&mut self, process: ProcessId, now: Instant) {
        let services = self.services_of(process);
        let Some(Process { member, .. }) = self.processes.remove(&process) else {
            return;
        };
        self.pods.entry(member.pod).or_default().remove(&process);
        self.pods.retain(|_, processes| !processes.is_empty());
        self.endpoints.retain(|(owner, _), _| *owner != process);
        self.ledger.release_all(process);
        self.end_abandoned_channels();
        for service in services {
            self.reconcile(&service, now);
        }
    }

    pub fn policies(&self) -> &Policies {
        &self.policies
    }

    /// Changes policies, tells the processes that it concerns, and checks every channel again.
    pub fn edit_policies<T>(&mut self, now: Instant, edit: impl FnOnce(&mut Policies) -> T) -> T {
        let settings = |broker: &Self| -> Vec<_> {
            let members = broker
                .processes
                .iter()
                .map(|(id, process)| (*id, &process.member));
            members
                .map(|(id, m)| (id, serde_json::json!(broker.policies.schedule(&m.identity))))
                .collect()
        };
        let before = settings(self);
        let outcome = edit(&mut self.policies);
        for ((process, settings), (_, old)) in settings(self).into_iter().zip(before) {
            if settings != old {
                self.send(process, ToProcess::Settings { settings });
            }
        }
        self.reconcile_all(now);
        outcome
    }

    pub fn policy(&self, identity: &Identity) -> &Policy {
        self.policies.of(identity)
    }

    pub fn is_presenting(&self, process: ProcessId) -> bool {
        self.processes
            .get(&process)
            .is_some_and(|process| process.presenting)
    }

    pub fn member(&self, process: ProcessId) -> Option<&Member> {
        self.processes.get(&process).map(|process| &process.member)
    }

    fn endpoints_of(&self, process: ProcessId) -> impl Iterator<Item = &Endpoint> {
        let range = (process, 0)..=(process, EndpointId::MAX);
        self.endpoints.range(range).map(|(_, endpoint)| endpoint)
    }

    fn services_of(&self, process: ProcessId) -> BTreeSet<Qualified> {
        self.endpoints_of(process)
            .map(|endpoint| endpoint.service.clone())
            .collect()
    }

    fn send(&mut self, process: ProcessId, message: ToProcess) {
        self.effects.push_back(Effect::Send(process, message));
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}
