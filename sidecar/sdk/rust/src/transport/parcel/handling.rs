//! Parcels in chains and streams: what a request asks for, and results that are passed on.

use std::sync::Arc;

use memlane_wire::control::Delivery;
use memlane_wire::frame::Frame;
use memlane_wire::handling::{self, Handling};
use memlane_wire::stream::Mark;
use smallvec::SmallVec;

use super::{Contents, Parcel, Part};
use crate::transport::{Arena, Block, Outbound, Packed};

/// What keeps a message of this process's own in place.
pub(super) struct Own {
    _blocks: Vec<Arc<Block>>,
    frozen: bool,
}

impl Parcel {
    /// A reply for `origin`, as its receiver would see it. `frozen` says that nothing can write it.
    pub(crate) fn own(reply: &Packed, frozen: bool, origin: &Arc<Outbound>) -> Self {
        let (frame, blocks) = (reply.frame.clone(), &reply.loan.blocks);
        let Ok(Frame::Message(layout)) = Frame::parse(&frame) else {
            unreachable!("this process encoded the reply");
        };
        let parts = layout.extents(&frame).filter_map(|extent| {
            let mut segments = blocks.iter().map(|block| block.held());
            let held = Arc::clone(segments.find(|held| held.handle() == extent.segment)?);
            let range = extent.within(held.segment().size()).ok()?;
            held.segment().pin();
            Some(Part { held, range })
        });
        let own = || Own {
            _blocks: blocks.clone(),
            frozen,
        };
        Self(triomphe::Arc::new(Contents {
            parts: parts.collect(),
            frame,
            layout,
            origin: Arc::clone(origin),
            own: (!blocks.is_empty()).then(|| Box::new(own())),
        }))
    }

    /// Its extents as blocks, which a message to the sidecar can name. They keep it from being released.
    pub(crate) fn lend(&self, arena: &Arc<Arena>) -> impl Iterator<Item = Arc<Block>> {
        self.0.parts.iter().map(|Part { held, range }| {
            let lender = (self.clone(), Arc::clone(&self.0.origin.lent));
            Arc::new(Block::borrowed(arena, held, range.clone(), lender))
        })
    }

    /// Whether both are shares in one message.
    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        triomphe::Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether no application can write its extents.
    #[inline]
    pub(crate) fn is_snapshot(&self) -> bool {
        self.channel().delivery != Delivery::Shared
            && self.0.own.as_ref().is_none_or(|own| own.frozen)
    }

    /// Whether it asks for nothing but an answer.
    #[inline]
    pub fn is_plain(&self) -> bool {
        handling::is_plain(&self.0.frame)
    }

    /// What else it asks for.
    #[inline]
    pub fn handling(&self) -> Handling {
        Handling::of(&self.0.frame)
    }

    /// The calls whose results it takes.
    #[inline]
    pub fn arguments(&self) -> impl ExactSizeIterator<Item = u64> {
        handling::arguments(&self.0.frame)
    }

    /// Whether its manifest is in its frame, as that of a streamed request must be.
    pub fn can_stream(&self) -> bool {
        self.manifest().is_some()
    }

    /// The progress mark of a streamed request.
    #[inline]
    pub(crate) fn mark(&self) -> Option<&Mark> {
        let last = self.0.parts.len();
        let bytes = (last > 0 && self.handling().streamed).then(|| self.part(last))??;
        // SAFETY: the parcel keeps its extents mapped, and this end only reads the mark.
        unsafe { Mark::at(bytes) }
    }

    /// Whether its channel has closed.
    pub(crate) fn is_orphaned(&self) -> bool {
        self.0.origin.is_closed()
    }

    #[inline]
    pub(super) fn pass_on_handling(&self, copy: &mut Vec<u8>) {
        if !self.is_plain() {
            let arguments: SmallVec<[u64; 4]> = self.arguments().collect();
            self.handling().write(copy, &arguments);
        }
    }
}
