//! What an operation touches, and how one that overlaps itself becomes steps that do not.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use super::pending::Step;
use super::{Owner, Ticket};
use crate::{Op, Options};

/// The piece of a short move that is staged at a time: small enough to stay in the cache.
pub(super) const STAGE: usize = 1 << 20;

/// Whether the ranges have an address in common.
pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// Where each of an operation's buffers starts.
#[derive(Clone, Copy, Default)]
pub(super) struct Footprint {
    reads: [Option<usize>; 2],
    writes: [Option<usize>; 2],
}

impl Footprint {
    pub fn of(op: &Op) -> Self {
        let (reads, writes) = match *op {
            Op::Copy { dst, src, .. }
            | Op::CopyCrc { dst, src, .. }
            | Op::SwapBytes { dst, src, .. } => ([Some(src), None], [Some(dst), None]),
            Op::Dualcast {
                dst1, dst2, src, ..
            } => ([Some(src), None], [Some(dst1), Some(dst2)]),
            Op::Fill { dst, .. } => ([None; 2], [Some(dst), None]),
            Op::Compare { a, b, .. } => ([Some(a), Some(b)], [None; 2]),
            Op::Crc { src, .. } => ([Some(src), None], [None; 2]),
            Op::Gather { .. } => unreachable!("a gather is not tracked"),
        };
        Self {
            reads: reads.map(|start| start.map(<*const u8>::addr)),
            writes: writes.map(|start| start.map(<*mut u8>::addr)),
        }
    }

    pub fn reads(&self, part: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        shifted(self.reads, part)
    }

    pub fn writes(&self, part: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        shifted(self.writes, part)
    }
}

fn shifted(starts: [Option<usize>; 2], part: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    (starts.into_iter().flatten()).map(move |start| start + part.start..start + part.end)
}

/// Two places to stage in, so that one fills while the other is emptied.
struct Stages(*mut [MaybeUninit<u8>]);

// SAFETY: it owns its allocation, which only the steps that hold it touch, in turn.
unsafe impl Send for Stages {}
// SAFETY: as above.
unsafe impl Sync for Stages {}

impl Drop for Stages {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and the last step that used it has ended.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

/// The steps of `op`, of which none overlaps itself. `stage` is a multiple of every element's width.
pub(super) fn steps(
    op: Op,
    options: &Options,
    owner: Owner,
    ticket: &Ticket,
    stage: usize,
) -> Vec<Step> {
    let step = |op, options, owner: &Owner| {
        Step::new(op, options, Arc::clone(owner), Some(ticket.clone()))
    };
    let len = op.bytes();
    let (dst, src) = match op {
        _ if len == 0 => return Vec::new(),
        Op::Copy { dst, src, .. } if dst.addr() == src.addr() => return Vec::new(),
        Op::Copy { dst, src, .. } | Op::SwapBytes { dst, src, .. }
            if dst.addr().abs_diff(src.addr()) < len =>
        {
            (dst, src)
        }
        _ => return vec![step(op, options, &owner)],
    };
    // Pieces go in the order that reads each byte before it is overwritten.
    let pieces = |size: usize| {
        let count = len.div_ceil(size);
        let place = move |turn| match dst.addr() < src.addr() {
            true => turn,
            false => count - 1 - turn,
        };
        (0..count).map(move |turn| place(turn) * size..len.min((place(turn) + 1) * size))
    };
    let distance = dst.addr().abs_diff(src.addr());
    if distance >= stage {
        let parts = pieces(distance / op.grain() * op.grain());
        return (parts.map(|part| step(op.part(part), options, &owner))).collect();
    }

    let size = stage.min(len);
    let stages = Stages(Box::into_raw(Box::new_uninit_slice(2 * size)));
    let first_stage = stages.0.cast::<u8>();
    let owner: Owner = Arc::new((stages, owner));
    // The destination's lines were just read as the source, so they are in the cache anyway.
    let cached = Options {
        inject: true,
        ..*options
    };
    let staged = pieces(size).enumerate().flat_map(|(turn, part)| {
        let stage = first_stage.wrapping_add(turn % 2 * size);
        let save = Op::Copy {
            dst: stage,
            src: src.wrapping_add(part.start),
            len: part.len(),
        };
        let mut place = op.part(part);
        if let Op::Copy { src, .. } | Op::SwapBytes { src, .. } = &mut place {
            *src = stage;
        }
        [save, place].map(|op| step(op, &cached, &owner))
    });
    staged.collect()
}
