//! A pair of single-producer rings, and the rule for when to ring the doorbell.
//!
//! Each end writes only its own memory: its outgoing records, the tail of those, the head of the
//! incoming ones, and whether it sleeps. It keeps private copies of its indices, and checks the
//! peer's each time that it reads them.
//!
//! # No lost wake-up
//!
//! A sleeper stores a ticket, fences, and looks at the peer's indices once more. A publisher stores
//! its index, fences, and looks at the ticket. The two fences are ordered one way or the other, so
//! either the sleeper sees the index or the publisher sees the ticket. Each sleep has a new ticket,
//! which lets the publisher ring once per sleep without writing the sleeper's memory.

#[cfg(not(loom))]
use std::sync::atomic::{AtomicU64, fence};

#[cfg(loom)]
use loom::sync::atomic::{AtomicU64, fence};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::{Violation, to_usize};

/// Records start on cache lines, so writing one never disturbs the reader of the one before.
const ALIGN: usize = 64;
const PREFIX: usize = size_of::<u32>();
const AWAKE: u64 = 0;

/// A word on a cache line of its own, and clear of the line that is prefetched with it.
#[derive(Debug, Default)]
#[repr(C, align(128))]
struct Word(AtomicU64);

impl Word {
    /// Only relaxed loads are defined on read-only memory, hence the separate fence.
    #[inline]
    fn acquire(&self) -> u64 {
        let value = self.0.load(Relaxed);
        fence(Acquire);
        value
    }
}

/// The words that one end publishes.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Header {
    /// Bytes written to this end's ring.
    tail: Word,
    /// Bytes consumed from the peer's ring.
    head: Word,
    /// `AWAKE`, or a number that is new for each sleep.
    ticket: Word,
    taken: Word,
    load: Word,
    disavowed: Word,
}

impl Header {
    /// A server's promise, made before a handler sees `call`, that no later call has been started.
    #[inline]
    pub fn set_taken(&self, call: u64) {
        if call > self.taken.0.load(Relaxed) {
            self.taken.0.store(call, Release);
        }
    }

    /// The last call that the server may have started. Final once its socket has closed.
    pub fn taken(&self) -> u64 {
        if self.disavowed.acquire() == 0 {
            self.taken.acquire()
        } else {
            u64::MAX
        }
    }

    /// Takes back the promise of [`set_taken`](Self::set_taken), before closing the socket while
    /// another thread may still start calls.
    pub fn disavow_taken(&self) {
        self.disavowed.0.store(1, Release);
    }

    /// Publishes how many calls from other clients the server has queued or running.
    #[inline]
    pub fn set_load(&self, calls: u64) {
        if calls != self.load() {
            self.load.0.store(calls, Relaxed);
        }
    }

    /// How many calls from other clients the server has queued or running.
    #[inline]
    pub fn load(&self) -> u64 {
        self.load.0.load(Relaxed)
    }
}

/// The memory of one direction: a segment in production, checked cells under loom.
pub trait Memory {
    /// Bytes of ring; a power of two.
    const CAPACITY: usize;
    /// The longest record. The rule for waking a blocked producer depends on this fraction.
    const LONGEST: usize = Self::CAPACITY / 4 - PREFIX;

    /// The words that this memory's writer publishes.
    fn header(&self) -> &Header;
    /// Copies into the ring; the range does not wrap.
    fn write(&self, offset: usize, bytes: &[u8]);
    /// Copies out of the ring; the range does not wrap.
    fn read(&self, offset: usize, into: &mut [u8]);
    /// Starts to fetch the cache line at `offset`.
    fn will_read(&self, _offset: usize) {}
}

#[inline]
fn footprint(len: usize) -> u64 {
    (PREFIX + len).next_multiple_of(ALIGN) as u64
}

/// The writing half of one end.
#[derive(Debug)]
pub struct Producer<M> {
    own: M,
    peer: M,
    tail: u64,
    head_seen: u64,
    rung_for: u64,
}

impl<M: Memory> Producer<M> {
    /// The producer for a new ring in `own`.
    pub fn new(own: M, peer: M) -> Self {
        Self {
            own,
            peer,
            tail: 0,
            head_seen: 0,
            rung_for: AWAKE,
        }
    }

    /// Writes a record, given in pieces, which the peer sees after [`publish`](Self::publish).
    /// False if the ring is full.
    #[inline]
    pub fn push<const N: usize>(&mut self, pieces: [&[u8]; N]) -> Result<bool, Violation> {
        let len = pieces.iter().map(|piece| piece.len()).sum();
        assert!(len <= M::LONGEST, "a record is longer than the ring allows");
        let end = self.tail + footprint(len);
        if end - self.head_seen > M::CAPACITY as u64 {
            let head = self.peer.header().head.acquire();
            if !(self.head_seen..=self.tail).contains(&head) {
                return Err(Violation::new("its read index is outside the ring"));
            }
            self.head_seen = head;
            if end - head > M::CAPACITY as u64 {
                return Ok(false);
            }
        }
        let mut at = to_usize(self.tail) % M::CAPACITY;
        self.own.write(at, &(len as u64).to_le_bytes()[..PREFIX]);
        at += PREFIX;
        for piece in pieces {
            let (front, back) = piece.split_at(piece.len().min(M::CAPACITY - at));
            self.own.write(at, front);
            if !back.is_empty() {
                self.own.write(0, back);
            }
            at = (at + piece.len()) % M::CAPACITY;
        }
        self.tail = end;
        Ok(true)
    }

