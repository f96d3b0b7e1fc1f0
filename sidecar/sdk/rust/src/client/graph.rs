//! Which calls take which results, and so where and when each can be sent.
//!
//! A call whose arguments are all in one replica's window goes there at once, finished or not. Any
//! other steps out of the outbox until the missing results have come, and a [detour](super::detour)
//! writes them into it. A slot lasts while calls that take its result do, in case they are sent again.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Weak};
use std::task::Waker;

use memlane_wire::control::{ChannelId, EndpointId};
use memlane_wire::frame::Signal;
use memlane_wire::limits::{CALLS_IN_FLIGHT, WINDOW};

use super::calls::{Calls, Key, Stage, signal};
use super::chain::{ChainCounts, Chaining, Forwarding};
use super::core::Core;
use super::detour::Detours;
use super::handover::Tap;
use super::packing::Pack;
use super::retention::{Forgotten, Retention, is_held_twice};
use super::routing::Replica;
use crate::telemetry::{Work, WorkCounter};
use crate::transport::{Link, Parcel};
use crate::{Deadline, Delivery, Error, ErrorKind, Result};

/// A pending result in a call's payload.
pub(super) enum Argument {
    /// Of a call of the same client.
    Own(Key),
    /// Of another client's.
    Foreign(Arc<Tap>),
}

/// A call's place among the others.
#[derive(Default)]
pub(super) struct Node {
    /// The unfinished calls that take its result, once for each time that they name it.
    pub(super) dependents: VecDeque<Key>,
    /// Other clients' calls that take its result.
    pub(super) listeners: Vec<Waker>,
    pub(super) retention: Retention,
    /// The furthest that any of its arguments had to travel.
    pub(super) forwarding: Option<Forwarding>,
    /// Whether its message names memory that only the sidecar may be shown.
    pub(super) hands_over: bool,
    /// Whether a detour is writing arguments into it.
    pub(super) on_detour: bool,
    /// Whether its caller has taken the outcome, which the slot may still have for dependents.
    pub(super) taken: bool,
}

/// Names a call for later, when its slot may have passed to another.
#[derive(Clone, Copy)]
pub(super) struct Ticket(Key, u64);

/// A client's state for its chains.
#[derive(Default)]
pub(super) struct Chains {
    pub(super) options: Chaining,
    pub(super) core: Weak<Core>,
    pub(super) counts: ChainCounts,
    counters: [Option<WorkCounter>; Forwarding::ALL.len()],
    /// Calls with an argument that has been sent, or has ended.
    to_reconsider: Vec<Ticket>,
    pub(super) to_forget: Vec<Forgotten>,
    /// How many calls are at [`Stage::Waiting`].
    pub(super) waiting: usize,
    /// Whether a server may have stalled a call that others depend on.
    pub(super) has_stalled: bool,
    pub(super) pack: Pack,
    pub(super) detours: Detours,
    /// The endpoint whose channels go through the sidecar, for handing results over.
    pub(super) aside: Option<EndpointId>,
    /// Until when results that other services are taking may yet make room for more.
    pub(super) handing_over_until: Option<Deadline>,
}

/// What to do with the first call of the outbox.
pub(super) enum Next {
    Send(usize),
    /// No channel can take it yet.
    Wait,
    /// It has left the outbox, or changed.
    Skip,
}

impl Calls {
    pub(super) fn ticket(&self, key: Key) -> Ticket {
        Ticket(key, self.slots[key].order)
    }

    /// The call, if its outcome is still open.
    pub(super) fn redeem(&self, Ticket(key, order): Ticket) -> Option<Key> {
        let slot = self.slots.get(key)?;
        (slot.order == order && !slot.decided).then_some(key)
    }

    pub(super) fn own_arguments(&self, key: Key) -> impl Iterator<Item = Key> {
        let arguments = self.slots[key].call.arguments.iter();
        arguments.filter_map(|argument| match argument {
            Argument::Own(own) => Some(*own),
            Argument::Foreign(_) => None,
        })
    }

    /// Whether the result of any of `arguments` has gone to its caller, and is no longer here.
    pub(super) fn is_any_spent(&self, arguments: &[Argument]) -> bool {
        arguments.iter().any(|argument| {
            matches!(argument, Argument::Own(own) if self.slots[*own].decided && self.slots[*own].outcome.is_none())
        })
    }

