//! Which replica gets which call, and what becomes of a call whose replica goes away.

use std::collections::VecDeque;

use memlane_wire::Violation;
use memlane_wire::control::{ChannelId, Handle};
use memlane_wire::frame::{Direction, EVERY_CALL, Signal};
use memlane_wire::limits::CALLS_IN_FLIGHT;

use super::calls::{Calls, Key, NewCall, Stage};
use super::graph::Next;
use super::meter::Meter;
use super::retention::Kept;
use crate::message::dropped;
use crate::pack::Short;
use crate::settings::Mode;
use crate::telemetry::{Rows, Sampler};
use crate::transport::{Ending, Incoming, Link, Outbound, Role};
use crate::{Deadline, Delivery, Error, ErrorKind};

/// The client's state for one channel.
pub(super) struct Replica {
    pub(super) channel: ChannelId,
    /// Call numbers that have no answer yet, in order.
    pub(super) unanswered: VecDeque<(u64, Key)>,
    pub(super) last_number: u64,
    /// Once it is draining: the last call that it may still get, if there is nobody else.
    last_order: Option<u64>,
    /// Whether it said that it would stop, so that its end is no surprise.
    announced: bool,
    pub(super) rows: Rows,
    pub(super) kept: Kept,
}

impl Replica {
    pub(super) fn new(channel: ChannelId) -> Self {
        Self {
            channel,
            unanswered: VecDeque::new(),
            last_number: 0,
            last_order: None,
            announced: false,
            rows: Rows::default(),
            kept: Kept::default(),
        }
    }

    #[inline]
    pub(super) fn accepts(&self, order: u64) -> bool {
        self.last_order.is_none_or(|last| order <= last)
    }

    pub(super) fn is_draining(&self) -> bool {
        self.last_order.is_some()
    }

    /// The call that has no answer yet under this number.
    pub(super) fn open_call(&self, number: u64) -> Option<Key> {
        let mut unanswered = self.unanswered.iter();
        unanswered
            .find(|(open, _)| *open == number)
            .map(|(_, key)| *key)
    }

    #[inline]
    pub(super) fn answer(&mut self, number: u64) -> Result<Key, Violation> {
        self.kept.done.retain(|done| *done != number);
        let at = self
            .unanswered
            .iter()
            .position(|(unanswered, _)| *unanswered == number);
        let entry = at.and_then(|at| self.unanswered.remove(at));
        entry
            .map(|(_, key)| key)
            .ok_or_else(|| Violation::new("it answered a call that was not open"))
    }
}

pub(super) fn outstanding(link: &Link<Replica>) -> u64 {
    link.outbound
        .peer()
        .load()
        .saturating_add((link.peer.unanswered.len() - link.peer.kept.done.len()) as u64)
}

impl Calls {
    /// Whether calls are held back until a replica has read or answered earlier ones.
    #[inline]
    pub(super) fn is_congested(&self, links: &[Link<Replica>]) -> bool {
        self.next_ready().is_some()
            || self.chains.waiting > 0
            || links.iter().any(|link| link.outbound.is_backlogged())
    }

    /// Whether a new call would have its server to itself.
    pub(super) fn is_alone(&self, links: &[Link<Replica>]) -> bool {
        self.outbox.is_empty() && links.iter().any(|link| outstanding(link) == 0)
    }

    /// Sends no more calls on a channel, apart from those already made that nobody else can take.
    pub(super) fn drain(&self, replica: &mut Replica) {
        replica.last_order.get_or_insert(self.last_order);
        replica.announced = true;
    }

    #[inline]
    fn next_ready(&self) -> Option<Key> {
        self.outbox
            .front()
            .copied()
            .filter(|key| self.slots[*key].stage == Stage::Queued)
    }

    /// The replica with the least outstanding work, among those that can take call `order`.
    #[inline]
    fn choose(&mut self, order: u64, links: &[Link<Replica>]) -> Option<usize> {
        let able = |link: &Link<Replica>| {
            link.is_open()
                && link.peer.accepts(order)
                && !self.is_aside(link)
                && link.peer.unanswered.len() < CALLS_IN_FLIGHT
        };
        if let [only] = links {
            return able(only).then_some(0);
        }
        let in_turn = (0..links.len()).map(|offset| (self.turn + offset) % links.len());
        let best = in_turn
            .filter(|at| able(&links[*at]))
            .min_by_key(|at| (links[*at].peer.is_draining(), outstanding(&links[*at])))?;
        self.turn = best + 1;
        Some(best)
    }

