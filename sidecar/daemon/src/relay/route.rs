//! The calls of one isolated channel. Each gets exactly one answer, whichever peer goes first.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use memlane::transport::{Incoming, Outbound, Parcel, cancelled};
use memlane::{Error, ErrorKind};
use memlane_wire::Violation;
use memlane_wire::frame::{Direction, EVERY_CALL, Signal};
use memlane_wire::limits::CALLS_IN_FLIGHT;

use super::flow::{Flow, Snapshot};
use super::window::Window;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Arriving,
    /// Its caller gave up before the replica had it.
    Cancelled,
    Forwarded,
    Returning,
}

/// One of the route's two channels.
#[derive(Default)]
pub(super) enum Leg {
    #[default]
    Opening,
    Open(Arc<Outbound>),
    Gone,
}

impl Leg {
    pub(super) fn outbound(&self) -> Option<&Outbound> {
        if let Self::Open(outbound) = self {
            Some(outbound)
        } else {
            None
        }
    }

    pub(super) fn is_gone(&self) -> bool {
        matches!(self, Self::Gone)
    }

    fn signal(&self, signal: Signal, number: u64) {
        self.outbound()
            .inspect(|outbound| outbound.signal(signal, number));
    }

    /// As [`signal`](Self::signal), but it waits for the end of the route's next `forward`.
    fn enqueue(&self, signal: Signal, number: u64) {
        self.outbound()
            .inspect(|outbound| outbound.enqueue(signal, number));
    }
}

pub(super) struct Route {
    pub(super) client: Leg,
    pub(super) server: Leg,
    pub(super) requests: Flow,
    pub(super) replies: Flow,
    /// What either peer did wrong.
    pub(super) violation: Option<String>,
    /// The error of the calls that the replica has started, should it go.
    lost: Error,
    calls: BTreeMap<u64, Progress>,
    last_call: u64,
    /// Calls not yet forwarded, which go in order.
    arriving: VecDeque<u64>,
    /// Requests that the replica has not started. While the relay holds them, the client still has
    /// their payloads, and can send them elsewhere.
    untaken: VecDeque<Parcel>,
    /// The replica is draining, and the client has yet to hear.
    announce_drain: bool,
    /// Whether the client has yet to be woken for a `Done`.
    announce_done: bool,
    window: Window,
}

impl Route {
    pub(super) fn new(replica: String, requests: Flow, replies: Flow) -> Self {
        let message = format!(
            "{replica} went away before answering; the call may have run, so repeat it only if that is safe"
        );
        Self {
            client: Leg::Opening,
            server: Leg::Opening,
            requests,
            replies,
            violation: None,
            lost: Error::new(ErrorKind::PeerLost, message),
            calls: BTreeMap::new(),
            last_call: 0,
            arriving: VecDeque::new(),
            untaken: VecDeque::new(),
            announce_drain: false,
            announce_done: false,
            window: Window::default(),
        }
    }

    pub(super) fn needs_watching(&self) -> bool {
        !(self.untaken.is_empty()
            && self.requests.lobby.is_empty()
            && self.replies.lobby.is_empty())
    }

    /// Whether the replica has nothing to do but this route's one call.
    pub(super) fn is_alone(&self) -> bool {
        self.calls.len() <= 1
            && self
                .server
                .outbound()
                .is_none_or(|server| server.peer().load() == 0)
    }

    /// Whether the replica has gone, and the client has everything that it left.
    pub(super) fn is_spent(&self) -> bool {
        self.server.is_gone()
            && self.replies.is_empty()
            && !self.client.outbound().is_some_and(Outbound::is_backlogged)
    }

    pub(super) fn heard_client(&mut self, incoming: Incoming) -> Result<(), Violation> {
        match incoming {
            Incoming::Message(parcel) if parcel.direction() == Direction::Request => {
                let call = parcel.call();
                if call <= self.last_call || self.calls.len() >= CALLS_IN_FLIGHT {
                    return Err(Violation::new(
                        "it reused a call number, or has too many calls in flight",
                    ));
                }
                self.last_call = call;
                self.window.request(&parcel)?;
                if self.server.is_gone() {
                    self.client.signal(Signal::Declined, call);
                } else {
                    self.calls.insert(call, Progress::Arriving);
                    self.arriving.push_back(call);
                    self.requests.accept(parcel, self.server.outbound());
                }
            }
            Incoming::Signal(Signal::Cancel, call) => self.cancel(call),
            Incoming::Signal(signal @ (Signal::Fetch | Signal::Forget), call) => {
                if self.window.signal(signal, call) {
                    self.end_unfetched(call);
                }
            }
            Incoming::Signal(Signal::Awaiting, call) => match self.calls.get(&call) {
                Some(Progress::Forwarded) => self.server.signal(Signal::Awaiting, call),
                _ => self.replies.lobby.awaiting(call),
            },
            Incoming::Signal(Signal::Release | Signal::Detach, _) => {}
            _ => {
                return Err(Violation::new(
                    "it sent a frame that only a server may send",
                ));
            }
        }
        Ok(())
    }

