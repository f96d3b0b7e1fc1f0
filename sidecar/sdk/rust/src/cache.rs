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

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use memlane_engine::cache::{self as generic, Declined, Fill, Store};
pub use memlane_engine::cache::{Block, State, Stats};
pub use memlane_engine::numa::Topology;
use memlane_engine::{EngineChoice, Op};
use memlane_wire::errand::Operation;
use memlane_wire::fork::Generation;

use crate::bulk::timeout;
use crate::process::{Local, inherited, lock, short_of};
use crate::session::errands::Request;
use crate::telemetry::Work;
use crate::transport::Room;
use crate::workspace::{Event, Workspace};
use crate::{ConnectOptions, Element, Patience, Result};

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

/// What a policy is told about an access.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Access<'a> {
    /// What is asked for.
    pub block: &'a Block,
    /// The NUMA node of the calling thread.
    pub caller_node: u32,
    /// The machine's nodes.
    pub topology: &'a Topology,
}

/// How to make one copy. What is not set follows the workload's policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CopyPlan {
    engine: Option<EngineChoice>,
    cache_injection: Option<bool>,
    on_sidecar: bool,
}

impl CopyPlan {
    /// The engine to copy with.
    #[must_use]
    pub fn engine(mut self, engine: EngineChoice) -> Self {
        self.engine = Some(engine);
        self
    }

    /// Whether to write through the processor's cache.
    #[must_use]
    pub fn cache_injection(mut self, inject: bool) -> Self {
        self.cache_injection = Some(inject);
        self
    }

    /// Has the sidecar's engine copy, into a segment of the entry's own. The block must lie in
    /// shared memory.
    #[must_use]
    pub fn on_sidecar(mut self) -> Self {
        self.on_sidecar = true;
        self
    }
}

type Placement = dyn Fn(Access<'_>) -> u32 + Send + Sync;
type CopyPolicy = dyn Fn(Access<'_>, u32) -> CopyPlan + Send + Sync;

/// A cache's size and policies.
#[derive(Default)]
pub struct CacheOptions {
    capacity: Option<usize>,
    placement: Option<Box<Placement>>,
    copy: Option<Box<CopyPolicy>>,
}

impl CacheOptions {
    /// As much as the pod's quota allows, in the high-bandwidth memory nearest to each caller, or
    /// on the caller's own node where there is none.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most bytes to keep.
    #[must_use]
    pub fn capacity(mut self, bytes: usize) -> Self {
        self.capacity = Some(bytes);
        self
    }

    /// Chooses the NUMA node for every access. A block has one entry on each node chosen for it.
    #[must_use]
    pub fn placement(mut self, policy: impl Fn(Access<'_>) -> u32 + Send + Sync + 'static) -> Self {
        self.placement = Some(Box::new(policy));
        self
    }

    /// Plans each copy, given the node that was chosen.
    #[must_use]
    pub fn copy(
        mut self,
        policy: impl Fn(Access<'_>, u32) -> CopyPlan + Send + Sync + 'static,
    ) -> Self {
        self.copy = Some(Box::new(policy));
        self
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

/// A shared handle on a cached block. Its copy is neither evicted nor freed while any clone lives.
#[derive(Clone)]
pub struct Entry(generic::Entry, Generation);

impl Entry {
    /// The copy if it is ready, and else the source. It never waits.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// Looks once, without waiting: whether [`bytes`](Self::bytes) now gives the copy.
    #[inline]
    pub fn weak_wait(&self) -> bool {
        self.0.is_cached()
    }

    /// Waits until the copy has ended, and returns it, or the source if it failed.
    pub fn wait(&self) -> Result<&[u8]> {
        self.wait_done(Patience::default())?;
        Ok(self.bytes())
    }

    /// Waits until the copy has ended, however it does. False if `patience` ran out first.
    pub fn wait_done<'a>(&self, patience: impl Into<Patience<'a>>) -> Result<bool> {
        if self.weak_wait() {
            return Ok(true);
        }
        if self.1.is_inherited() {
            return Err(inherited());
        }
        let ended = (patience.into()).drive(|until| self.0.wait(timeout(until)).then_some(()))?;
        Ok(ended.is_some())
    }

    /// Where the copy stands.
    pub fn state(&self) -> State {
        match self.weak_wait() {
            true => State::Cached,
            false if self.1.is_inherited() => State::Failed(inherited().message),
            false => self.0.state(),
        }
    }

    /// The NUMA node that the copy was asked for on. `memlane status` says if it landed elsewhere.
    pub fn node(&self) -> u32 {
        self.0.node()
    }
}

impl std::fmt::Debug for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Entry({} bytes, {:?})", self.bytes().len(), self.state())
    }
}

/// Fills entries from the sidecar's memory, whose pages are all present before a copy begins.
struct Copier(Arc<Workspace>);

impl Store for Copier {
    type Plan = CopyPlan;

    fn start(&self, fill: Fill<Self>) -> Result<(), Box<Declined<Self>>> {
        let (session, source, plan) = (&self.0.session, fill.source().clone(), fill.plan);
        let overrides = crate::settings::overrides(plan.engine, plan.cache_injection);
        let (len, node) = (source.len(), Some(fill.node()));
        if len == 0 {
            fill.finish(Ok(source));
            return Ok(());
        }
        if plan.on_sidecar {
            match Request::new(Operation::Copy, len, &[source.addresses()], node, overrides) {
                Ok(request) => session.send_errand(
                    request,
                    Box::new(|done| {
                        let copy = done.map(|(_, mut blocks)| blocks.remove(0));
                        fill.finish(copy.map_err(|error| error.message));
                    }),
                ),
                Err(error) => fill.finish(Err(error.message)),
            }
            return Ok(());
        }
        let engine = session.engine();
        if let Err(error) = engine.ensure_thread() {
            fill.finish(Err(short_of("a thread", &error).message));
            return Ok(());
        }
        let buffer = match self.0.try_buffer(node, len) {
            Ok(buffer) => buffer,
            Err(Room::Refused(refusal)) => {
                let why = refusal.error(len, "").message;
                if !refusal.is_final() {
                    return Err(Box::new(Declined::NoRoom(fill, why)));
                }
                fill.finish(Err(why));
                return Ok(());
            }
            Err(_) => return Err(Box::new(Declined::Later(fill))),
        };
        let (dst, src) = (buffer.as_mut_ptr(), source.bytes().as_ptr());
        let options = (session.settings().overridden(overrides)).copy_options(engine, len, false);
        let done = move |result: Result<_, memlane_engine::Error>| match result {
            Ok(_) => {
                drop(source);
                fill.finish(Ok(block(buffer)));
            }
            Err(stalled) => {
                std::mem::forget((source, buffer));
                fill.finish(Err(stalled.to_string()));
            }
        };
        // SAFETY: `done` holds the source and the new buffer, which nothing else can reach yet.
        unsafe { engine.submit(vec![Op::Copy { dst, src, len }], &options, Box::new(done)) };
        Ok(())
    }
}
