//! The sending half of a channel. It has a lock of its own, so that replying to a call or dropping
//! a view never waits for the hub.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use memlane_engine::{Fallback, Report};
use memlane_wire::control::{ChannelInfo, Delivery, Handle};
use memlane_wire::fork::{Generation, LocalFd};
use memlane_wire::frame::{self, Frame, Journey, Preface, Signal};
use memlane_wire::lane::Lane;
use memlane_wire::ring::{self, Header, Memory, Producer};
use memlane_wire::{Violation, socket};
use rustix::net::Shutdown;

use super::{Block, Held, Serial};
use crate::Error;
use crate::process::lock;
use crate::telemetry::CopyTime;

/// The packets on a channel's socket. `RING` and `ATTACH` come with a descriptor.
pub(super) mod packet {
    pub const BELL: u8 = 0;
    pub const RING: u8 = 1;
    /// Followed by the segment's number.
    pub const ATTACH: u8 = 2;
    pub const LONGEST: usize = 9;
}

/// Several times what the calls in flight can need. A peer that leaves more unread is dropped.
/// Releases do not count, because the application may drop any number of views at once.
const BACKLOG_ITEMS: usize = 8 * memlane_wire::limits::CALLS_IN_FLIGHT;

static DOORBELLS: AtomicU64 = AtomicU64::new(0);

/// How many doorbells this process has rung.
pub fn doorbells() -> u64 {
    DOORBELLS.load(Relaxed)
}

/// The blocks of one message, which stay put until the receiver releases them.
#[derive(Default)]
pub struct Loan {
    /// The blocks that the message's extents name.
    pub blocks: Vec<Arc<Block>>,
    /// Counts the message among those whose memory will come back by itself.
    pub in_flight: Option<Arc<()>>,
}

impl Loan {
    pub(crate) fn overlaps(&self, addresses: &Range<usize>) -> bool {
        self.blocks
            .iter()
            .any(|block| crate::payload::overlap(&block.addresses(), addresses))
    }
}

/// A request or reply that is ready to send.
#[derive(Default)]
pub struct Packed {
    /// The encoded frame.
    pub frame: Vec<u8>,
    /// Its memory.
    pub loan: Loan,
    /// How its payload got there.
    pub journey: Journey,
    /// The size of its payload.
    pub bytes: usize,
    /// How long its copy took.
    pub copy_time: CopyTime,
}

impl Packed {
    /// Notes how the copy into its block went. After a failure the device may yet write the block,
    /// so that is never reused.
    pub fn copied(&mut self, report: Result<&Report, &Error>) -> Result<(), Error> {
        let report = report.map_err(|error| {
            std::mem::forget(std::mem::take(&mut self.loan.blocks));
            error.clone()
        })?;
        self.journey = Journey {
            engine: report.engine.code(),
            copies: self.journey.copies.saturating_add(1),
            fallback: report
                .fallback
                .map_or(self.journey.fallback, Fallback::code),
            injected: report.injected,
            ..self.journey
        };
        Ok(())
    }

    /// Whether the frame names any block, even once its loan has passed to a channel.
    pub(crate) fn has_extents(&self) -> bool {
        matches!(Frame::parse(&self.frame), Ok(Frame::Message(layout)) if layout.extents(&self.frame).len() > 0)
    }
}

enum Unsent {
    Attach(Arc<Held>),
    Frame(Vec<u8>),
}

struct Sender {
    producer: Producer<Lane>,
    /// What found the ring or the socket full, in order.
    backlog: VecDeque<Unsent>,
    /// No fewer than the releases in the backlog.
    releases: usize,
    attached: Vec<(Handle, Weak<Held>)>,
    loans: BTreeMap<u64, Loan>,
    closed: bool,
    violation: Option<Violation>,
}

/// Sends frames to one peer. Sending never blocks or fails: a broken channel is its hub's to report.
pub struct Outbound {
    info: ChannelInfo,
    serial: Serial,
    socket: LocalFd,
    own: Lane,
    peer: Lane,
    sender: Mutex<Sender>,
    backlogged: AtomicBool,
    /// Whether the peer has no use for its memory until it is sent another message.
    peer_is_idle: AtomicBool,
    /// Held by each block that is borrowed from a message of this channel's peer.
    pub(super) lent: Arc<()>,
    generation: Generation,
}