    fn cancel(&mut self, call: u64) {
        let flow = match self.calls.get_mut(&call) {
            Some(progress @ Progress::Arriving) => {
                *progress = Progress::Cancelled;
                &mut self.requests
            }
            Some(Progress::Returning) => &mut self.replies,
            Some(Progress::Forwarded) => return self.server.signal(Signal::Cancel, call),
            Some(Progress::Cancelled) | None => return,
        };
        if flow.lobby.remove(call).is_some() {
            flow.finished.insert(call, Err(cancelled()));
        }
    }

    pub(super) fn heard_server(&mut self, incoming: Incoming) -> Result<(), Violation> {
        match incoming {
            Incoming::Message(parcel) if parcel.direction() == Direction::Reply => {
                self.answered(parcel.call())?;
                self.replies.accept(parcel, None);
            }
            Incoming::Failure(EVERY_CALL, error) => self.lost = error,
            Incoming::Failure(call, error) => {
                self.answered(call)?;
                self.replies.finished.insert(call, Err(error));
            }
            Incoming::Signal(Signal::Stalled, call)
                if self.calls.get(&call) == Some(&Progress::Forwarded) =>
            {
                self.client.signal(Signal::Stalled, call);
            }
            Incoming::Signal(Signal::Done, call)
                if self.calls.get(&call) == Some(&Progress::Forwarded) =>
            {
                if self.window.done(call)? {
                    self.end_unfetched(call);
                }
                self.untaken.retain(|request| request.call() != call);
                self.client.enqueue(Signal::Done, call);
                self.announce_done = true;
            }
            Incoming::Signal(Signal::Draining, _) => self.announce_drain = true,
            Incoming::Signal(Signal::Release | Signal::Detach, _) => {}
            _ => return Err(Violation::new("it sent a frame that a server may not send")),
        }
        Ok(())
    }

    /// Ends a call that has run, and whose result nobody wants.
    fn end_unfetched(&mut self, call: u64) {
        if self.calls.get(&call) == Some(&Progress::Forwarded) {
            self.calls.remove(&call);
        }
    }

    fn answered(&mut self, call: u64) -> Result<(), Violation> {
        let progress = self
            .calls
            .get_mut(&call)
            .filter(|progress| **progress == Progress::Forwarded);
        *progress.ok_or_else(|| Violation::new("it answered a call that was not open"))? =
            Progress::Returning;
        self.untaken.retain(|request| request.call() != call);
        Ok(())
    }

    pub(super) fn pass_on_load(&self) {
        if let (Some(client), Some(server)) = (self.client.outbound(), self.server.outbound()) {
            client.own().set_load(server.peer().load());
        }
    }

    /// Passes on everything that is ready.
    pub(super) fn forward(&mut self) {
        let Some(client) = self.client.outbound() else {
            return;
        };
        if std::mem::take(&mut self.announce_drain) {
            client.signal(Signal::Draining, 0);
        }
        if let Some(server) = self.server.outbound() {
            self.pass_on_load();
            // What came together goes on together, so that the replica sees a chain whole.
            let mut has_sent = false;
            loop {
                let first = self.arriving.front().copied();
                while let Some((signal, call)) = self.window.next_signal(first) {
                    server.enqueue(signal, call);
                    has_sent = true;
                }
                let Some((call, outcome)) =
                    first.and_then(|call| self.requests.finished.remove_entry(&call))
                else {
                    break;
                };
                self.arriving.pop_front();
                let wanted = self.calls.remove(&call) == Some(Progress::Arriving);
                match outcome.and_then(|snapshot| wanted.then_some(snapshot).ok_or_else(cancelled))
                {
                    Ok(Snapshot { source, mut copy }) => {
                        // Should the sidecar die now, the client must assume that the call ran.
                        client.own().set_taken(call);
                        server.send(call, &mut copy, true);
                        has_sent = true;
                        self.calls.insert(call, Progress::Forwarded);
                        self.untaken.extend((source.parts() > 1).then_some(source));
                    }
                    Err(error) => {
                        self.window.answered(call);
                        client.fail(call, &error);
                    }
                }
            }
            if has_sent {
                server.flush();
            }
            let taken = server.peer().taken();
            self.untaken.retain(|request| request.call() > taken);
        }
        while let Some((call, outcome)) = self.replies.finished.pop_first() {
            self.calls.remove(&call);
            self.window.answered(call);
            // The source goes first, so that the replica's next reply finds its block free.
            match outcome.map(|snapshot| snapshot.copy) {
                Ok(mut copy) => client.send(call, &mut copy, false),
                Err(error) => client.fail(call, &error),
            }
        }
        if std::mem::take(&mut self.announce_done) {
            client.flush();
        }
    }

    /// The replica has gone, having started no call after `taken`.
    pub(super) fn lose_server(&mut self, taken: u64) {
        self.server = Leg::Gone;
        for (call, progress) in std::mem::take(&mut self.calls) {
            match progress {
                Progress::Returning => drop(self.calls.insert(call, progress)),
                Progress::Forwarded if call <= taken => {
                    drop(self.replies.finished.insert(call, Err(self.lost.clone())))
                }
                _ => self.client.signal(Signal::Declined, call),
            }
        }
        // Only now, after `Declined`, may the client be told that the payloads are released.
        self.arriving.clear();
        self.untaken.clear();
        self.requests.lobby = memlane::transport::Lobby::default();
        self.requests.finished.clear();
        self.requests.arena.close();
    }
}