    /// The order of the first call that is still to be sent, as far as a draining link cares.
    #[inline]
    fn oldest_unsent(&self, links: &[Link<Replica>]) -> u64 {
        let oldest = if self.chains.waiting > 0 && links.iter().any(|link| link.peer.is_draining())
        {
            let unsent = self.slots.iter().filter(|(_, slot)| slot.is_unsent());
            unsent.map(|(_, slot)| slot.order).min()
        } else {
            self.outbox.front().map(|key| self.slots[*key].order)
        };
        oldest.unwrap_or(u64::MAX)
    }

    /// Where the first call of the outbox goes.
    #[inline]
    fn destination(&mut self, key: Key, links: &[Link<Replica>]) -> Next {
        let slot = &self.slots[key];
        if slot.call.arguments.is_empty() && !slot.chain.hands_over {
            self.choose(slot.order, links)
                .map_or(Next::Wait, Next::Send)
        } else {
            self.route(key, links)
        }
    }

    /// Sends a short request at once, if no earlier call waits and a replica can take it.
    #[inline]
    pub(super) fn send_short(
        &mut self,
        links: &mut [Link<Replica>],
        short: &mut Short<'_>,
        deadline: Deadline,
        sampler: &Sampler,
        mode: Mode,
    ) -> Option<Key> {
        let keep = mode != Mode::Sync;
        if !self.outbox.is_empty() || self.ended.is_some() || (keep && self.chains.pack.is_open()) {
            return None;
        }
        let at = self.choose(self.last_order + 1, links)?;
        let link = &mut links[at];
        let handling = keep.then(|| self.handling(keep, link));
        handling.inspect(|handling| short.preface.set_handling(*handling));
        link.pace(short.data.len());
        let (telemetry, len) = (self.session.telemetry(), short.data.len());
        let mut meter = Meter::start(telemetry, sampler, len);
        link.peer.last_number += 1;
        short.preface.set_number(link.peer.last_number);
        short.preface.set_stamp(meter.sending_short(len));
        link.outbound.send_short(&short.preface, short.data);

        meter.set_mode(mode);
        meter.sent(telemetry, link, short.preface.bytes());
        let replica = &mut link.peer;
        let key = self.add(
            NewCall {
                message: short.to_packed(),
                meter,
                keep,
                ..NewCall::default()
            },
            deadline,
        );
        self.outbox.clear();
        replica.unanswered.push_back((replica.last_number, key));
        self.slots[key].stage = Stage::Sent(replica.channel, replica.last_number);
        if let Some(handling) = handling {
            self.retain(key, handling, link);
            if self.sent(key, at, links) {
                links.iter().for_each(|link| link.outbound.flush());
            }
        }
        Some(key)
    }

    /// Puts back a call that its replica provably never took, if its payload is still to hand.
    fn retry(&mut self, key: Key, number: u64, outbound: &Outbound, replica: &Replica) {
        let (loan, lost) = (outbound.recall(number), self.lost(outbound));
        let slot = &mut self.slots[key];
        if slot.decided
            || slot.chain.retention.ran
            || (loan.is_none() && slot.call.message.has_extents())
        {
            return self.conclude(key, Err(lost));
        }
        (slot.stalled, slot.lost) = (false, (!replica.announced).then(|| Box::new(lost)));
        slot.call.message.loan = loan.unwrap_or_default();
        self.release(key);
        self.requeue(key);
    }

    fn lost(&self, outbound: &Outbound) -> Error {
        let info = outbound.info();
        let or_sidecar = if info.delivery != Delivery::Shared {
            ", or the sidecar between you,"
        } else {
            ""
        };
        let message = format!(
            "replica {} of {}{or_sidecar} went away before answering; the call may have run, so repeat it only if that is safe",
            info.server.pod, self.service
        );
        Error::new(ErrorKind::PeerLost, message)
    }
}

impl Role for Calls {
    type Peer = Replica;

    const DRAWS_CROWDS: bool = false;

