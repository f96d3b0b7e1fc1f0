//! Copies of memory blocks in faster memory, made ahead of their use.
//!
//! ```no_run
//! use memlane::cache::{self, Cache};
//!
//! # fn main() -> memlane::Result<()> {
//! let cache = Cache::connect()?;
//! let column = cache::block(vec![7u8; 64 << 20]);
//!
//! cache.access(&column)?; // starts the copy
//! // Later, on any thread:
//! let entry = cache.access(&column)?;
//! let sum: u64 = entry.bytes().iter().map(|&byte| u64::from(byte)).sum(); // the copy if it is ready
//! # Ok(())
//! # }
//! ```

mod copier;
mod entry;
mod options;

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use memlane_engine::cache as generic;
pub use memlane_engine::cache::{Block, State, Stats};
pub use memlane_engine::numa::Topology;

use self::copier::Copier;
pub use self::entry::Entry;
pub use self::options::{Access, CacheOptions, CopyPlan};
use crate::process::{Local, lock};
use crate::telemetry::Work;
use crate::workspace::{Event, Workspace};
use crate::{ConnectOptions, Element, Result};

/// The elements of `owner`, which is dropped with the last block or entry that refers to them.
pub fn block<T: Element>(owner: impl AsRef<[T]> + Send + Sync + 'static) -> Block {
    let owner = Arc::new(owner);
    let elements = (*owner).as_ref();
    // SAFETY: the owner is never borrowed mutably, so its elements stay as they are.
    unsafe {
        Block::from_raw(
            elements.as_ptr().cast(),
            size_of_val(elements),
            owner.clone(),
        )
    }
}

/// An offloading cache, after Fürst. Clones share it, and any number of threads may use it.
///
/// An entry keeps its source alive, so an address is never mistaken for an earlier block's.
#[derive(Clone)]
pub struct Cache(Arc<Local<Shared>>);

struct Shared {
    core: generic::Cache<Copier>,
    workspace: Arc<Workspace>,
    options: CacheOptions,
    topology: Topology,
    /// For each CPU: its node, and the default place for its copies.
    nodes: Vec<(u32, u32)>,
    counted: Mutex<Stats>,
}

impl Cache {
    /// Connects to the sidecar, waiting up to ten seconds for it.
    pub fn connect() -> Result<Self> {
        Self::connect_with(CacheOptions::new(), &ConnectOptions::new())
    }

    /// As [`connect`](Self::connect), with options.
    pub fn connect_with(options: CacheOptions, connect: &ConnectOptions<'_>) -> Result<Self> {
        let cache = Arc::new(OnceLock::<Weak<Local<Shared>>>::new());
        let listener = Arc::clone(&cache);
        let workspace = Workspace::open(connect, move |event| {
            if let Some(shared) = listener.get().and_then(Weak::upgrade) {
                shared
                    .get()
                    .into_iter()
                    .for_each(|shared| shared.hear(&event));
            }
        })?;
        let topology = Topology::detect();
        let cpus = topology.nodes.iter().flat_map(|node| &node.cpus).max();
        let nodes = (0..cpus.map_or(0, |last| last + 1)).map(|cpu| {
            let own = topology.node_of_cpu(cpu).unwrap_or(0);
            (own, topology.nearest_hbm(own).unwrap_or(own))
        });
        let capacity = options.capacity.unwrap_or(usize::MAX);
        let shared = Arc::new(Local::new(Shared {
            core: generic::Cache::new(Copier(Arc::clone(&workspace)), capacity),
            workspace,
            options,
            nodes: nodes.collect(),
            topology,
            counted: Mutex::default(),
        }));
        cache.get_or_init(|| Arc::downgrade(&shared));
        Ok(Self(shared))
    }

    /// The entry of `block`. If there is none, this starts its copy and returns at once. A copy that
    /// cannot be made is no error: the entry gives the source, and [`Entry::state`] says why.
    #[inline]
    pub fn access(&self, block: &Block) -> Result<Entry> {
        let shared = self.0.get()?;
        let (access, node) = shared.place(block);
        let policy = shared.options.copy.as_ref();
        let plan = || policy.map(|plan| plan(access, node)).unwrap_or_default();
        Ok(self.entry(shared.core.access(block, node, plan)))
    }

