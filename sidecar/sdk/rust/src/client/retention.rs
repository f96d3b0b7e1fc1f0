//! The client's side of each replica's window: which results stay there, and when they are fetched.
//!
//! A result is *claimed* while the application, or a call that is not yet sent, may still use it.
//! It leaves the window when it is no longer claimed, or when newer ones need its place; only in the
//! second case is it fetched first.

use std::collections::VecDeque;

use memlane_wire::Violation;
use memlane_wire::control::ChannelId;
use memlane_wire::frame::Signal;
use memlane_wire::handling::Handling;
use smallvec::SmallVec;

use super::calls::{Calls, Key};
use super::chain::Forwarding;
use super::routing::Replica;
use crate::transport::{Link, Parcel};
use crate::{Deadline, Delivery};

/// What a call's replica does with its result.
#[derive(Default)]
pub(super) struct Retention {
    /// Its channel and number, while it is in that window.
    place: Option<(ChannelId, u64)>,
    /// Why it cannot be forwarded, if that is not eviction.
    pub(super) obstacle: Option<Forwarding>,
    /// Whether a call that was sent names it, so that the server may withhold it.
    named: bool,
    wanted: bool,
    fetched: bool,
    /// Whether it left the window unfetched, so that it may never come.
    abandoned: bool,
    /// Whether the server said `Done`.
    pub(super) ran: bool,
    /// Whether it has been here since the last tick.
    stale: bool,
}

impl Retention {
    pub(super) fn channel(&self) -> Option<ChannelId> {
        self.place.map(|(channel, _)| channel)
    }

    pub(super) fn is_lost(&self) -> bool {
        self.abandoned
    }
}

/// A result to take out of a window.
pub(super) struct Forgotten {
    place: (ChannelId, u64),
    /// Whether the server keeps memory until it hears, and no `Release` is about to tell it.
    urgent: bool,
    /// Dropped after the signal, so that its `Release` carries that along.
    _result: Option<Parcel>,
}

/// What the client knows of one replica's window.
#[derive(Default)]
pub(super) struct Kept {
    /// Call numbers, the least recently used first.
    window: VecDeque<(u64, Key)>,
    /// The unanswered calls that have run.
    pub(super) done: Vec<u64>,
}

impl Calls {
    /// Writes into call `key` how `link` is to handle it, just before it is sent there.
    pub(super) fn instruct(&mut self, key: Key, link: &mut Link<Replica>) {
        let mut named = SmallVec::<[u64; 4]>::new();
        for own in self.own_arguments(key).collect::<SmallVec<[Key; 4]>>() {
            let retention = &mut self.slots[own].chain.retention;
            let (_, number) = retention
                .place
                .expect("the call was routed to its arguments");
            retention.named = true;
            if retention.wanted || !self.chains.options.lazy_fetch {
                self.fetch(own, link);
            }
            let window = &mut link.peer.kept.window;
            let at = window.iter().rposition(|(kept, _)| *kept == number);
            let used = at.and_then(|at| window.remove(at));
            window.extend(used);
            named.push(number);
            self.note_argument(key, Forwarding::Server, 0);
        }
        let call = &self.slots[key].call;
        let handling = Handling {
            streamed: call.copying.is_some(),
            ..self.handling(call.keep, link)
        };
        handling.write(&mut self.slots[key].call.message.frame, &named);
        self.retain(key, handling, link);
    }

    /// How `link` is to handle a call whose result later ones `may_take`.
    #[inline]
    pub(super) fn handling(&self, may_take: bool, link: &Link<Replica>) -> Handling {
        let options = self.chains.options;
        let is_local = link.outbound.info().delivery != Delivery::Remote;
        Handling {
            keep: may_take && is_local && options.window > 0 && !link.peer.is_draining(),
            in_order: is_local && !options.out_of_order,
            streamed: false,
        }
    }

    /// Notes where the result of `key`, the latest call on `link`, will be.
    #[inline]
    pub(super) fn retain(&mut self, key: Key, handling: Handling, link: &mut Link<Replica>) {
        let slot = &mut self.slots[key];
        let is_local = link.outbound.info().delivery != Delivery::Remote;
        let number = link.peer.last_number;
        slot.chain.retention = Retention {
            place: handling.keep.then_some((link.id(), number)),
            obstacle: (!is_local).then_some(Forwarding::Remote),
            wanted: slot.chain.retention.wanted,
            ..Retention::default()
        };
        if handling.keep {
            link.peer.kept.window.push_back((number, key));
        }
    }

    /// Follows the sending of call `key` to `links[at]`. True if the server should hear more soon.
    pub(super) fn sent(&mut self, key: Key, at: usize, links: &mut [Link<Replica>]) -> bool {
        for own in self.own_arguments(key).collect::<SmallVec<[Key; 4]>>() {
            self.release_if_unclaimed(own);
        }
        self.release_if_unclaimed(key);
        self.tell_dependents(key);
        let urgent = self.follow_up(links);
        urgent | self.evict(self.chains.options.window, &mut links[at])
    }

    /// Fetches the oldest results of `link`'s window until `left` remain. True if there were any.
    /// Nothing may be waiting to be forgotten.
    #[inline]
    pub(super) fn evict(&mut self, left: usize, link: &mut Link<Replica>) -> bool {
        let excess = link.peer.kept.window.len().saturating_sub(left);
        for _ in 0..excess {
            if let Some((number, key)) = link.peer.kept.window.pop_front() {
                self.fetch(key, link);
                self.slots[key].chain.retention.place = None;
                link.outbound.enqueue(Signal::Forget, number);
            }
        }
        excess > 0
    }

