//! The memory that holds a queue's descriptor lists and completion records.
//!
//! A device that cannot write a record cannot say so, so these pages are kept present and
//! writable. They are made once, and lent out without a lock.

use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use super::descriptor::{Descriptor, Record};

/// The most descriptors in one burst, and the kernel's default limit for a batch.
pub(super) const MEMBERS: usize = 32;
const PAGES: usize = u32::BITS as usize;
const BYTES: usize = PAGES * size_of::<Page>();

/// What a job remembers about one of its descriptors.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tag {
    /// The offset in the operation at which the descriptor ends.
    pub end: usize,
    /// The operation's bytes beyond that.
    pub beyond: usize,
    /// The index of the operation's outcome, if it has one.
    pub outcome: u32,
    /// Attempts in a row that achieved nothing.
    pub setbacks: u32,
}

/// All zeros is a valid value.
#[repr(C)]
struct Members {
    list: [Descriptor; MEMBERS],
    tags: [Tag; MEMBERS],
}

#[repr(C, align(4096))]
struct Page {
    members: Members,
    /// One for each member, and the batch's own.
    records: [Record; MEMBERS + 1],
}

pub(super) struct Pages {
    base: NonNull<Page>,
    /// One bit for each page.
    free: AtomicU32,
    /// Pages whose jobs left while the device might still write them.
    orphaned: AtomicU32,
}

// SAFETY: a page is reached only through its one lease.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    pub fn new() -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::PRIVATE | MapFlags::POPULATE;
        // SAFETY: a new mapping at an address of the kernel's choice aliases nothing.
        let base = unsafe { mm::mmap_anonymous(std::ptr::null_mut(), BYTES, access, flags) }?;
        // SAFETY: both calls apply to the mapping just made. The advice stops `fork` from making
        // the pages copy-on-write. Either may be refused; clearing a record then faults it in.
        unsafe {
            let _ = mm::madvise(base, BYTES, Advice::LinuxWipeOnFork);
            let _ = mm::mlock(base, BYTES);
        }
        let base = NonNull::new(base.cast()).expect("a mapping is not at zero");
        Ok(Self {
            base,
            free: AtomicU32::new(u32::MAX),
            orphaned: AtomicU32::new(0),
        })
    }

    pub fn lease(&self) -> Option<Lease<'_>> {
        let take_lowest = |free: u32| Some(free & free.checked_sub(1)?);
        let free = self
            .free
            .fetch_update(Ordering::Acquire, Ordering::Relaxed, take_lowest)
            .ok()?;
        Some(Lease {
            pages: self,
            index: free.trailing_zeros(),
            orphaned: false,
        })
    }

    /// Takes back orphaned pages, once the queue has drained.
    pub fn reclaim(&self) {
        self.free
            .fetch_or(self.orphaned.swap(0, Ordering::Acquire), Ordering::Release);
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: no lease outlives `self`, and the queue closes its file first.
        let _ = unsafe { mm::munmap(self.base.as_ptr().cast(), BYTES) };
    }
}

pub(super) struct Lease<'a> {
    pages: &'a Pages,
    index: u32,
    orphaned: bool,
}

impl Lease<'_> {
    fn page(&self) -> *mut Page {
        self.pages.base.as_ptr().wrapping_add(self.index as usize)
    }

    pub fn member(&self, at: usize) -> (Descriptor, Tag) {
        // SAFETY: this lease alone writes the members, through `&mut self`.
        let members = unsafe { &(*self.page()).members };
        (members.list[at], members.tags[at])
    }

    pub fn list(&self) -> &[Descriptor; MEMBERS] {
        // SAFETY: as in `member`.
        unsafe { &(*self.page()).members.list }
    }

    pub fn record(&self, at: usize) -> &Record {
        // SAFETY: the page is mapped, and records are atomic.
        unsafe { &(*self.page()).records[at] }
    }

    pub fn batch_record(&self) -> &Record {
        self.record(MEMBERS)
    }

    /// Stores a descriptor that reports to record `at`.
    pub fn set(&mut self, at: usize, mut descriptor: Descriptor, tag: Tag) {
        descriptor.report_to(self.record(at));
        // SAFETY: this lease alone reaches the members.
        let members = unsafe { &mut (*self.page()).members };
        (members.list[at], members.tags[at]) = (descriptor, tag);
    }

    /// Keeps the page from other jobs until [`Pages::reclaim`].
    pub fn orphan(&mut self) {
        self.orphaned = true;
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let set = if self.orphaned {
            &self.pages.orphaned
        } else {
            &self.pages.free
        };
        set.fetch_or(1 << self.index, Ordering::Release);
    }
}