    /// The entry of `block` if there is one, finished or not. It starts no copy.
    #[inline]
    pub fn weak_access(&self, block: &Block) -> Result<Option<Entry>> {
        let shared = self.0.get()?;
        let found = shared.core.find(block, shared.place(block).1);
        Ok(found.map(|entry| self.entry(entry)))
    }

    /// As [`access`](Self::access), with the policies' choices made by the caller.
    pub fn access_on(
        &self,
        block: &Block,
        node: u32,
        plan: impl FnOnce() -> CopyPlan,
    ) -> Result<Entry> {
        Ok(self.entry(self.0.get()?.core.access(block, node, plan)))
    }

    /// As [`weak_access`](Self::weak_access), on a node of the caller's choice.
    pub fn weak_access_on(&self, block: &Block, node: u32) -> Result<Option<Entry>> {
        let found = self.0.get()?.core.find(block, node);
        Ok(found.map(|entry| self.entry(entry)))
    }

    /// The calling thread's NUMA node, and the one where the default policy puts its copies. If they
    /// are the same, the machine has no faster memory to offer.
    #[inline]
    pub fn nodes(&self) -> Result<(u32, u32)> {
        Ok(self.0.get()?.nodes())
    }

    /// Forgets every entry that overlaps these [addresses](Block::addresses), on every node, and
    /// returns how many. Their holders read the source from now on.
    pub fn invalidate(&self, addresses: Range<usize>) -> Result<usize> {
        Ok(self.0.get()?.core.invalidate(&addresses))
    }

    /// Drops every finished entry that nobody holds, and returns how many.
    pub fn flush(&self) -> Result<usize> {
        Ok(self.0.get()?.core.flush())
    }

    /// Forgets every entry, and returns how many. Those that are held live until they are dropped,
    /// beyond the reach of [`invalidate`](Self::invalidate).
    pub fn clear(&self) -> Result<usize> {
        Ok(self.0.get()?.core.clear())
    }

    /// What the cache has done, and what it holds.
    pub fn stats(&self) -> Result<Stats> {
        Ok(self.0.get()?.core.stats())
    }

    #[inline]
    fn entry(&self, entry: generic::Entry) -> Entry {
        Entry(entry, self.0.generation())
    }
}

impl std::fmt::Debug for Cache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Cache").field(&self.stats()).finish()
    }
}

impl Shared {
    #[inline]
    fn nodes(&self) -> (u32, u32) {
        let cpu = rustix::thread::sched_getcpu();
        self.nodes.get(cpu).copied().unwrap_or_default()
    }

    #[inline]
    fn place<'a>(&'a self, block: &'a Block) -> (Access<'a>, u32) {
        let (caller_node, nearest) = self.nodes();
        let access = Access {
            block,
            caller_node,
            topology: &self.topology,
        };
        let policy = self.options.placement.as_ref();
        (access, policy.map_or(nearest, |place| place(access)))
    }

    fn hear(&self, event: &Event) {
        match event {
            Event::Answer => self.core.resume(),
            Event::Pressure => self.core.relieve(),
            Event::Tick => self.count(),
        }
    }

    /// Brings the workload's metrics up to date, which keeps that off the path of a hit.
    fn count(&self) {
        let mut counted = lock(&self.counted);
        let now = self.core.stats();
        let before = std::mem::replace(&mut *counted, now);
        let copied = now.copied_bytes - before.copied_bytes;
        for (operation, outcome, count, bytes) in [
            ("access", "hit", now.hits - before.hits, 0),
            ("access", "early", now.early - before.early, 0),
            ("access", "miss", now.misses - before.misses, 0),
            ("copy", "", now.copies - before.copies, copied),
            ("copy", "failed", now.failures - before.failures, 0),
            ("evict", "", now.evictions - before.evictions, 0),
        ] {
            if count > 0 {
                let work = Work {
                    kind: "cache",
                    operation,
                    outcome,
                    ..Work::default()
                };
                (self.workspace.session.telemetry().work(&work)).add(count, bytes, Duration::ZERO);
            }
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.count();
    }
}
