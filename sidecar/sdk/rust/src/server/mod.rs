//! The serving side.

mod courier;
mod line;
mod meter;
mod request;
mod requests;
mod window;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use memlane_wire::control::{EndpointId, Purpose};
pub use request::{Request, Responder};
use requests::{Caller, Phase, Requests, Taken};
use window::Answer;

use crate::process::Local;
use crate::session::{Endpoint, Notice, Session, Side, check_service, new_endpoint_id};
use crate::transport::{Arena, BLOCK, Ending, Hub, Link, Opening, Outbound, Packed, State};
use crate::{ConnectOptions, Deadline, Error, ErrorKind, Result};

/// How long a draining replica waits for idle clients to close. One that misses it loses nothing:
/// it sees that its next call was never taken, and sends that elsewhere.
const DRAIN_GRACE: Duration = Duration::from_secs(1);

/// One replica of a service. Clones share it, and any number of threads may receive at once.
/// It stops when the last clone is dropped.
#[derive(Clone)]
pub struct Server(Arc<Local<Arc<Core>>>);

struct Core {
    session: Arc<Session>,
    hub: Arc<Hub<Requests>>,
    endpoint: EndpointId,
    /// The operations that start while their request is being copied.
    streamed: Vec<String>,
}

impl Server {
    /// Registers a replica of `service`, waiting up to ten seconds for the sidecar.
    pub fn bind(service: &str) -> Result<Self> {
        Self::bind_with(service, &ConnectOptions::new())
    }

    /// As [`bind`](Self::bind), with options.
    pub fn bind_with(service: &str, options: &ConnectOptions<'_>) -> Result<Self> {
        options.check()?;
        let service = check_service(service)?;
        let (session, endpoint) = (
            Session::with(&options.absolute_socket())?,
            new_endpoint_id()?,
        );
        let hub = Arc::new(Hub::new(Requests::new(Arc::clone(&session), endpoint))?);
        let core = Arc::new(Core {
            session,
            hub,
            endpoint,
            streamed: options.streaming.clone(),
        });
        core.hub
            .update(|state| state.role.core = Arc::downgrade(&core));
        core.session.register(
            endpoint,
            Side::Replica,
            service,
            Arc::downgrade(&core) as Weak<dyn Endpoint>,
        );

        let registered = options.patience().drive(|until| {
            core.hub.wait(until, BLOCK, |State { role, .. }| {
                let refusal = role
                    .obstacle
                    .as_ref()
                    .filter(|obstacle| obstacle.code != ErrorKind::Unavailable);
                role.registered
                    .then_some(Ok(()))
                    .or_else(|| role.rejection.as_ref().or(refusal).cloned().map(Err))
            })
        })?;
        registered.unwrap_or_else(|| {
            let silent = || {
                Error::new(
                    ErrorKind::Unavailable,
                    "the sidecar has not answered; check `memlane status`",
                )
            };
            Err(core
                .hub
                .peek(|state| state.role.obstacle.clone())
                .unwrap_or_else(silent))
        })?;
        Ok(Self(Arc::new(Local::new(core))))
    }

    /// Waits for a request. `None` once the server has drained or stopped.
    #[inline]
    pub fn receive(&self) -> Option<Request> {
        let core = self.0.get().ok()?;
        loop {
            if let Some(request) = Request::open(core.next(|role, links| role.take(links, None))?) {
                return Some(request);
            }
        }
    }

    /// Waits for a request, and also takes those for the same operation that are already waiting,
    /// up to what `limit` gives for it. `limit` runs under the server's lock, so it must only look
    /// the name up. Empty once the server has drained or stopped.
    pub fn receive_batch(&self, limit: impl Fn(&str) -> usize) -> Vec<Request> {
        let Ok(core) = self.0.get() else {
            return Vec::new();
        };
        let take = |role: &mut Requests, links: &mut [Link<Caller>]| {
            let first = role.take(links, None)?;
            let operation = first.parcel.operation();
            let others: Vec<Taken> = (1..limit(operation))
                .map_while(|_| role.take(links, Some(operation)))
                .collect();
            Some(std::iter::once(first).chain(others))
        };
        while let Some(batch) = core.next(take) {
            let requests: Vec<_> = batch.filter_map(Request::open).collect();
            if !requests.is_empty() {
                return requests;
            }
        }
        Vec::new()
    }

    /// Runs `handler` on `threads` threads, this one included, until the server has drained or
    /// stopped. A handler's panic fails only its own call.
    pub fn serve(&self, threads: usize, handler: impl Fn(Request) + Sync) {
        let work = || {
            while let Some(request) = self.receive() {
                let _ = catch_unwind(AssertUnwindSafe(|| handler(request)));
            }
        };
        std::thread::scope(|scope| {
            (1..threads).for_each(|_| drop(scope.spawn(work)));
            work();
        });
    }

    /// Starts to stop without losing a call: clients turn to other replicas, and what they have
    /// already sent is still received. Call this on SIGTERM.
    pub fn drain(&self) {
        if let Ok(core) = self.0.get() {
            core.session.draining(core.endpoint);
            core.hub.update(|State { role, .. }| {
                if matches!(role.phase, Phase::Serving) {
                    role.phase = Phase::Draining(Deadline::after(DRAIN_GRACE));
                }
            });
        }
    }

