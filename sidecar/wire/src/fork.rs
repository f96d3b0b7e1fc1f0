//! What a forked child does with the descriptors and mappings that it inherits.
//!
//! Death is a closed socket, so a child must not keep its parent's sockets open; and a segment
//! counts against the quota until its last mapping goes, so a child keeps only those that it has
//! views of, read-only. Both happen inside `fork`, whether or not the child ever uses memlane.
//!
//! The child has none of its parent's threads, and any lock may have been held at the fork. So
//! every object that outlives a call records its [`Generation`], and leaves inherited state alone.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

use rustix::mm::{MprotectFlags, mprotect, munmap};

static FORKS: AtomicU32 = AtomicU32::new(0);
static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    descriptors: BTreeSet::new(),
    mappings: BTreeMap::new(),
});

thread_local! {
    /// The registry's lock, held by the forking thread so that the child sees it whole.
    static HELD: RefCell<Option<MutexGuard<'static, Registry>>> = const { RefCell::new(None) };
}

/// Which process of a family of forks made an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation(u32);

impl Generation {
    /// This process's generation.
    pub fn current() -> Self {
        watch_forks();
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether the object was made by an ancestor of this process.
    #[inline]
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }
}

/// A descriptor that is closed in every forked child.
#[derive(Debug)]
pub struct LocalFd {
    raw: RawFd,
    generation: Generation,
}

impl LocalFd {
    /// Runs `open`, which must not block, with forks held off until its descriptor is on record.
    pub fn open<E>(open: impl FnOnce() -> Result<OwnedFd, E>) -> Result<Self, E> {
        let mut registry = registry();
        Ok(registry.adopt(open()?))
    }
}

impl From<OwnedFd> for LocalFd {
    fn from(fd: OwnedFd) -> Self {
        registry().adopt(fd)
    }
}

impl AsFd for LocalFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        assert!(
            !self.generation.is_inherited(),
            "a descriptor was used after fork closed it"
        );
        // SAFETY: in the process that opened it, the descriptor stays open until `drop`.
        unsafe { BorrowedFd::borrow_raw(self.raw) }
    }
}

impl Drop for LocalFd {
    fn drop(&mut self) {
        if !self.generation.is_inherited() {
            let mut registry = registry();
            registry.descriptors.remove(&self.raw);
            // SAFETY: this value owns the descriptor, and no fork has closed it.
            unsafe { rustix::io::close(self.raw) };
        }
    }
}

struct Mapping {
    len: usize,
    /// Open while the mapping is on record, except in a forked child.
    fd: Option<RawFd>,
    pins: Arc<AtomicUsize>,
}

/// Everything that a child must let go of.
pub(crate) struct Registry {
    descriptors: BTreeSet<RawFd>,
    mappings: BTreeMap<usize, Mapping>,
}

impl Registry {
    pub(crate) fn adopt(&mut self, fd: OwnedFd) -> LocalFd {
        let raw = fd.into_raw_fd();
        self.descriptors.insert(raw);
        LocalFd {
            raw,
            generation: Generation(FORKS.load(Ordering::Relaxed)),
        }
    }

    /// `fd` must stay open until the mapping is removed.
    pub(crate) fn add_mapping(
        &mut self,
        address: usize,
        len: usize,
        fd: &LocalFd,
        pins: Arc<AtomicUsize>,
    ) {
        let fd = Some(fd.raw);
        self.mappings.insert(address, Mapping { len, fd, pins });
    }

    /// See [`crate::segment::locate`].
    pub(crate) fn locate(
        &mut self,
        addresses: &Range<usize>,
    ) -> io::Result<Option<(LocalFd, u64)>> {
        let found = self.mappings.range(..=addresses.start).next_back();
        let found = found.filter(|(start, mapping)| addresses.end <= **start + mapping.len);
        let Some((start, fd)) = found.and_then(|(&start, mapping)| Some((start, mapping.fd?)))
        else {
            return Ok(None);
        };
        // SAFETY: the mapping is on record, and stays so while the registry is locked.
        let copy = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned()?;
        Ok(Some((self.adopt(copy), (addresses.start - start) as u64)))
    }

    /// # Safety
    /// Nothing may use the mapping at `address` afterwards.
    pub(crate) unsafe fn unmap(&mut self, address: usize) {
        if let Some(mapping) = self.mappings.remove(&address) {
            // SAFETY: the range is a whole mapping on record, and the caller is done with it.
            let _ = unsafe { munmap(address as *mut _, mapping.len) };
        }
    }

    fn disinherit(&mut self) {
        for raw in std::mem::take(&mut self.descriptors) {
            // SAFETY: each `LocalFd` sees that it is inherited, and neither uses nor closes it.
            unsafe { rustix::io::close(raw) };
        }
        self.mappings.retain(|&address, mapping| {
            let viewed = mapping.pins.load(Ordering::Relaxed) > 0;
            let start = address as *mut _;
            mapping.fd = None;
            // SAFETY: a child reaches inherited memory only through pinned views, and only to read.
            let _ = unsafe {
                if viewed {
                    mprotect(start, mapping.len, MprotectFlags::READ)
                } else {
                    munmap(start, mapping.len)
                }
            };
            viewed
        });
    }
}

/// Locks the registry, which holds off `fork` in every thread.
pub(crate) fn registry() -> MutexGuard<'static, Registry> {
    watch_forks();
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

fn watch_forks() {
    extern "C" fn before() {
        HELD.set(Some(
            REGISTRY.lock().unwrap_or_else(PoisonError::into_inner),
        ));
    }
    extern "C" fn in_parent() {
        HELD.take();
    }
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
        if let Some(mut registry) = HELD.take() {
            registry.disinherit();
        }
    }
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        // SAFETY: the handlers are plain functions that live as long as the program.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}
