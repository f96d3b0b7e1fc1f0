//! Whose turn it is, and how much work a replica has, kept up without going through its clients.

use std::collections::VecDeque;

use super::requests::Caller;
use crate::telemetry::now;
use crate::transport::{FEW, LOAD_CEILING, Link, Serial};

/// A crowd is told the load at one client in this many nanoseconds, which is a percent or two of the
/// time. So all hear of a long call at once, and of a stream of short ones in turn.
const NANOS_PER_TELLING: u64 = 2000;
/// How many times over every client can be told at once, after a pause.
const ROUNDS_SAVED: u64 = 4;

/// What the line knows of one client.
#[derive(Default)]
pub(super) struct Standing {
    is_in_line: bool,
    /// Its part of the load.
    counted: usize,
}

#[derive(Default)]
pub(super) struct Line {
    /// Every client that has a request queued, and some that no longer do.
    waiting: VecDeque<Serial>,
    /// Whose turn it was. It goes behind the clients that come before the next turn.
    served: Option<Serial>,
    load: usize,
    /// How many clients may have an outdated load, after `last_told`.
    untold: usize,
    last_told: usize,
    /// The tellings so far have used up the time until this.
    paid_until: u64,
}

impl Line {
    /// The calls that are queued or running.
    #[inline]
    pub(super) fn load(&self) -> usize {
        self.load
    }

    /// Follows any change to the calls of `link`.
    #[inline]
    pub(super) fn recount(&mut self, link: &mut Link<Caller>) {
        let (load, standing) = (link.peer.load(), &mut link.peer.standing);
        self.count(std::mem::replace(&mut standing.counted, load), load);
        if !link.peer.queue.is_empty() && !std::mem::replace(&mut standing.is_in_line, true) {
            self.waiting.push_back(link.outbound.serial());
        }
    }

    pub(super) fn leave(&mut self, caller: &Caller) {
        self.count(caller.standing.counted, 0);
    }

    #[inline]
    fn count(&mut self, before: usize, after: usize) {
        let old_load = self.load;
        self.load = old_load + after - before;
        // Far above the ceiling, no client would hear anything new.
        if before != after && old_load.min(self.load) < 2 * LOAD_CEILING {
            self.untold = usize::MAX;
        }
    }

    /// Offers each client its turn, until `take` yields.
    #[inline]
    pub(super) fn next<T>(
        &mut self,
        links: &mut [Link<Caller>],
        mut take: impl FnMut(&mut Link<Caller>, usize) -> Option<T>,
    ) -> Option<T> {
        if let Some(served) = self.served.take() {
            self.waiting.push_back(served);
        }
        let mut at = 0;
        while let Some(&serial) = self.waiting.get(at) {
            match serial.find(links) {
                Some(link) if !link.peer.queue.is_empty() => {
                    let taken = take(link, self.load);
                    self.recount(link);
                    if taken.is_some() {
                        self.served = self.waiting.remove(at);
                        return taken;
                    }
                    at += 1;
                }
                idle => {
                    if let Some(link) = idle {
                        link.peer.standing.is_in_line = false;
                    }
                    self.waiting.remove(at);
                }
            }
        }
        None
    }

    /// Tells as many clients the load as there is time for. The next tick tells the rest.
    #[inline]
    pub(super) fn tell_some(&mut self, links: &[Link<Caller>]) {
        if self.untold == 0 {
            return;
        }
        if links.len() <= FEW {
            self.untold = 0;
            return links.iter().for_each(|link| self.tell(link));
        }
        self.untold = self.untold.min(links.len());
        let (now, saved) = (now(), ROUNDS_SAVED * NANOS_PER_TELLING * links.len() as u64);
        self.paid_until = self.paid_until.max(now.saturating_sub(saved));
        while self.untold > 0 && self.paid_until < now {
            self.last_told = (self.last_told + 1) % links.len();
            self.tell(&links[self.last_told]);
            self.untold -= 1;
            self.paid_until += NANOS_PER_TELLING;
        }
    }

    /// Tells a client how many calls the others have here.
    #[inline]
    pub(super) fn tell(&self, link: &Link<Caller>) {
        let others = self.load - link.peer.standing.counted;
        (link.outbound.own()).set_load(others.min(LOAD_CEILING) as u64);
    }
}
