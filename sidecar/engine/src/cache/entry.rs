//! One block's place in the cache, shared by everyone who asked for it.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::sync::{AtomicBool, AtomicPtr, Condvar, Mutex};
use crate::bulk::Owner;

/// Read-only bytes, and a share in whatever keeps them valid.
#[derive(Clone)]
pub struct Block {
    start: *const u8,
    len: usize,
    owner: Owner,
}

// SAFETY: the bytes are only read, and the owner keeps them valid for any thread.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    /// `len` bytes from `start`.
    ///
    /// # Safety
    /// They stay readable until `owner` is dropped, which can happen on any thread, and do not
    /// change while a slice of them is in use.
    pub unsafe fn from_raw(start: *const u8, len: usize, owner: Owner) -> Self {
        Self { start, len, owner }
    }

    /// Part of the block, or `None` if `range` reaches outside it.
    #[inline]
    pub fn get(&self, range: Range<usize>) -> Option<Self> {
        let part = self.bytes().get(range)?;
        Some(Self {
            start: part.as_ptr(),
            len: part.len(),
            owner: Arc::clone(&self.owner),
        })
    }

    /// The bytes.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the promise made to `from_raw`.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    /// The size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where it lies.
    #[inline]
    pub fn addresses(&self) -> Range<usize> {
        self.start.addr()..self.start.addr() + self.len
    }
}

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

/// Where an entry's copy stands. In every state but `Cached`, its readers get the source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It has not finished.
    Copying,
    /// It is what readers get.
    Cached,
    /// It could not be made. The text gives the cause and the remedy.
    Failed(String),
    /// The source has changed since.
    Invalidated,
}

struct Progress {
    state: State,
    /// Kept even after invalidation, for slices that were handed out before.
    copy: Option<Block>,
    /// Whether the copy has ended, and so no longer reads the source.
    settled: bool,
}

/// What an entry shares with its copy. It is apart from the entry so that a copy that has just
/// ended is not taken for a holder.
pub(super) struct Outcome {
    /// The copy while it is [`State::Cached`], so that a hit takes no lock.
    cached: AtomicPtr<u8>,
    progress: Mutex<Progress>,
    settled: Condvar,
}

impl Outcome {
    fn update<T>(&self, change: impl FnOnce(&mut Progress) -> T) -> T {
        change(&mut self.progress.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// `copy` is as long as the entry's source.
    pub fn settle(&self, copy: Result<Block, String>) {
        self.update(|progress| {
            progress.settled = true;
            match copy {
                _ if progress.state != State::Copying => {}
                Ok(copy) => {
                    self.cached.store(copy.start.cast_mut(), Release);
                    (progress.state, progress.copy) = (State::Cached, Some(copy));
                }
                Err(why) => progress.state = State::Failed(why),
            }
        });
        self.settled.notify_all();
    }
}

struct Slot {
    source: Block,
    node: u32,
    /// Whether it was found since eviction last passed it over.
    found: AtomicBool,
    outcome: Arc<Outcome>,
}

/// A shared handle on a cached block. The copy lives for as long as any clone does.
#[derive(Clone)]
pub struct Entry(Arc<Slot>);

impl Entry {
    pub(super) fn new(source: Block, node: u32) -> Self {
        let outcome = Arc::new(Outcome {
            cached: AtomicPtr::new(ptr::null_mut()),
            progress: Mutex::new(Progress {
                state: State::Copying,
                copy: None,
                settled: false,
            }),
            settled: Condvar::new(),
        });
        Self(Arc::new(Slot {
            source,
            node,
            found: AtomicBool::new(false),
            outcome,
        }))
    }

    /// What was asked for.
    #[inline]
    pub fn source(&self) -> &Block {
        &self.0.source
    }

    /// The NUMA node that the copy was asked for on.
    pub fn node(&self) -> u32 {
        self.0.node
    }

    /// Whether [`Self::bytes`] gives the copy.
    #[inline]
    pub fn is_cached(&self) -> bool {
        !self.0.outcome.cached.load(Acquire).is_null()
    }

    /// The copy if it is ready, and else the source. Never waits.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self.0.outcome.cached.load(Acquire) {
            copy if copy.is_null() => self.0.source.bytes(),
            // SAFETY: the slot keeps its copy, which is as long as the source, until it is dropped.
            copy => unsafe { std::slice::from_raw_parts(copy, self.0.source.len) },
        }
    }

    /// Where the copy stands.
    pub fn state(&self) -> State {
        self.0.outcome.update(|progress| progress.state.clone())
    }

    /// Waits until the copy has ended, however it does. False if `timeout` passed first.
    pub fn wait(&self, timeout: Duration) -> bool {
        let Outcome {
            progress, settled, ..
        } = &*self.0.outcome;
        let mut progress = progress.lock().unwrap_or_else(PoisonError::into_inner);
        while !progress.settled {
            let waited = settled.wait_timeout(progress, timeout);
            let time;
            (progress, time) = waited.unwrap_or_else(PoisonError::into_inner);
            if time.timed_out() {
                break;
            }
        }
        progress.settled
    }

    pub(super) fn outcome(&self) -> &Arc<Outcome> {
        &self.0.outcome
    }

    pub(super) fn invalidate(&self) {
        self.0.outcome.update(|progress| {
            progress.state = State::Invalidated;
            self.0.outcome.cached.store(ptr::null_mut(), Release);
        });
    }

    /// Whether only the shelf has it, and its copy has ended.
    pub(super) fn is_unheld(&self) -> bool {
        Arc::strong_count(&self.0) == 1 && self.is_cached()
    }

    #[inline]
    pub(super) fn mark_found(&self) {
        // A store would take the line from every other reader's cache.
        if !self.0.found.load(Relaxed) {
            self.0.found.store(true, Relaxed);
        }
    }

    pub(super) fn take_found(&self) -> bool {
        self.0.found.swap(false, Relaxed)
    }
}
