//! Turning a payload into a frame and the copies that it needs.
//!
//! Buffers that the application built in this sender's arena are named where they lie. The others
//! are packed together: into the frame if they are small, else into one block.

use std::ops::Range;
use std::sync::Arc;

use memlane_engine::{Engine, EngineKind, Op, Options};
use memlane_wire::frame::{Direction, Envelope, Extent, INLINE_ALIGN, Journey, Preface};
use memlane_wire::limits::{EXTENTS, INLINE_BYTES, INLINE_MANIFEST_BYTES, OPERATION_BYTES};
use memlane_wire::manifest::{self, Slot};
use memlane_wire::value::Value;
use smallvec::SmallVec;

use crate::client::Pending;
use crate::telemetry::{CopyTime, Stopwatch};
use crate::transport::{Arena, Block, Loan, MARK_ROOM, Packed, Stream, stalled};
use crate::{Deadline, Error, ErrorKind, Payload, Result, Source};

/// Buffers in a block start on cache lines, as Arrow and SIMD code prefer.
const BLOCK_ALIGN: usize = 64;

const INLINE_JOURNEY: Journey = Journey {
    engine: EngineKind::Cpu as u8,
    copies: 1,
    fallback: 0,
    injected: true,
    overrides: 0,
};

/// A payload of a few private bytes and no metadata. Its sender publishes it before doing any
/// bookkeeping, which then overlaps with the peer's work.
pub(crate) struct Short<'v> {
    pub(crate) preface: Preface,
    pub(crate) data: &'v [u8],
}

impl<'v> Short<'v> {
    /// The message, still to be numbered, if the payload is of that kind.
    #[inline]
    pub(crate) fn new(
        payload: &'v Payload<'_>,
        arena: &Arena,
        heading: Heading<'_>,
    ) -> Option<Self> {
        let Value::Bytes(source) = &payload.0 else {
            return None;
        };
        let (start, len) = (source.contiguous()?, source.len());
        if !(1..=INLINE_BYTES).contains(&len)
            || arena.find(&(start.addr()..start.addr() + len)).is_some()
        {
            return None;
        }
        let preface = Preface::new(
            heading.direction,
            heading.deadline.to_wire(),
            INLINE_JOURNEY,
            heading.operation,
            len,
        )?;
        // SAFETY: the source has `len` readable bytes while it is borrowed, and they are only copied.
        let data = unsafe { std::slice::from_raw_parts(start, len) };
        Some(Self { preface, data })
    }

    /// The same message in the general form.
    pub(crate) fn to_packed(&self) -> Packed {
        Packed {
            frame: [self.preface.bytes(), self.data].concat(),
            loan: Loan::default(),
            journey: INLINE_JOURNEY,
            bytes: self.data.len(),
            copy_time: CopyTime::default(),
        }
    }
}

/// Everything in a frame that is not the payload.
#[derive(Clone, Copy)]
pub(crate) struct Heading<'a> {
    pub(crate) direction: Direction,
    pub(crate) deadline: Deadline,
    pub(crate) operation: &'a str,
    pub(crate) metadata: &'a [u8],
    /// As in [`Journey::overrides`].
    pub(crate) overrides: u8,
}

/// A payload's place in a message. It borrows nothing, so it can wait for room.
#[derive(Default)]
pub(crate) struct Draft {
    manifest: Vec<u8>,
    in_place: Vec<(Arc<Block>, Extent)>,
    /// Whether the packed buffers go in the frame.
    inline: bool,
    /// The packed buffers' length, with padding.
    packed_len: usize,
    bytes: usize,
    /// Whether its block ends in a progress mark.
    marked: bool,
}

/// A draft, and the private buffers that it still has to copy.
pub(crate) struct Plan<'v, 'a> {
    pub(crate) draft: Draft,
    /// Each with its offset among the packed buffers.
    private: SmallVec<[(usize, &'v Source<'a>); 2]>,
    /// The calls whose results it takes, in the order of its manifest.
    pub(crate) arguments: SmallVec<[&'v Pending; 2]>,
}

impl<'v, 'a> Plan<'v, 'a> {
    #[inline]
    pub(crate) fn new(payload: &'v Payload<'a>, arena: &Arena) -> Result<Self> {
        Self::finding(payload, &|addresses| arena.find(addresses))
    }

