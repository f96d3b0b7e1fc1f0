//! Scratch memory for calibration, conformance checks and benchmarks.

use std::ops::{Deref, DerefMut};
use std::{io, ptr, slice};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

/// Zeroed, page-aligned private memory. Unlike the heap, it goes back to the kernel when dropped.
#[derive(Debug)]
pub struct Buffer {
    start: *mut u8,
    len: usize,
}

// SAFETY: a buffer owns its memory, like a `Vec<u8>`.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Maps `len` bytes, on transparent hugepages where the kernel gives them.
    pub fn new(len: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, at an address of the kernel's choice.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE) }?;
        // SAFETY: this advice changes no contents. Ordinary pages will do if it is refused.
        let _ = unsafe { madvise(start, len, Advice::LinuxHugepage) };
        Ok(Self {
            start: start.cast(),
            len,
        })
    }

    /// The address of a byte, for an operation. Makes no reference to the memory, so earlier
    /// addresses stay valid.
    pub fn at(&self, offset: usize) -> *mut u8 {
        assert!(
            offset <= self.len,
            "offset {offset} is outside a buffer of {} bytes",
            self.len
        );
        self.start.wrapping_add(offset)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping lives as long as `self`.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the mapping lives as long as `self`, which is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow of it is left.
        let _ = unsafe { munmap(self.start.cast(), self.len) };
    }
}