    /// Asks for the result of `key`, which the server may be withholding.
    fn fetch(&mut self, key: Key, link: &Link<Replica>) {
        let slot = &mut self.slots[key];
        let retention = &mut slot.chain.retention;
        if let Some((_, number)) = retention.place.filter(|_| !slot.decided)
            && !std::mem::replace(&mut retention.fetched, true)
        {
            link.outbound.enqueue(Signal::Fetch, number);
        }
    }

    /// The result of `key` is to be used in this process. One that no call has named comes unasked.
    #[inline]
    pub(super) fn want(&mut self, key: Key, links: &[Link<Replica>]) {
        let retention = &mut self.slots[key].chain.retention;
        if !std::mem::replace(&mut retention.wanted, true) && retention.named {
            let channel = retention.channel();
            if let Some(link) = links.iter().find(|link| Some(link.id()) == channel) {
                self.fetch(key, link);
                link.outbound.flush();
            }
        }
    }

    /// Takes the result of `key` out of its window, if nothing can name it any more.
    #[inline]
    pub(super) fn release_if_unclaimed(&mut self, key: Key) {
        let slot = &self.slots[key];
        if slot.chain.retention.place.is_none() {
            return;
        }
        let mut dependents = slot.chain.dependents.iter().rev();
        let claimed = (slot.has_handle && !slot.chain.taken)
            || dependents.any(|dependent| self.slots[*dependent].is_unsent());
        if !claimed {
            self.release(key);
        }
    }

    /// Takes the result of `key` out of its window, unfetched.
    #[inline]
    pub(super) fn release(&mut self, key: Key) {
        let slot = &mut self.slots[key];
        let retention = &mut slot.chain.retention;
        let Some(place) = retention.place.take() else {
            return;
        };
        let result = slot
            .outcome
            .as_ref()
            .and_then(|outcome| outcome.as_ref().ok());
        retention.abandoned = result.is_none() && !retention.fetched;
        self.chains.to_forget.push(Forgotten {
            place,
            urgent: result.is_none_or(is_held_twice),
            _result: result.cloned(),
        });
    }

    /// Tells the servers what has been released. True if they should hear soon.
    pub(super) fn forget_released(&mut self, links: &mut [Link<Replica>]) -> bool {
        let mut urgent = false;
        while let Some(forgotten) = self.chains.to_forget.pop() {
            let (channel, number) = forgotten.place;
            let Some(link) = links.iter_mut().find(|link| link.id() == channel) else {
                continue;
            };
            link.outbound.enqueue(Signal::Forget, number);
            urgent |= forgotten.urgent;
            let replica = &mut link.peer;
            replica.kept.window.retain(|(kept, _)| *kept != number);
            if replica.kept.done.contains(&number) {
                self.close_if_abandoned(replica, number);
            }
        }
        urgent
    }

    /// The server has run call `number`, and withholds its result.
    pub(super) fn heard_done(
        &mut self,
        replica: &mut Replica,
        number: u64,
    ) -> Result<(), Violation> {
        let slot = replica.open_call(number).map(|key| &mut self.slots[key]);
        let may_withhold =
            |retention: &Retention| !retention.ran && (retention.named || retention.abandoned);
        let slot = slot
            .filter(|slot| may_withhold(&slot.chain.retention))
            .ok_or_else(|| Violation::new("it withheld a result that no call takes"))?;
        (slot.chain.retention.ran, slot.stalled) = (true, false);
        (slot.deadline, slot.call.seat) = (Deadline::NEVER, None);
        replica.kept.done.push(number);
        self.close_if_abandoned(replica, number);
        Ok(())
    }

    /// Ends call `number`, which has run, if its result will never be sent.
    fn close_if_abandoned(&mut self, replica: &mut Replica, number: u64) {
        let is_abandoned = |key: &Key| self.slots[*key].chain.retention.abandoned;
        if let Some(key) = replica.open_call(number).filter(is_abandoned) {
            let _ = replica.answer(number);
            self.chains.counts.unfetched += 1;
            self.conclude_unfetched(key);
        }
    }

    /// The channel has closed, and its window with it.
    pub(super) fn lose_window(&mut self, replica: &Replica) {
        for &(number, key) in &replica.kept.window {
            // An entry that was about to be forgotten may have lost its slot to another call.
            let retention = self
                .slots
                .get_mut(key)
                .map(|slot| &mut slot.chain.retention);
            if let Some(retention) =
                retention.filter(|it| it.place == Some((replica.channel, number)))
            {
                (retention.place, retention.obstacle) = (None, Some(Forwarding::OtherReplica));
            }
        }
    }

    /// Lets servers free the results that have lain here for a tick, where theirs is a second copy.
    pub(super) fn release_stale(&mut self, links: &[Link<Replica>]) {
        for &(_, key) in links.iter().flat_map(|link| &link.peer.kept.window) {
            // An entry that is about to be forgotten may have lost its slot.
            if let Some(slot) = self.slots.get_mut(key)
                && matches!(&slot.outcome, Some(Ok(result)) if is_held_twice(result))
                && std::mem::replace(&mut slot.chain.retention.stale, true)
            {
                self.release(key);
            }
        }
    }
}

/// Whether the client's copy of a result is apart from the one in the window.
pub(super) fn is_held_twice(result: &Parcel) -> bool {
    result.parts() > 1 && result.channel().delivery != Delivery::Shared
}
