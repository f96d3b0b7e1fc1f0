//! The records that travel in a ring. `docs/protocol.md` gives the layout.

use std::ops::Range;

use bytes::{Buf, BufMut};

use crate::fault::{take, take_text};
use crate::limits::{
    EXTENTS, FAILURE_BYTES, INLINE_BYTES, INLINE_MANIFEST_BYTES, METADATA_BYTES, OPERATION_BYTES,
};
use crate::{Code, Fault, Violation, handling, manifest, to_usize};

/// Inline data starts at a multiple of this within its frame.
pub const INLINE_ALIGN: usize = 16;

/// The number of a failure that ends its channel, and so answers every call that is open.
pub const EVERY_CALL: u64 = 0;

const REQUEST: u8 = 1;
const REPLY: u8 = 2;
const FAILURE: u8 = 3;
const INJECTED: u8 = 1;
const MANIFEST_IN_EXTENT: u8 = 2;
const NUMBER: Range<usize> = 8..16;
const STAMP: Range<usize> = 28..36;
const ENVELOPE_BYTES: usize = STAMP.end;
const EXTENT_BYTES: usize = 24;

/// A frame that carries only a number: a call's, unless stated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// The receiver has dropped its last view of this call's message.
    Release = 4,
    /// The client no longer wants the answer. It still gets one.
    Cancel = 5,
    /// The call was never started, and the client may send it elsewhere. This is its answer.
    Declined = 6,
    /// The reply is ready, but the client's quota has no room for it.
    Stalled = 7,
    /// The client is blocked on this stalled call, so it will not make room by itself.
    Awaiting = 8,
    /// The writer will not name this segment again. The number is the segment's.
    Detach = 9,
    /// The server is stopping, and wants no new calls. The number is 0.
    Draining = 10,
    /// The client wants this kept call's result, even if a later call takes it.
    Fetch = 20,
    /// No later call will name this kept call. Unless it was fetched, its result is not wanted.
    Forget = 21,
    /// The call has succeeded, and its result is withheld. A reply follows only a `Fetch`.
    Done = 22,
}

impl Signal {
    /// The frame for this signal about `number`.
    #[inline]
    pub fn encode(self, number: u64) -> [u8; NUMBER.end] {
        let mut frame = [0; NUMBER.end];
        frame[0] = self as u8;
        set_number(&mut frame, number);
        frame
    }

    fn from_kind(kind: u8) -> Option<Self> {
        use Signal::{
            Awaiting, Cancel, Declined, Detach, Done, Draining, Fetch, Forget, Release, Stalled,
        };
        [
            Release, Cancel, Declined, Stalled, Awaiting, Detach, Draining, Fetch, Forget, Done,
        ]
        .into_iter()
        .find(|signal| *signal as u8 == kind)
    }
}

/// Which way a message goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    /// From client to server.
    #[default]
    Request,
    /// From server to client.
    Reply,
}

/// How a payload got into shared memory, as its sender tells it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Journey {
    /// The code of the engine that made the last copy; 0 if there was none.
    pub engine: u8,
    /// How many times it was copied.
    pub copies: u8,
    /// The code of the reason why the intended engine was not used; 0 if it was.
    pub fallback: u8,
    /// Whether the last copy went through the cache.
    pub injected: bool,
    /// What the call's own arguments asked of its copies, for whoever makes the next one.
    pub overrides: u8,
}

/// When a timed call was sent, and how many calls it stands for. It lets the server time the same
/// calls as the client, from before they reached it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp(u64);

impl Stamp {
    /// That of a call that is not timed.
    pub const NONE: Self = Self(0);
    /// The greatest weight, which is also the mask of its bits.
    pub const HEAVIEST: u32 = 127;

    /// A stamp for `nanos` of `CLOCK_MONOTONIC`, which loses its lowest bits to `weight`.
    #[inline]
    pub fn new(nanos: u64, weight: u32) -> Self {
        Self(weight.min(Self::HEAVIEST).into()).at(nanos)
    }

    /// The same weight at another time.
    #[inline]
    #[must_use]
    pub fn at(self, nanos: u64) -> Self {
        Self(Self(nanos).nanos() | self.weight())
    }

    /// The time.
    #[inline]
    pub fn nanos(self) -> u64 {
        self.0 & !u64::from(Self::HEAVIEST)
    }

    /// How many calls it stands for; 0 if it is not timed.
    #[inline]
    pub fn weight(self) -> u64 {
        self.0 & u64::from(Self::HEAVIEST)
    }
}

/// A range of one of the sender's segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The number under which the segment was attached.
    pub segment: u64,
    /// Where the range starts.
    pub offset: u64,
    /// Its length.
    pub len: u64,
}

