//! What a receiver gets: a decoded message, and views of its buffers.

mod arguments;
mod arrival;

use std::ptr;

use memlane_engine::{EngineKind, Fallback};
use memlane_wire::Violation;
use memlane_wire::control::{Delivery, Identity};
use memlane_wire::frame::{self, Direction};
use memlane_wire::limits::MANIFEST_BYTES;
use memlane_wire::manifest::{self, Slot};
use memlane_wire::value::Value;

use crate::transport::Parcel;
use crate::{Deadline, Element, Error, ErrorKind, Result};

/// Read-only bytes of a message. A view stays valid after its message, its client and its sender
/// are gone, and the sender's memory is in use until the last one is dropped.
///
/// With `shared` delivery the sender can still write these bytes, which is why a view is not a slice.
#[derive(Clone)]
pub struct View {
    start: *const u8,
    len: usize,
    inline: bool,
    parcel: Parcel,
}

// SAFETY: the bytes are only read, and the parcel keeps them mapped for any thread.
unsafe impl Send for View {}
// SAFETY: as above.
unsafe impl Sync for View {}

impl View {
    #[inline]
    fn new(parcel: &Parcel, slot: Slot) -> Self {
        let part = parcel
            .part(slot.part)
            .expect("the decoder checked the part");
        Self {
            start: part.cast::<u8>().wrapping_add(slot.offset),
            len: slot.len,
            inline: slot.part == 0,
            parcel: parcel.clone(),
        }
    }

    /// The first byte.
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.start
    }

    /// The size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes, if the sender cannot change them: they came in the ring, or the sidecar wrote them.
    #[inline]
    pub fn frozen(&self) -> Option<&[u8]> {
        let frozen = self.inline || (self.parcel.is_snapshot() && self.has_arrived());
        // SAFETY: the bytes are this process's own copy, or one that the sidecar no longer writes.
        frozen.then(|| unsafe { self.as_slice() })
    }

    /// The bytes, without a copy.
    ///
    /// # Safety
    /// The sender does not write them meanwhile. An SDK never does; an application that built them
    /// in place must wait until they are reusable.
    #[inline]
    pub unsafe fn as_slice(&self) -> &[u8] {
        // SAFETY: the parcel keeps `len` bytes mapped, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    /// Fills `into` from `offset`.
    ///
    /// # Panics
    /// If that reaches past the end of the view.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        assert!(
            offset <= self.len && into.len() <= self.len - offset,
            "the read is outside the view"
        );
        // SAFETY: the range was just checked. A sender that writes meanwhile garbles only the copy.
        unsafe { ptr::copy_nonoverlapping(self.start.add(offset), into.as_mut_ptr(), into.len()) };
    }

    /// A private copy, as whole elements of `T`.
    pub fn to_vec<T: Element>(&self) -> Vec<T> {
        let count = self.len / size_of::<T>();
        let mut copy = Vec::<T>::with_capacity(count);
        // SAFETY: the view has at least these bytes, the vector has room, and any bits are a `T`.
        unsafe {
            ptr::copy_nonoverlapping(self.start, copy.as_mut_ptr().cast(), count * size_of::<T>());
            copy.set_len(count);
        }
        copy
    }
}

impl std::fmt::Debug for View {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "View({} bytes)", self.len)
    }
}

/// How a message travelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Path {
    /// Whether the receiver maps the sender's memory or a snapshot, or the call crossed the network.
    pub delivery: Delivery,
    /// The engine of the last copy; `None` if there was no copy.
    pub engine: Option<EngineKind>,
    /// How many times the payload was copied into shared memory.
    pub copies: u8,
    /// The size of the pages that it lies in.
    pub page_size: usize,
    /// Whether it was small enough to travel in the channel's ring.
    pub inline: bool,
    /// Whether the last copy went through the cache.
    pub cache_injection: bool,
    /// Why the intended engine was not used.
    pub fallback: Option<Fallback>,
    /// Whether the request was delivered while its last copy was still being made.
    pub streamed: bool,
}

/// A request or a reply, as received.
#[derive(Clone)]
pub struct Message {
    value: Value<View>,
    /// `None` if the value is one view, whose share in the parcel then serves for both.
    parcel: Option<Parcel>,
}

impl Message {
    /// Decodes `parcel`, or drops the peer that sent it.
    #[inline]
    pub(crate) fn open(parcel: Parcel) -> Result<Self> {
        match parcel
            .manifest()
            .and_then(manifest::inline_bytes_len)
            .zip(parcel.part(0))
        {
            Some((len, part)) if len <= part.len() => Ok(Self {
                value: Value::Bytes(View {
                    start: part.cast(),
                    len,
                    inline: true,
                    parcel,
                }),
                parcel: None,
            }),
            _ => Self::decode(parcel, &mut std::iter::empty()),
        }
    }

