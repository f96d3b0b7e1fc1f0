//! A cache of memory blocks in faster memory, filled asynchronously.
//!
//! The design follows Fürst's thesis on DSA and high-bandwidth memory. There the threads that want a
//! block also collect its copy, which gave several ways to deadlock. Here whoever does the copy ends
//! the entry's wait, through a [`Fill`] that cannot be dropped without doing so.

mod entry;
mod shelf;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};

use self::entry::Outcome;
pub use self::entry::{Block, Entry, State};
use self::shelf::{Key, Shelf};
use self::sync::{AtomicU64, Mutex, RwLock};

/// Under `--cfg loom` these are the model checker's.
mod sync {
    #[cfg(loom)]
    pub use loom::sync::{
        Condvar, Mutex, RwLock,
        atomic::{AtomicBool, AtomicPtr, AtomicU64},
    };
    #[cfg(not(loom))]
    pub use std::sync::{
        Condvar, Mutex, RwLock,
        atomic::{AtomicBool, AtomicPtr, AtomicU64},
    };
}

/// Supplies a cache's memory, and copies into it.
pub trait Store: Send + Sync + Sized + 'static {
    /// How to do one copy.
    type Plan: Send + 'static;

    /// Starts to copy the fill's source to its node, or ends the fill, or hands it back. It must not
    /// block, or call into the cache.
    fn start(&self, fill: Fill<Self>) -> Result<(), Box<Declined<Self>>>;
}

/// A fill that a store has not started.
pub enum Declined<S: Store> {
    /// Memory is on its way. [`Cache::resume`] tries again.
    Later(Fill<S>),
    /// There is no memory, for the reason given. Evicting an entry of its node may make some.
    NoRoom(Fill<S>, String),
}

/// What a cache has done since it was made, and what it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Accesses that found the block's copy finished.
    pub hits: u64,
    /// Accesses that found it still being copied.
    pub early: u64,
    /// Accesses that found nothing, weak ones too.
    pub misses: u64,
    /// Copies that finished.
    pub copies: u64,
    /// Their bytes.
    pub copied_bytes: u64,
    /// Copies that failed, and left their readers with the source.
    pub failures: u64,
    /// Entries that were dropped to make room.
    pub evictions: u64,
    /// Entries that an access can find.
    pub entries: usize,
    /// Their bytes.
    pub bytes: usize,
}

#[derive(Default)]
struct Counts {
    hits: AtomicU64,
    early: AtomicU64,
    misses: AtomicU64,
    copies: AtomicU64,
    copied_bytes: AtomicU64,
    failures: AtomicU64,
    evictions: AtomicU64,
}

/// What outlives the cache, for the sake of copies that are still running.
#[derive(Default)]
struct Shared {
    shelf: RwLock<Shelf>,
    counts: Counts,
}

impl Shared {
    /// What `change` takes off the shelf is dropped by the caller, outside the lock.
    fn edit<T>(&self, change: impl FnOnce(&mut Shelf) -> T) -> T {
        change(&mut self.shelf.write().unwrap_or_else(PoisonError::into_inner))
    }

    #[inline]
    fn look<T>(&self, look: impl FnOnce(&Shelf) -> T) -> T {
        look(&self.shelf.read().unwrap_or_else(PoisonError::into_inner))
    }
}

/// The duty to end one entry's wait. Dropping it unfinished fails the copy.
pub struct Fill<S: Store> {
    source: Block,
    node: u32,
    outcome: Option<Arc<Outcome>>,
    shared: Arc<Shared>,
    /// As the copy policy gave it.
    pub plan: S::Plan,
}

impl<S: Store> Fill<S> {
    /// What to copy.
    pub fn source(&self) -> &Block {
        &self.source
    }

    /// The NUMA node to copy to.
    pub fn node(&self) -> u32 {
        self.node
    }

    /// Ends the fill with a copy of the source, or with the reason for none.
    ///
    /// # Panics
    /// If the copy is not as long as the source.
    pub fn finish(mut self, copy: Result<Block, String>) {
        assert!(copy.iter().all(|copy| copy.len() == self.source.len()));
        self.end(copy);
    }

    fn end(&mut self, copy: Result<Block, String>) {
        let Some(outcome) = self.outcome.take() else {
            return;
        };
        let counts = &self.shared.counts;
        if let Ok(copy) = &copy {
            counts.copies.fetch_add(1, Relaxed);
            counts.copied_bytes.fetch_add(copy.len() as u64, Relaxed);
        } else {
            counts.failures.fetch_add(1, Relaxed);
            // The next access tries afresh.
            let key = Key::of(&self.source, self.node);
            drop(self.shared.edit(|shelf| shelf.remove(&key, &outcome)));
        }
        outcome.settle(copy);
    }
}

impl<S: Store> Drop for Fill<S> {
    fn drop(&mut self) {
        if self.outcome.is_some() {
            self.end(Err("the cache was closed before the copy began".into()));
        }
    }
}

/// The entries, and the fills that wait for memory.
pub struct Cache<S: Store> {
    store: S,
    capacity: usize,
    shared: Arc<Shared>,
    waiting: Mutex<VecDeque<Fill<S>>>,
}