/// A request or reply to encode. Every length must be within [`limits`](crate::limits).
#[derive(Clone, Copy, Debug)]
pub struct Envelope<'a> {
    /// Which way it goes.
    pub direction: Direction,
    /// When the caller stops waiting, in nanoseconds of `CLOCK_MONOTONIC`; 0 for never.
    pub deadline: u64,
    /// The operation; empty in a reply.
    pub operation: &'a str,
    /// From [`encode_metadata`].
    pub metadata: &'a [u8],
    /// The payload's manifest; `None` if it is in the last extent.
    pub manifest: Option<&'a [u8]>,
    /// Parts 1 and up of the payload.
    pub extents: &'a [Extent],
    /// The length of part 0 of the payload, which ends the frame.
    pub inline_len: usize,
}

impl Envelope<'_> {
    #[inline]
    fn head(&self) -> [u8; ENVELOPE_BYTES] {
        let mut head = [0; ENVELOPE_BYTES];
        head[0] = if self.direction == Direction::Request {
            REQUEST
        } else {
            REPLY
        };
        head[1] = if self.manifest.is_none() {
            MANIFEST_IN_EXTENT
        } else {
            0
        };
        head[5] = self.operation.len().to_le_bytes()[0];
        head[6] = self.extents.len().to_le_bytes()[0];
        head[16..24].copy_from_slice(&self.deadline.to_le_bytes());
        head[24..26].copy_from_slice(&self.metadata.len().to_le_bytes()[..2]);
        head[26..28].copy_from_slice(&self.manifest.map_or(0, <[u8]>::len).to_le_bytes()[..2]);
        head
    }

    /// Encodes the frame with part 0 zeroed. The sender fills that in, along with [`set_number`]
    /// and [`set_journey`], as it learns them.
    #[inline]
    pub fn encode(&self) -> Vec<u8> {
        let manifest = self.manifest.unwrap_or_default();
        assert!(
            self.operation.len() <= OPERATION_BYTES
                && self.metadata.len() <= METADATA_BYTES
                && manifest.len() <= INLINE_MANIFEST_BYTES
                && self.extents.len() <= EXTENTS
                && self.inline_len <= INLINE_BYTES
        );
        let sections = self.operation.len()
            + self.metadata.len()
            + manifest.len()
            + self.extents.len() * EXTENT_BYTES;
        let len = (ENVELOPE_BYTES + sections).next_multiple_of(INLINE_ALIGN) + self.inline_len;
        let head = self.head();
        let mut frame = Vec::with_capacity(len);
        for section in [&head, self.operation.as_bytes(), self.metadata, manifest] {
            frame.extend_from_slice(section);
        }
        for extent in self.extents {
            frame.put_u64_le(extent.segment);
            frame.put_u64_le(extent.offset);
            frame.put_u64_le(extent.len);
        }
        frame.resize(len, 0);
        frame
    }
}

/// All of a small frame but its data, for a payload that is a few raw bytes. It is what
/// [`Envelope`] would encode, without the heap, because such calls are judged in nanoseconds.
#[derive(Debug)]
pub struct Preface {
    bytes: [u8; 80],
    len: usize,
}

impl Preface {
    /// The longest operation name that fits.
    pub const OPERATION_BYTES: usize = 31;

    /// The preface for `data_len` bytes and no metadata; `None` if they or the name are too long.
    #[inline]
    pub fn new(
        direction: Direction,
        deadline: u64,
        journey: Journey,
        operation: &str,
        data_len: usize,
    ) -> Option<Self> {
        if operation.len() > Self::OPERATION_BYTES || data_len > INLINE_BYTES {
            return None;
        }
        let (manifest, manifest_len) = manifest::of_inline_bytes(data_len);
        let envelope = Envelope {
            direction,
            deadline,
            operation,
            metadata: &[],
            manifest: Some(&manifest[..manifest_len]),
            extents: &[],
            inline_len: data_len,
        };
        let mut bytes = [0; 80];
        bytes[..ENVELOPE_BYTES].copy_from_slice(&envelope.head());
        set_journey(&mut bytes, journey);
        let manifest_at = ENVELOPE_BYTES + operation.len();
        bytes[ENVELOPE_BYTES..manifest_at].copy_from_slice(operation.as_bytes());
        bytes[manifest_at..][..manifest.len()].copy_from_slice(&manifest);
        Some(Self {
            bytes,
            len: (manifest_at + manifest_len).next_multiple_of(INLINE_ALIGN),
        })
    }

    /// See [`set_number`].
    #[inline]
    pub fn set_number(&mut self, call: u64) {
        set_number(&mut self.bytes, call);
    }

    /// See [`set_stamp`].
    #[inline]
    pub fn set_stamp(&mut self, stamp: Stamp) {
        set_stamp(&mut self.bytes, stamp);
    }