    #[inline]
    fn parcel(&self) -> &Parcel {
        let in_view = || self.data().map(|view| &view.parcel);
        self.parcel
            .as_ref()
            .or_else(in_view)
            .expect("a message has a parcel, or a view of one")
    }

    /// Whether it came whole in the ring, and so holds none of its sender's memory.
    #[inline]
    pub(crate) fn is_inline(&self) -> bool {
        self.parcel().parts() == 1
    }

    fn decode(parcel: Parcel, results: &mut dyn Iterator<Item = Value<View>>) -> Result<Self> {
        let spilled;
        let (manifest, parts) = match parcel.manifest() {
            Some(manifest) => (manifest, parcel.parts()),
            None => {
                let part = parcel.parts() - 1;
                let len = parcel.part(part).map_or(0, <*const [u8]>::len);
                if len > MANIFEST_BYTES {
                    return Err(reject(&parcel, Violation::new("its manifest is too long")));
                }
                spilled = View::new(
                    &parcel,
                    Slot {
                        part,
                        offset: 0,
                        len,
                    },
                )
                .to_vec();
                (spilled.as_slice(), part)
            }
        };
        let part_len = |part| {
            parcel
                .part(part)
                .filter(|_| part < parts)
                .map(<*const [u8]>::len)
        };
        let view = |slot| View::new(&parcel, slot);
        match manifest::decode_with(manifest, part_len, parcel.bytes(), view, results) {
            Ok(value) => Ok(Self {
                value,
                parcel: Some(parcel),
            }),
            Err(violation) => Err(reject(&parcel, violation)),
        }
    }

    /// The payload.
    #[inline]
    pub fn value(&self) -> &Value<View> {
        &self.value
    }

    /// The payload, without the rest of the message.
    pub fn into_value(self) -> Value<View> {
        self.value
    }

    /// The raw bytes of a payload that is one buffer, array or table.
    #[inline]
    pub fn data(&self) -> Option<&View> {
        self.value.buffer()
    }

    /// The text of a payload that is a string.
    pub fn text(&self) -> Option<&str> {
        if let Value::Str(text) = &self.value {
            Some(text)
        } else {
            None
        }
    }

    /// The operation that a request asks for; empty in a reply.
    #[inline]
    pub fn operation(&self) -> &str {
        self.parcel().operation()
    }

    /// The keys and values that the sender attached.
    pub fn metadata(&self) -> impl Iterator<Item = (&str, &str)> {
        frame::decode_metadata(self.parcel().metadata()).flatten()
    }

    /// Who made the call, as the sidecar established it.
    pub fn caller(&self) -> &Identity {
        &self.parcel().channel().caller
    }

    /// Who serves the call, as the sidecar established it.
    pub fn server(&self) -> &Identity {
        &self.parcel().channel().server
    }

    /// When the caller stops waiting.
    #[inline]
    pub fn deadline(&self) -> Deadline {
        self.parcel().deadline()
    }

    /// How the payload travelled.
    pub fn path(&self) -> Path {
        let journey = self.parcel().journey();
        Path {
            delivery: self.parcel().channel().delivery,
            engine: EngineKind::from_code(journey.engine),
            copies: journey.copies,
            page_size: self
                .parcel()
                .page_size()
                .unwrap_or_else(rustix::param::page_size),
            inline: self.is_inline(),
            cache_injection: journey.injected,
            fallback: Fallback::from_code(journey.fallback),
            streamed: self.parcel().handling().streamed,
        }
    }

    /// Drops the peer, for a lie that only a language binding can see, such as a type that does not
    /// match its size. What came over the network fails only its own call. Returns the error to report.
    #[doc(hidden)]
    pub fn reject(&self, lie: String) -> Error {
        reject(self.parcel(), Violation::new(lie))
    }
}

#[cold]
fn reject(parcel: &Parcel, violation: Violation) -> Error {
    let channel = parcel.channel();
    let sender = if parcel.direction() == Direction::Request {
        &channel.caller
    } else {
        &channel.server
    };
    // The bridge only passed it on, and its channel carries other senders' calls too.
    if channel.delivery == Delivery::Remote {
        let message = format!(
            "the payload from {}/{} cannot be read: {violation}; write it again, and check it there",
            sender.namespace, sender.pod
        );
        return Error::new(ErrorKind::InvalidPayload, message);
    }
    let error = dropped(sender, &violation);
    parcel.condemn(violation);
    error
}

/// The error for calls whose peer was dropped.
pub(crate) fn dropped(peer: &Identity, violation: &Violation) -> Error {
    let message = format!(
        "{}/{} was dropped because {violation}; check that it uses a released memlane SDK and does not corrupt its own memory",
        peer.namespace, peer.pod
    );
    Error::new(ErrorKind::PeerLost, message)
}

impl std::fmt::Debug for Message {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Message")
            .field("value", &self.value)
            .field("path", &self.path())
            .finish()
    }
}