    /// Takes the outcome of `key` for its caller. It stays too if it `is_shared`, or calls take it.
    pub(super) fn hand_over(&mut self, key: Key, is_shared: bool) -> Option<Result<Parcel>> {
        if !self.slots[key].decided || self.slots[key].chain.taken {
            return None;
        }
        self.slots[key].chain.taken = true;
        self.release_if_unclaimed(key);
        let slot = &mut self.slots[key];
        if is_shared || !slot.chain.dependents.is_empty() {
            slot.outcome.clone()
        } else {
            slot.outcome.take()
        }
    }

    /// A share in the outcome of `key`, for a caller that may keep it for long.
    pub(super) fn share_outcome(&mut self, key: Key) -> Option<Result<Parcel>> {
        let outcome = self.slots[key].outcome.clone()?;
        if outcome.as_ref().is_ok_and(is_held_twice) {
            self.release(key);
        }
        Some(outcome)
    }

    /// Enters a new call among the dependents of its arguments.
    pub(super) fn link(&mut self, key: Key) {
        for at in 0..self.slots[key].call.arguments.len() {
            match &self.slots[key].call.arguments[at] {
                &Argument::Own(own) => self.slots[own].chain.dependents.push_back(key),
                Argument::Foreign(tap) => {
                    tap.dependent.get_or_init(|| self.ticket(key));
                }
            }
        }
        self.reconsider(self.ticket(key));
    }

    /// Call `key` no longer needs `arguments`.
    pub(super) fn unlink(&mut self, key: Key, arguments: Vec<Argument>) {
        for argument in arguments {
            if let Argument::Own(own) = argument {
                let dependents = &mut self.slots[own].chain.dependents;
                if let Some(at) = dependents.iter().position(|dependent| *dependent == key) {
                    dependents.remove(at);
                }
                self.release_if_unclaimed(own);
                self.collect(own);
            }
        }
    }

    pub(super) fn reconsider(&mut self, ticket: Ticket) {
        self.chains.to_reconsider.push(ticket);
    }

    /// Has the calls that take the result of `key` look at their arguments again.
    #[inline]
    pub(super) fn tell_dependents(&mut self, key: Key) {
        for at in 0..self.slots[key].chain.dependents.len() {
            self.reconsider(self.ticket(self.slots[key].chain.dependents[at]));
        }
    }

    /// The result of `argument`, once it is in this process.
    pub(super) fn result_of<'a>(&'a self, argument: &'a Argument) -> Option<&'a Result<Parcel>> {
        match argument {
            Argument::Own(own) => self.slots[*own].outcome.as_ref(),
            Argument::Foreign(tap) => tap.outcome(),
        }
    }

    /// The error of the first argument that has failed, which is the call's own.
    #[inline]
    pub(super) fn inherited_error(&self, key: Key) -> Option<Error> {
        let arguments = self.slots[key].call.arguments.iter();
        arguments
            .filter_map(|argument| self.result_of(argument)?.as_ref().err())
            .next()
            .cloned()
    }

    /// Acts on what has changed since the last time. True if a server should hear of it soon.
    #[inline]
    pub(super) fn follow_up(&mut self, links: &mut [Link<Replica>]) -> bool {
        let mut urgent = false;
        while !(self.chains.to_reconsider.is_empty() && self.chains.to_forget.is_empty()) {
            while let Some(ticket) = self.chains.to_reconsider.pop() {
                self.look_again(ticket, links);
            }
            urgent |= self.forget_released(links);
        }
        urgent
    }

    fn look_again(&mut self, ticket: Ticket, links: &[Link<Replica>]) {
        let Some(key) = self.redeem(ticket) else {
            return;
        };
        if let Some(error) = self.inherited_error(key) {
            self.give_up(key, error, links);
        } else if self.slots[key].stage == Stage::Waiting && !self.slots[key].chain.on_detour {
            self.chains.waiting -= 1;
            self.requeue(key);
        }
    }

