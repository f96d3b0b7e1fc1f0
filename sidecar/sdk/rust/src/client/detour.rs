//! Writing results into a call that cannot get them from its replica's window.
//!
//! The call was packed when it was made, like any other, so its caller's memory is long free. A
//! detour reads that message back, and packs it again with the values in place. A small one does so
//! at once; one that needs memory is left to a thread that lives only while there are any.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use memlane_wire::control::ChannelId;
use memlane_wire::frame::{Direction, Frame, Layout};
use memlane_wire::limits::INLINE_BYTES;
use memlane_wire::manifest::{self, Slot};
use memlane_wire::value::Value;

use super::calls::{Calls, Key, Stage};
use super::chain::Forwarding;
use super::core::Core;
use super::graph::{Argument, Next, Ticket};
use super::routing::Replica;
use crate::pack::{self, Heading, Plan};
use crate::process::spawn;
use crate::transport::{Block, Link, Packed, Parcel};
use crate::{Deadline, Error, ErrorKind, Message, Patience, Payload, Result, Source};

#[derive(Default)]
pub(super) struct Detours {
    queue: VecDeque<Detour>,
    has_thread: bool,
}

struct Detour {
    ticket: Ticket,
    frame: Vec<u8>,
    layout: Layout,
    blocks: Vec<Arc<Block>>,
    copies: u8,
    /// For each argument: its result and why it came this way, or `None` if it stays pending.
    results: Vec<Option<(Parcel, Forwarding)>>,
    /// Whether to leave the copying of the results to the sidecar.
    hand_over: bool,
}

impl Calls {
    /// Starts the detour of the first call of the outbox, whose arguments are here or kept on `home`.
    pub(super) fn detour(
        &mut self,
        key: Key,
        home: Option<ChannelId>,
        hand_over: bool,
        links: &[Link<Replica>],
    ) -> Next {
        if let Some(error) = self.inherited_error(key) {
            self.give_up(key, error, links);
            return Next::Skip;
        }
        let call = &self.slots[key].call;
        let result = |argument| {
            let result = self.result_of(argument)?.as_ref().ok()?;
            (!self.is_kept_on(argument, home))
                .then(|| (result.clone(), self.reason(argument, result)))
        };
        let Ok(Frame::Message(layout)) = Frame::parse(&call.message.frame) else {
            unreachable!("a call that is not finished has its request");
        };
        let detour = Detour {
            ticket: self.ticket(key),
            frame: call.message.frame.clone(),
            layout,
            blocks: call.message.loan.blocks.clone(),
            copies: call.message.journey.copies,
            results: call.arguments.iter().map(result).collect(),
            hand_over,
        };
        let overrides = call.message.journey.overrides;
        self.step_aside(key);
        self.slots[key].chain.on_detour = true;
        match self.pack_small(&detour, overrides).transpose() {
            Some(packed) => self.rejoin(&detour, packed, links),
            None => self.leave_to_thread(detour, links),
        }
        Next::Skip
    }

    fn reason(&self, argument: &Argument, result: &Parcel) -> Forwarding {
        match argument {
            Argument::Foreign(_) if result.parts() == 1 => Forwarding::Inline,
            Argument::Foreign(_) => Forwarding::NoSidecar,
            Argument::Own(own) => {
                let retention = &self.slots[*own].chain.retention;
                let elsewhere = self.chains.options.forwarding && retention.channel().is_some();
                let usual = if elsewhere {
                    Forwarding::OtherReplica
                } else {
                    Forwarding::Evicted
                };
                retention.obstacle.unwrap_or(usual)
            }
        }
    }

    /// The new message, if it fits in the ring.
    fn pack_small(&self, detour: &Detour, overrides: u8) -> Result<Option<Packed>> {
        let bytes: usize = detour.parcels().map(Parcel::bytes).sum();
        if !detour.blocks.is_empty() || bytes > INLINE_BYTES || detour.hand_over {
            return Ok(None);
        }
        let payload = detour.payload()?;
        let plan = Plan::new(&payload, &self.arena)?;
        if plan.draft.block_len().is_some() {
            return Ok(None);
        }
        plan.pack_inline(detour.heading(overrides), self.session.engine())
            .map(Some)
    }

    fn leave_to_thread(&mut self, detour: Detour, links: &[Link<Replica>]) {
        if !self.chains.detours.has_thread {
            let core = self.chains.core.clone();
            let work = move || while core.upgrade().is_some_and(|core| core.take_detour()) {};
            if let Err(error) = spawn("memlane-detour", work) {
                return self.rejoin(&detour, Err(error), links);
            }
            self.chains.detours.has_thread = true;
        }
        self.chains.detours.queue.push_back(detour);
    }

    /// Puts the call back in line with its new message, unless it has ended meanwhile.
    fn rejoin(&mut self, detour: &Detour, packed: Result<Packed>, links: &[Link<Replica>]) {
        let Some(key) = self.redeem(detour.ticket) else {
            return;
        };
        let message = match packed {
            Ok(message) => message,
            Err(error) => {
                self.give_up(key, error, links);
                return;
            }
        };
        let slot = &mut self.slots[key];
        let hands_over = message.loan.blocks.iter().any(|block| block.is_borrowed());
        let took_back = std::mem::replace(&mut slot.chain.hands_over, hands_over) && !hands_over;
        (slot.call.message, slot.chain.on_detour) = (message, false);
        let mut written = Vec::new();
        for (argument, result) in std::mem::take(&mut slot.call.arguments)
            .into_iter()
            .zip(&detour.results)
        {
            let Some((result, reason)) = result else {
                self.slots[key].call.arguments.push(argument);
                continue;
            };
            let by_sidecar = hands_over && result.parts() > 1;
            self.note_argument(
                key,
                if by_sidecar {
                    Forwarding::Sidecar
                } else {
                    *reason
                },
                result.bytes(),
            );
            written.push(argument);
        }
        if took_back {
            self.note_argument(
                key,
                Forwarding::NoSidecar,
                self.slots[key].call.message.bytes,
            );
        }
        self.unlink(key, written);
        self.reconsider(detour.ticket);
    }
}