    /// Stops now. Calls that a handler has fail with `PeerLost`, and the others go to another replica.
    pub fn stop(&self) {
        if let Ok(core) = self.0.get() {
            core.stop_if(|_| true);
        }
    }

    /// Why the sidecar withdrew this replica, if that is what stopped it.
    pub fn rejection(&self) -> Option<Error> {
        self.0
            .get()
            .ok()?
            .hub
            .peek(|state| state.role.rejection.clone())
    }
}

impl Core {
    /// Waits until `take` yields; `None` once there will be no more requests.
    #[inline]
    fn next<T>(
        &self,
        mut take: impl FnMut(&mut Requests, &mut [Link<Caller>]) -> Option<T>,
    ) -> Option<T> {
        loop {
            let (revision, polling) = (
                self.session.settings_revision(),
                self.session.settings().polling,
            );
            let taken = self.hub.wait(
                Deadline::NEVER,
                polling,
                |State { role, links, .. }| match take(role, links) {
                    Some(taken) => Some(Some(taken)),
                    // An idle server must not go on spinning under a policy that no longer asks for it.
                    None => (role.is_finished(links)
                        || self.session.settings_revision() != revision)
                        .then_some(None),
                },
            )?;
            if taken.is_some() || self.stop_if(|state| state.role.is_finished(&state.links)) {
                return taken;
            }
        }
    }

    /// Closes every channel if `now` says so, under the same lock, so that no call is taken between.
    fn stop_if(&self, now: impl FnOnce(&State<Requests>) -> bool) -> bool {
        let stopped = self.hub.update(|state| {
            let stop = now(state);
            if stop {
                state.role.phase = Phase::Stopped;
                state.end(
                    |_, _| true,
                    &Ending::Closed(Error::new(ErrorKind::Unavailable, "the server has stopped")),
                );
            }
            stop
        });
        if stopped {
            self.session.leave(self.endpoint);
        }
        stopped
    }

    #[inline]
    fn answer(&self, outbound: &Outbound, call: u64, answer: Result<Packed>) {
        match answer {
            Ok(mut reply) => outbound.send(call, &mut reply, false),
            Err(error) => outbound.fail(call, &error),
        }
        self.finish(outbound, call);
    }

    /// As [`answer`](Self::answer), for a call that may be part of a chain.
    fn answer_chained(&self, outbound: &Outbound, call: u64, answer: Answer) {
        let has_news = self.hub.update_quietly(|state| {
            // A call that takes this result may have come while the handler ran.
            let has_read = matches!(answer, Answer::Due(_)) && state.pump_one(outbound.serial());
            let State { role, links, .. } = state;
            let conclude = |caller: &mut Caller| caller.conclude(call, answer, outbound);
            let has_freed = role.with_caller(links, outbound, conclude) == Some(true);
            has_read || has_freed || !matches!(role.phase, Phase::Serving)
        });
        if has_news {
            self.hub.update(|_| ());
        }
    }

    /// Forgets a call that has been answered.
    fn finish(&self, outbound: &Outbound, call: u64) {
        let serving = self.hub.update_quietly(|State { role, links, .. }| {
            role.with_caller(links, outbound, |caller| caller.finish(call));
            matches!(role.phase, Phase::Serving)
        });
        if !serving {
            self.hub.update(|_| ());
        }
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        self.stop_if(|_| true);
    }
}

impl Endpoint for Core {
    fn notice(&self, notice: Notice) {
        if let Notice::Tick(_) | Notice::Trim(_) = notice {
            self.hub.tend();
        }
        self.hub.update(|state| match notice {
            Notice::Registered(service) => {
                (state.role.service, state.role.registered) = (service, true)
            }
            Notice::Obstacle(obstacle) => state.role.obstacle = obstacle,
            Notice::Rejected(error) => {
                (state.role.rejection, state.role.phase) =
                    (Some(error), Phase::Draining(Deadline::now()))
            }
            Notice::Channel(channel, socket, ring)
                if !matches!(state.role.phase, Phase::Stopped) =>
            {
                ring.offer_streaming(&self.streamed);
                let hub = Arc::downgrade(&self.hub);
                let arena = Arena::new(
                    self.session.supplier(Purpose::Replies(channel.id)),
                    move || Hub::wake(&hub),
                );
                let caller = Caller::new(channel.id, arena, self.session.telemetry());
                state.add(Opening::new(
                    *channel,
                    socket,
                    ring,
                    Arc::clone(&self.session) as _,
                    caller,
                ));
            }
            Notice::Revoke(channel, error) => {
                if let Some(link) = state.links.iter().find(|link| link.id() == channel) {
                    link.outbound.farewell(&error);
                }
                state.end(|id, _| id == channel, &Ending::Closed(error))
            }
            Notice::Tick(tidy) => {
                for link in &mut state.links {
                    tidy.apply(&link.peer.arena);
                    link.peer.window.ring(&link.outbound);
                    link.outbound.detach_unused();
                    state.role.line.tell(link);
                }
                state.role.report_levels(&state.links);
            }
            Notice::Trim(channels) => {
                for link in (state.links.iter()).filter(|link| channels.contains(&link.id())) {
                    link.peer.arena.give_back(true);
                    link.outbound.detach_unused();
                }
            }
            Notice::Channel(..) | Notice::Drain(_) | Notice::Barred(_) => {}
        });
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Server")
    }
}