    /// Where the first call of the outbox goes, if it has arguments or has been handed some.
    pub(super) fn route(&mut self, key: Key, links: &[Link<Replica>]) -> Next {
        let slot = &self.slots[key];
        let is_unsent = |own: Key| self.slots[own].is_unsent();
        let is_missing = |argument: &Argument| match argument {
            Argument::Own(own) => is_unsent(*own),
            Argument::Foreign(tap) => tap.outcome().is_none(),
        };
        if slot.call.arguments.iter().any(is_missing) {
            return self.step_aside(key);
        }
        let has_bulk = |argument: &Argument| match argument {
            Argument::Foreign(tap) => {
                matches!(tap.outcome(), Some(Ok(result)) if result.parts() > 1)
            }
            Argument::Own(_) => false,
        };
        let hand_over = slot.chain.hands_over || slot.call.arguments.iter().any(has_bulk);
        let eligible = |link: &Link<Replica>| {
            link.is_open()
                && link.peer.accepts(slot.order)
                && !(hand_over && link.outbound.info().delivery == Delivery::Shared)
        };
        let has_room = |at: &usize| links[*at].peer.unanswered.len() < CALLS_IN_FLIGHT;

        if slot.call.arguments.is_empty() {
            let candidates = (0..links.len()).filter(|at| eligible(&links[*at]));
            return match candidates.min_by_key(|at| super::routing::outstanding(&links[*at])) {
                Some(at) => Some(at).filter(has_room).map_or(Next::Wait, Next::Send),
                // The way through the sidecar has closed, so the client makes the copy after all.
                None => self.detour(key, None, false, links),
            };
        }
        let forwards = self.chains.options.forwarding && slot.call.arguments.len() <= WINDOW;
        let keeper = |own: Key| {
            let channel = self.slots[own].chain.retention.channel()?;
            let at = links.iter().position(|link| link.id() == channel)?;
            (forwards && eligible(&links[at])).then_some((self.slots[own].order, at))
        };
        // The newest result is the one that is least likely to be ready.
        let home = self.own_arguments(key).filter_map(keeper).max();
        let (home, channel) = home.map(|(_, at)| (at, links[at].id())).unzip();
        let mut arguments = slot.call.arguments.iter();
        if arguments.all(|argument| self.is_kept_on(argument, channel)) {
            return home.filter(has_room).map_or(Next::Wait, Next::Send);
        }
        self.fetch_others(key, channel, hand_over, links)
    }

    pub(super) fn is_kept_on(&self, argument: &Argument, home: Option<ChannelId>) -> bool {
        home.is_some()
            && matches!(argument, Argument::Own(own) if self.slots[*own].chain.retention.channel() == home)
    }

    /// Gets the results that `home` has not, and starts the detour once they are all here.
    fn fetch_others(
        &mut self,
        key: Key,
        home: Option<ChannelId>,
        hand_over: bool,
        links: &[Link<Replica>],
    ) -> Next {
        let is_absent = |own: &Key| {
            self.slots[*own].outcome.is_none() && !self.is_kept_on(&Argument::Own(*own), home)
        };
        let absent: Vec<Key> = self.own_arguments(key).filter(is_absent).collect();
        if absent.is_empty() {
            return self.detour(key, home, hand_over, links);
        }
        if absent
            .iter()
            .any(|own| self.slots[*own].chain.retention.is_lost())
        {
            let message = format!(
                "the replica of {} that kept a result for this call went away; repeat the chain, if that is safe",
                self.service
            );
            self.give_up(key, Error::new(ErrorKind::PeerLost, message), links);
            return Next::Skip;
        }
        absent.into_iter().for_each(|own| self.want(own, links));
        self.flush_pack(links);
        self.step_aside(key)
    }

    /// Takes the first call out of the outbox, so that independent ones go on.
    pub(super) fn step_aside(&mut self, key: Key) -> Next {
        self.outbox.pop_front();
        self.slots[key].stage = Stage::Waiting;
        self.chains.waiting += 1;
        Next::Skip
    }

    /// Notes how an argument of `bytes` reached call `key`. The size of a kept one is not known here.
    pub(super) fn note_argument(&mut self, key: Key, way: Forwarding, bytes: usize) {
        let forwarding = &mut self.slots[key].chain.forwarding;
        *forwarding = Some(way).max(*forwarding);
        self.chains.counts.arguments[way as usize] += 1;
        let counter = self.chains.counters[way as usize].get_or_insert_with(|| {
            self.session.telemetry().work(&Work {
                kind: "forward",
                service: &self.service,
                outcome: way.name(),
                ..Work::default()
            })
        });
        counter.add(1, bytes as u64, std::time::Duration::ZERO);
    }

    /// The caller is blocked on `key`, and so on the stalled calls that it depends on.
    #[cold]
    pub(super) fn await_arguments(&mut self, key: Key, links: &[Link<Replica>]) {
        let (mut seen, mut stack) = (HashSet::new(), vec![key]);
        while let Some(key) = stack.pop() {
            stack.extend(self.own_arguments(key).filter(|own| seen.insert(*own)));
            let slot = &mut self.slots[key];
            if let (true, Stage::Sent(channel, number)) = (slot.stalled, slot.stage) {
                slot.stalled = false;
                signal(links, channel, Signal::Awaiting, number);
            }
        }
        self.chains.has_stalled = self.slots.iter().any(|(_, slot)| slot.stalled);
    }
}
