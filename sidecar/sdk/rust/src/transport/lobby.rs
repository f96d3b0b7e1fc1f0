//! Messages that wait for room, on a server or in the relay.
//!
//! Replies are charged to the client, so a client that collects none can stall them. Only the client
//! knows whether it is about to make room. It is told `Stalled`; if it is blocked on that very call
//! it says `Awaiting`; and the call then fails with `QuotaExceeded` instead of waiting for ever.

use std::collections::VecDeque;
use std::sync::Arc;

use memlane_wire::control::Shortage;
use memlane_wire::frame::Signal;

use super::{Arena, Block, Outbound, Refusal, Room, TICK};
use crate::{Deadline, Error};

struct Waiting<T> {
    call: u64,
    len: usize,
    deadline: Deadline,
    told: bool,
    /// When to stop, once the client has said that it is blocked on this call.
    give_up: Deadline,
    item: T,
}

/// Messages in order of arrival.
pub struct Lobby<T> {
    waiting: VecDeque<Waiting<T>>,
    /// Why the first one is waiting, as last heard.
    refusal: Option<Refusal>,
}

impl<T> Default for Lobby<T> {
    fn default() -> Self {
        Self {
            waiting: VecDeque::new(),
            refusal: None,
        }
    }
}

impl<T> Lobby<T> {
    /// Whether nothing waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Adds `item`, which needs a block of `len` bytes by `deadline`.
    pub fn push(&mut self, call: u64, len: usize, deadline: Deadline, item: T) {
        self.waiting.push_back(Waiting {
            call,
            len,
            deadline,
            told: false,
            give_up: Deadline::NEVER,
            item,
        });
    }

    /// The room that everything here needs.
    pub fn bytes(&self) -> usize {
        self.waiting.iter().map(|waiting| waiting.len).sum()
    }

    /// Notes that the client is blocked on `call`. Two ticks let segments that are merely idle, in
    /// any process, be given back first.
    pub fn awaiting(&mut self, call: u64) {
        if let Some(waiting) = self.waiting.iter_mut().find(|waiting| waiting.call == call) {
            waiting.give_up = waiting.give_up.min(Deadline::after(2 * TICK));
        }
    }

    /// Takes out the item of `call`.
    pub fn remove(&mut self, call: u64) -> Option<T> {
        let at = self
            .waiting
            .iter()
            .position(|waiting| waiting.call == call)?;
        self.waiting.remove(at).map(|waiting| waiting.item)
    }

    /// The next item that has its block, or never will. `client` is told of replies that stall.
    ///
    /// Only the first item may take room, lest a later one starve it; unless the client is blocked
    /// on a later one.
    pub fn next(
        &mut self,
        arena: &Arc<Arena>,
        client: Option<&Outbound>,
    ) -> Option<(T, Result<Block, Error>)> {
        for at in 0..self.waiting.len() {
            let waiting = &mut self.waiting[at];
            let tried = at == 0 || waiting.give_up != Deadline::NEVER;
            let outcome = match tried.then(|| arena.reserve(waiting.len)) {
                Some(Room::Ready(block)) => Some(Ok(block)),
                Some(Room::Refused(refusal)) => {
                    let hopeless = waiting.hopeless(&refusal);
                    self.refusal = Some(refusal);
                    hopeless.map(Err)
                }
                Some(Room::Growing) | None => None,
            };
            if let Some(outcome) =
                outcome.or_else(|| waiting.expired(self.refusal.as_ref()).map(Err))
            {
                self.refusal = None;
                return self
                    .waiting
                    .remove(at)
                    .map(|waiting| (waiting.item, outcome));
            }
            if let (Some(client), Some(Refusal::NoRoom(no_room))) = (client, &self.refusal)
                && no_room.shortage == Shortage::Quota
                && !std::mem::replace(&mut waiting.told, true)
            {
                client.signal(Signal::Stalled, waiting.call);
            }
        }
        None
    }
}

impl<T> Waiting<T> {
    fn hopeless(&self, refusal: &Refusal) -> Option<Error> {
        let Refusal::NoRoom(no_room) = refusal else {
            return None;
        };
        let advice = match no_room.shortage {
            Shortage::TooLarge => "",
            Shortage::Quota if self.give_up.has_passed() => {
                ". The caller's own views and uncollected results are in the way: drop them, or make fewer calls at once"
            }
            _ => return None,
        };
        Some(refusal.error(self.len, advice))
    }

    fn expired(&self, refusal: Option<&Refusal>) -> Option<Error> {
        self.deadline
            .has_passed()
            .then(|| super::late_for_room(self.len, refusal))
    }
}
