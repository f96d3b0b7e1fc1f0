//! The broker's part of the status.

use std::collections::{BTreeMap, BTreeSet};

use memlane_wire::control::{ChannelInfo, Identity};
use memlane_wire::lane;

use super::channels::End;
use super::endpoints::Role;
use super::ledger::Entry;
use super::{Broker, PodKey};
use crate::api::{
    Account, AccountStatus, ChannelState, ChannelStatus, HugepageStatus, Peer, PodStatus,
    PoolStatus, ReplicaStatus, ServiceStatus, Traffic,
};

fn bytes<'a>(entries: impl IntoIterator<Item = &'a Entry>, chosen: impl Fn(&Entry) -> bool) -> u64 {
    entries
        .into_iter()
        .filter(|entry| chosen(entry))
        .map(|entry| entry.bytes)
        .sum()
}

fn is_live(entry: &Entry) -> bool {
    entry.writer.is_some()
}

fn ring_bytes(rings: usize) -> u64 {
    (rings * lane::SEGMENT_BYTES) as u64
}

impl Broker {
    pub fn pool_status(
        &self,
        hugepages: HugepageStatus,
        placement_problem: Option<String>,
    ) -> PoolStatus {
        let all = || self.ledger.entries();
        PoolStatus {
            limit_bytes: self.pool_limit,
            used_bytes: self.ledger.used(),
            live_bytes: bytes(all(), is_live),
            retired_bytes: bytes(all(), |entry| !is_live(entry)),
            unclaimed_bytes: bytes(all(), |entry| self.debtors(entry).is_empty()),
            hugepage_bytes: bytes(all(), |entry| entry.huge),
            ring_bytes: ring_bytes(self.rings.total()),
            segments: all().count(),
            segments_allocated: self.segments_allocated,
            hugepages,
            placement_problem,
        }
    }

    pub fn pod_status(&self) -> Vec<PodStatus> {
        let mut charges: BTreeMap<&PodKey, BTreeMap<Account, Vec<&Entry>>> = BTreeMap::new();
        for entry in self.ledger.entries() {
            for pod in self.debtors(entry) {
                charges
                    .entry(pod)
                    .or_default()
                    .entry(entry.account)
                    .or_default()
                    .push(entry);
            }
        }
        let status = |(pod, processes): (&PodKey, &BTreeSet<_>)| {
            let members: Vec<_> = processes.iter().filter_map(|id| self.member(*id)).collect();
            let identity = &members.first()?.identity;
            let accounts = charges
                .get(pod)
                .into_iter()
                .flatten()
                .map(|(account, entries)| AccountStatus {
                    account: *account,
                    live_bytes: bytes(entries.iter().copied(), is_live),
                    retired_bytes: bytes(entries.iter().copied(), |entry| !is_live(entry)),
                    segments: entries.len(),
                });
            let accounts: Vec<_> = accounts.collect();
            Some(PodStatus {
                namespace: identity.namespace.clone(),
                name: identity.pod.clone(),
                workload: identity.workload.clone(),
                pids: members.iter().map(|member| member.pid).collect(),
                quota_bytes: self.quota_of(*processes.last()?, identity),
                live_bytes: accounts.iter().map(|account| account.live_bytes).sum(),
                retired_bytes: accounts.iter().map(|account| account.retired_bytes).sum(),
                ring_bytes: ring_bytes(self.rings.of(pod)),
                segments: accounts.iter().map(|account| account.segments).sum(),
                accounts,
            })
        };
        let mut pods: Vec<_> = self.pods.iter().filter_map(status).collect();
        pods.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        pods
    }

    pub fn service_status(&self) -> Vec<ServiceStatus> {
        let mut services = BTreeMap::new();
        for ((process, _), endpoint) in &self.endpoints {
            let Some(member) = self.member(*process) else {
                continue;
            };
            let service = services
                .entry(&endpoint.service)
                .or_insert_with(|| ServiceStatus {
                    namespace: endpoint.service.namespace.clone(),
                    name: endpoint.service.name.clone(),
                    clients: 0,
                    refused_clients: 0,
                    replicas: Vec::new(),
                });
            match &endpoint.role {
                Role::Client { obstacle, .. } => {
                    service.clients += 1;
                    service.refused_clients += usize::from(obstacle.is_some());
                }
                Role::Replica { draining } => service.replicas.push(ReplicaStatus {
                    pod: member.identity.pod.clone(),
                    workload: member.identity.workload.clone(),
                    pid: member.pid,
                    draining: *draining,
                }),
            }
        }
        services.into_values().collect()
    }

    pub fn channel_status(&self, traffic: impl Fn(&ChannelInfo) -> Traffic) -> Vec<ChannelStatus> {
        let peer = |identity: &Identity, end: &Option<End>| Peer {
            namespace: identity.namespace.clone(),
            workload: identity.workload.clone(),
            pod: identity.pod.clone(),
            pid: end.as_ref().map(|end| end.pid),
        };
        let channels = self.channels.values().map(|channel| ChannelStatus {
            id: format!("{:016x}", channel.info.id),
            service: channel.info.service.clone(),
            client: peer(&channel.info.caller, &channel.client),
            server: peer(&channel.info.server, &channel.replica),
            delivery: channel.info.delivery.name().to_owned(),
            state: match channel.drain_deadline {
                Some(_) => ChannelState::Draining,
                None if channel.ends().count() < 2 && !channel.leaves_node() => {
                    ChannelState::Resuming
                }
                None => ChannelState::Open,
            },
            traffic: traffic(&channel.info),
        });
        let mut channels: Vec<_> = channels.collect();
        channels.sort_by(|a, b| {
            (&a.service, &a.client, &a.server).cmp(&(&b.service, &b.client, &b.server))
        });
        channels
    }
}
