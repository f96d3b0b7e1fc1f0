//! One client's chained calls: the results that are kept for it, and the requests that wait for them.
//!
//! The client decides what the window holds, and this end enforces its bound. A result that a later
//! call has named is withheld until the client fetches it, and is never sent if it is forgotten first.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use memlane_wire::Violation;
use memlane_wire::frame::Signal;
use memlane_wire::limits::WINDOW;

use super::requests::Caller;
use crate::transport::{Outbound, Packed, Parcel};
use crate::{Deadline, Delivery, Error, ErrorKind, Result};

/// While a client has more calls to run, `Done` wakes it at most this often.
const QUIET: Duration = Duration::from_micros(500);

/// How a call that may be part of a chain has ended.
pub(super) enum Answer {
    /// With this, which its client has yet to be told.
    Due(Result<Packed>),
    /// With this reply, which has gone already.
    Sent(Packed),
}

#[derive(Default)]
enum Outcome {
    #[default]
    Unknown,
    Ready(Box<Kept>),
    Failed,
}

struct Kept {
    reply: Packed,
    /// Whether the handler had let go of the reply's memory.
    frozen: bool,
    /// Whether the client has been told `Done`, and not been sent the reply.
    withheld: bool,
    /// The reply as a handler receives it, once one has.
    parcel: Option<Parcel>,
}

impl Kept {
    fn send(&mut self, call: u64, outbound: &Outbound) {
        let blocks = self.reply.loan.blocks.clone();
        outbound.send(call, &mut self.reply, false);
        (self.reply.loan.blocks, self.withheld) = (blocks, false);
    }
}

#[derive(Default)]
struct Entry {
    outcome: Outcome,
    forgotten: bool,
    fetched: bool,
    named: bool,
    /// The requests that take it and have not started, once for each time that they name it.
    users: Vec<u64>,
}

impl Entry {
    fn withholds(&self) -> bool {
        !self.fetched && (self.named || self.forgotten)
    }
}

#[derive(Default)]
pub(super) struct Window {
    entries: BTreeMap<u64, Entry>,
    /// How many entries the client can still name.
    held: usize,
    /// Requests, and how many of their arguments are still to come.
    blocked: BTreeMap<u64, (Parcel, usize)>,
    quiet_until: Option<Deadline>,
    /// Whether the client may be asleep in front of a `Done`.
    owes_doorbell: bool,
}

impl Window {
    #[inline]
    pub(super) fn blocked(&self) -> usize {
        self.blocked.len()
    }

    /// Whether the result of `call` would be withheld, as things stand.
    pub(super) fn would_withhold(&self, call: u64) -> bool {
        self.entries.get(&call).is_some_and(Entry::withholds)
    }

    /// The results that `request` takes, now that it starts.
    pub(super) fn arguments(&mut self, request: &Parcel, outbound: &Arc<Outbound>) -> Vec<Parcel> {
        let results = request.arguments().filter_map(|call| {
            let Outcome::Ready(kept) = &mut self.entries.get_mut(&call)?.outcome else {
                return None;
            };
            let own = || Parcel::own(&kept.reply, kept.frozen, outbound);
            Some(kept.parcel.get_or_insert_with(own).clone())
        });
        let results = results.collect();
        self.leave(request);
        results
    }

    pub(super) fn fetch(&mut self, call: u64, outbound: &Outbound) {
        if let Some(entry) = self.entries.get_mut(&call).filter(|entry| !entry.forgotten) {
            entry.fetched = true;
            match &mut entry.outcome {
                Outcome::Ready(kept) if kept.withheld => kept.send(call, outbound),
                _ => {}
            }
        }
    }

    pub(super) fn forget(&mut self, call: u64) {
        if let Some(entry) = self.entries.get_mut(&call) {
            self.held -= usize::from(!std::mem::replace(&mut entry.forgotten, true));
            self.collect(call);
        }
    }

    /// Wakes the client if it has yet to hear of a `Done`.
    pub(super) fn ring(&mut self, outbound: &Outbound) {
        if std::mem::take(&mut self.owes_doorbell) {
            outbound.flush();
        }
    }

    /// `request` no longer needs its arguments.
    fn leave(&mut self, request: &Parcel) {
        for call in request.arguments() {
            if let Some(entry) = self.entries.get_mut(&call) {
                entry.users.retain(|user| *user != request.call());
                self.collect(call);
            }
        }
    }

    fn collect(&mut self, call: u64) {
        let unused = |entry: &Entry| {
            entry.forgotten && entry.users.is_empty() && !matches!(entry.outcome, Outcome::Unknown)
        };
        if self.entries.get(&call).is_some_and(unused) {
            self.entries.remove(&call);
        }
    }
}