impl Outbound {
    pub(super) fn new(
        info: ChannelInfo,
        serial: Serial,
        socket: LocalFd,
        own: Lane,
        peer: Lane,
    ) -> Self {
        let sender = Sender {
            producer: Producer::new(own.clone(), peer.clone()),
            backlog: VecDeque::new(),
            attached: Vec::new(),
            loans: BTreeMap::new(),
            releases: 0,
            closed: false,
            violation: None,
        };
        let (sender, backlogged) = (Mutex::new(sender), AtomicBool::new(false));
        Self {
            info,
            serial,
            socket,
            own,
            peer,
            sender,
            backlogged,
            peer_is_idle: AtomicBool::new(false),
            lent: Arc::default(),
            generation: Generation::current(),
        }
    }

    /// The channel's description.
    pub fn info(&self) -> &ChannelInfo {
        &self.info
    }

    /// The channel's name in its hub.
    #[inline]
    pub fn serial(&self) -> Serial {
        self.serial
    }

    /// The words that this end publishes.
    #[inline]
    pub fn own(&self) -> &Header {
        self.own.header()
    }

    /// The words that the peer publishes.
    #[inline]
    pub fn peer(&self) -> &Header {
        self.peer.header()
    }

    #[inline]
    pub(super) fn has_records(&self) -> bool {
        ring::has_records(&self.own, &self.peer)
    }

    /// Whether the peer starts `operation` while its request is still being copied.
    pub fn is_streamed(&self, operation: &[u8]) -> bool {
        self.peer.streams(operation)
    }

    /// Whether this end has offered that for `operation`.
    pub(crate) fn streams(&self, operation: &[u8]) -> bool {
        self.own.streams(operation)
    }

    /// Whether any of the peer's messages is on its way to another service.
    pub(crate) fn is_lending(&self) -> bool {
        Arc::strong_count(&self.lent) > 1
    }

    pub(super) fn is_closed(&self) -> bool {
        self.generation.is_inherited() || lock(&self.sender).closed
    }

    /// Whether anything waits for room in the ring.
    #[inline]
    pub fn is_backlogged(&self) -> bool {
        self.backlogged.load(Relaxed)
    }

    /// Sends `message` as part of `call` and takes over its loan. The frame stays with the caller.
    /// Unless `more` follow at once, the peer is told.
    #[inline]
    pub fn send(&self, call: u64, message: &mut Packed, more: bool) {
        frame::set_number(&mut message.frame, call);
        frame::set_journey(&mut message.frame, message.journey);
        let mut sender = lock(&self.sender);
        if sender.closed {
            return;
        }
        self.peer_is_idle.store(false, Relaxed);
        let inline = message.loan.blocks.is_empty();
        self.own
            .counters()
            .record(message.journey, inline, message.bytes as u64);
        if !inline {
            assert!(
                self.info.delivery != Delivery::Shared
                    || !message.loan.blocks.iter().any(|block| block.is_borrowed()),
                "another peer's segment may be shown only to the sidecar"
            );
            for held in message.loan.blocks.iter().map(|block| block.held()) {
                if sender
                    .attached
                    .iter()
                    .all(|(handle, _)| *handle != held.handle())
                {
                    sender.attached.push((held.handle(), Arc::downgrade(held)));
                    sender.backlog.push_back(Unsent::Attach(Arc::clone(held)));
                }
            }
            sender.loans.insert(call, std::mem::take(&mut message.loan));
        }
        self.push(&mut sender, &message.frame);
        if !more {
            self.publish(&mut sender);
        }
    }

