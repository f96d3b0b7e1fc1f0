//! How long a client waits for memory: for as long as waiting can help.

use std::time::Duration;

use memlane_wire::control::Shortage;

use super::core::Core;
use crate::transport::{BLOCK, Block, RETRY, Refusal, Room, State, TICK, late_for_room};
use crate::{Deadline, Error, Patience, Result};

/// How long the application's own buffers must fill the quota before that is an error. It lets
/// segments that were merely unused be given back first.
const OWN_FAULT_GRACE: Duration = TICK.saturating_add(Duration::from_millis(50));
/// The least that a sender with no deadline waits for a sidecar that has gone, to outlast an upgrade.
const SIDECAR_GRACE: Duration = Duration::from_secs(60);

/// How long a sender that has somewhere else to go waits for the sidecar to make a segment.
const TRY_TIMEOUT: Duration = Duration::from_secs(3);

impl Core {
    /// Takes a block, waiting for others to make room if they can.
    pub(super) fn reserve(&self, len: usize, patience: Patience<'_>) -> Result<Block> {
        if let Room::Ready(block) = self.arena.reserve(len) {
            return Ok(block);
        }
        let (mut last_refusal, mut give_up) = (None, None);
        let mut next_look = Deadline::now();
        let reserved = self.wait_reviewing(patience, BLOCK, |State { role, links, .. }| {
            let outcome = role
                .refusal(links)
                .map(Err)
                .or_else(|| match self.arena.reserve(len) {
                    Room::Ready(block) => Some(Ok(block)),
                    Room::Growing => None,
                    Room::Refused(refusal) => self
                        .hopeless(len, last_refusal.insert(refusal), &mut give_up)
                        .map(Err),
                });
            if next_look.has_passed() {
                next_look = Deadline::after(RETRY);
            }
            (outcome, next_look)
        })?;
        reserved.unwrap_or_else(|| match (last_refusal, give_up) {
            (Some(refusal), Some(Limit { advice, .. }))
                if matches!(refusal, Refusal::Unavailable(_)) || !advice.is_empty() =>
            {
                Err(refusal.error(len, advice))
            }
            (refusal, _) => Err(late_for_room(len, refusal.as_ref())),
        })
    }

    /// As [`reserve`](Self::reserve), but any refusal is final.
    pub(super) fn try_reserve(&self, len: usize) -> Result<Block> {
        let answer = self.hub.wait(
            Deadline::after(TRY_TIMEOUT),
            BLOCK,
            |State { role, links, .. }| {
                // A forked child has yet to hear from the sidecar, which is no reason to refuse.
                let connecting = !role.registered && role.obstacle.is_none();
                role.refusal(links)
                    .map(Err)
                    .or_else(|| (!connecting).then(|| self.arena.reserve(len).settled(len))?)
            },
        );
        answer.unwrap_or_else(|| Err(late_for_room(len, None)))
    }

    /// The error for a refusal that waiting will not cure. `limit` times one that has to last first.
    fn hopeless(&self, len: usize, refusal: &Refusal, limit: &mut Option<Limit>) -> Option<Error> {
        let (grace, advice) = match refusal {
            _ if refusal.is_final() => (Duration::ZERO, ""),
            Refusal::Unavailable(_) => (self.timeout.max(SIDECAR_GRACE), ""),
            Refusal::NoRoom(no_room)
                if no_room.shortage == Shortage::Quota
                    && no_room.own_fault
                    && !self.session.has_requests_in_flight() =>
            {
                (
                    OWN_FAULT_GRACE,
                    ". This process's own buffers and views are in the way: drop those that it no longer needs",
                )
            }
            Refusal::NoRoom(_) => (Duration::MAX, ""),
        };
        limit.take_if(|limit| limit.grace != grace);
        let limit = limit.get_or_insert_with(|| Limit {
            grace,
            advice,
            until: Deadline::after(grace),
        });
        limit.until.has_passed().then(|| refusal.error(len, advice))
    }
}

/// How long one kind of refusal may last.
struct Limit {
    grace: Duration,
    advice: &'static str,
    until: Deadline,
}
