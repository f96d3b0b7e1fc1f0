//! The table of a client's calls: how far each has come, and how it ended for its caller.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use memlane_wire::control::{ChannelId, EndpointId};
use memlane_wire::frame::Signal;
use slab::Slab;

use super::graph::{Argument, Chains, Node};
use super::meter::Meter;
use super::offload::{Seat, Window};
use super::routing::Replica;
use crate::payload::overlap;
use crate::session::Session;
use crate::telemetry::CopyTime;
use crate::transport::{Arena, Link, Packed, Parcel, TICK};
use crate::{Deadline, Error, ErrorKind, Result};

/// A call's place in the table, for as long as its handle or its work lasts.
pub(super) type Key = usize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// In the outbox, while the engine reads the caller's memory.
    Copying,
    /// In the outbox, until a replica can take it.
    Queued,
    /// Out of the outbox, until its arguments have been sent or have come.
    Waiting,
    /// With a replica, under this number on this channel.
    Sent(ChannelId, u64),
    Finished,
}

/// What a new call brings.
#[derive(Default)]
pub(super) struct NewCall {
    pub(super) message: Packed,
    /// The private memory that an engine is about to read, if the copy is still to come.
    pub(super) copying: Option<Vec<Range<usize>>>,
    pub(super) in_place: bool,
    pub(super) seat: Option<Seat>,
    pub(super) meter: Meter,
    /// Whether later calls may take its result.
    pub(super) keep: bool,
    /// The pending results in its message, in order.
    pub(super) arguments: Vec<Argument>,
}

pub(super) struct Slot {
    pub(super) call: NewCall,
    /// Its place among all of this client's calls.
    pub(super) order: u64,
    pub(super) stage: Stage,
    pub(super) deadline: Deadline,
    /// While no replica can take it: when to stop waiting for one.
    stranded_until: Option<Deadline>,
    /// What to report then, if a replica had been given the call and died without taking it.
    pub(super) lost: Option<Box<Error>>,
    /// Whether the server said `Stalled`, and has not been told `Awaiting`.
    pub(super) stalled: bool,
    /// Whether the caller's outcome is settled. The work may go on, and keep its memory.
    pub(super) decided: bool,
    /// Whether it ended in the outbox, so that no replica can have started it.
    pub(super) withdrawn: bool,
    pub(super) outcome: Option<Result<Parcel>>,
    pub(super) has_handle: bool,
    waker: Option<Waker>,
    pub(super) chain: Node,
}

impl Slot {
    /// Whether it is still to be sent.
    pub(super) fn is_unsent(&self) -> bool {
        !self.decided && matches!(self.stage, Stage::Copying | Stage::Queued | Stage::Waiting)
    }
}

pub(super) struct Calls {
    pub(super) session: Arc<Session>,
    pub(super) endpoint: EndpointId,
    pub(super) arena: Arc<Arena>,
    /// The service's name, in full once the sidecar has given it.
    pub(super) service: String,
    pub(super) registered: bool,
    /// How long a call waits for a replica.
    replica_timeout: Duration,
    /// Why there is no replica, if the sidecar or its absence says.
    pub(super) obstacle: Option<Error>,
    /// The last obstacle that the sidecar said is not worth waiting out.
    pub(super) barred: Option<Error>,
    /// Whether replies are dropped without the caller's help, so that room is worth waiting for.
    pub(super) replies_drain: bool,
    /// Why this client can make no more calls.
    pub(super) ended: Option<Error>,
    pub(super) slots: Slab<Slot>,
    /// Calls not yet sent, in order.
    pub(super) outbox: VecDeque<Key>,
    pub(super) last_order: u64,
    /// How many calls are undecided.
    pub(super) in_flight: u32,
    /// Where the search for a replica starts, so that equals take turns.
    pub(super) turn: usize,
    /// How many calls have a waker.
    pub(super) watched: usize,
    /// Wakers to call, once the lock is released.
    pub(super) to_wake: Vec<Waker>,
    pub(super) chains: Chains,
}

impl Calls {
    pub(super) fn new(
        session: Arc<Session>,
        endpoint: EndpointId,
        arena: Arc<Arena>,
        service: &str,
        replica_timeout: Duration,
    ) -> Self {
        Self {
            session,
            endpoint,
            arena,
            service: service.into(),
            registered: false,
            replica_timeout,
            obstacle: None,
            barred: None,
            replies_drain: false,
            ended: None,
            slots: Slab::new(),
            outbox: VecDeque::new(),
            last_order: 0,
            in_flight: 0,
            turn: 0,
            watched: 0,
            to_wake: Vec::new(),
            chains: Chains::default(),
        }
    }

    /// The error that waiting for a replica cannot cure, if there is one.
    pub(super) fn refusal(&self, links: &[Link<Replica>]) -> Option<Error> {
        let lasting = |error: &&Error| {
            matches!(
                error.code,
                ErrorKind::PermissionDenied | ErrorKind::VersionMismatch | ErrorKind::QuotaExceeded
            ) || self.barred.as_ref() == Some(error)
        };
        self.ended
            .as_ref()
            .or(self
                .obstacle
                .as_ref()
                .filter(|_| links.is_empty())
                .filter(lasting))
            .cloned()
    }