    /// Sends a message that is `preface` and then `data`.
    #[inline]
    pub(crate) fn send_short(&self, preface: &Preface, data: &[u8]) {
        let mut sender = lock(&self.sender);
        self.peer_is_idle.store(false, Relaxed);
        self.own
            .counters()
            .record(Journey::default(), true, data.len() as u64);
        if !(sender.backlog.is_empty() && self.try_push(&mut sender, [preface.bytes(), data])) {
            self.push(&mut sender, &[preface.bytes(), data].concat());
        }
        self.publish(&mut sender);
    }

    /// Answers `call` with an error.
    pub fn fail(&self, call: u64, error: &Error) {
        let mut sender = lock(&self.sender);
        self.own.counters().failures.add(1);
        self.push(&mut sender, &frame::encode_failure(call, error));
        self.publish(&mut sender);
    }

    /// Tells the client why this end is about to close. The sidecar tells it too, but on another
    /// socket, which may be read after the close.
    pub fn farewell(&self, error: &Error) {
        let (mut sender, frame) = (
            lock(&self.sender),
            frame::encode_failure(frame::EVERY_CALL, error),
        );
        self.push(&mut sender, &frame);
        self.publish(&mut sender);
    }

    /// Sends a signal. In a forked child, whose views are not the channel's concern, it does nothing.
    pub fn signal(&self, signal: Signal, number: u64) {
        if !self.generation.is_inherited() {
            let mut sender = lock(&self.sender);
            self.push(&mut sender, &signal.encode(number));
            self.publish(&mut sender);
        }
    }

    /// Notes that the peer has answered every call. The caller holds the lock that calls are sent under.
    #[inline]
    pub(crate) fn note_idle(&self) {
        let is_a_replica = self.info.delivery == Delivery::Shared;
        self.peer_is_idle.store(is_a_replica, Relaxed);
    }

    /// Gives the memory of `call`'s message back. An idle peer is not woken for that: it sees the
    /// release with the next request, at its next tick, or when the sidecar asks it for room.
    pub(super) fn release(&self, call: u64) {
        if self.generation.is_inherited() {
            return;
        }
        let mut sender = lock(&self.sender);
        self.push(&mut sender, &Signal::Release.encode(call));
        if self.peer_is_idle.load(Relaxed) && sender.backlog.is_empty() {
            sender.producer.show();
        } else {
            self.publish(&mut sender);
        }
    }

    /// Writes a signal that the peer sees with whatever is sent next.
    pub fn enqueue(&self, signal: Signal, number: u64) {
        self.push(&mut lock(&self.sender), &signal.encode(number));
    }

    /// Sends a signal without waking the peer; [`flush`](Self::flush) does that.
    pub fn whisper(&self, signal: Signal, number: u64) {
        let mut sender = lock(&self.sender);
        self.push(&mut sender, &signal.encode(number));
        sender.producer.show();
    }

    /// Sends as much of the backlog as fits, and tells the peer of everything sent so far.
    pub fn flush(&self) {
        let mut sender = lock(&self.sender);
        self.drain_backlog(&mut sender);
        self.publish(&mut sender);
    }

    /// Tells the peer to unmap the segments that this process has given back.
    pub fn detach_unused(&self) {
        let gone: Vec<_> = lock(&self.sender)
            .attached
            .extract_if(.., |(_, held)| held.strong_count() == 0)
            .collect();
        for (handle, _) in gone {
            self.signal(Signal::Detach, handle);
        }
    }

    /// Ends the loan of `call`, if there is one.
    pub fn recall(&self, call: u64) -> Option<Loan> {
        lock(&self.sender).loans.remove(&call)
    }

    /// Whether the peer has views of any message.
    pub(crate) fn has_loans(&self) -> bool {
        !lock(&self.sender).loans.is_empty()
    }

    /// Whether the peer may still be reading any of these addresses.
    pub(crate) fn lends(&self, addresses: &Range<usize>) -> bool {
        lock(&self.sender)
            .loans
            .iter()
            .any(|(_, loan)| loan.overlaps(addresses))
    }

    /// Drops the peer. The hub sees the socket close, and finds the reason here.
    pub fn condemn(&self, violation: Violation) {
        if !self.generation.is_inherited() {
            self.shut(&mut lock(&self.sender), Some(violation));
        }
    }

