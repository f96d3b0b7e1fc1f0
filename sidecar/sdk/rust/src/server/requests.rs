//! The state of a replica's requests: which wait, which run, and which replies wait for room.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use memlane_wire::Violation;
use memlane_wire::control::{ChannelId, EndpointId, Handle};
use memlane_wire::frame::{Direction, Signal};
use memlane_wire::limits::CALLS_IN_FLIGHT;

use super::Core;
use super::courier::Parked;
use super::line::{Line, Standing};
use super::meter::{Meter, Receipt};
use super::window::{Answer, Window};
use crate::session::Session;
use crate::telemetry::{Levels, Party, Telemetry, Work};
use crate::transport::{Arena, Ending, Incoming, Link, Lobby, Outbound, Parcel, Role};
use crate::{Deadline, Error, ErrorKind};

/// The replica's state for one channel.
pub(super) struct Caller {
    channel: ChannelId,
    pub(super) arena: Arc<Arena>,
    desk: Option<Arc<Desk>>,
    pub(super) meter: Arc<Meter>,
    pub(super) window: Window,
    pub(super) queue: VecDeque<Parcel>,
    /// The calls that were taken and have no answer yet, and whether each was cancelled.
    pub(super) running: Vec<(u64, bool)>,
    pub(super) parked: Lobby<Parked>,
    pub(super) standing: Standing,
    last_call: u64,
    told_to_drain: bool,
}

impl Caller {
    pub(super) fn new(channel: ChannelId, arena: Arc<Arena>, telemetry: &Arc<Telemetry>) -> Self {
        Self {
            channel,
            arena,
            desk: None,
            meter: Arc::new(Meter::new(telemetry)),
            window: Window::default(),
            queue: VecDeque::new(),
            running: Vec::new(),
            parked: Lobby::default(),
            standing: Standing::default(),
            last_call: 0,
            told_to_drain: false,
        }
    }

    #[inline]
    pub(super) fn load(&self) -> usize {
        self.queue.len() + self.running.len() + self.window.blocked()
    }

    #[inline]
    pub(super) fn finish(&mut self, call: u64) {
        self.running.retain(|(running, _)| *running != call);
    }

    pub(super) fn wants(&self, call: u64) -> bool {
        self.running.contains(&(call, false))
    }

    fn cancel(&mut self, call: u64, outbound: &Outbound) {
        if let Some(request) = self.withdraw(call) {
            self.refuse(request, &crate::transport::cancelled(), outbound);
        } else if self.parked.remove(call).is_some() {
            self.conclude(
                call,
                Answer::Due(Err(crate::transport::cancelled())),
                outbound,
            );
        } else if let Some((_, cancelled)) = self
            .running
            .iter_mut()
            .find(|(running, _)| *running == call)
        {
            *cancelled = true;
        }
    }
}

/// What it takes to answer one client, behind one reference count.
pub(super) struct Desk {
    pub(super) core: Weak<Core>,
    pub(super) outbound: Arc<Outbound>,
    pub(super) meter: Arc<Meter>,
    pub(super) arena: Arc<Arena>,
}

/// A request that a handler will get.
pub(super) struct Taken {
    pub(super) parcel: Parcel,
    /// The earlier results that it takes.
    pub(super) arguments: Vec<Parcel>,
    /// Whether its client is already known not to need the result.
    pub(super) withheld: bool,
    pub(super) desk: Arc<Desk>,
    pub(super) receipt: Receipt,
    /// Whether the replica had no other call at the time.
    pub(super) alone: bool,
}

pub(super) enum Phase {
    Serving,
    /// Finishing what clients have sent, and waiting until then for idle ones to close.
    Draining(Deadline),
    Stopped,
}

pub(super) struct Requests {
    pub(super) core: Weak<Core>,
    session: Arc<Session>,
    endpoint: EndpointId,
    /// The service's full name, once it is registered.
    pub(super) service: String,
    pub(super) registered: bool,
    pub(super) obstacle: Option<Error>,
    pub(super) rejection: Option<Error>,
    pub(super) phase: Phase,
    pub(super) has_courier: bool,
    pub(super) line: Line,
}

impl Requests {
    pub(super) fn new(session: Arc<Session>, endpoint: EndpointId) -> Self {
        Self {
            core: Weak::new(),
            session,
            endpoint,
            service: String::new(),
            registered: false,
            obstacle: None,
            rejection: None,
            phase: Phase::Serving,
            has_courier: false,
            line: Line::default(),
        }
    }