    pub(super) fn unavailable(&self) -> Error {
        self.obstacle.clone().unwrap_or_else(|| {
            let service = &self.service;
            let message = if self.registered {
                format!(
                    "no replica of {service} is running on this node; start one, or look for its name in `memlane status`"
                )
            } else {
                format!(
                    "no sidecar has answered for {service} yet; allow more time, or check `memlane status`"
                )
            };
            Error::new(ErrorKind::Unavailable, message)
        })
    }

    #[inline]
    pub(super) fn add(&mut self, mut call: NewCall, deadline: Deadline) -> Key {
        self.in_flight += 1;
        call.meter.set_in_flight(self.in_flight);
        self.last_order += 1;
        let key = self.slots.insert(Slot {
            stage: if call.copying.is_some() {
                Stage::Copying
            } else {
                Stage::Queued
            },
            call,
            order: self.last_order,
            deadline,
            stranded_until: None,
            lost: None,
            stalled: false,
            decided: false,
            withdrawn: false,
            outcome: None,
            has_handle: true,
            waker: None,
            chain: Node::default(),
        });
        self.outbox.push_back(key);
        if !self.slots[key].call.arguments.is_empty() {
            self.link(key);
        }
        key
    }

    /// The engine is done with the call's copy, one way or the other.
    pub(super) fn copied(
        &mut self,
        key: Key,
        report: &Result<memlane_engine::Report>,
        time: CopyTime,
    ) {
        let slot = &mut self.slots[key];
        slot.call.message.copy_time = time;
        (slot.stage, slot.call.copying) = (Stage::Queued, None);
        if let Err(error) = slot.call.message.copied(report.as_ref()) {
            self.decide(key, Err(error));
        }
        if self.slots[key].decided {
            self.withdraw(key);
        }
    }

    /// Settles the caller's outcome, unless it already is.
    #[inline]
    fn decide(&mut self, key: Key, outcome: Result<Parcel>) {
        if std::mem::replace(&mut self.slots[key].decided, true) {
            return;
        }
        self.count(key, outcome.as_ref().map(Parcel::bytes));
        let slot = &mut self.slots[key];
        let (is_used, has_failed) = (
            slot.has_handle || !slot.chain.dependents.is_empty(),
            outcome.is_err(),
        );
        slot.outcome = is_used.then_some(outcome);
        slot.call.seat = None;
        if let Some(waker) = slot.waker.take() {
            self.watched -= 1;
            self.to_wake.push(waker);
        }
        if slot.call.keep {
            self.tell_listeners(key);
            self.tell_dependents(key);
            if has_failed {
                self.release(key);
            }
        }
    }

    /// Ends a call that has run, and whose result nothing here will use.
    pub(super) fn conclude_unfetched(&mut self, key: Key) {
        if !std::mem::replace(&mut self.slots[key].decided, true) {
            self.count(key, Ok(0));
            self.tell_dependents(key);
        }
        self.finish(key);
    }

    /// Ends a call that no replica has any more.
    #[inline]
    pub(super) fn conclude(&mut self, key: Key, outcome: Result<Parcel>) {
        let outcome = outcome.map_err(|error| self.inherited_error(key).unwrap_or(error));
        self.decide(key, outcome);
        self.finish(key);
    }

    #[inline]
    fn finish(&mut self, key: Key) {
        let slot = &mut self.slots[key];
        (slot.stage, slot.call.message) = (Stage::Finished, Packed::default());
        if !slot.call.arguments.is_empty() {
            let arguments = std::mem::take(&mut slot.call.arguments);
            self.unlink(key, arguments);
        }
        self.collect(key);
    }

    /// Frees the slot of a call, if nothing refers to it any more.
    #[inline]
    pub(super) fn collect(&mut self, key: Key) {
        let slot = &self.slots[key];
        let is_used =
            slot.has_handle || slot.call.copying.is_some() || !slot.chain.dependents.is_empty();
        if slot.stage == Stage::Finished && !is_used {
            self.release(key);
            self.slots.remove(key);
        }
    }

    /// Puts a call back in the outbox, in its turn.
    pub(super) fn requeue(&mut self, key: Key) {
        self.slots[key].stage = Stage::Queued;
        let order = self.slots[key].order;
        let at = self
            .outbox
            .partition_point(|queued| self.slots[*queued].order < order);
        self.outbox.insert(at, key);
    }

    pub(super) fn withdraw(&mut self, key: Key) {
        if let Some(at) = self.outbox.iter().position(|queued| *queued == key) {
            self.outbox.remove(at);
        }
        self.slots[key].withdrawn = true;
        self.finish(key);
    }

    /// Fails a call for its caller, and stops what can be stopped. False if it had already ended.
    pub(super) fn give_up(&mut self, key: Key, error: Error, links: &[Link<Replica>]) -> bool {
        if self.slots[key].decided {
            return false;
        }
        self.decide(key, Err(error));
        match self.slots[key].stage {
            Stage::Queued => self.withdraw(key),
            Stage::Waiting => {
                self.chains.waiting -= 1;
                self.finish(key);
            }
            Stage::Sent(channel, number) => signal(links, channel, Signal::Cancel, number),
            Stage::Copying | Stage::Finished => {}
        }
        true
    }