    pub(super) fn violation(&self) -> Option<Violation> {
        lock(&self.sender).violation.clone()
    }

    /// Stops sending, and lists the segments that the peer could map. Loans stay until
    /// [`forgive`](Self::forgive), so that those segments can be retired before a block is reused.
    pub(super) fn close(&self) -> Vec<Handle> {
        let mut sender = lock(&self.sender);
        self.shut(&mut sender, None);
        sender
            .attached
            .drain(..)
            .map(|(handle, _)| handle)
            .collect()
    }

    pub(super) fn forgive(&self) {
        // A borrowed block's release takes another channel's lock, so this one's goes first.
        let loans = std::mem::take(&mut lock(&self.sender).loans);
        drop(loans);
    }

    pub(super) fn ring_bell(&self) {
        DOORBELLS.fetch_add(1, Relaxed);
        // A full socket is already readable, and a closed one is noticed by the hub.
        let _ = socket::send(&self.socket, &[packet::BELL], &[]);
    }

    fn shut(&self, sender: &mut Sender, violation: Option<Violation>) {
        if !std::mem::replace(&mut sender.closed, true) {
            if violation.is_some() {
                self.own().disavow_taken();
            }
            sender.violation = violation;
            sender.backlog.clear();
            self.backlogged.store(false, Relaxed);
            // Views keep this object, and so the descriptor; the peer must not wait for them.
            let _ = rustix::net::shutdown(&self.socket, Shutdown::Both);
        }
    }

    #[inline]
    fn push(&self, sender: &mut Sender, frame: &[u8]) {
        if !sender.backlog.is_empty() {
            self.drain_backlog(sender);
        }
        if (sender.backlog.is_empty() && self.try_push(sender, [frame])) || sender.closed {
            return;
        }
        sender.backlog.push_back(Unsent::Frame(frame.to_vec()));
        self.backlogged.store(true, Relaxed);
        sender.releases += usize::from(frame[0] == Signal::Release as u8);
        if sender.backlog.len() > BACKLOG_ITEMS + sender.releases {
            self.shut(
                sender,
                Some(Violation::new("it keeps sending but has stopped reading")),
            );
        }
    }

    #[inline]
    fn try_push<const N: usize>(&self, sender: &mut Sender, frame: [&[u8]; N]) -> bool {
        !sender.closed
            && sender.producer.push(frame).unwrap_or_else(|violation| {
                self.shut(sender, Some(violation));
                false
            })
    }

    fn drain_backlog(&self, sender: &mut Sender) {
        while let Some(unsent) = sender.backlog.pop_front() {
            let sent = match &unsent {
                Unsent::Frame(frame) => self.try_push(sender, [frame]),
                Unsent::Attach(held) => self.try_attach(held),
            };
            if !sent && !sender.closed {
                sender.backlog.push_front(unsent);
                break;
            }
        }
        sender.releases = sender.releases.min(sender.backlog.len());
        self.backlogged.store(!sender.backlog.is_empty(), Relaxed);
    }

    fn try_attach(&self, held: &Held) -> bool {
        let mut bytes = [packet::ATTACH; packet::LONGEST];
        bytes[1..].copy_from_slice(&held.handle().to_le_bytes());
        match socket::send(&self.socket, &bytes, &[held.segment().as_fd()]) {
            Ok(()) => true,
            // Nobody will read the frames behind it, and the hub will see the socket closed.
            Err(error) => matches!(
                error.kind(),
                io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset
            ),
        }
    }

    #[inline]
    fn publish(&self, sender: &mut Sender) {
        if sender.producer.publish() {
            self.ring_bell();
        }
        if !sender.backlog.is_empty() {
            self.look_again_for_room(sender);
        }
    }

    /// Another thread may have armed this channel without seeing the backlog, and the peer made room
    /// without seeing the ticket. After the fence of a `publish`, this thread sees that room.
    #[cold]
    fn look_again_for_room(&self, sender: &mut Sender) {
        self.drain_backlog(sender);
        if sender.producer.publish() {
            self.ring_bell();
        }
    }
}

impl AsFd for Outbound {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