    #[inline]
    fn received(&mut self, link: &mut Link<Replica>, incoming: Incoming) -> Result<(), Violation> {
        let replica = &mut link.peer;
        match incoming {
            Incoming::Message(parcel) if parcel.direction() == Direction::Reply => {
                let key = replica.answer(parcel.call())?;
                if replica.unanswered.is_empty() {
                    link.outbound.note_idle();
                }
                self.conclude(key, Ok(parcel));
            }
            Incoming::Failure(EVERY_CALL, error) => link.end(Ending::Closed(error)),
            Incoming::Failure(number, error) => self.conclude(replica.answer(number)?, Err(error)),
            Incoming::Signal(Signal::Declined, number) => {
                // Whatever is declined must not come back to this replica.
                replica.last_order = Some(0);
                self.retry(replica.answer(number)?, number, &link.outbound, replica);
            }
            Incoming::Signal(Signal::Stalled, number) => {
                if let Some(key) = replica.open_call(number) {
                    self.slots[key].stalled = true;
                    self.chains.has_stalled |= self.slots[key].call.keep;
                    // The reply that is in its way may not have come yet.
                    self.expect_room();
                }
            }
            Incoming::Signal(Signal::Done, number) => self.heard_done(replica, number)?,
            Incoming::Signal(Signal::Draining, _) => self.drain(replica),
            Incoming::Signal(Signal::Release | Signal::Detach, _) => {}
            _ => {
                return Err(Violation::new(
                    "it sent a frame that only a client may send",
                ));
            }
        }
        Ok(())
    }

    fn closed(
        &mut self,
        replica: Replica,
        outbound: Option<&Outbound>,
        exposed: &[Handle],
        ending: Ending,
    ) {
        self.arena.retire(exposed);
        self.lose_window(&replica);
        self.session.closed(self.endpoint, replica.channel, &ending);
        let Some(outbound) = outbound else { return };
        // The replica's word on what it took is final only if it closed the channel itself.
        let (error, taken) = match ending {
            Ending::HungUp => (self.lost(outbound), outbound.peer().taken()),
            Ending::Violation(violation) => {
                (dropped(&outbound.info().server, &violation), u64::MAX)
            }
            Ending::Closed(error) => (error, u64::MAX),
        };
        for &(number, key) in &replica.unanswered {
            if number > taken {
                self.retry(key, number, outbound, &replica);
            } else {
                self.conclude(key, Err(error.clone()));
            }
        }
    }

    #[inline]
    fn settle(&mut self, links: &mut [Link<Replica>]) -> bool {
        let (mut unannounced, mut urgent) = (false, false);
        loop {
            urgent |= self.follow_up(links);
            let Some(key) = self.next_ready() else { break };
            let at = match self.destination(key, links) {
                Next::Send(at) if !self.must_finish_copy(key, &links[at]) => at,
                Next::Send(_) | Next::Wait => break,
                Next::Skip => continue,
            };
            self.outbox.pop_front();
            // Calls that are ready together share a doorbell, as do those of a pack.
            let (was_holding, held) = (self.chains.pack.is_holding(), self.joins_pack(key));
            let more = held || was_holding || self.next_ready().is_some();
            links[at].peer.last_number += 1;
            self.instruct(key, &mut links[at]);
            let (link, slot) = (&mut links[at], &mut self.slots[key]);
            let NewCall { message, meter, .. } = &mut slot.call;
            meter.sending(message);
            link.outbound.send(link.peer.last_number, message, more);
            meter.sent(self.session.telemetry(), link, &message.frame);
            link.peer.unanswered.push_back((link.peer.last_number, key));
            slot.stage = Stage::Sent(link.peer.channel, link.peer.last_number);
            link.pace(slot.call.message.bytes);
            unannounced |= more && !held;
            urgent |= self.sent(key, at, links);
            if !held {
                self.chains.pack.shown();
            }
        }
        unannounced |= urgent && !self.chains.pack.is_holding();
        let next_order = self.oldest_unsent(links);
        let mut has_ended = false;
        for link in links {
            if (link.peer.is_draining() && self.evict(0, link)) || unannounced {
                link.outbound.flush();
            }
            // Closing would end its loans, while the replica may still be reading them.
            if link.peer.unanswered.is_empty()
                && !link.peer.accepts(next_order)
                && !link.outbound.has_loans()
            {
                link.end(Ending::Closed(Error::new(
                    ErrorKind::Unavailable,
                    "the channel has drained",
                )));
                has_ended = true;
            }
        }
        has_ended
    }
}