    /// As [`new`](Self::new), where `find` gives the block, if any, that a buffer can be named in.
    #[inline]
    pub(crate) fn finding(
        payload: &'v Payload<'a>,
        find: &impl Fn(&Range<usize>) -> Option<Arc<Block>>,
    ) -> Result<Self> {
        let plan = Self::place(payload, find, true)?;
        if plan.draft.packed_len <= INLINE_BYTES
            && plan.draft.manifest.len() <= INLINE_MANIFEST_BYTES
        {
            return Ok(plan);
        }
        Self::place(payload, find, false)
    }

    #[inline]
    fn place(
        payload: &'v Payload<'a>,
        find: &impl Fn(&Range<usize>) -> Option<Arc<Block>>,
        inline: bool,
    ) -> Result<Self> {
        let mut draft = Draft {
            inline,
            ..Draft::default()
        };
        let (mut private, mut arguments) = (SmallVec::new(), SmallVec::new());
        let mut manifest = Vec::with_capacity(64);
        // A block is part 1, and in-place buffers follow. One more extent may hold the manifest.
        let (packed_part, align) = if inline {
            (0, INLINE_ALIGN)
        } else {
            (1, BLOCK_ALIGN)
        };
        let place = |source: &'v Source<'a>| {
            if let Some(call) = source.pending() {
                arguments.push(call);
                return Slot::default();
            }
            let len = source.len();
            draft.bytes = draft.bytes.saturating_add(len);
            let start = source
                .contiguous()
                .filter(|_| len > 0 && draft.in_place.len() < EXTENTS - 2);
            if let Some((start, block)) =
                start.and_then(|start| Some((start, find(&(start.addr()..start.addr() + len))?)))
            {
                let extent = block.extent(start.addr() - block.start().addr(), len);
                draft.in_place.push((block, extent));
                return Slot {
                    part: packed_part + draft.in_place.len(),
                    offset: 0,
                    len,
                };
            }
            let offset = draft
                .packed_len
                .checked_next_multiple_of(align)
                .unwrap_or(usize::MAX);
            draft.packed_len = offset.saturating_add(len);
            private.push((offset, source));
            Slot {
                part: packed_part,
                offset,
                len,
            }
        };
        manifest::encode(&payload.0, &mut manifest, place)
            .map_err(|why| Error::new(ErrorKind::InvalidPayload, why))?;
        draft.manifest = manifest;
        Ok(Self {
            draft,
            private,
            arguments,
        })
    }

    /// The operations that pack the private buffers at `dst`.
    pub(crate) fn copies(&self, dst: *mut u8) -> Vec<Op> {
        let mut ops = Vec::with_capacity(self.private.len());
        for (offset, source) in &self.private {
            source.copy_to(dst.wrapping_add(*offset), &mut ops);
        }
        ops
    }

    /// The message for a plan that needs no block.
    #[inline]
    pub(crate) fn pack_inline(self, heading: Heading<'_>, engine: &Engine) -> Result<Packed> {
        let Self { draft, private, .. } = self;
        let len = draft.packed_len;
        let mut packed = draft.seal(heading, None);
        let start = packed.frame.len() - len;
        let inline = packed.frame[start..].as_mut_ptr();
        let mut scattered = Vec::new();
        for (offset, source) in private {
            let dst = inline.wrapping_add(offset);
            match source.contiguous() {
                // SAFETY: the source is readable, and the frame has room for it at its offset.
                Some(src) => unsafe { std::ptr::copy_nonoverlapping(src, dst, source.len()) },
                None => source.copy_to(dst, &mut scattered),
            }
        }
        if !scattered.is_empty() {
            let options = Options {
                engine: memlane_engine::EngineChoice::Cpu,
                inject: true,
                ..Options::default()
            };
            // SAFETY: as above, and both outlive this call.
            unsafe { engine.run(&scattered, &options) }.map_err(stalled)?;
        }
        if packed.loan.blocks.is_empty() || len > 0 {
            packed.journey = Journey {
                overrides: heading.overrides,
                ..INLINE_JOURNEY
            };
        }
        Ok(packed)
    }
}

impl Draft {
    /// The size of the block that the message needs, if it needs one.
    #[inline]
    pub(crate) fn block_len(&self) -> Option<usize> {
        (!self.inline).then(|| {
            let mark = if self.marked { MARK_ROOM } else { 0 };
            self.packed_len
                .saturating_add(self.spilled_manifest().map_or(mark, <[u8]>::len))
        })
    }

