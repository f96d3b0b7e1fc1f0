//! Replies that found no room. They wait on the heap, so that a client that collects nothing holds
//! up no handler, and a thread that lives only while there are any sends them when it can.

use std::sync::Arc;

use memlane_engine::Op;
use memlane_wire::frame::Direction;

use super::Core;
use super::window::Answer;
use crate::pack::{self, Draft, Heading};
use crate::process::spawn;
use crate::transport::{BLOCK, Block, Outbound, Packed, RETRY, State, cancelled};
use crate::{Deadline, Error, ErrorKind, Result};

/// What one pod's parked replies may take of this process's heap, before the one that exceeds it.
const PARKED_BYTES: usize = 2 << 30;

/// A reply that owns a copy of its private buffers.
pub(super) struct Parked {
    pub(super) call: u64,
    pub(super) deadline: Deadline,
    pub(super) metadata: Vec<u8>,
    pub(super) overrides: u8,
    pub(super) draft: Draft,
    pub(super) packed: Vec<u8>,
}

impl Parked {
    fn fill(self, block: Block, core: &Core) -> Result<Packed> {
        let engine = core.session.engine();
        let settings = core.session.settings().overridden(self.overrides);
        let copy = Op::Copy {
            dst: block.start(),
            src: self.packed.as_ptr(),
            len: self.packed.len(),
        };
        let heading = Heading {
            direction: Direction::Reply,
            deadline: self.deadline,
            operation: "",
            metadata: &self.metadata,
            overrides: self.overrides,
        };
        let mut message = self.draft.seal(heading, Some(block));
        message.journey.copies = 1;
        // SAFETY: the block is at least as long as the packed buffers, and both outlive the copy.
        unsafe {
            pack::fill(
                message,
                &[copy],
                engine,
                &settings.copy_options(engine, self.packed.len(), false),
            )
        }
    }
}

/// Leaves `reply`, which needs a block of `len` bytes, for the courier to send on `outbound`.
pub(super) fn park(core: &Arc<Core>, outbound: &Outbound, len: usize, reply: Parked) -> Result<()> {
    core.hub.update(|State { role, links, .. }| {
        let pod = &outbound.info().caller;
        let of_pod = links.iter().filter(|link| link.outbound.info().caller == *pod);
        let waiting: usize = of_pod.map(|link| link.peer.parked.bytes()).sum();
        let link = outbound.serial().find(links);
        let caller = link.map(|link| &mut link.peer).filter(|caller| caller.wants(reply.call)).ok_or_else(cancelled)?;
        if waiting > PARKED_BYTES {
            let message = format!(
                "a reply of {len} bytes found no room, and over {PARKED_BYTES} bytes of earlier ones are waiting; collect results sooner, or raise memory.quota"
            );
            return Err(Error::new(ErrorKind::QuotaExceeded, message));
        }
        if !role.has_courier {
            let core = Arc::clone(core);
            spawn("memlane-courier", move || run(&core))?;
            role.has_courier = true;
        }
        caller.parked.push(reply.call, len, reply.deadline, reply);
        Ok(())
    })
}

fn run(core: &Core) {
    loop {
        let next = core.hub.wait(
            Deadline::after(RETRY),
            BLOCK,
            |State { role, links, .. }| {
                role.has_courier = links.iter().any(|link| !link.peer.parked.is_empty());
                if !role.has_courier {
                    return Some(None);
                }
                links.iter_mut().find_map(|link| {
                    let (reply, room) = link
                        .peer
                        .parked
                        .next(&link.peer.arena, Some(&link.outbound))?;
                    Some(Some((Arc::clone(&link.outbound), reply, room)))
                })
            },
        );
        match next {
            Some(Some((outbound, reply, room))) => {
                let call = reply.call;
                core.answer_chained(
                    &outbound,
                    call,
                    Answer::Due(room.and_then(|block| reply.fill(block, core))),
                );
            }
            Some(None) => return,
            None => {}
        }
    }
}
