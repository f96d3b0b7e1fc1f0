//! What the relay must know of the results that a replica keeps for its client.
//!
//! Forwarding happens inside the replica, so a result that the client never fetches is never copied.
//! The relay passes `Fetch` and `Forget` on, but not ahead of a request that they concern.

use std::collections::{BTreeMap, VecDeque};

use memlane::transport::Parcel;
use memlane_wire::Violation;
use memlane_wire::frame::Signal;
use memlane_wire::limits::{CALLS_IN_FLIGHT, WINDOW};

/// A call whose result is kept, until it is both answered and forgotten.
#[derive(Default)]
struct Kept {
    /// The last request that is this call, or takes its result.
    last_use: u64,
    fetched: bool,
    forgotten: bool,
    /// The replica has said `Done`.
    ran: bool,
    answered: bool,
}

#[derive(Default)]
pub(super) struct Window {
    calls: BTreeMap<u64, Kept>,
    /// How many of those the client can still name.
    held: usize,
    /// Signals for the replica, each with the request that has to go first, in order of that.
    signals: VecDeque<(u64, Signal, u64)>,
}

impl Window {
    pub(super) fn request(&mut self, request: &Parcel) -> Result<(), Violation> {
        let (call, handling) = (request.call(), request.handling());
        if handling.streamed {
            return Err(Violation::new(
                "it streamed a request that was not asked for",
            ));
        }
        if handling.keep {
            if self.held > WINDOW || self.signals.len() > 4 * CALLS_IN_FLIGHT {
                return Err(Violation::new("it keeps more results than a window holds"));
            }
            self.held += 1;
            self.calls.insert(call, Kept::default());
        }
        for used in request.arguments().chain([call]) {
            self.calls
                .entry(used)
                .and_modify(|kept| kept.last_use = call);
        }
        Ok(())
    }

    /// Notes the client's `Fetch` or `Forget`. True if that ends the call without a reply.
    pub(super) fn signal(&mut self, signal: Signal, call: u64) -> bool {
        let is_fetch = signal == Signal::Fetch;
        let is_news = |kept: &&mut Kept| !(kept.forgotten || (is_fetch && kept.fetched));
        let Some(kept) = self.calls.get_mut(&call).filter(is_news) else {
            return false;
        };
        (kept.fetched, kept.forgotten) = (kept.fetched || is_fetch, !is_fetch);
        self.held -= usize::from(!is_fetch);
        let at = self
            .signals
            .partition_point(|(after, ..)| *after <= kept.last_use);
        self.signals.insert(at, (kept.last_use, signal, call));
        self.review(call)
    }

    /// Notes the replica's `Done`. True if that ends the call without a reply.
    pub(super) fn done(&mut self, call: u64) -> Result<bool, Violation> {
        let kept = self.calls.get_mut(&call).filter(|kept| !kept.ran);
        kept.ok_or_else(|| Violation::new("it withheld a result that it was not to keep"))?
            .ran = true;
        Ok(self.review(call))
    }

    /// Notes that the client has had the call's reply, or its error.
    pub(super) fn answered(&mut self, call: u64) {
        if let Some(kept) = self.calls.get_mut(&call) {
            kept.answered = true;
            self.review(call);
        }
    }

    /// The next signal that need not wait for `arriving`, the first request that is still to be sent.
    pub(super) fn next_signal(&mut self, arriving: Option<u64>) -> Option<(Signal, u64)> {
        let (after, signal, call) = *self.signals.front()?;
        arriving.is_none_or(|first| after < first).then(|| {
            self.signals.pop_front();
            (signal, call)
        })
    }

    fn review(&mut self, call: u64) -> bool {
        let kept = &self.calls[&call];
        let unfetched = kept.forgotten && kept.ran && !kept.fetched && !kept.answered;
        if unfetched || (kept.forgotten && kept.answered) {
            self.calls.remove(&call);
        }
        unfetched
    }
}
