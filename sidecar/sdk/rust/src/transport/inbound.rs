//! The receiving half of a channel: its ring, and the peer's segments.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use memlane_wire::control::Handle;
use memlane_wire::fork::LocalFd;
use memlane_wire::frame::{Extent, Frame, Signal};
use memlane_wire::lane::Lane;
use memlane_wire::limits::{ATTACHED_BYTES, SEGMENTS};
use memlane_wire::ring::Consumer;
use memlane_wire::segment::Segment;
use memlane_wire::{Violation, socket};
use smallvec::SmallVec;

use super::outbound::packet;
use super::parcel::Part;
use super::{Held, Ledger, Outbound, Parcel};
use crate::Error;

/// More than a socket holds, so everything sent before a frame is read before that frame; yet a
/// bound, so that a peer that rings without pause cannot keep the reader.
const PACKETS_PER_READ: usize = 4096;

/// What a peer sent, for a [`Role`](super::Role) to act on.
pub enum Incoming {
    /// A request or a reply.
    Message(Parcel),
    /// The answer to this call is an error.
    Failure(u64, Error),
    /// A signal and its number. The link has already acted on `Release` and `Detach`.
    Signal(Signal, u64),
}

pub(super) struct Inbound {
    pub(super) consumer: Consumer<Lane>,
    segments: BTreeMap<Handle, Arc<Held>>,
    ledger: Arc<dyn Ledger>,
    /// What the next frame is read into.
    spare: Parcel,
    /// The peer has closed its socket. Its ring can still hold frames.
    pub(super) hung_up: bool,
}

impl Inbound {
    pub(super) fn new(
        own: Lane,
        peer: Lane,
        ledger: Arc<dyn Ledger>,
        outbound: &Arc<Outbound>,
    ) -> Self {
        Self {
            consumer: Consumer::new(own, peer),
            segments: BTreeMap::new(),
            ledger,
            spare: Parcel::blank(outbound),
            hung_up: false,
        }
    }

    /// The next frame of the consumer's batch, which must have one.
    #[inline]
    pub(super) fn next(&mut self, outbound: &Outbound) -> Result<Incoming, Violation> {
        let (frame, layout) = self.spare.refill();
        self.consumer.pop(frame)?;
        Ok(match Frame::parse(frame)? {
            Frame::Message(parsed) => {
                *layout = parsed;
                if parsed.extents(frame).len() == 0 {
                    return Ok(Incoming::Message(self.spare.clone()));
                }
                let extents = parsed.extents(frame).collect();
                let parts = self.resolve(extents, outbound)?;
                Incoming::Message(self.spare.take_with(parts))
            }
            Frame::Failure(call, error) => Incoming::Failure(call, error),
            Frame::Signal(signal, number) => {
                match signal {
                    Signal::Release => drop(outbound.recall(number)),
                    Signal::Detach => self.detach(number),
                    _ => {}
                }
                Incoming::Signal(signal, number)
            }
        })
    }

    fn resolve(
        &mut self,
        extents: SmallVec<[Extent; 4]>,
        outbound: &Outbound,
    ) -> Result<Vec<Part>, Violation> {
        let mut parts = Vec::with_capacity(extents.len());
        for extent in extents {
            // A segment is attached before the first frame that names it, so it is in the socket.
            if !self.segments.contains_key(&extent.segment) {
                self.read_socket(outbound, true)?;
            }
            let held = self.segments.get(&extent.segment);
            let held = held.ok_or_else(|| {
                Violation::new("an extent names a segment that was never attached")
            })?;
            parts.push(Part {
                range: extent.within(held.segment().size())?,
                held: Arc::clone(held),
            });
        }
        Ok(parts)
    }

    /// Takes the doorbells and segments that wait in the socket, and notices if it has closed.
    /// Unless it is to read `all`, it stops at the first doorbell.
    pub(super) fn read_socket(&mut self, outbound: &Outbound, all: bool) -> Result<(), Violation> {
        let mut bytes = [0; packet::LONGEST];
        for _ in 0..PACKETS_PER_READ {
            let mut received = match socket::receive(outbound, &mut bytes) {
                Ok(Some(received)) => received,
                Ok(None) => {
                    self.hung_up = true;
                    break;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => {
                    return Err(Violation::new(format!(
                        "its socket could not be read: {error}"
                    )));
                }
            };
            match (bytes, received.len, received.descriptors.pop()) {
                ([packet::BELL, ..], 1, None) if all => {}
                ([packet::BELL, ..], 1, None) => break,
                ([packet::ATTACH, handle @ ..], packet::LONGEST, Some(fd)) => {
                    self.attach(Handle::from_le_bytes(handle), fd)?
                }
                _ => return Err(Violation::new("it sent an unknown packet")),
            }
        }
        Ok(())
    }

    fn attach(&mut self, handle: Handle, fd: LocalFd) -> Result<(), Violation> {
        let attached: usize = self
            .segments
            .values()
            .map(|held| held.segment().size())
            .sum();
        if self.segments.len() >= SEGMENTS
            || attached > ATTACHED_BYTES
            || self.segments.contains_key(&handle)
        {
            return Err(Violation::new(
                "it attached too many segments, or one twice",
            ));
        }
        // One segment under many numbers would cost this end page tables, and the peer nothing.
        let file = |fd: BorrowedFd<'_>| {
            rustix::fs::fstat(fd)
                .ok()
                .map(|stat| (stat.st_dev, stat.st_ino))
        };
        let offered = file(fd.as_fd());
        if self
            .segments
            .values()
            .any(|held| file(held.segment().as_fd()) == offered)
        {
            return Err(Violation::new("it attached one segment under two numbers"));
        }
        let segment = Segment::map_as_reader(fd)
            .map_err(|error| Violation::new(format!("its segment could not be mapped: {error}")))?;
        self.segments
            .insert(handle, Held::attached(segment, handle));
        Ok(())
    }

    fn detach(&mut self, handle: Handle) {
        if let Some(held) = self.segments.remove(&handle) {
            held.detach(&self.ledger);
        }
    }
}

impl Drop for Inbound {
    fn drop(&mut self) {
        std::mem::take(&mut self.segments)
            .into_values()
            .for_each(|held| held.detach(&self.ledger));
    }
}