impl Core {
    /// Makes the next detour. False if there is none, and the thread is to end.
    fn take_detour(self: &Arc<Self>) -> bool {
        let next = self.hub.update_quietly(|state| {
            let calls = &mut state.role;
            let detour = calls.chains.detours.queue.pop_front();
            calls.chains.detours.has_thread = detour.is_some();
            let key = detour
                .as_ref()
                .and_then(|detour| calls.redeem(detour.ticket));
            let overrides = key.map(|key| calls.slots[key].call.message.journey.overrides);
            detour.map(|detour| (detour, overrides))
        });
        if let Some((detour, Some(overrides))) = &next {
            let packed = self.pack_large(detour, *overrides);
            self.hub
                .update(|state| state.role.rejoin(detour, packed, &state.links));
        }
        next.is_some()
    }

    fn pack_large(self: &Arc<Self>, detour: &Detour, overrides: u8) -> Result<Packed> {
        let is_over = || {
            self.hub.update_quietly(|state| {
                // Calls that wait for this one give back no memory before it has had its own.
                for (_, slot) in state
                    .role
                    .slots
                    .iter_mut()
                    .filter(|(_, slot)| slot.stage == Stage::Waiting)
                {
                    slot.call.message.loan.in_flight = None;
                }
                state.role.redeem(detour.ticket).is_none()
            })
        };
        let heading = detour.heading(overrides);
        let patience = Patience::until(heading.deadline).interrupt(&is_over);
        let hand_over = detour.hand_over && self.open_way_through_sidecar(patience)?;
        let mut lent: Vec<_> = detour
            .blocks
            .iter()
            .filter(|block| hand_over || !block.is_borrowed())
            .cloned()
            .collect();
        if hand_over {
            lent.extend(detour.parcels().flat_map(|result| result.lend(&self.arena)));
        }
        let payload = detour.payload()?;
        let holds = |block: &&Arc<Block>, range: &Range<usize>| {
            block.addresses().start <= range.start && range.end <= block.addresses().end
        };
        let plan = Plan::finding(&payload, &|range| {
            lent.iter().find(|block| holds(block, range)).cloned()
        })?;
        let (engine, len) = (self.session.engine(), plan.draft.packed_len());
        let mut message = match plan.draft.block_len() {
            None => plan.pack_inline(heading, engine)?,
            Some(block_len) => {
                let block = self.reserve(block_len, patience)?;
                let ops = plan.copies(block.start());
                let options = self
                    .session
                    .settings()
                    .overridden(overrides)
                    .copy_options(engine, len, true);
                // SAFETY: the operations read what the detour keeps alive, and write the new block.
                unsafe {
                    pack::fill(
                        plan.draft.seal(heading, Some(block)),
                        &ops,
                        engine,
                        &options,
                    )?
                }
            }
        };
        if detour.blocks.iter().any(|block| !block.is_borrowed()) {
            message.journey.copies = message.journey.copies.max(detour.copies);
        }
        if !message.loan.blocks.is_empty() {
            message.loan.in_flight = Some(self.session.in_flight_token());
        }
        Ok(message)
    }
}

impl Detour {
    fn parcels(&self) -> impl Iterator<Item = &Parcel> {
        self.results.iter().flatten().map(|(result, _)| result)
    }

    fn heading(&self, overrides: u8) -> Heading<'_> {
        Heading {
            direction: Direction::Request,
            deadline: Deadline::from_wire(self.layout.deadline),
            operation: self.layout.operation(&self.frame),
            metadata: self.layout.metadata(&self.frame),
            overrides,
        }
    }

    /// The call's payload, with the results in their places.
    fn payload(&self) -> Result<Payload<'_>> {
        let extents = self.layout.extents(&self.frame);
        let mut parts = vec![self.layout.inline(&self.frame) as *const [u8]];
        parts.extend(
            extents.filter_map(|extent| self.blocks.iter().find_map(|block| block.bytes(extent))),
        );
        let manifest = self.layout.manifest(&self.frame).unwrap_or_else(|| {
            // SAFETY: a long manifest is the last extent, which this process wrote and the detour keeps.
            unsafe { &*parts[parts.len() - 1] }
        });
        let mut values = Vec::with_capacity(self.results.len());
        for result in &self.results {
            values.push(match result {
                Some((result, _)) => Message::open(result.clone())?
                    .into_value()
                    .map(&mut Source::from),
                None => Value::Pending(Source::from(&[0u8; 0])),
            });
        }
        let source = |slot: Slot| {
            let start = parts[slot.part].cast::<u8>().wrapping_add(slot.offset);
            // SAFETY: the decoder checked the slot, and the payload borrows the detour, which keeps its part.
            unsafe { Source::from_raw(start, slot.len, ()) }
        };
        let part_len = |part: usize| parts.get(part).map(|part| part.len());
        manifest::decode_with(
            manifest,
            part_len,
            usize::MAX,
            source,
            &mut values.into_iter(),
        )
        .map(Payload::from)
        .map_err(|violation| Error::new(ErrorKind::InvalidPayload, violation.to_string()))
    }
}
