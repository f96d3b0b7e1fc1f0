//! Turns completion records into a job's outcomes, or into the work that is left.

use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::Ordering::Relaxed;

use rustix::mm::{self, Advice};

use super::descriptor::{Completion, Descriptor, Opcode, Status};
use super::pages::Tag;
use super::queue::Queue;
use crate::{Outcome, crc};

/// A descriptor that achieves nothing this many times in a row is left to the CPU.
pub(super) const MAX_SETBACKS: u32 = 4;

pub(super) enum Verdict {
    Done,
    Again(Descriptor, Tag),
    /// The status of the last attempt.
    Hopeless(Status),
}

/// Judges one completed descriptor. A CRC's entry in `outcomes` must have started at 0.
///
/// # Safety
/// The descriptor's buffers are still valid.
pub(super) unsafe fn judge(
    queue: &Queue,
    mut descriptor: Descriptor,
    mut tag: Tag,
    completion: Completion,
    outcomes: &mut [Outcome],
) -> Verdict {
    let (counters, status) = (&queue.counters, completion.status);
    if status == Status::SUCCESS {
        counters.bytes.fetch_add(descriptor.size.into(), Relaxed);
        match (descriptor.opcode, outcomes.get_mut(tag.outcome as usize)) {
            (Opcode::Crc | Opcode::CopyCrc, Some(Outcome::Crc(whole))) => {
                *whole ^= crc::shift(completion.crc, tag.beyond);
            }
            (Opcode::Compare, Some(outcome)) if completion.differs => {
                // SAFETY: the caller vouches for the buffers.
                let within = unsafe { first_difference(&descriptor, completion.completed) };
                let offset = tag.end - (descriptor.size - within) as usize;
                if !matches!(*outcome, Outcome::DiffersAt(earlier) if earlier < offset) {
                    *outcome = Outcome::DiffersAt(offset);
                }
            }
            _ => {}
        }
        return Verdict::Done;
    }

    tag.setbacks += 1;
    if status.is_page_fault() {
        counters.page_faults.fetch_add(1, Relaxed);
        // Starting over is always right, so that is the answer to a record that makes no sense.
        if (1..descriptor.size).contains(&completion.completed) && !completion.differs {
            counters
                .bytes
                .fetch_add(completion.completed.into(), Relaxed);
            descriptor.advance(completion.completed, completion.crc);
            tag.setbacks = 0;
        }
        populate(&descriptor);
    } else {
        counters.errors.fetch_add(1, Relaxed);
        counters.last_error.store(status.0, Relaxed);
        tracing::debug!(queue = %queue.name, "a DSA {:?} failed with status {status:?}", descriptor.opcode);
    }
    if tag.setbacks < MAX_SETBACKS {
        Verdict::Again(descriptor, tag)
    } else {
        Verdict::Hopeless(status)
    }
}

fn pointer(address: u64) -> *mut u8 {
    with_exposed_provenance_mut(usize::try_from(address).expect("it was a pointer"))
}

/// Faults in all that the descriptor has left, since one missing page usually means many.
/// Destinations are faulted for writing: a page that was only read is not writable.
fn populate(descriptor: &Descriptor) {
    for access in descriptor.accesses() {
        let start = pointer(access.address);
        let slack = start.addr() % rustix::param::page_size();
        let advice = if access.writes {
            Advice::LinuxPopulateWrite
        } else {
            Advice::LinuxPopulateRead
        };
        // SAFETY: populating changes no byte. If it fails, so does the next attempt.
        let _ = unsafe {
            mm::madvise(
                start.wrapping_sub(slack).cast(),
                slack + descriptor.size as usize,
                advice,
            )
        };
    }
}

/// The exact offset at which a comparison's buffers differ. The device's may fall short of it.
unsafe fn first_difference(descriptor: &Descriptor, reported: u32) -> u32 {
    let byte = |buffer: u64, at: u32| {
        // SAFETY: `at` is within the buffer. A peer may be writing it, hence volatile.
        unsafe { pointer(buffer + u64::from(at)).read_volatile() }
    };
    let from = reported.min(descriptor.size - 1);
    let differs = |&at: &u32| byte(descriptor.source, at) != byte(descriptor.destination, at);
    (from..descriptor.size).find(differs).unwrap_or(from)
}
