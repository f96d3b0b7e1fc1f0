//! Who pays for each segment, from its reservation until the kernel frees it.
//!
//! What processes say only moves a charge between pods. Nothing but the kernel ends one.

use std::collections::{BTreeMap, BTreeSet};

use memlane_wire::control::{ChannelId, Handle};

use super::{EndpointKey, PodKey, ProcessId};
use crate::api::Account;

/// Names a segment or a ring within the sidecar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentId(pub(super) u64);

/// What a segment was made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Client(EndpointKey),
    Channel(ChannelId),
    /// For one process alone.
    Workspace,
    /// Presented by a reader, and so far by no writer.
    Unknown,
}

#[derive(Debug)]
pub struct Entry {
    pub bytes: u64,
    pub huge: bool,
    pub account: Account,
    pub scope: Scope,
    pub payer: PodKey,
    /// `None` once the segment is retired.
    pub writer: Option<ProcessId>,
    /// The pods that have had a channel on which they could map it.
    pub peers: BTreeSet<PodKey>,
    /// The processes that admit to mapping it, the writer among them.
    holders: BTreeMap<(ProcessId, Handle), PodKey>,
}

impl Entry {
    pub fn new(bytes: u64, account: Account, scope: Scope, payer: PodKey) -> Self {
        let (peers, holders) = Default::default();
        Self {
            bytes,
            huge: false,
            account,
            scope,
            payer,
            writer: None,
            peers,
            holders,
        }
    }

    /// The pods that this segment counts against, each in full.
    pub fn debtors(&self, is_present: impl Fn(&PodKey) -> bool) -> BTreeSet<&PodKey> {
        if self.writer.is_none() && !self.holders.is_empty() {
            self.holders.values().collect()
        } else if is_present(&self.payer) {
            BTreeSet::from([&self.payer])
        } else {
            self.peers.iter().filter(|pod| is_present(pod)).collect()
        }
    }

    pub fn is_held_by(&self, process: ProcessId) -> bool {
        self.holders
            .range((process, 0)..=(process, Handle::MAX))
            .next()
            .is_some()
    }
}

#[derive(Debug, Default)]
pub struct Ledger {
    entries: BTreeMap<SegmentId, Entry>,
    handles: BTreeMap<ProcessId, BTreeMap<Handle, SegmentId>>,
}

impl Ledger {
    pub fn insert(&mut self, id: SegmentId, entry: Entry) {
        self.entries.insert(id, entry);
    }

    pub fn get_mut(&mut self, id: SegmentId) -> Option<&mut Entry> {
        self.entries.get_mut(&id)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub fn in_scope(&mut self, scope: Scope) -> impl Iterator<Item = &mut Entry> {
        self.entries
            .values_mut()
            .filter(move |entry| entry.scope == scope)
    }

    /// Every byte that the kernel has not freed, each counted once.
    pub fn used(&self) -> u64 {
        self.entries().map(|entry| entry.bytes).sum()
    }

    pub fn handles_of(&self, process: ProcessId) -> usize {
        self.handles.get(&process).map_or(0, BTreeMap::len)
    }

    /// Notes that `process` maps the segment. The relay has no `pod`, and is never charged.
    pub fn hold(&mut self, process: ProcessId, handle: Handle, pod: Option<PodKey>, id: SegmentId) {
        self.release(process, handle);
        let Some(entry) = self.entries.get_mut(&id) else {
            return;
        };
        entry
            .holders
            .extend(pod.map(|pod| ((process, handle), pod)));
        self.handles.entry(process).or_default().insert(handle, id);
    }

    /// Only the writer can retire a segment.
    pub fn retire(&mut self, process: ProcessId, handle: Handle) {
        let id = self
            .handles
            .get(&process)
            .and_then(|handles| handles.get(&handle));
        if let Some(entry) = id.and_then(|id| self.entries.get_mut(id)) {
            entry.writer.take_if(|writer| *writer == process);
        }
    }

    pub fn release(&mut self, process: ProcessId, handle: Handle) {
        self.retire(process, handle);
        let id = self
            .handles
            .get_mut(&process)
            .and_then(|handles| handles.remove(&handle));
        if let Some(entry) = id.and_then(|id| self.entries.get_mut(&id)) {
            entry.holders.remove(&(process, handle));
        }
    }

    /// The process is gone, or has at least stopped answering for its segments.
    pub fn release_all(&mut self, process: ProcessId) {
        let handles = self
            .handles
            .get(&process)
            .into_iter()
            .flat_map(BTreeMap::keys);
        for handle in handles.copied().collect::<Vec<_>>() {
            self.release(process, handle);
        }
        self.handles.remove(&process);
    }

    /// The kernel has freed the segment, or it was never made.
    pub fn remove(&mut self, id: SegmentId) {
        let Some(entry) = self.entries.remove(&id) else {
            return;
        };
        for (process, handle) in entry.holders.into_keys() {
            self.release(process, handle);
        }
        if let Some(handles) = self.handles.get_mut(&ProcessId::RELAY) {
            handles.retain(|_, held| *held != id);
        }
    }
}

/// The rings that the kernel has not freed. Counting these rather than channels also bounds a
/// process that closes its channels and keeps their memory.
#[derive(Debug, Default)]
pub struct Rings {
    payers: BTreeMap<SegmentId, PodKey>,
    per_pod: BTreeMap<PodKey, usize>,
}

impl Rings {
    pub fn insert(&mut self, id: SegmentId, payer: &PodKey) {
        self.payers.insert(id, payer.clone());
        *self.per_pod.entry(payer.clone()).or_default() += 1;
    }

    /// Whether `id` was a ring.
    pub fn remove(&mut self, id: SegmentId) -> bool {
        let Some(payer) = self.payers.remove(&id) else {
            return false;
        };
        match self.per_pod.get_mut(&payer) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.per_pod.remove(&payer)),
        }
        true
    }

    pub fn total(&self) -> usize {
        self.payers.len()
    }

    pub fn in_namespace_of(&self, pod: &PodKey) -> usize {
        let pods = self.per_pod.iter();
        pods.filter(|(other, _)| other.namespace == pod.namespace)
            .map(|(_, count)| count)
            .sum()
    }

    pub fn of(&self, pod: &PodKey) -> usize {
        self.per_pod.get(pod).copied().unwrap_or(0)
    }
}
