//! The operations that every back end runs.

use std::ops::Range;

/// One dimension of a strided source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dim {
    /// Number of steps.
    pub len: usize,
    /// Bytes from one step to the next. May be negative or zero.
    pub stride: isize,
}

/// The size of the elements whose bytes [`Op::SwapBytes`] reverses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is a number of bytes")]
pub enum Width {
    Two = 2,
    Four = 4,
    Eight = 8,
    Sixteen = 16,
}

impl Width {
    /// Every width, narrowest first.
    pub const ALL: [Self; 4] = [Self::Two, Self::Four, Self::Eight, Self::Sixteen];

    /// The width of `bytes`, if there is one.
    pub fn of(bytes: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|width| width.bytes() == bytes)
    }

    /// The size of an element.
    pub fn bytes(self) -> usize {
        self as usize
    }
}

/// A memory operation. A destination overlaps no other buffer of its job. Any alignment and any
/// length, including zero, is allowed.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Op {
    /// Copies `len` bytes from `src` to `dst`.
    Copy {
        dst: *mut u8,
        src: *const u8,
        len: usize,
    },
    /// Packs a strided array into `dst` in C order. `src` is the element at index zero, `item` is
    /// the size of an element, and `dims` starts with the outermost dimension.
    Gather {
        dst: *mut u8,
        src: *const u8,
        item: usize,
        dims: Vec<Dim>,
    },
    /// Repeats the little-endian bytes of `pattern` over `len` bytes from `dst`.
    Fill {
        dst: *mut u8,
        pattern: u64,
        len: usize,
    },
    /// Compares `len` bytes of `a` and `b`. Yields [`Outcome::Equal`] or [`Outcome::DiffersAt`].
    Compare {
        a: *const u8,
        b: *const u8,
        len: usize,
    },
    /// Copies `len` bytes from `src` to both `dst1` and `dst2`.
    Dualcast {
        dst1: *mut u8,
        dst2: *mut u8,
        src: *const u8,
        len: usize,
    },
    /// Yields the CRC-32C of `len` bytes of `src`. `seed` is 0, or the CRC of the bytes before.
    Crc {
        src: *const u8,
        len: usize,
        seed: u32,
    },
    /// [`Op::Copy`] and [`Op::Crc`] in one pass.
    CopyCrc {
        dst: *mut u8,
        src: *const u8,
        len: usize,
        seed: u32,
    },
    /// Copies `len` bytes, a multiple of `width`, and reverses the bytes of each element.
    SwapBytes {
        dst: *mut u8,
        src: *const u8,
        len: usize,
        width: Width,
    },
}

// SAFETY: an `Op` only names addresses. Whoever runs it vouches for them, on any thread.
unsafe impl Send for Op {}
// SAFETY: as above; nothing is dereferenced through `&Op` without `unsafe`.
unsafe impl Sync for Op {}

/// The result of a [`Op::Compare`], [`Op::Crc`] or [`Op::CopyCrc`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The buffers hold the same bytes.
    Equal,
    /// The offset of the first byte that differs.
    DiffersAt(usize),
    /// The CRC-32C.
    Crc(u32),
}

impl Outcome {
    /// This outcome of an operation's first bytes, joined with that of the `part` after them.
    pub(crate) fn then(self, next: Self, part: Range<usize>) -> Self {
        match (self, next) {
            _ if part.start == 0 => next,
            (Self::Equal, Self::DiffersAt(at)) => Self::DiffersAt(part.start + at),
            (Self::Crc(head), Self::Crc(tail)) => {
                Self::Crc(crate::crc::shift(head, part.len()) ^ tail)
            }
            _ => self,
        }
    }
}

impl Op {
    /// The size of the operation: of one destination, or else of the source.
    #[inline]
    pub fn bytes(&self) -> usize {
        match self {
            Self::Gather { item, dims, .. } => dims
                .iter()
                .fold(*item, |bytes, dim| bytes.saturating_mul(dim.len)),
            Self::Copy { len, .. }
            | Self::Fill { len, .. }
            | Self::Compare { len, .. }
            | Self::Dualcast { len, .. }
            | Self::Crc { len, .. }
            | Self::CopyCrc { len, .. }
            | Self::SwapBytes { len, .. } => *len,
        }
    }

    /// The operation can be cut only at multiples of this many bytes.
    pub(crate) fn grain(&self) -> usize {
        match self {
            Self::SwapBytes { width, .. } => width.bytes(),
            _ => 1,
        }
    }

    /// The outcome before any byte is read, or `None` for an operation that yields none.
    pub(crate) fn initial_outcome(&self) -> Option<Outcome> {
        match *self {
            Self::Compare { .. } => Some(Outcome::Equal),
            Self::Crc { seed, .. } | Self::CopyCrc { seed, .. } => Some(Outcome::Crc(seed)),
            _ => None,
        }
    }

    /// The same operation over part of its bytes. Only the first part of a CRC keeps the seed, so
    /// parts can run in any order. A gather is split by its plan instead.
    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        let (at, len) = (range.start, range.len());
        let seeded = |seed| if at == 0 { seed } else { 0 };
        let mut part = self.clone();
        match &mut part {
            Self::Copy { dst, src, len: n }
            | Self::SwapBytes {
                dst, src, len: n, ..
            } => {
                (*dst, *src, *n) = (dst.wrapping_add(at), src.wrapping_add(at), len);
            }
            Self::Fill {
                dst,
                pattern,
                len: n,
            } => {
                (*dst, *pattern, *n) = (dst.wrapping_add(at), pattern_at(*pattern, at), len);
            }
            Self::Compare { a, b, len: n } => {
                (*a, *b, *n) = (a.wrapping_add(at), b.wrapping_add(at), len);
            }
            Self::Dualcast {
                dst1,
                dst2,
                src,
                len: n,
            } => {
                (*dst1, *dst2) = (dst1.wrapping_add(at), dst2.wrapping_add(at));
                (*src, *n) = (src.wrapping_add(at), len);
            }
            Self::Crc { src, len: n, seed } => {
                (*src, *n, *seed) = (src.wrapping_add(at), len, seeded(*seed));
            }
            Self::CopyCrc {
                dst,
                src,
                len: n,
                seed,
            } => {
                (*dst, *src) = (dst.wrapping_add(at), src.wrapping_add(at));
                (*n, *seed) = (len, seeded(*seed));
            }
            Self::Gather { .. } => unreachable!("a gather is split by its plan"),
        }
        part
    }
}

/// The fill pattern as it continues `offset` bytes into the destination.
pub(crate) fn pattern_at(pattern: u64, offset: usize) -> u64 {
    let mut bytes = pattern.to_le_bytes();
    bytes.rotate_left(offset % 8);
    u64::from_le_bytes(bytes)
}

/// The size of a whole job.
#[inline]
pub(crate) fn total_bytes(ops: &[Op]) -> usize {
    ops.iter().fold(0, |sum, op| sum.saturating_add(op.bytes()))
}
