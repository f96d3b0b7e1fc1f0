//! The CPU back end: each operation on one thread.

pub(crate) mod gather;
#[cfg(target_arch = "x86_64")]
mod stream;
mod swap;

use std::{ptr, slice};

use serde::{Deserialize, Serialize};

use crate::{Op, Outcome};
use gather::Plan;

/// Shorter runs always go through the cache: aligning and fencing would cost more than they save.
const STREAM_FROM: usize = 512;
/// The most that one call to `memcpy` is given. Past the size of the L2 cache glibc leaves
/// `rep movsb` for a slower loop on AMD, and later still it bypasses the cache unasked.
const CACHED_PIECE: usize = 256 << 10;
/// Operations that read their source twice do so in blocks that stay in the L1 cache.
const BLOCK: usize = 16 << 10;

/// The instructions that write around the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Kernel {
    /// 64-byte non-temporal stores.
    Avx512,
    /// 32-byte non-temporal stores.
    Avx2,
    /// None: every copy is the C library's `memcpy`.
    Portable,
}

impl Kernel {
    /// The kernels that this processor can run, best first.
    pub fn supported() -> impl Iterator<Item = Self> {
        [Self::Avx512, Self::Avx2, Self::Portable]
            .into_iter()
            .filter(|kernel| match kernel {
                #[cfg(target_arch = "x86_64")]
                Self::Avx512 => is_x86_feature_detected!("avx512f"),
                #[cfg(target_arch = "x86_64")]
                Self::Avx2 => is_x86_feature_detected!("avx2"),
                other => *other == Self::Portable,
            })
    }

    /// The label in status and benchmark rows.
    pub fn name(self) -> &'static str {
        match self {
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
            Self::Portable => "portable",
        }
    }
}

/// Writes destinations with a kernel that this processor supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Writer(Kernel);

impl Writer {
    pub const CACHED: Self = Self(Kernel::Portable);

    /// The `wanted` kernel if the processor has it, else the best that it has.
    pub fn streaming(wanted: Option<Kernel>) -> Self {
        let wanted = Kernel::supported().find(|&kernel| Some(kernel) == wanted);
        Self(
            wanted
                .or_else(|| Kernel::supported().next())
                .unwrap_or(Kernel::Portable),
        )
    }

    pub fn kernel(self) -> Kernel {
        self.0
    }

    #[inline]
    pub fn injects(self) -> bool {
        self == Self::CACHED
    }

    /// Runs one operation. Other threads see its writes only after [`Self::fence`].
    ///
    /// # Safety
    /// As [`crate::Engine::run`].
    pub unsafe fn execute(self, op: &Op) -> Option<Outcome> {
        // An empty buffer may have any address, even null.
        if op.bytes() == 0 {
            return op.initial_outcome();
        }
        // SAFETY: the caller vouches for each buffer over its whole length.
        unsafe {
            match *op {
                Op::Copy { dst, src, len } => self.copy(dst, src, len),
                Op::Gather {
                    dst,
                    src,
                    item,
                    ref dims,
                } => {
                    let plan = Plan::new(dst, src, item, dims);
                    plan.execute(0..plan.units(), self);
                }
                Op::Fill { dst, pattern, len } => self.fill(dst, pattern, len),
                Op::Compare { a, b, len } => return Some(compare(a, b, len)),
                Op::Dualcast {
                    dst1,
                    dst2,
                    src,
                    len,
                } => {
                    for (at, len) in blocks(len) {
                        self.copy(dst1.add(at), src.add(at), len);
                        self.copy(dst2.add(at), src.add(at), len);
                    }
                }
                Op::Crc { src, len, seed } => return Some(Outcome::Crc(crc(seed, src, len))),
                Op::CopyCrc {
                    dst,
                    src,
                    len,
                    seed,
                } => {
                    return Some(Outcome::Crc(blocks(len).fold(seed, |seed, (at, len)| {
                        self.copy(dst.add(at), src.add(at), len);
                        crc(seed, src.add(at), len)
                    })));
                }
                Op::SwapBytes {
                    dst,
                    src,
                    len,
                    width,
                } => swap::copy(self, dst, src, len, width),
            }
        }
        None
    }

    /// Orders this thread's non-temporal stores before whatever announces them.
    #[inline]
    pub fn fence(self) {
        #[cfg(target_arch = "x86_64")]
        if !self.injects() {
            stream::fence();
        }
    }

    /// # Safety
    /// As [`ptr::copy_nonoverlapping`].
    #[inline]
    pub unsafe fn copy(self, dst: *mut u8, src: *const u8, len: usize) {
        // SAFETY: the caller's promise, and `Writer` only holds a supported kernel.
        unsafe {
            match if len < STREAM_FROM {
                Kernel::Portable
            } else {
                self.0
            } {
                #[cfg(target_arch = "x86_64")]
                Kernel::Avx512 => stream::copy_avx512(dst, src, len),
                #[cfg(target_arch = "x86_64")]
                Kernel::Avx2 => stream::copy_avx2(dst, src, len),
                _ => (0..len).step_by(CACHED_PIECE).for_each(|at| {
                    ptr::copy_nonoverlapping(src.add(at), dst.add(at), CACHED_PIECE.min(len - at));
                }),
            }
        }
    }

    /// # Safety
    /// `dst` is writable for `len` bytes.
    unsafe fn fill(self, dst: *mut u8, pattern: u64, len: usize) {
        const PAGE: usize = 4096;
        // One spare word, so that the source can start at any phase of the pattern.
        let source = [pattern.to_le(); PAGE / 8 + 1];
        let mut at = 0;
        while at < len {
            // Ending each piece on a page boundary keeps the later ones aligned.
            let piece = (PAGE - (dst.addr() + at) % PAGE).min(len - at);
            // SAFETY: `at + piece <= len`, and `at % 8 + piece` is within `source`.
            unsafe { self.copy(dst.add(at), source.as_ptr().cast::<u8>().add(at % 8), piece) };
            at += piece;
        }
    }
}

/// The offset and length of each [`BLOCK`] of `len` bytes.
fn blocks(len: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..len)
        .step_by(BLOCK)
        .map(move |at| (at, BLOCK.min(len - at)))
}

/// # Safety
/// Both buffers are readable for `len` bytes.
unsafe fn compare(a: *const u8, b: *const u8, len: usize) -> Outcome {
    // SAFETY: the caller's promise.
    let (a, b) = unsafe { (slice::from_raw_parts(a, len), slice::from_raw_parts(b, len)) };
    blocks(len)
        .filter(|&(at, len)| a[at..at + len] != b[at..at + len])
        .find_map(|(at, len)| (at..at + len).find(|&at| a[at] != b[at]))
        .map_or(Outcome::Equal, Outcome::DiffersAt)
}

/// # Safety
/// `src` is readable for `len` bytes.
unsafe fn crc(seed: u32, src: *const u8, len: usize) -> u32 {
    // SAFETY: the caller's promise.
    crc32c::crc32c_append(seed, unsafe { slice::from_raw_parts(src, len) })
}
