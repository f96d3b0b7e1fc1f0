//! Cuts a job's operations into descriptors that can run in any order.

use super::descriptor::{Descriptor, can_dualcast};
use super::pages::Tag;
use crate::Op;

pub(super) struct Cutter<'a> {
    /// The operations that are not yet cut to their end.
    ops: &'a [Op],
    offset: usize,
    /// A dualcast that has to be two moves is on its second.
    second_move: bool,
    outcome: u32,
}

pub(super) fn address(pointer: *const u8) -> u64 {
    pointer.expose_provenance() as u64
}

/// The sum of the sizes of the descriptors that `ops` become.
pub(super) fn descriptor_bytes(ops: &[Op]) -> usize {
    let bytes = |op: &Op| match *op {
        Op::Dualcast {
            dst1, dst2, len, ..
        } if !can_dualcast(address(dst1), address(dst2)) => 2 * len,
        _ => op.bytes(),
    };
    ops.iter().map(bytes).sum()
}

impl<'a> Cutter<'a> {
    /// `first_outcome` is the index of the job's first outcome.
    pub fn new(ops: &'a [Op], first_outcome: u32) -> Self {
        Self {
            ops,
            offset: 0,
            second_move: false,
            outcome: first_outcome,
        }
    }

    /// The next descriptor, of at most `limit` bytes.
    pub fn cut(&mut self, limit: u32) -> Option<(Descriptor, Tag)> {
        let op = self.ops.first()?;
        let len = u32::try_from(op.bytes() - self.offset).map_or(limit, |left| left.min(limit));
        let end = self.offset + len as usize;
        let mut again = false;
        let descriptor = match op.part(self.offset..end) {
            Op::Copy { dst, src, .. } => Descriptor::copy(address(src), address(dst), len),
            Op::Fill { dst, pattern, .. } => Descriptor::fill(pattern, address(dst), len),
            Op::Compare { a, b, .. } => Descriptor::compare(address(a), address(b), len),
            Op::Crc { src, seed, .. } => Descriptor::crc(address(src), len, seed),
            Op::CopyCrc { dst, src, seed, .. } => {
                Descriptor::copy_crc(address(src), address(dst), len, seed)
            }
            Op::Dualcast {
                dst1, dst2, src, ..
            } => {
                let (src, first, second) = (address(src), address(dst1), address(dst2));
                if can_dualcast(first, second) {
                    Descriptor::dualcast(src, first, second, len)
                } else {
                    again = !self.second_move;
                    Descriptor::copy(src, if again { first } else { second }, len)
                }
            }
            Op::Gather { .. } | Op::SwapBytes { .. } => unreachable!("DSA is never given these"),
        };
        let tag = Tag {
            end,
            beyond: op.bytes() - end,
            outcome: self.outcome,
            setbacks: 0,
        };
        self.offset = end;
        if tag.beyond == 0 {
            (self.offset, self.second_move) = (0, again);
            if !again {
                self.outcome += u32::from(op.initial_outcome().is_some());
                self.ops = &self.ops[1..];
            }
        }
        Some((descriptor, tag))
    }
}
