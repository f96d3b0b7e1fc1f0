//! A ring's memory in a segment: a header page, then the bytes.

use std::io;
use std::ptr;
use std::sync::Arc;

use crate::counters::Counters;
use crate::fork::LocalFd;
use crate::limits::RING_BYTES;
use crate::ring::{Header, Memory};
use crate::segment::Segment;

const HEADER_BYTES: usize = 4096;
const COUNTERS_AT: usize = 1024;

/// The size of a ring's segment, before rounding up to whole pages.
pub const SEGMENT_BYTES: usize = HEADER_BYTES + RING_BYTES;

const _: () = assert!(
    size_of::<Header>() <= COUNTERS_AT && COUNTERS_AT + size_of::<Counters>() <= HEADER_BYTES
);

/// One direction of a channel.
#[derive(Clone, Debug)]
pub struct Lane {
    segment: Arc<Segment>,
}

impl Lane {
    /// Maps this end's ring; see [`Segment::map_as_writer`].
    pub fn map_as_writer(fd: LocalFd) -> io::Result<Self> {
        Self::new(Segment::map_as_writer(fd)?)
    }

    /// Maps the peer's ring; see [`Segment::map_as_reader`].
    pub fn map_as_reader(fd: LocalFd) -> io::Result<Self> {
        Self::new(Segment::map_as_reader(fd)?)
    }

    fn new(segment: Segment) -> io::Result<Self> {
        if !(SEGMENT_BYTES..=2 * SEGMENT_BYTES).contains(&segment.size()) {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "the ring has the wrong size",
            ));
        }
        Ok(Self {
            segment: Arc::new(segment),
        })
    }

    /// The segment, to pass to the peer.
    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    /// What the ring's writer has sent.
    #[inline]
    pub fn counters(&self) -> &Counters {
        // SAFETY: the counters are atomics inside the header page, for which any bits are valid.
        unsafe { self.segment.start().add(COUNTERS_AT).cast().as_ref() }
    }

    #[inline]
    fn bytes_at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= RING_BYTES && len <= RING_BYTES - offset);
        self.segment
            .start()
            .as_ptr()
            .wrapping_add(HEADER_BYTES + offset)
    }
}

impl Memory for Lane {
    const CAPACITY: usize = RING_BYTES;

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the header is atomics at the start of the mapping, for which any bits are valid.
        unsafe { self.segment.start().cast().as_ref() }
    }

    #[inline]
    fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `bytes_at` checked the range, and no reference into the ring exists.
        unsafe {
            ptr::copy_nonoverlapping(
                bytes.as_ptr(),
                self.bytes_at(offset, bytes.len()),
                bytes.len(),
            )
        };
    }

    #[cfg(target_arch = "x86_64")]
    #[inline]
    fn will_read(&self, offset: usize) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 has the instruction, and it never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(self.bytes_at(offset, 0).cast()) };
    }

    #[inline]
    fn read(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: `bytes_at` checked the range. A peer that writes meanwhile garbles only the copy,
        // which is checked afterwards.
        unsafe {
            ptr::copy_nonoverlapping(
                self.bytes_at(offset, into.len()),
                into.as_mut_ptr(),
                into.len(),
            )
        };
    }
}

/// A read-only window on a ring's counters, for the sidecar, which may open it before the ring's
/// writer has. A later write seal leaves it in place.
#[derive(Debug)]
pub struct CounterPage {
    start: ptr::NonNull<u8>,
}

// SAFETY: the page is only read, through atomics.
unsafe impl Send for CounterPage {}
// SAFETY: as above.
unsafe impl Sync for CounterPage {}

impl CounterPage {
    /// Maps the header of `ring`, which must be an ordinary-page memfd that cannot shrink.
    pub fn map(ring: impl std::os::fd::AsFd) -> io::Result<Self> {
        use rustix::{fs, mm};
        let sound = fs::fcntl_get_seals(&ring)
            .is_ok_and(|seals| seals.contains(fs::SealFlags::SHRINK))
            && usize::try_from(fs::fstat(&ring)?.st_size)
                .is_ok_and(|size| (SEGMENT_BYTES..=2 * SEGMENT_BYTES).contains(&size));
        if !sound {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "the descriptor is not a ring",
            ));
        }
        // SAFETY: the kernel picks the address, so no existing mapping is disturbed.
        let start = unsafe {
            mm::mmap(
                ptr::null_mut(),
                HEADER_BYTES,
                mm::ProtFlags::READ,
                mm::MapFlags::SHARED,
                ring,
                0,
            )?
        };
        ptr::NonNull::new(start.cast())
            .map(|start| Self { start })
            .ok_or_else(|| io::ErrorKind::OutOfMemory.into())
    }

    /// What the ring's writer has sent.
    pub fn counters(&self) -> &Counters {
        // SAFETY: the counters are atomics inside the mapped page, for which any bits are valid.
        unsafe { self.start.add(COUNTERS_AT).cast().as_ref() }
    }
}

impl Drop for CounterPage {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and references to it borrow this value.
        let _ = unsafe { rustix::mm::munmap(self.start.as_ptr().cast(), HEADER_BYTES) };
    }
}