    pub(super) fn give_up_all(&mut self, error: &Error, links: &[Link<Replica>]) {
        for key in self.undecided() {
            self.give_up(key, error.clone(), links);
        }
    }

    fn undecided(&self) -> Vec<Key> {
        self.slots
            .iter()
            .filter(|(_, slot)| !slot.decided)
            .map(|(key, _)| key)
            .collect()
    }

    /// Fails a call whose time is up. Otherwise says when that can next happen. If a thread or task
    /// is `blocked` on it, a server that has stalled it is told so.
    #[inline]
    pub(super) fn review(&mut self, key: Key, blocked: bool, links: &[Link<Replica>]) -> Deadline {
        self.flush_pack(links);
        if self.slots[key].decided {
            return Deadline::NEVER;
        }
        if blocked && self.chains.has_stalled {
            self.await_arguments(key, links);
        }
        let slot = &mut self.slots[key];
        let is_stuck = blocked && slot.stalled && !self.replies_drain;
        if let (true, Stage::Sent(channel, number)) = (is_stuck, slot.stage) {
            slot.stalled = false;
            signal(links, channel, Signal::Awaiting, number);
        }
        let stranded =
            slot.stage == Stage::Queued && links.iter().all(|link| !link.peer.accepts(slot.order));
        let wait = if slot.lost.is_some() {
            2 * TICK
        } else {
            self.replica_timeout
        };
        slot.stranded_until =
            stranded.then(|| slot.stranded_until.unwrap_or_else(|| Deadline::after(wait)));
        let due = slot
            .deadline
            .min(slot.stranded_until.unwrap_or(Deadline::NEVER));
        let error = match stranded.then(|| self.refusal(links)).flatten() {
            Some(refusal) => refusal,
            None if !due.has_passed() => return due,
            None if stranded => self.slots[key]
                .lost
                .take()
                .map_or_else(|| self.unavailable(), |lost| *lost),
            None => {
                let message = format!(
                    "{} did not answer before the call's deadline; allow a longer timeout, or add replicas",
                    self.service
                );
                Error::new(ErrorKind::DeadlineExceeded, message)
            }
        };
        self.give_up(key, error, links);
        Deadline::NEVER
    }

    /// [`review`](Self::review) for every call. A call is blocked on if it has a waker or is in `window`.
    pub(super) fn review_all(
        &mut self,
        window: Option<&Arc<Window>>,
        links: &[Link<Replica>],
    ) -> Deadline {
        let (mut due, is_handing_over) = (Deadline::NEVER, self.is_handing_over(links));
        for key in self.undecided() {
            let slot = &self.slots[key];
            let in_window = window
                .zip(slot.call.seat.as_ref())
                .is_some_and(|(window, seat)| Arc::ptr_eq(window, &seat.0));
            // A reply that nobody will collect must not wait for room either.
            let is_unwanted = !slot.has_handle && slot.chain.dependents.is_empty();
            let is_watched =
                slot.waker.is_some() || !(slot.chain.listeners.is_empty() || is_handing_over);
            let blocked = in_window || is_watched || is_unwanted;
            due = due.min(self.review(key, blocked, links));
        }
        due
    }

    #[inline]
    pub(super) fn take_outcome(&mut self, key: Key) -> Option<Result<Parcel>> {
        self.slots[key].outcome.take()
    }

    /// Whether the caller's memory may be refilled without changing what this call's handler sees.
    pub(super) fn is_consumed(&self, key: Key) -> bool {
        let slot = &self.slots[key];
        slot.call.copying.is_none() && (!slot.call.in_place || slot.decided)
    }

    /// Whether a call that is not yet sent, or is being streamed, reads any of these addresses.
    pub(super) fn reads(&self, addresses: &Range<usize>) -> bool {
        self.slots.iter().map(|(_, slot)| &slot.call).any(|call| {
            call.message.loan.overlaps(addresses)
                || call
                    .copying
                    .iter()
                    .flatten()
                    .any(|source| overlap(source, addresses))
        })
    }

    pub(super) fn watch(&mut self, key: Key, waker: &Waker) {
        self.watched += usize::from(self.slots[key].waker.replace(waker.clone()).is_none());
    }

    /// The caller has let go of the call, which goes on. Its waker is for the caller to drop.
    #[inline]
    pub(super) fn detach(&mut self, key: Key) -> Option<Waker> {
        let slot = &mut self.slots[key];
        slot.has_handle = false;
        let waker = slot.waker.take();
        self.watched -= usize::from(waker.is_some());
        self.release_if_unclaimed(key);
        self.collect(key);
        waker
    }
}

pub(super) fn signal(links: &[Link<Replica>], channel: ChannelId, signal: Signal, number: u64) {
    if let Some(link) = links.iter().find(|link| link.id() == channel) {
        link.outbound.signal(signal, number);
    }
}