    /// Shows everything pushed to a peer that is awake. A later [`publish`](Self::publish) wakes it.
    #[inline]
    pub fn show(&mut self) {
        self.own.header().tail.0.store(self.tail, Release);
    }

    /// Shows the peer everything pushed. True if the doorbell must ring.
    #[inline]
    #[must_use]
    pub fn publish(&mut self) -> bool {
        self.show();
        fence(SeqCst);
        let ticket = self.peer.header().ticket.0.load(Relaxed);
        ticket != AWAKE && ticket != std::mem::replace(&mut self.rung_for, ticket)
    }
}

/// The reading half of one end.
#[derive(Debug)]
pub struct Consumer<M> {
    own: M,
    peer: M,
    head: u64,
    /// The head when this end last looked for a sleeping producer.
    checked_at: u64,
    batch_end: u64,
    sleeps: u64,
}

impl<M: Memory> Consumer<M> {
    /// The consumer of a new ring in `peer`.
    pub fn new(own: M, peer: M) -> Self {
        Self {
            own,
            peer,
            head: 0,
            checked_at: 0,
            batch_end: 0,
            sleeps: 0,
        }
    }

    /// Starts a batch of the records published so far; false if there are none. A batch is bounded
    /// by the ring, however fast the peer writes.
    #[inline]
    pub fn begin(&mut self) -> Result<bool, Violation> {
        let tail = self.peer.header().tail.acquire();
        if tail.wrapping_sub(self.head) > M::CAPACITY as u64 {
            return Err(Violation::new("its write index is outside the ring"));
        }
        self.batch_end = tail;
        Ok(tail != self.head)
    }

    /// Whether the batch has another record.
    #[inline]
    pub fn has_next(&self) -> bool {
        self.head != self.batch_end
    }

    /// Copies the batch's next record out, in place of what `record` held.
    #[inline]
    pub fn pop(&mut self, record: &mut Vec<u8>) -> Result<(), Violation> {
        let mut prefix = [0; PREFIX];
        self.peer
            .read(to_usize(self.head) % M::CAPACITY, &mut prefix);
        let len = u32::from_le_bytes(prefix) as usize;
        if len > M::LONGEST || footprint(len) > self.batch_end - self.head {
            return Err(Violation::new("a record is longer than what it published"));
        }
        let start = to_usize(self.head) % M::CAPACITY + PREFIX;
        record.resize(len, 0);
        let (front, back) = record.split_at_mut(len.min(M::CAPACITY - start));
        self.peer.read(start, front);
        if !back.is_empty() {
            self.peer.read(0, back);
        }
        self.head += footprint(len);
        Ok(())
    }

    /// Ends the batch and gives its room back. True if the doorbell must ring, because the peer may
    /// be asleep in front of a full ring.
    ///
    /// Looking once per half ring is enough, and spares most batches a fence. At the last look,
    /// either this end saw the ticket, or the producer saw that head; and then under half the ring
    /// is in use, which blocks no record.
    #[inline]
    #[must_use]
    pub fn end(&mut self) -> bool {
        self.own.header().head.0.store(self.head, Release);
        if self.head - self.checked_at < M::CAPACITY as u64 / 2 {
            return false;
        }
        self.checked_at = self.head;
        fence(SeqCst);
        self.peer.header().ticket.0.load(Relaxed) != AWAKE
    }

    /// Asks for the doorbell. Before sleeping, call [`armed`], then look for records and room once more.
    pub fn arm(&mut self) {
        self.sleeps += 1;
        self.own.header().ticket.0.store(self.sleeps, Relaxed);
    }

    /// Spares the peer the doorbell while this end is awake.
    pub fn disarm(&mut self) {
        self.own.header().ticket.0.store(AWAKE, Relaxed);
    }
}

/// The sleeper's fence: one serves any number of [`Consumer::arm`] calls.
pub fn armed() {
    fence(SeqCst);
}

/// Whether `peer` has published records that `own` has not consumed. It takes no lock, so a thread
/// can spin on it while others use the channel.
#[inline]
pub fn has_records<M: Memory>(own: &M, peer: &M) -> bool {
    let head = own.header().head.0.load(Relaxed);
    let published = peer.header().tail.0.load(Relaxed) != head;
    if published {
        // A short record's two lines then travel while the caller takes its lock.
        for line in [0, ALIGN] {
            peer.will_read((to_usize(head) % M::CAPACITY + line) % M::CAPACITY);
        }
    }
    published
}
