//! Streaming delivery: which operations a replica starts early, and how far a copy has come.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::time::Duration;

use rustix::thread::futex;

use crate::lane::Lane;
use crate::limits::STREAMED_OPERATIONS;
use crate::ring::Header;

const OPERATIONS_AT: usize = 768;
const _: () = assert!(size_of::<Header>() <= OPERATIONS_AT);

/// A mark counts in these, which lets the 32 bits that a futex has span any segment.
const UNIT: usize = 4096;
const ABANDONED: u32 = u32::MAX;
const COMPLETE: u32 = u32::MAX - 1;

/// FNV-1a, but never 0, which ends the table.
fn digest(operation: &[u8]) -> u64 {
    let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    operation.iter().copied().fold(0xcbf2_9ce4_8422_2325, mix) | 1
}

impl Lane {
    fn streamed(&self) -> &[AtomicU64; STREAMED_OPERATIONS] {
        // SAFETY: the table is atomics inside the header page, for which any bits are valid.
        unsafe { self.segment().start().add(OPERATIONS_AT).cast().as_ref() }
    }

    /// Says that these operations take requests that are still arriving. For a replica's own ring,
    /// before its peer has it.
    pub fn offer_streaming(&self, operations: &[String]) {
        for (word, operation) in self.streamed().iter().zip(operations) {
            word.store(digest(operation.as_bytes()), Relaxed);
        }
    }

    /// Whether this ring's writer has offered to start `operation` early.
    pub fn streams(&self, operation: &[u8]) -> bool {
        let wanted = digest(operation);
        let offered = self.streamed().iter().map(|word| word.load(Relaxed));
        offered
            .take_while(|word| *word != 0)
            .any(|word| word == wanted)
    }
}

/// How far the copy of a payload has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// This many bytes of its extents, taken end to end, are there.
    Arrived(usize),
    /// All of it is there.
    Complete,
    /// The rest will never come.
    Abandoned,
}

/// The word in a sender's segment that says how far its copy has come. Readers sleep on it.
#[derive(Debug)]
#[repr(transparent)]
pub struct Mark(AtomicU32);

impl Mark {
    /// The mark that these bytes hold; `None` if they have not its size and alignment.
    ///
    /// # Safety
    /// They stay mapped for `'a`, and are writable if the mark will be [`set`](Self::set).
    pub unsafe fn at<'a>(bytes: *const [u8]) -> Option<&'a Self> {
        let mark = bytes.cast::<Self>();
        // SAFETY: the caller's promise, and any bits are a mark.
        (bytes.len() == size_of::<Self>() && mark.is_aligned()).then(|| unsafe { &*mark })
    }

    /// Publishes the bytes that have been written so far, and wakes whoever waits for them.
    pub fn set(&self, progress: Progress) {
        self.0.store(encode(progress), Release);
        // Readers cannot write here to say that they sleep, and steps are far apart, so always wake.
        let _ = futex::wake(&self.0, futex::Flags::empty(), i32::MAX.unsigned_abs());
    }

    /// What the sender last published.
    pub fn get(&self) -> Progress {
        // Only relaxed loads are defined on read-only memory.
        let word = self.0.load(Relaxed);
        fence(Acquire);
        match word {
            ABANDONED => Progress::Abandoned,
            COMPLETE => Progress::Complete,
            units => Progress::Arrived(units as usize * UNIT),
        }
    }

    /// Sleeps while the mark is `seen`, for at most `timeout`. It may return early.
    pub fn sleep(&self, seen: Progress, timeout: Duration) {
        let timeout = futex::Timespec::try_from(timeout).unwrap_or_default();
        let _ = futex::wait(&self.0, futex::Flags::empty(), encode(seen), Some(&timeout));
    }
}

fn encode(progress: Progress) -> u32 {
    match progress {
        Progress::Arrived(bytes) => u32::try_from(bytes / UNIT)
            .unwrap_or(u32::MAX)
            .min(COMPLETE - 1),
        Progress::Complete => COMPLETE,
        Progress::Abandoned => ABANDONED,
    }
}