impl Caller {
    /// Queues a request that is not plain, or sets it aside until its arguments are ready.
    pub(super) fn admit(&mut self, request: Parcel, outbound: &Outbound) -> Result<(), Violation> {
        let is_offered =
            || outbound.streams(request.operation().as_bytes()) && request.can_stream();
        if outbound.info().delivery == Delivery::Remote
            || (request.handling().streamed && !(is_offered() && request.mark().is_some()))
        {
            return Err(Violation::new(
                "it asked for handling that this channel does not offer",
            ));
        }
        let (window, call) = (&mut self.window, request.call());
        let has_lost = request.arguments().any(|named| {
            let entry = window.entries.get(&named);
            entry.is_none_or(|entry| entry.forgotten || matches!(entry.outcome, Outcome::Failed))
        });
        if request.handling().keep {
            // A call may name the result that it is about to evict.
            if window.held > WINDOW {
                return Err(Violation::new("it keeps more results than a window holds"));
            }
            window.held += 1;
            window.entries.insert(call, Entry::default());
        }
        if has_lost {
            self.refuse(request, &lost_argument(), outbound);
            return Ok(());
        }
        let mut missing = 0;
        for named in request.arguments() {
            let entry = window.entries.entry(named).or_default();
            entry.named = true;
            entry.users.push(call);
            missing += usize::from(matches!(entry.outcome, Outcome::Unknown));
        }
        if missing == 0 {
            self.queue.push_back(request);
        } else {
            window.blocked.insert(call, (request, missing));
        }
        Ok(())
    }

    /// Whether `request`, from the queue, may start now.
    #[inline]
    pub(super) fn may_start(&self, request: &Parcel) -> bool {
        !request.handling().in_order
            || (self.running.is_empty()
                && self.queue.front().is_some_and(|first| first.is(request)))
    }

    /// Takes a request that has not started out of the queue or the window.
    pub(super) fn withdraw(&mut self, call: u64) -> Option<Parcel> {
        let queued = self.queue.iter().position(|parcel| parcel.call() == call);
        match queued {
            Some(at) => self.queue.remove(at),
            None => self
                .window
                .blocked
                .remove(&call)
                .map(|(request, _)| request),
        }
    }

    /// Fails a request that will never start.
    pub(super) fn refuse(&mut self, request: Parcel, error: &Error, outbound: &Outbound) {
        let call = request.call();
        self.meter.count_dropped(&request, error.code);
        self.window.leave(&request);
        drop(request);
        self.fail(call, error, outbound);
    }

    /// Fails `call`, and every request that depends on it. Their client knows the first error.
    pub(super) fn fail(&mut self, call: u64, error: &Error, outbound: &Outbound) {
        outbound.fail(call, error);
        let window = &mut self.window;
        let mut failed = vec![call];
        while let Some(call) = failed.pop() {
            let Some(entry) = window.entries.get_mut(&call) else {
                continue;
            };
            entry.outcome = Outcome::Failed;
            for user in std::mem::take(&mut entry.users) {
                if let Some((request, _)) = window.blocked.remove(&user) {
                    self.meter.count_dropped(&request, error.code);
                    window.leave(&request);
                    drop(request);
                    outbound.fail(user, &lost_argument());
                    failed.push(user);
                }
            }
            window.collect(call);
        }
    }

    /// Answers a call that has run. True if that may let a request start.
    pub(super) fn conclude(&mut self, call: u64, answer: Answer, outbound: &Outbound) -> bool {
        let queued = self.queue.len();
        self.finish(call);
        match answer {
            Answer::Sent(reply) => self.keep(call, reply, true, outbound),
            Answer::Due(Ok(reply)) => self.keep(call, reply, false, outbound),
            Answer::Due(Err(error)) => self.fail(call, &error, outbound),
        }
        let window = &mut self.window;
        if window.owes_doorbell {
            let now = Deadline::now();
            if self.queue.is_empty() || window.quiet_until.is_none_or(|until| until <= now) {
                window.quiet_until = Some(now.plus(QUIET));
                window.ring(outbound);
            }
        }
        self.queue.len() > queued
            || self
                .queue
                .front()
                .is_some_and(|next| next.handling().in_order)
    }

    fn keep(&mut self, call: u64, mut reply: Packed, sent: bool, outbound: &Outbound) {
        let window = &mut self.window;
        let Some(entry) = window.entries.get_mut(&call) else {
            if !sent {
                outbound.send(call, &mut reply, false);
            }
            return;
        };
        let blocks = &reply.loan.blocks;
        let mut kept = Kept {
            frozen: blocks.iter().all(|block| Arc::strong_count(block) == 1),
            withheld: !sent && entry.withholds(),
            reply,
            parcel: None,
        };
        if kept.withheld {
            outbound.whisper(Signal::Done, call);
            window.owes_doorbell = true;
        } else if !sent {
            kept.send(call, outbound);
        }
        entry.outcome = Outcome::Ready(Box::new(kept));
        for user in &entry.users {
            let is_ready = window.blocked.get_mut(user).is_some_and(|(_, missing)| {
                *missing -= 1;
                *missing == 0
            });
            if let Some((request, _)) = is_ready.then(|| window.blocked.remove(user)).flatten() {
                // The oldest goes first, which frees results soonest.
                let at = self.queue.partition_point(|queued| queued.call() < *user);
                self.queue.insert(at, request);
            }
        }
        window.collect(call);
    }
}

fn lost_argument() -> Error {
    Error::new(
        ErrorKind::InvalidPayload,
        "the call takes the result of one that failed; see that call's error",
    )
}