    /// Says how a request is to be handled.
    #[inline]
    pub fn set_handling(&mut self, handling: handling::Handling) {
        handling.set_flags(&mut self.bytes);
    }

    /// The frame, up to its data.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// Sets an encoded frame's call number. Calls count up from 1 on each channel.
#[inline]
pub fn set_number(frame: &mut [u8], number: u64) {
    frame[NUMBER].copy_from_slice(&number.to_le_bytes());
}

/// Sets an encoded message's stamp.
#[inline]
pub fn set_stamp(frame: &mut [u8], stamp: Stamp) {
    frame[STAMP].copy_from_slice(&stamp.0.to_le_bytes());
}

/// The stamp of an encoded message.
#[inline]
pub fn stamp(frame: &[u8]) -> Stamp {
    let bytes = frame.get(STAMP).and_then(|bytes| bytes.try_into().ok());
    Stamp(bytes.map_or(0, u64::from_le_bytes))
}

/// The operation of an encoded message.
#[inline]
pub fn operation(frame: &[u8]) -> &[u8] {
    let end = ENVELOPE_BYTES + frame.get(5).map_or(0, |len| usize::from(*len));
    frame.get(ENVELOPE_BYTES..end).unwrap_or_default()
}

/// Sets an encoded message's journey.
#[inline]
pub fn set_journey(frame: &mut [u8], journey: Journey) {
    frame[1] = frame[1] & !INJECTED | if journey.injected { INJECTED } else { 0 };
    frame[2..5].copy_from_slice(&[journey.engine, journey.copies, journey.fallback]);
    frame[7] = journey.overrides;
}

/// The frame that answers `call` with an error. A long text loses its middle, because a traceback
/// matters at both ends.
pub fn encode_failure(call: u64, fault: &Fault) -> Vec<u8> {
    let mut frame = vec![0; NUMBER.end];
    (frame[0], frame[1]) = (FAILURE, fault.code as u8);
    set_number(&mut frame, call);
    let text = fault.message.as_str();
    if text.len() <= FAILURE_BYTES {
        frame.put_slice(text.as_bytes());
    } else {
        let keep = FAILURE_BYTES / 2 - 8;
        let boundary = |from: usize| {
            (from..)
                .find(|&at| text.is_char_boundary(at))
                .unwrap_or(from)
        };
        frame.put_slice(
            format!(
                "{}\n[…]\n{}",
                &text[..boundary(keep)],
                &text[boundary(text.len() - keep)..]
            )
            .as_bytes(),
        );
    }
    frame
}

/// Encodes metadata; `None` if it exceeds [`METADATA_BYTES`].
#[inline]
pub fn encode_metadata<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Option<Vec<u8>> {
    let mut encoded = Vec::new();
    for text in pairs.into_iter().flat_map(|(key, value)| [key, value]) {
        encoded.put_u16_le(u16::try_from(text.len()).ok()?);
        encoded.put_slice(text.as_bytes());
        if encoded.len() > METADATA_BYTES {
            return None;
        }
    }
    Some(encoded)
}

/// The pairs in encoded metadata.
pub fn decode_metadata(
    mut encoded: &[u8],
) -> impl Iterator<Item = Result<(&str, &str), Violation>> {
    fn text<'a>(encoded: &mut &'a [u8]) -> Result<&'a str, Violation> {
        let len = encoded.try_get_u16_le()?;
        take_text(encoded, len.into())
    }
    std::iter::from_fn(move || {
        (!encoded.is_empty()).then(|| {
            let pair = text(&mut encoded).and_then(|key| Ok((key, text(&mut encoded)?)));
            pair.inspect_err(|_| encoded = &[])
        })
    })
}

/// Where the sections of a checked request or reply lie in its frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// Which way it goes.
    pub direction: Direction,
    /// The call's number on its channel.
    pub call: u64,
    /// As in [`Envelope::deadline`].
    pub deadline: u64,
    /// How the payload travelled.
    pub journey: Journey,
    manifest_in_extent: bool,
    /// Where the operation, metadata, manifest and extents end.
    ends: [u16; 4],
}