    /// The next request in turn or, for a batch, the next that asks for `operation`.
    #[inline]
    pub(super) fn take(
        &mut self,
        links: &mut [Link<Caller>],
        operation: Option<&str>,
    ) -> Option<Taken> {
        let wanted =
            |parcel: &Parcel| operation.is_none_or(|operation| operation == parcel.operation());
        self.line.next(links, |link, load| {
            let (outbound, caller) = (&link.outbound, &mut link.peer);
            while let Some(parcel) = caller
                .queue
                .iter()
                .position(|parcel| wanted(parcel) && caller.may_start(parcel))
                .and_then(|at| caller.queue.remove(at))
            {
                let call = parcel.call();
                if parcel.deadline().has_passed() {
                    let message = "the call's deadline passed while it waited for a handler; allow a longer timeout, or add threads or replicas";
                    caller.refuse(
                        parcel,
                        &Error::new(ErrorKind::DeadlineExceeded, message),
                        outbound,
                    );
                    continue;
                }
                outbound.own().set_taken(call);
                caller.running.push((call, false));
                let arguments = if parcel.is_plain() {
                    Vec::new()
                } else {
                    caller.window.arguments(&parcel, outbound)
                };
                let withheld = !parcel.is_plain() && caller.window.would_withhold(call);
                let desk = caller.desk.get_or_insert_with(|| {
                    Arc::new(Desk {
                        core: self.core.clone(),
                        outbound: Arc::clone(outbound),
                        meter: Arc::clone(&caller.meter),
                        arena: Arc::clone(&caller.arena),
                    })
                });
                return Some(Taken {
                    receipt: caller.meter.take(&parcel, load),
                    parcel,
                    arguments,
                    withheld,
                    desk: Arc::clone(desk),
                    alone: load <= 1,
                });
            }
            None
        })
    }

    /// Changes the calls of the client on `outbound`, if it is still there.
    #[inline]
    pub(super) fn with_caller<T>(
        &mut self,
        links: &mut [Link<Caller>],
        outbound: &Outbound,
        change: impl FnOnce(&mut Caller) -> T,
    ) -> Option<T> {
        let link = outbound.serial().find(links)?;
        let result = change(&mut link.peer);
        self.line.recount(link);
        Some(result)
    }

    fn count_streamed(&self, request: &Parcel) {
        let work = Work {
            kind: "stream",
            service: &self.service,
            size: Some(request.bytes()),
            ..Work::default()
        };
        (self.session.telemetry().work(&work)).add(1, request.bytes() as u64, Duration::ZERO);
    }

    pub(super) fn report_levels(&self, links: &[Link<Caller>]) {
        let callers = || links.iter().map(|link| &link.peer);
        let blocks = callers().map(|caller| caller.arena.largest_free_block());
        let levels = Levels {
            active: self.line.load(),
            queued: callers().map(|caller| caller.queue.len()).sum(),
            largest_free_block: blocks.max().unwrap_or(0),
        };
        if self.registered {
            (self.session.telemetry()).report(self.endpoint, Party::Server, &self.service, levels);
        }
    }

    /// Whether the replica has stopped, or has drained and now can.
    #[inline]
    pub(super) fn is_finished(&self, links: &[Link<Caller>]) -> bool {
        match self.phase {
            Phase::Serving => false,
            Phase::Draining(grace) => {
                let idle =
                    |link: &Link<Caller>| link.peer.load() == 0 && !link.outbound.is_backlogged();
                links.is_empty() || (links.iter().all(idle) && grace.has_passed())
            }
            Phase::Stopped => true,
        }
    }
}

impl Role for Requests {
    type Peer = Caller;

    const DRAWS_CROWDS: bool = true;

    #[inline]
    fn received(&mut self, link: &mut Link<Caller>, incoming: Incoming) -> Result<(), Violation> {
        let caller = &mut link.peer;
        match incoming {
            Incoming::Message(parcel) if parcel.direction() == Direction::Request => {
                // A call leaves `running` just after its answer, so a client can be ahead of this count.
                if parcel.call() <= caller.last_call || caller.load() >= 2 * CALLS_IN_FLIGHT {
                    return Err(Violation::new(
                        "it reused a call number, or has too many calls in flight",
                    ));
                }
                caller.last_call = parcel.call();
                let bytes = parcel.bytes();
                if parcel.is_plain() {
                    caller.queue.push_back(parcel);
                } else {
                    if parcel.handling().streamed {
                        self.count_streamed(&parcel);
                    }
                    caller.admit(parcel, &link.outbound)?;
                }
                link.pace(bytes);
            }
            Incoming::Signal(Signal::Cancel, call) => caller.cancel(call, &link.outbound),
            Incoming::Signal(Signal::Awaiting, call) => caller.parked.awaiting(call),
            Incoming::Signal(Signal::Fetch, call) => caller.window.fetch(call, &link.outbound),
            Incoming::Signal(Signal::Forget, call) => caller.window.forget(call),
            Incoming::Signal(Signal::Release | Signal::Detach, _) => {}
            _ => {
                return Err(Violation::new(
                    "it sent a frame that only a server may send",
                ));
            }
        }
        Ok(())
    }

    #[inline]
    fn stirred(&mut self, link: &mut Link<Caller>) {
        self.line.recount(link);
        self.line.tell(link);
    }

    fn closed(&mut self, caller: Caller, _: Option<&Outbound>, _: &[Handle], ending: Ending) {
        self.line.leave(&caller);
        caller.arena.close();
        self.session.closed(self.endpoint, caller.channel, &ending);
    }

    #[inline]
    fn settle(&mut self, links: &mut [Link<Caller>]) -> bool {
        self.line.tell_some(links);
        if matches!(self.phase, Phase::Draining(_)) {
            for link in links {
                if !std::mem::replace(&mut link.peer.told_to_drain, true) {
                    link.outbound.signal(Signal::Draining, 0);
                }
            }
        }
        false
    }
}
