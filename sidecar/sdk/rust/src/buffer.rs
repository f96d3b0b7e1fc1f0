//! Shared memory for the application to build a payload in.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::Element;
use crate::transport::{Arena, Block};

/// Writable shared memory. It, or any contiguous part of it, is sent without a copy by the client
/// or request that it came from.
///
/// It starts with whatever this sender last sent there. The receiver reads these very bytes, so
/// call [`Client::wait_reusable`](crate::Client::wait_reusable) before changing what was sent.
pub struct Buffer {
    block: Arc<Block>,
    len: usize,
}

impl Buffer {
    pub(crate) fn new(arena: &Arena, block: Block, len: usize) -> Self {
        block.held().segment().pin();
        Self {
            block: arena.expose(block),
            len,
        }
    }

    /// The first byte, aligned to 64. After `fork`, the child may only read through it.
    pub fn as_mut_ptr(&self) -> *mut u8 {
        self.block.start()
    }

    /// The buffer as whole elements of `T`.
    pub fn elements_mut<T: Element>(&mut self) -> &mut [T] {
        // SAFETY: the block is aligned for any number, any bits are a `T`, and `self` is borrowed.
        unsafe {
            std::slice::from_raw_parts_mut(self.as_mut_ptr().cast(), self.len / size_of::<T>())
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the block has `len` initialised bytes, and the seals keep other processes from writing.
        unsafe { std::slice::from_raw_parts(self.as_mut_ptr(), self.len) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.elements_mut()
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `new` made this pin, and the buffer is not used again.
        unsafe { self.block.held().segment().unpin() };
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer({} bytes)", self.len)
    }
}