impl Layout {
    #[inline]
    fn section<'a>(&self, frame: &'a [u8], index: usize) -> &'a [u8] {
        let start = index
            .checked_sub(1)
            .map_or(ENVELOPE_BYTES, |before| self.ends[before].into());
        &frame[start..self.ends[index].into()]
    }

    /// The operation's name.
    #[inline]
    pub fn operation<'a>(&self, frame: &'a [u8]) -> &'a str {
        str::from_utf8(self.section(frame, 0)).unwrap_or_default()
    }

    /// The metadata, for [`decode_metadata`].
    #[inline]
    pub fn metadata<'a>(&self, frame: &'a [u8]) -> &'a [u8] {
        self.section(frame, 1)
    }

    /// The manifest; `None` if it is in the last extent.
    #[inline]
    pub fn manifest<'a>(&self, frame: &'a [u8]) -> Option<&'a [u8]> {
        (!self.manifest_in_extent).then(|| self.section(frame, 2))
    }

    /// Parts 1 and up. They are the peer's claims, until checked with [`Extent::within`].
    #[inline]
    pub fn extents<'a>(&self, frame: &'a [u8]) -> impl ExactSizeIterator<Item = Extent> + use<'a> {
        self.section(frame, 3)
            .chunks_exact(EXTENT_BYTES)
            .map(|mut bytes| Extent {
                segment: bytes.get_u64_le(),
                offset: bytes.get_u64_le(),
                len: bytes.get_u64_le(),
            })
    }

    /// Part 0.
    #[inline]
    pub fn inline<'a>(&self, frame: &'a [u8]) -> &'a [u8] {
        let start = usize::from(self.ends[3]).next_multiple_of(INLINE_ALIGN);
        &frame[start..frame.len() - handling::trailer_len(frame)]
    }
}

impl Extent {
    /// The extent's range, if all of it lies within `size` bytes.
    #[inline]
    pub fn within(&self, size: usize) -> Result<Range<usize>, Violation> {
        match self.offset.checked_add(self.len) {
            Some(end) if end <= size as u64 => Ok(to_usize(self.offset)..to_usize(end)),
            _ => Err(Violation::new(
                "an extent reaches past the end of its segment",
            )),
        }
    }
}

/// A checked frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// A request or a reply.
    Message(Layout),
    /// The answer to this call is an error.
    Failure(u64, Fault),
    /// A signal and its number.
    Signal(Signal, u64),
}

impl Frame {
    /// Checks a private copy of a frame.
    #[inline]
    pub fn parse(frame: &[u8]) -> Result<Self, Violation> {
        let mut rest = frame;
        let [
            kind,
            flags,
            engine,
            copies,
            fallback,
            operation_len,
            extents,
            overrides,
        ] = rest.try_get_u64_le()?.to_le_bytes();
        let call = rest.try_get_u64_le()?;
        let direction = match kind {
            REQUEST => Direction::Request,
            REPLY => Direction::Reply,
            FAILURE => {
                let len = rest.len();
                return Ok(Self::Failure(
                    call,
                    Fault::new(Code::from_byte(flags), take_text(&mut rest, len)?),
                ));
            }
            _ => {
                let signal = Signal::from_kind(kind)
                    .ok_or_else(|| Violation::new(format!("unknown frame kind {kind}")))?;
                return Ok(Self::Signal(signal, call));
            }
        };
        let deadline = rest.try_get_u64_le()?;
        let (metadata_len, manifest_len) = (rest.try_get_u16_le()?, rest.try_get_u16_le()?);
        take(&mut rest, STAMP.len())?;
        let manifest_in_extent = flags & MANIFEST_IN_EXTENT != 0;
        if usize::from(metadata_len) > METADATA_BYTES
            || usize::from(manifest_len) > INLINE_MANIFEST_BYTES
            || usize::from(extents) > EXTENTS
            || (manifest_in_extent && extents == 0)
        {
            return Err(Violation::new("a message exceeds the protocol's limits"));
        }
        if !rest
            .get(..operation_len.into())
            .is_some_and(<[u8]>::is_ascii)
        {
            take_text(&mut &*rest, operation_len.into())?;
        }
        take(&mut rest, operation_len.into())?;
        decode_metadata(take(&mut rest, metadata_len.into())?)
            .try_for_each(|pair| pair.map(drop))?;

        // The limits above keep every end below 16 KiB.
        #[expect(
            clippy::cast_possible_truncation,
            reason = "both constants are under 64"
        )]
        let (mut end, extent_bytes) = (ENVELOPE_BYTES as u16, EXTENT_BYTES as u16);
        let ends = [
            operation_len.into(),
            metadata_len,
            manifest_len,
            u16::from(extents) * extent_bytes,
        ]
        .map(|len| {
            end += len;
            end
        });
        if !handling::is_plain(frame) {
            handling::check(frame, direction == Direction::Request)?;
        }
        let sections = usize::from(end).next_multiple_of(INLINE_ALIGN);
        let inline_len = frame
            .len()
            .checked_sub(sections + handling::trailer_len(frame));
        if inline_len.is_none_or(|len| len > INLINE_BYTES) {
            return Err(Violation::new(
                "a message's sections do not add up to its length",
            ));
        }
        let journey = Journey {
            engine,
            copies,
            fallback,
            injected: flags & INJECTED != 0,
            overrides,
        };
        Ok(Self::Message(Layout {
            direction,
            call,
            deadline,
            journey,
            manifest_in_extent,
            ends,
        }))
    }
}
