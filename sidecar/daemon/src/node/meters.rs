//! Reads the counters in each ring, and keeps the totals of closed channels.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use memlane_engine::{EngineKind, Fallback};
use memlane_wire::control::{ChannelId, ChannelInfo};
use memlane_wire::counters::{Counter, Counters};
use memlane_wire::frame::Direction;
use memlane_wire::lane::CounterPage;

use crate::api::{FallbackCount, Flow, PathCount, Traffic, WorkloadStatus};

/// Totals kept for closed channels; the longest unused goes first.
const TOTALS: usize = 256;
/// Counters are a process's own word. Every JSON reader can take a number up to this.
const LARGEST: u64 = (1 << 53) - 1;

/// Who writes a ring.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tap {
    Sender(Direction),
    Relay(Direction),
}

/// The caller's namespace and workload, the service, and the delivery.
type Key = (String, String, String, &'static str);

fn key(channel: &ChannelInfo) -> Key {
    let ChannelInfo {
        caller,
        service,
        delivery,
        ..
    } = channel;
    (
        caller.namespace.clone(),
        caller.workload.clone(),
        service.clone(),
        delivery.name(),
    )
}

#[derive(Default)]
pub struct Meters {
    open: HashMap<ChannelId, Vec<(Tap, CounterPage)>>,
    closed: BTreeMap<Key, (Traffic, Instant)>,
}

impl Meters {
    pub fn attach(&mut self, channel: ChannelId, tap: Tap, page: CounterPage) {
        let pages = self.open.entry(channel).or_default();
        pages.retain(|(other, _)| *other != tap);
        pages.push((tap, page));
    }

    /// Adds the channel to the totals, and lets go of its rings.
    pub fn retire(&mut self, channel: &ChannelInfo) {
        let mut total = self
            .closed
            .remove(&key(channel))
            .map(|(total, _)| total)
            .unwrap_or_default();
        self.add(channel.id, &mut total);
        self.open.remove(&channel.id);
        if self.closed.len() >= TOTALS
            && let Some(oldest) = self.closed.iter().min_by_key(|(_, (_, used))| *used)
        {
            self.closed.remove(&oldest.0.clone());
        }
        self.closed.insert(key(channel), (total, Instant::now()));
    }

    pub fn traffic(&self, channel: ChannelId) -> Traffic {
        let mut traffic = Traffic::default();
        self.add(channel, &mut traffic);
        traffic
    }

    pub fn workloads<'a>(
        &self,
        open: impl Iterator<Item = &'a ChannelInfo>,
    ) -> Vec<WorkloadStatus> {
        let closed = self
            .closed
            .iter()
            .map(|(key, (total, _))| (key.clone(), total.clone()));
        let mut totals: BTreeMap<_, _> = closed.collect();
        for channel in open {
            self.add(channel.id, totals.entry(key(channel)).or_default());
        }
        let status =
            |((namespace, workload, service, delivery), traffic): (Key, _)| WorkloadStatus {
                namespace,
                workload,
                service,
                delivery: delivery.to_owned(),
                traffic,
            };
        totals.into_iter().map(status).collect()
    }

    fn add(&self, channel: ChannelId, traffic: &mut Traffic) {
        for (tap, page) in self.open.get(&channel).into_iter().flatten() {
            let (Tap::Sender(direction) | Tap::Relay(direction)) = tap;
            let flow = match direction {
                Direction::Request => &mut traffic.requests,
                Direction::Reply => &mut traffic.replies,
            };
            let counters = page.counters();
            if let Tap::Sender(_) = tap {
                add_sent(flow, counters);
            } else {
                add_paths(&mut flow.snapshots, counters);
            }
            add_fallbacks(&mut flow.fallbacks, counters);
        }
    }
}

fn plus(total: u64, more: u64) -> u64 {
    total.saturating_add(more).min(LARGEST)
}

fn add_sent(flow: &mut Flow, counters: &Counters) {
    add_paths(&mut flow.paths, counters);
    flow.messages = flow.paths.iter().map(|path| path.messages).fold(0, plus);
    flow.bytes = flow.paths.iter().map(|path| path.bytes).fold(0, plus);
    flow.failures = plus(flow.failures, counters.failures.get());
    flow.cache_injected = plus(flow.cache_injected, counters.injected.get());
}

fn add_paths(paths: &mut Vec<PathCount>, counters: &Counters) {
    let copied =
        EngineKind::ALL.map(|kind| (kind.name(), &counters.by_engine[usize::from(kind.code())]));
    let all = [
        ("inline", &counters.inline),
        ("in-place", &counters.by_engine[0]),
    ]
    .into_iter()
    .chain(copied);
    for (name, count) in all.filter(|(_, count)| count.messages.get() > 0) {
        let new = || PathCount {
            path: name.to_owned(),
            messages: 0,
            bytes: 0,
        };
        let path = find_or_push(paths, |path| path.path == name, new);
        path.messages = plus(path.messages, count.messages.get());
        path.bytes = plus(path.bytes, count.bytes.get());
    }
}

fn add_fallbacks(fallbacks: &mut Vec<FallbackCount>, counters: &Counters) {
    for reason in Fallback::ALL {
        let count = counters
            .fallbacks
            .get(usize::from(reason.code()))
            .map_or(0, Counter::get);
        if count > 0 {
            let new = || FallbackCount {
                reason: reason.name().to_owned(),
                explanation: reason.to_string(),
                messages: 0,
            };
            let fallback =
                find_or_push(fallbacks, |fallback| fallback.reason == reason.name(), new);
            fallback.messages = plus(fallback.messages, count);
        }
    }
}

fn find_or_push<T>(
    items: &mut Vec<T>,
    is_it: impl Fn(&T) -> bool,
    new: impl FnOnce() -> T,
) -> &mut T {
    let index = items.iter().position(is_it).unwrap_or_else(|| {
        items.push(new());
        items.len() - 1
    });
    &mut items[index]
}
