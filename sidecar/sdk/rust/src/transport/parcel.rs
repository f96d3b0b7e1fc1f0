//! A received message whose extents are checked, but whose payload is not yet decoded.

mod handling;

use std::ops::Range;
use std::sync::Arc;

use memlane_wire::Violation;
use memlane_wire::control::ChannelInfo;
use memlane_wire::frame::{self, Direction, Envelope, Extent, Journey, Layout, Stamp};

use super::{Held, Outbound};
use crate::Deadline;

pub(super) struct Part {
    pub(super) held: Arc<Held>,
    pub(super) range: Range<usize>,
}

struct Contents {
    frame: Vec<u8>,
    layout: Layout,
    parts: Vec<Part>,
    origin: Arc<Outbound>,
    /// Set if this process made the message, so that there is nobody to release it to.
    own: Option<Box<handling::Own>>,
}

/// A share in a received message. The sender gets its memory back when the last one is dropped.
// Unlike the standard one, this `Arc` can be tested for sole ownership without a locked instruction.
#[derive(Clone)]
pub struct Parcel(triomphe::Arc<Contents>);

impl Parcel {
    /// A parcel with nothing in it yet.
    pub(super) fn blank(origin: &Arc<Outbound>) -> Self {
        let (frame, origin) = (Vec::with_capacity(256), Arc::clone(origin));
        Self(triomphe::Arc::new(Contents {
            frame,
            layout: Layout::default(),
            parts: Vec::new(),
            origin,
            own: None,
        }))
    }

    /// The frame and layout to fill, in a parcel with no extents. If it is still shared, a blank
    /// one takes its place first; so a steady stream of small calls reuses one allocation.
    #[inline]
    pub(super) fn refill(&mut self) -> (&mut Vec<u8>, &mut Layout) {
        if !self.0.is_unique() {
            *self = Self::blank(&self.0.origin);
        }
        let contents = triomphe::Arc::get_mut(&mut self.0).expect("the parcel is not shared");
        (&mut contents.frame, &mut contents.layout)
    }

    /// Takes the parcel that was just filled, with its extents, and leaves a blank one.
    pub(super) fn take_with(&mut self, parts: Vec<Part>) -> Self {
        parts.iter().for_each(|part| part.held.segment().pin());
        let blank = Self::blank(&self.0.origin);
        let mut parcel = std::mem::replace(self, blank);
        triomphe::Arc::get_mut(&mut parcel.0)
            .expect("the parcel is not shared")
            .parts = parts;
        parcel
    }

    /// Whether it is a request or a reply.
    #[inline]
    pub fn direction(&self) -> Direction {
        self.0.layout.direction
    }

    /// The call's number on its channel.
    #[inline]
    pub fn call(&self) -> u64 {
        self.0.layout.call
    }

    /// When the caller stops waiting.
    #[inline]
    pub fn deadline(&self) -> Deadline {
        Deadline::from_wire(self.0.layout.deadline)
    }

    /// How the sender says that the payload travelled.
    pub fn journey(&self) -> Journey {
        self.0.layout.journey
    }

    /// The operation that a request asks for.
    #[inline]
    pub fn operation(&self) -> &str {
        self.0.layout.operation(&self.0.frame)
    }

    #[inline]
    pub(crate) fn operation_bytes(&self) -> &[u8] {
        frame::operation(&self.0.frame)
    }

    #[inline]
    pub(crate) fn stamp(&self) -> Stamp {
        frame::stamp(&self.0.frame)
    }

    pub(crate) fn metadata(&self) -> &[u8] {
        self.0.layout.metadata(&self.0.frame)
    }

    #[inline]
    pub(crate) fn manifest(&self) -> Option<&[u8]> {
        self.0.layout.manifest(&self.0.frame)
    }

    /// The channel that it came on.
    pub fn channel(&self) -> &ChannelInfo {
        self.0.origin.info()
    }

    /// Drops the peer that sent it.
    pub(crate) fn condemn(&self, violation: Violation) {
        self.0.origin.condemn(violation);
    }

    /// How many parts the payload has: the inline data, and one for each extent.
    #[inline]
    pub fn parts(&self) -> usize {
        self.0.parts.len() + 1
    }

    /// The bytes of one part. Only part 0 is private; the sender can change the others.
    #[inline]
    pub fn part(&self, index: usize) -> Option<*const [u8]> {
        let Some(extent) = index.checked_sub(1) else {
            return Some(self.0.layout.inline(&self.0.frame));
        };
        let Part { held, range } = self.0.parts.get(extent)?;
        let start = held.segment().start().as_ptr().wrapping_add(range.start);
        Some(std::ptr::slice_from_raw_parts(start, range.len()))
    }

    /// The size of all parts together.
    #[inline]
    pub fn bytes(&self) -> usize {
        (0..self.parts())
            .filter_map(|index| self.part(index))
            .map(<*const [u8]>::len)
            .sum()
    }

    /// The smallest page under any extent; `None` if the payload came in the ring.
    pub(crate) fn page_size(&self) -> Option<usize> {
        self.0
            .parts
            .iter()
            .map(|part| part.held.segment().page_size())
            .min()
    }

    /// The same frame with other extents, for passing on a copy of the payload.
    pub fn reframe(&self, extents: &[Extent]) -> Vec<u8> {
        let Contents { frame, layout, .. } = &*self.0;
        let inline = layout.inline(frame);
        let envelope = Envelope {
            direction: layout.direction,
            deadline: layout.deadline,
            operation: self.operation(),
            metadata: self.metadata(),
            manifest: self.manifest(),
            extents,
            inline_len: inline.len(),
        };
        let mut copy = envelope.encode();
        let start = copy.len() - inline.len();
        copy[start..].copy_from_slice(inline);
        frame::set_stamp(&mut copy, self.stamp());
        self.pass_on_handling(&mut copy);
        copy
    }
}

impl Drop for Contents {
    #[inline]
    fn drop(&mut self) {
        for part in &self.parts {
            // SAFETY: `take_with` made this pin, and every view holds a share of these contents.
            unsafe { part.held.segment().unpin() };
        }
        if !self.parts.is_empty() && self.own.is_none() {
            self.origin.release(self.layout.call);
        }
    }
}