    /// Makes room for a progress mark, if the message can be streamed.
    pub(crate) fn add_mark(&mut self) -> bool {
        self.marked = !self.inline && self.spilled_manifest().is_none();
        self.marked
    }

    /// How many bytes [`Plan::copies`] spans.
    pub(crate) fn packed_len(&self) -> usize {
        self.packed_len
    }

    /// The size of the payload.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the receiver will read any of the application's own memory.
    pub(crate) fn has_in_place(&self) -> bool {
        !self.in_place.is_empty()
    }

    #[inline]
    fn spilled_manifest(&self) -> Option<&[u8]> {
        Some(self.manifest.as_slice()).filter(|manifest| manifest.len() > INLINE_MANIFEST_BYTES)
    }

    /// The message, complete but for its private buffers. `block` has [`block_len`](Self::block_len) bytes.
    #[inline]
    pub(crate) fn seal(self, heading: Heading<'_>, block: Option<Block>) -> Packed {
        let mut extents = Vec::new();
        extents.extend(block.iter().map(|block| block.extent(0, self.packed_len)));
        extents.extend(self.in_place.iter().map(|(_, extent)| *extent));
        let marked = block.as_ref().filter(|_| self.marked);
        extents.extend(marked.map(|block| Stream::mark_extent(block, self.packed_len)));
        let spilled = self.spilled_manifest().zip(block.as_ref());
        if let Some((manifest, block)) = spilled {
            // SAFETY: the block has room for the manifest after the packed buffers, and is not yet shared.
            unsafe {
                std::ptr::copy_nonoverlapping(
                    manifest.as_ptr(),
                    block.start().add(self.packed_len),
                    manifest.len(),
                )
            };
            extents.push(block.extent(self.packed_len, manifest.len()));
        }
        let envelope = Envelope {
            direction: heading.direction,
            deadline: heading.deadline.to_wire(),
            operation: heading.operation,
            metadata: heading.metadata,
            manifest: spilled.is_none().then_some(&self.manifest),
            extents: &extents,
            inline_len: if self.inline { self.packed_len } else { 0 },
        };
        let frame = envelope.encode();
        let bytes = self.bytes + spilled.map_or(0, |(manifest, _)| manifest.len());
        let mut loan = Loan::default();
        if !extents.is_empty() {
            loan.blocks = block
                .map(Arc::new)
                .into_iter()
                .chain(self.in_place.into_iter().map(|(block, _)| block))
                .collect();
        }
        Packed {
            frame,
            loan,
            journey: Journey {
                overrides: heading.overrides,
                ..Journey::default()
            },
            bytes,
            copy_time: CopyTime::default(),
        }
    }
}

/// Runs the copies of `packed` on this thread, and notes how that went.
///
/// # Safety
/// The operations read valid memory, and write only the message's own block.
pub(crate) unsafe fn fill(
    mut packed: Packed,
    ops: &[Op],
    engine: &Engine,
    options: &Options,
) -> Result<Packed> {
    let stopwatch = Stopwatch::start(ops, options);
    // SAFETY: the caller vouches for the operations, and `packed` keeps the block.
    let report = unsafe { engine.run(ops, options) }.map_err(stalled);
    packed.copy_time = stopwatch.stop(engine, &report);
    packed.copied(report.as_ref()).map(|()| packed)
}

#[inline]
pub(crate) fn check_operation(name: &str) -> Result<()> {
    if (1..=OPERATION_BYTES).contains(&name.len()) {
        return Ok(());
    }
    let message = format!(
        "an operation's name has 1 to {OPERATION_BYTES} bytes, not {}; rename it",
        name.len()
    );
    Err(Error::new(ErrorKind::InvalidPayload, message))
}
