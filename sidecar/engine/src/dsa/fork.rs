//! Keeps queues out of forked children.
//!
//! A queue drains on its last close. A child that kept a copy of the descriptor could not use it,
//! and would let the parent's close return with work still running. Close-on-exec does not help a
//! child that never calls `exec`, as the workers of a Python data loader never do.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, RawFd};
use std::path::Path;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

const VACANT: RawFd = -1;
/// Open queues. The child's handler may not allocate, hence a fixed table.
static OPEN: [AtomicI32; 1024] = [const { AtomicI32::new(VACANT) }; 1024];
/// Held across `fork` and across each open, so that no descriptor is copied before it is listed.
static BUSY: AtomicBool = AtomicBool::new(false);
static FORKS: AtomicU64 = AtomicU64::new(0);

extern "C" fn lock() {
    while BUSY.swap(true, Ordering::Acquire) {
        std::thread::yield_now();
    }
}

extern "C" fn unlock() {
    BUSY.store(false, Ordering::Release);
}

extern "C" fn close_in_child() {
    for entry in &OPEN {
        let fd = entry.swap(VACANT, Ordering::Relaxed);
        if fd != VACANT {
            // SAFETY: the owner sees the new fork count, and never uses the number again.
            unsafe { rustix::io::close(fd) };
        }
    }
    FORKS.fetch_add(1, Ordering::Relaxed);
    unlock();
}

/// Tells the process that made a value from the children that inherit it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin(u64);

impl Origin {
    pub fn here() -> Self {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            // SAFETY: the handlers use only atomics and calls that are safe after `fork`.
            unsafe { libc::pthread_atfork(Some(lock), Some(unlock), Some(close_in_child)) };
        });
        Self(FORKS.load(Ordering::Relaxed))
    }

    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }
}

/// A file descriptor that is closed in every child of `fork`.
#[derive(Debug)]
pub(super) struct UninheritedFd {
    fd: RawFd,
    entry: &'static AtomicI32,
    origin: Origin,
}

impl UninheritedFd {
    pub fn open(path: &Path) -> io::Result<Self> {
        let origin = Origin::here();
        lock();
        let opened = OPEN
            .iter()
            .find(|entry| entry.load(Ordering::Relaxed) == VACANT)
            .ok_or(Errno::MFILE)
            .and_then(|entry| {
                let flags = OFlags::RDWR | OFlags::CLOEXEC;
                let fd = rustix::fs::open(path, flags, Mode::empty())?.into_raw_fd();
                entry.store(fd, Ordering::Relaxed);
                Ok(Self { fd, entry, origin })
            });
        unlock();
        Ok(opened?)
    }

    pub fn is_inherited(&self) -> bool {
        self.origin.is_inherited()
    }
}

impl AsFd for UninheritedFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        assert!(!self.is_inherited(), "a queue was used after fork");
        // SAFETY: the descriptor stays open in this process until `self` is dropped.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }
}

impl Drop for UninheritedFd {
    /// The lock is not held here: a drain that stalls must not stop the process from forking.
    fn drop(&mut self) {
        if !self.is_inherited() {
            self.entry.store(VACANT, Ordering::Relaxed);
            // SAFETY: `self` owns the descriptor.
            unsafe { rustix::io::close(self.fd) };
        }
    }
}