impl<S: Store> Cache<S> {
    /// An empty cache that keeps at most `capacity` bytes.
    pub fn new(store: S, capacity: usize) -> Self {
        Self {
            store,
            capacity,
            shared: Arc::default(),
            waiting: Mutex::default(),
        }
    }

    /// The entry of `block` on `node`, if there is one. Starts no copy.
    #[inline]
    pub fn find(&self, block: &Block, node: u32) -> Option<Entry> {
        let entry = self.shared.look(|shelf| shelf.get(&Key::of(block, node)));
        let counts = &self.shared.counts;
        let count = match &entry {
            Some(entry) if entry.is_cached() => &counts.hits,
            Some(_) => &counts.early,
            None => &counts.misses,
        };
        count.fetch_add(1, Relaxed);
        entry
    }

    /// The entry of `block` on `node`. If there is none, this starts its copy, as `plan` says.
    #[inline]
    pub fn access(&self, block: &Block, node: u32, plan: impl FnOnce() -> S::Plan) -> Entry {
        self.find(block, node)
            .unwrap_or_else(|| self.admit(block, node, plan()))
    }

    #[cold]
    fn admit(&self, block: &Block, node: u32, plan: S::Plan) -> Entry {
        let key = Key::of(block, node);
        let mut evicted = Vec::new();
        let admitted = self.shared.edit(|shelf| {
            if let Some(rival) = shelf.get(&key) {
                return Err(rival);
            }
            let entry = Entry::new(block.clone(), node);
            let room = self.capacity.checked_sub(block.len());
            let fits = room.is_some_and(|room| shelf.shrink_to(room, &mut evicted));
            if fits {
                shelf.insert(entry.clone());
            }
            Ok((entry, fits))
        });
        self.count_evicted(evicted);
        let (entry, fits) = match admitted {
            Ok(admitted) => admitted,
            Err(rival) => return rival,
        };
        let fill = Fill {
            source: block.clone(),
            node,
            outcome: Some(Arc::clone(entry.outcome())),
            shared: Arc::clone(&self.shared),
            plan,
        };
        if fits {
            self.start(Some(fill));
        } else {
            fill.finish(Err(format!(
                "a block of {} bytes does not fit in a cache of {} beside the entries in use; drop \
                 some, or raise the capacity",
                block.len(),
                self.capacity
            )));
        }
        entry
    }

    /// Tries the fills that wait for memory again.
    pub fn resume(&self) {
        self.start(None);
    }

    fn start(&self, new: Option<Fill<S>>) {
        // Held throughout, so that a `resume` cannot slip in between a `Later` and its queueing.
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.extend(new);
        while let Some(fill) = waiting.pop_front() {
            let node = fill.node();
            match self.store.start(fill).map_err(|declined| *declined) {
                Ok(()) => {}
                Err(Declined::Later(fill)) => return waiting.push_front(fill),
                Err(Declined::NoRoom(fill, why)) => {
                    let victim = self.shared.edit(|shelf| shelf.evict(Some(node)));
                    match victim {
                        Some(_) => waiting.push_front(fill),
                        None => fill.finish(Err(why)),
                    }
                    self.count_evicted(victim.into_iter().collect());
                }
            }
        }
    }

    fn count_evicted(&self, evicted: Vec<Entry>) {
        (self.shared.counts.evictions).fetch_add(evicted.len() as u64, Relaxed);
    }

    /// Evicts up to a quarter of the bytes, because someone else is short of memory.
    pub fn relieve(&self) {
        let mut evicted = Vec::new();
        (self.shared).edit(|shelf| shelf.shrink_to(shelf.bytes() / 4 * 3, &mut evicted));
        self.count_evicted(evicted);
    }

    /// Forgets every entry that overlaps these addresses. Its holders read the source from now on.
    /// Returns how many there were.
    pub fn invalidate(&self, addresses: &Range<usize>) -> usize {
        let stale = |entry: &Entry| crate::bulk::overlap(&entry.source().addresses(), addresses);
        let removed = self.shared.edit(|shelf| shelf.take(stale));
        removed.iter().for_each(Entry::invalidate);
        removed.len()
    }

    /// Drops every finished entry that nobody holds, and returns how many.
    pub fn flush(&self) -> usize {
        (self.shared.edit(|shelf| shelf.take(Entry::is_unheld))).len()
    }

    /// Forgets every entry, and returns how many. Those that are held live until they are dropped.
    pub fn clear(&self) -> usize {
        self.shared.edit(Shelf::clear).len()
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        let counts = &self.shared.counts;
        let (entries, bytes) = self.shared.look(|shelf| (shelf.len(), shelf.bytes()));
        Stats {
            hits: counts.hits.load(Relaxed),
            early: counts.early.load(Relaxed),
            misses: counts.misses.load(Relaxed),
            copies: counts.copies.load(Relaxed),
            copied_bytes: counts.copied_bytes.load(Relaxed),
            failures: counts.failures.load(Relaxed),
            evictions: counts.evictions.load(Relaxed),
            entries,
            bytes,
        }
    }
}
