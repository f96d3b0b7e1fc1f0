//! What two nodes' bridges say to each other, version 1. `docs/protocol.md` gives the layout.
//!
//! A record is a length and a frame, as in a ring. After a request or reply come the bytes of its
//! extents. Manifests cross unread: the receiving SDK checks them, as it would a local peer's.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Bytes;
use memlane::transport::{Loan, Packed, Parcel};
use memlane::{Deadline, Identity};
use memlane_engine::{Engine, EngineKind};
use memlane_wire::Violation;
use memlane_wire::frame::{self, Envelope, Extent, Frame, Journey, Layout};
use serde::{Deserialize, Serialize};

use super::intake::{Intake, Place, Trouble};
use super::outflow;

pub const PATH: &str = "/peer/v1/call";
pub const CONTENT_TYPE: &str = "application/vnd.memlane.peer.v1";
/// How often a node that has a call says so.
pub const HEARTBEAT: Duration = Duration::from_secs(2);
/// More than the largest frame that the protocol allows.
const RECORD_BYTES: usize = 32 << 10;
/// Parts start on cache lines, as their sender laid them out.
const ALIGN: usize = 64;

/// The first record of a call, in JSON. Unknown fields are ignored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Preamble {
    /// The version of the frames that follow.
    pub protocol: u32,
    /// As `namespace/name`.
    pub service: String,
    pub caller: Identity,
    /// The caller's quota, since only its own node knows its policy.
    pub quota_bytes: u64,
    /// The time left, since nodes share no clock.
    pub timeout_micros: Option<u64>,
}

pub fn encode(frame: &[u8]) -> Bytes {
    let len = u32::try_from(frame.len()).expect("a frame is small");
    [&len.to_le_bytes(), frame].concat().into()
}

/// A message's record, and then its extents.
pub fn encode_message(parcel: &Parcel) -> Vec<Bytes> {
    let parts: Vec<_> = outflow::of_extents(parcel).collect();
    let extent = |part: &Bytes| Extent {
        segment: 0,
        offset: 0,
        len: part.len() as u64,
    };
    let mut frame = parcel.reframe(&Vec::from_iter(parts.iter().map(extent)));
    frame::set_journey(&mut frame, parcel.journey());
    std::iter::once(encode(&frame)).chain(parts).collect()
}

/// The next record's contents, which are empty for a heartbeat.
pub async fn read(intake: &mut Intake) -> Result<Vec<u8>, Trouble> {
    match u32::from_le_bytes(intake.read_array().await?) as usize {
        len if len <= RECORD_BYTES => intake.read(len).await,
        _ => Err(Trouble::Long),
    }
}

/// A message whose frame has come, and whose extents are next in the body.
pub struct Arrival {
    frame: Vec<u8>,
    layout: Layout,
    /// Where each extent goes in one block.
    parts: Vec<Range<usize>>,
}

/// A record, parsed.
pub enum Record {
    Message(Arrival),
    Other(Frame),
}

impl Record {
    pub fn parse(frame: Vec<u8>) -> Result<Self, Violation> {
        let layout = match Frame::parse(&frame)? {
            Frame::Message(layout) => layout,
            other => return Ok(Self::Other(other)),
        };
        let mut end = 0usize;
        let mut place = |extent: Extent| {
            let start = end.checked_next_multiple_of(ALIGN)?;
            end = start.checked_add(usize::try_from(extent.len).ok()?)?;
            Some(start..end)
        };
        let parts = layout.extents(&frame).map(&mut place);
        let parts = parts.collect::<Option<_>>();
        let parts = parts.ok_or_else(|| Violation::new("a message's extents overflow"))?;
        Ok(Self::Message(Arrival {
            frame,
            layout,
            parts,
        }))
    }
}

impl Arrival {
    pub fn direction(&self) -> frame::Direction {
        self.layout.direction
    }

    /// The size of the block that it needs, if it needs one.
    pub fn block_len(&self) -> Option<usize> {
        self.parts.last().map(|part| part.end)
    }

    /// Reads the rest of the body into `place`, which has [`block_len`](Self::block_len) bytes.
    pub async fn receive(
        self,
        intake: &mut Intake,
        mut place: Option<Place>,
        deadline: Deadline,
        engine: &Engine,
    ) -> Result<Packed, Trouble> {
        let Self {
            frame,
            layout,
            parts,
        } = self;
        // Field by field, because the rest describes the other node's clock and memory.
        let mut journey = Journey::default();
        (journey.engine, journey.copies) = (layout.journey.engine, layout.journey.copies);
        (journey.injected, journey.fallback) = (layout.journey.injected, layout.journey.fallback);
        if let Some(place) = &mut place {
            for part in &parts {
                intake.fill(place, part.clone(), engine).await?;
            }
            (journey.engine, journey.injected) = (EngineKind::Cpu.code(), place.is_cached());
            journey.copies = journey.copies.saturating_add(1);
        }
        intake.expect_end().await?;

        let block = place.map(Place::into_block);
        let extents = (block.iter())
            .flat_map(|block| parts.iter().map(|at| block.extent(at.start, at.len())));
        let envelope = Envelope {
            direction: layout.direction,
            deadline: deadline_on_wire(deadline),
            operation: layout.operation(&frame),
            metadata: layout.metadata(&frame),
            manifest: layout.manifest(&frame),
            extents: &extents.collect::<Vec<_>>(),
            inline_len: layout.inline(&frame).len(),
        };
        Ok(Packed {
            frame: with_inline(&envelope, layout.inline(&frame)),
            bytes: envelope.inline_len + parts.iter().map(Range::len).sum::<usize>(),
            loan: Loan {
                blocks: block.into_iter().map(Arc::new).collect(),
                in_flight: None,
            },
            journey,
            ..Packed::default()
        })
    }
}

/// The frame of `envelope`, with its part 0.
pub fn with_inline(envelope: &Envelope, inline: &[u8]) -> Vec<u8> {
    let mut frame = envelope.encode();
    let start = frame.len() - inline.len();
    frame[start..].copy_from_slice(inline);
    frame
}

pub fn deadline_on_wire(deadline: Deadline) -> u64 {
    let nanos = deadline.monotonic().map_or(0, |time| time.as_nanos());
    u64::try_from(nanos).unwrap_or(0)
}
