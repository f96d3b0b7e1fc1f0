//! Bulk operations that the sidecar does for this process.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use memlane_engine::bulk::Summary;
use memlane_engine::cache::Block;
use memlane_engine::{EngineKind, Fallback, Outcome};
use memlane_wire::control::{Handle, Purpose};
use memlane_wire::errand::{Errand, Operation, Receipt};
use memlane_wire::fork::LocalFd;
use memlane_wire::segment::{self, Segment};
use memlane_wire::to_usize;

use super::Session;
use crate::process::short_of;
use crate::transport::Held;
use crate::{Error, ErrorKind, Result};

/// Takes how an errand was done, and its new buffers. It runs on the session's thread, or at once.
pub(crate) type Delivery = Box<dyn FnOnce(Result<(Summary, Vec<Block>)>) + Send>;

/// An errand whose sources have been found, and that is not yet sent.
pub(crate) struct Request {
    pub(super) errand: Errand,
    pub(super) segments: Vec<LocalFd>,
}

impl Request {
    /// Fails unless each source, of `len` bytes, lies in memory that came from the sidecar.
    pub(crate) fn new(
        operation: Operation,
        len: usize,
        sources: &[Range<usize>],
        node: Option<u32>,
        overrides: u8,
    ) -> Result<Self> {
        let locate = |source| {
            let found =
                segment::locate(source).map_err(|error| short_of("a descriptor", &error))?;
            found.ok_or_else(|| {
                let message = "the sidecar can read only shared memory, and this source is private; \
                    put it in a buffer from memlane, or run the operation in this process";
                Error::new(ErrorKind::InvalidPayload, message)
            })
        };
        let (segments, offsets) = sources.iter().map(locate).collect::<Result<_>>()?;
        let errand = Errand {
            handles: [0; 2],
            operation,
            len: len as u64,
            offsets,
            node,
            overrides,
        };
        Ok(Self { errand, segments })
    }
}

/// A new segment, which a forked child keeps mapped.
struct Pinned(Arc<Held>);

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: `adopt` made this pin, and the last block in the segment is gone.
        unsafe { self.0.segment().unpin() };
    }
}

impl Session {
    pub(crate) fn send_errand(&self, request: Request, delivery: Delivery) {
        let refused = (self.shared).edit(|record| record.send_errand(request, delivery));
        if let Some((why, delivery)) = refused {
            delivery(Err(why));
        }
    }

    pub(super) fn errand_ended(
        self: &Arc<Self>,
        handle: Handle,
        receipt: Result<Receipt>,
        segments: Vec<LocalFd>,
    ) {
        let Some((errand, delivery)) = self.shared.edit(|record| record.errand_ended(handle))
        else {
            return;
        };
        delivery(receipt.and_then(|receipt| {
            let mut segments = segments.into_iter();
            let handles = errand.handles[..errand.operation.outputs()].iter();
            let blocks = handles.map(|&handle| self.adopt(&errand, handle, segments.next()));
            let blocks = blocks.collect::<io::Result<_>>();
            let blocks = blocks.map_err(|error| short_of("a mapping of a segment", &error))?;
            Ok((summary(errand.operation, receipt), blocks))
        }));
    }

    fn adopt(
        self: &Arc<Self>,
        errand: &Errand,
        handle: Handle,
        descriptor: Option<LocalFd>,
    ) -> io::Result<Block> {
        let len = to_usize(errand.len);
        let segment = descriptor.map(Segment::map_as_reader).transpose()?;
        let segment = segment.filter(|segment| segment.size() >= len);
        let segment = Arc::new(segment.ok_or_else(|| io::Error::other("it is missing"))?);
        let purpose = Purpose::Workspace(errand.node);
        (self.shared).edit(|record| record.own(handle, purpose, &segment));
        segment.pin();
        let start = segment.start().as_ptr();
        let owner = Pinned(Held::new(segment, handle, Arc::clone(self) as _));
        // SAFETY: the owner keeps the mapping, and its only writer has unmapped it.
        Ok(unsafe { Block::from_raw(start, len, Arc::new(owner)) })
    }
}

fn summary(operation: Operation, receipt: Receipt) -> Summary {
    let difference = receipt.differs_at.map(to_usize);
    Summary {
        engine: EngineKind::from_code(receipt.engine),
        fallback: Fallback::from_code(receipt.fallback),
        outcome: match operation {
            Operation::Compare => Some(difference.map_or(Outcome::Equal, Outcome::DiffersAt)),
            _ => receipt.crc.map(Outcome::Crc),
        },
    }
}
