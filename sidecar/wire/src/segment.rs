//! Segments: sealed memfds with one writer.
//!
//! The sidecar allocates every page and seals the size. The writer maps the segment and seals
//! future writes, so its mapping is the only writable one there will ever be. A reader accepts a
//! segment only when it is sealed and whole, so nothing a peer does can raise SIGBUS in it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::fork::{self, Generation, LocalFd};

/// The hugepage size that segments use.
pub const HUGE_PAGE: usize = 2 << 20;

const SIZE_SEALS: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW);

/// What backs a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pages {
    /// The system's base pages.
    Ordinary,
    /// Pages of [`HUGE_PAGE`] bytes from the hugetlb pool.
    Huge,
}

/// Makes a segment of `len` bytes, a whole number of pages, with every page allocated and its size
/// sealed. The pages follow the calling thread's NUMA policy and are charged to its cgroup.
pub fn create(name: &str, len: usize, pages: Pages) -> io::Result<OwnedFd> {
    let mut flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    if pages == Pages::Huge {
        flags |= MemfdFlags::HUGETLB | MemfdFlags::HUGE_2MB;
    }
    let fd = fs::memfd_create(name, flags)?;
    fs::ftruncate(&fd, len as u64)?;
    rustix::io::retry_on_intr(|| fs::fallocate(&fd, FallocateFlags::empty(), 0, len as u64))?;
    fs::fcntl_add_seals(&fd, SIZE_SEALS)?;
    Ok(fd)
}

/// The segment that this process maps all of `addresses` from, and where in it they start.
pub fn locate(addresses: &std::ops::Range<usize>) -> io::Result<Option<(LocalFd, u64)>> {
    fork::registry().locate(addresses)
}

/// A mapped segment. It keeps its descriptor, to pass to peers and to present to a new sidecar.
#[derive(Debug)]
pub struct Segment {
    fd: LocalFd,
    start: NonNull<u8>,
    len: usize,
    page_size: usize,
    pins: Arc<AtomicUsize>,
    generation: Generation,
}

// SAFETY: a segment hands out only a raw pointer, and its mapping belongs to no thread.
unsafe impl Send for Segment {}
// SAFETY: as above; every method reads immutable fields or atomics.
unsafe impl Sync for Segment {}

impl Segment {
    /// Maps a new segment as its one writer, and seals it against any other.
    pub fn map_as_writer(fd: LocalFd) -> io::Result<Self> {
        let segment = Self::map(fd, SIZE_SEALS, ProtFlags::READ | ProtFlags::WRITE)?;
        fs::fcntl_add_seals(&segment.fd, SealFlags::FUTURE_WRITE | SealFlags::SEAL)?;
        segment.populate(Advice::LinuxPopulateWrite)?;
        Ok(segment)
    }

    /// Maps a peer's segment read-only, if it is sealed and no page is missing.
    pub fn map_as_reader(fd: LocalFd) -> io::Result<Self> {
        let segment = Self::map(fd, SIZE_SEALS | SealFlags::FUTURE_WRITE, ProtFlags::READ)?;
        segment.populate(Advice::LinuxPopulateRead)?;
        Ok(segment)
    }

    fn map(fd: LocalFd, seals: SealFlags, access: ProtFlags) -> io::Result<Self> {
        let refuse = |why| Err(io::Error::new(io::ErrorKind::InvalidData, why));
        if !fs::fcntl_get_seals(&fd).is_ok_and(|present| present.contains(seals)) {
            return refuse("the segment is not a sealed memfd");
        }
        let stat = fs::fstat(&fd)?;
        if stat.st_blocks.saturating_mul(512) < stat.st_size {
            return refuse("the segment has missing pages");
        }
        let len = usize::try_from(stat.st_size).unwrap_or(0);
        let page_size = usize::try_from(fs::fstatfs(&fd)?.f_bsize).unwrap_or(0);
        if len == 0 || !len.is_multiple_of(page_size) {
            return refuse("the segment is not a whole number of pages");
        }
        // Every page exists, so there is nothing to reserve against this process's hugetlb limit.
        let flags = MapFlags::SHARED | MapFlags::NORESERVE;
        let pins = Arc::new(AtomicUsize::new(0));
        let start = {
            let mut registry = fork::registry();
            // SAFETY: the kernel picks the address, so no existing mapping is disturbed.
            let start = unsafe { mm::mmap(ptr::null_mut(), len, access, flags, &fd, 0)? };
            registry.add_mapping(start.expose_provenance(), len, &fd, Arc::clone(&pins));
            start
        };
        let start = NonNull::new(start.cast()).ok_or(Errno::NOMEM)?;
        Ok(Self {
            fd,
            start,
            len,
            page_size,
            pins,
            generation: Generation::current(),
        })
    }

    /// Fills the page tables now, which keeps faults off the hot path. It also reports, as an
    /// error, any hole that a later access would meet as SIGBUS.
    fn populate(&self, advice: Advice) -> io::Result<()> {
        // SAFETY: the range is this segment's own mapping, and populating changes no contents.
        rustix::io::retry_on_intr(|| unsafe {
            mm::madvise(self.start.as_ptr().cast(), self.len, advice)
        })
        .map_err(|errno| match errno {
            Errno::INVAL => io::Error::other(
                "this kernel cannot populate mappings; memlane needs Linux 5.14 or later",
            ),
            Errno::FAULT => {
                io::Error::new(io::ErrorKind::InvalidData, "the segment has missing pages")
            }
            other => other.into(),
        })
    }

    /// The first byte. Another process can see or change the memory, so this is never a reference.
    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// The size of the pages behind it.
    #[inline]
    pub fn page_size(&self) -> usize {
        self.page_size
    }

    /// Marks the segment as viewed by the application, so that a forked child keeps it mapped.
    #[inline]
    pub fn pin(&self) {
        self.pins.fetch_add(1, Ordering::Relaxed);
    }

    /// Undoes one [`pin`](Self::pin). In a forked child, the last one unmaps the segment.
    ///
    /// # Safety
    /// The caller made that pin, and no longer uses the view that it stood for.
    #[inline]
    pub unsafe fn unpin(&self) {
        if self.pins.fetch_sub(1, Ordering::AcqRel) == 1 && self.generation.is_inherited() {
            // SAFETY: a child reaches the segment only through pinned views, and none is left.
            unsafe { fork::registry().unmap(self.start.addr().get()) };
        }
    }
}

impl AsFd for Segment {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if !self.generation.is_inherited() {
            // SAFETY: users of the memory hold the segment, so none is left.
            unsafe { fork::registry().unmap(self.start.addr().get()) };
        }
    }
}
