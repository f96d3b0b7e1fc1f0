//! Memory that bulk operations work on, and the accessors that stay right while they do.

use std::ops::{Bound, Deref, Range, RangeBounds};
use std::sync::Arc;
use std::time::Duration;

use memlane_engine::bulk::{Owner, Written};

use super::{Shared, invalid, refused, wait};
use crate::process::Local;
use crate::{Patience, Result};

/// An access holds the tracker's lock, and so holds up the engine, for at most this many bytes.
const ACCESS: usize = 256 << 10;

/// Contiguous bytes that a [`Bulk`](super::Bulk) tracks. Clones and slices name the same memory.
#[derive(Clone)]
pub struct Region {
    pub(super) shared: Arc<Local<Shared>>,
    pub(super) start: *mut u8,
    len: usize,
    writable: bool,
    pub(super) owner: Owner,
}

// SAFETY: the owner keeps the bytes for any thread, and the tracker orders every use of them.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    pub(super) fn new(
        shared: Arc<Local<Shared>>,
        start: *mut u8,
        len: usize,
        writable: bool,
        owner: Owner,
    ) -> Self {
        Self {
            shared,
            start,
            len,
            writable,
            owner,
        }
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether it can be a destination.
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// The first byte. What is done through it is not tracked, so [`wait`](Self::wait) first.
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    /// Part of the region.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        Ok(Self {
            start: self.at(start, end)?,
            len: end - start,
            ..self.clone()
        })
    }

    /// Fills `into` from `offset`, as if every operation so far had ended. It never waits: what an
    /// operation has yet to write is worked out from its source.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        let from = self.at(offset, offset.saturating_add(into.len()))?;
        let shared = self.shared.get()?;
        for (at, part) in (0..).step_by(ACCESS).zip(into.chunks_mut(ACCESS)) {
            // SAFETY: within the region, whose memory only this tracker uses.
            let redirected = unsafe { shared.tracker.read(from.add(at), part) };
            if let bytes @ 1.. = redirected.map_err(refused)? {
                (shared.redirected_reads).add(1, bytes as u64, Duration::ZERO);
            }
        }
        Ok(())
    }

    /// Writes `bytes` at `offset`, as if every operation so far had ended. What an operation still
    /// needs is written later, and this waits only once 16 MiB or 512 writes are kept aside.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.check_writable()?;
        let to = self.at(offset, offset.saturating_add(bytes.len()))?;
        let shared = self.shared.get()?;
        for (at, part) in (0..).step_by(ACCESS).zip(bytes.chunks(ACCESS)) {
            loop {
                // SAFETY: within the region, whose memory only this tracker uses.
                let written = unsafe { shared.tracker.write(to.add(at), part, &self.owner) };
                match written.map_err(refused)? {
                    Written::InPlace => break,
                    Written::Deferred => {
                        break shared
                            .deferred_writes
                            .add(1, part.len() as u64, Duration::ZERO);
                    }
                    Written::NoRoom => shared.tracker.wait_for_room(Duration::MAX),
                }
                .map_err(refused)?;
            }
        }
        Ok(())
    }

    /// Waits until no operation reads or writes the region. False if `patience` ran out first.
    pub fn wait<'a>(&self, patience: impl Into<Patience<'a>>) -> Result<bool> {
        let (tracker, addresses) = (&self.shared.get()?.tracker, self.addresses());
        wait(patience.into(), |time| tracker.wait_for(&addresses, time))
    }

    /// Waits until no operation writes the region, and lends it as a slice. Until the view is
    /// dropped, writing there is an error.
    pub fn view(&self) -> Result<Settled<'_>> {
        let (tracker, addresses) = (&self.shared.get()?.tracker, self.addresses());
        wait(Patience::default(), |time| tracker.lend(&addresses, time))?;
        Ok(Settled(self))
    }

    pub(super) fn addresses(&self) -> Range<usize> {
        self.start.addr()..self.start.addr() + self.len
    }

    pub(super) fn check_writable(&self) -> Result<()> {
        match self.writable {
            true => Ok(()),
            false => Err(invalid(
                "the destination is read-only; copy it to a writable buffer first",
            )),
        }
    }

    fn at(&self, start: usize, end: usize) -> Result<*mut u8> {
        if start <= end && end <= self.len {
            return Ok(self.start.wrapping_add(start));
        }
        Err(invalid(format!(
            "bytes {start} to {end} are not within a region of {}; check the offset and the size",
            self.len
        )))
    }
}

impl std::fmt::Debug for Region {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Region({} bytes)", self.len)
    }
}

/// A region's bytes, which nothing changes while this lives.
#[derive(Debug)]
pub struct Settled<'a>(&'a Region);

impl Deref for Settled<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the region keeps the bytes, and the tracker refuses writes to them until `drop`.
        unsafe { std::slice::from_raw_parts(self.0.start, self.0.len) }
    }
}

impl Drop for Settled<'_> {
    fn drop(&mut self) {
        if let Ok(shared) = self.0.shared.get() {
            shared.tracker.take_back(&self.0.addresses());
        }
    }
}
