//! One process's incarnation of a client: its hub, its arena, and the ways to wait on them.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use memlane_engine::{Op, Polling};
use memlane_wire::control::{EndpointId, Purpose};
use memlane_wire::frame::Direction;
use memlane_wire::tally::Row;

use super::calls::{Calls, Key, NewCall};
use super::handover::Aside;
use super::meter::Meter;
use super::routing::Replica;
use super::watcher::Watcher;
use crate::pack::{self, Heading, Plan, Short};
use crate::session::{Endpoint, Notice, Session, Side, new_endpoint_id};
use crate::settings::{Mode, Settings};
use crate::telemetry::Sampler;
use crate::transport::{Arena, BLOCK, Ending, Hub, Opening, State};
use crate::{CallOptions, Chaining, Deadline, Error, ErrorKind, Patience, Payload, Result};

/// What it takes to make a core, in this process or a forked one.
pub(super) struct Address {
    pub(super) service: String,
    pub(super) socket: PathBuf,
    pub(super) timeout: Duration,
    pub(super) chaining: Chaining,
}

pub(super) struct Core {
    pub(super) session: Arc<Session>,
    pub(super) hub: Arc<Hub<Calls>>,
    pub(super) arena: Arc<Arena>,
    pub(super) watcher: Watcher,
    pub(super) timeout: Duration,
    sampler: Sampler,
    /// Counts the calls of `map`.
    pub(super) mapped: OnceLock<Option<Row>>,
    pub(super) aside: OnceLock<Arc<Aside>>,
    endpoint: EndpointId,
}

/// A request, and the copies that must run before it is sent.
pub(super) struct Prepared {
    pub(super) call: NewCall,
    /// Whether the message has a progress mark, and can be sent before its copies end.
    pub(super) streams: bool,
    /// The operations, and how many bytes they span.
    pub(super) copies: Option<(Vec<Op>, usize)>,
}

impl Core {
    pub(super) fn open(address: &Address) -> Result<Arc<Self>> {
        Self::open_in(Session::with(&address.socket)?, address)
    }

    pub(super) fn open_in(session: Arc<Session>, address: &Address) -> Result<Arc<Self>> {
        let endpoint = new_endpoint_id()?;
        let waiters = Arc::new(OnceLock::<Weak<Hub<Calls>>>::new());
        let wake = {
            let waiters = Arc::clone(&waiters);
            move || waiters.get().into_iter().for_each(Hub::wake)
        };
        let arena = Arena::new(session.supplier(Purpose::Requests(endpoint)), wake);
        let calls = Calls::new(
            Arc::clone(&session),
            endpoint,
            Arc::clone(&arena),
            &address.service,
            address.timeout,
        );
        let hub = Arc::new(Hub::new(calls)?);
        waiters.get_or_init(|| Arc::downgrade(&hub));
        let core = Arc::new(Self {
            session,
            hub,
            arena,
            watcher: Watcher::default(),
            sampler: Sampler::default(),
            mapped: OnceLock::new(),
            aside: OnceLock::new(),
            endpoint,
            timeout: address.timeout,
        });
        core.hub.update_quietly(|State { role, .. }| {
            (role.chains.options, role.chains.core) = (address.chaining, Arc::downgrade(&core));
        });
        core.session.register(
            endpoint,
            Side::Client,
            &address.service,
            Arc::downgrade(&core) as Weak<dyn Endpoint>,
        );
        Ok(core)
    }

    pub(super) fn wait_for_replica(&self, patience: Patience<'_>) -> Result<()> {
        let found = patience.drive(|until| {
            self.hub.wait(until, BLOCK, |State { role, links, .. }| {
                match role.refusal(links) {
                    Some(refusal) => Some(Err(refusal)),
                    None => links
                        .iter()
                        .any(|link| !link.peer.is_draining())
                        .then_some(Ok(())),
                }
            })
        })?;
        found.unwrap_or_else(|| Err(self.hub.peek(|state| state.role.unavailable())))
    }

    /// Starts a call by the short way, if it qualifies.
    #[inline]
    pub(super) fn start_short(
        &self,
        operation: &str,
        payload: &Payload<'_>,
        options: &CallOptions<'_>,
        mode: Mode,
    ) -> Option<Key> {
        if options.has_metadata() || operation.is_empty() {
            return None;
        }
        let deadline = options.patience.deadline;
        let heading = Heading {
            direction: Direction::Request,
            deadline,
            operation,
            metadata: &[],
            overrides: 0,
        };
        let mut short = Short::new(payload, &self.arena, heading)?;
        self.hub.update_quietly(|state| {
            state
                .role
                .send_short(&mut state.links, &mut short, deadline, &self.sampler, mode)
        })
    }

    /// Starts a call, with this thread taking part in its copy.
    #[inline(never)]
    pub(super) fn start_sync(
        self: &Arc<Self>,
        operation: &str,
        payload: &Payload<'_>,
        options: &CallOptions<'_>,
    ) -> Result<Key> {
        let prepared = self.prepare(operation, payload, options, Mode::Sync)?;
        let settings = self.session.settings().overridden(options.overrides());
        if let (true, Some((_, len))) = (prepared.streams, &prepared.copies) {
            let copy_options = settings.copy_options(self.session.engine(), *len, true);
            return self.stream_now(prepared, payload, copy_options, options.patience.deadline);
        }
        // SAFETY: the payload is borrowed until this returns.
        let call = unsafe { self.copy_now(prepared, &settings, true)? };
        self.start(call, options.patience.deadline)
    }

    /// Encodes a request, and reserves its memory.
    #[inline]
    pub(super) fn prepare(
        self: &Arc<Self>,
        operation: &str,
        payload: &Payload<'_>,
        options: &CallOptions<'_>,
        mode: Mode,
    ) -> Result<Prepared> {
        let mut prepared = self
            .try_prepare(operation, payload, options)
            .inspect_err(|error| self.count_refused(operation, mode, error))?;
        prepared.call.meter.set_mode(mode);
        prepared.call.keep = mode != Mode::Sync;
        Ok(prepared)
    }

    #[inline]
    fn try_prepare(
        self: &Arc<Self>,
        operation: &str,
        payload: &Payload<'_>,
        options: &CallOptions<'_>,
    ) -> Result<Prepared> {
        pack::check_operation(operation)?;
        let metadata = options.encoded_metadata()?;
        let heading = Heading {
            direction: Direction::Request,
            deadline: options.patience.deadline,
            operation,
            metadata: &metadata,
            overrides: options.overrides(),
        };
        let mut plan = Plan::new(payload, &self.arena)?;
        let mut arguments = Vec::new();
        for pending in &plan.arguments {
            arguments.push(self.argument(pending)?);
        }
        let streams = arguments.is_empty()
            && self.would_stream(operation, plan.draft.packed_len())
            && plan.draft.add_mark();
        let in_place = plan.draft.has_in_place();
        let meter = Meter::start(self.session.telemetry(), &self.sampler, plan.draft.bytes());
        let (mut message, copies) = match plan.draft.block_len() {
            None => (plan.pack_inline(heading, self.session.engine())?, None),
            Some(len) => {
                let block = self.reserve(len, options.patience)?;
                let copies = (plan.copies(block.start()), plan.draft.packed_len());
                (plan.draft.seal(heading, Some(block)), Some(copies))
            }
        };
        if !message.loan.blocks.is_empty() {
            message.loan.in_flight = Some(self.session.in_flight_token());
        }
        let call = NewCall {
            message,
            in_place,
            meter,
            arguments,
            ..NewCall::default()
        };
        Ok(Prepared {
            call,
            streams,
            copies,
        })
    }

    /// Runs a request's copies, if it has any, with this thread taking part.
    ///
    /// # Safety
    /// The payload that it was prepared from is still alive.
    #[inline]
    pub(super) unsafe fn copy_now(
        &self,
        prepared: Prepared,
        settings: &Settings,
        read_next: bool,
    ) -> Result<NewCall> {
        let Prepared {
            mut call, copies, ..
        } = prepared;
        if let Some((ops, len)) = copies {
            let engine = self.session.engine();
            // SAFETY: the operations read the caller's live payload and write the message's block.
            call.message = unsafe {
                pack::fill(
                    call.message,
                    &ops,
                    engine,
                    &settings.copy_options(engine, len, read_next),
                )?
            };
        }
        Ok(call)
    }

    /// Queues a call, and sends it if it is ready.
    #[inline]
    pub(super) fn start(&self, call: NewCall, deadline: Deadline) -> Result<Key> {
        self.hub.update_quietly(|state| match &state.role.ended {
            Some(error) => Err(error.clone()),
            None if state.role.is_any_spent(&call.arguments) => Err(super::call::spent()),
            None => Ok(state.role.add(call, deadline)),
        })
    }

    /// Waits until `ready` yields, failing call `key` on the way if its own time runs out.
    #[inline]
    pub(super) fn wait_on<T>(
        &self,
        key: Key,
        patience: Patience<'_>,
        polling: Polling,
        mut ready: impl FnMut(&mut Calls) -> Option<T>,
    ) -> Result<Option<T>> {
        self.wait_reviewing(patience, polling, |State { role, links, .. }| {
            role.want(key, links);
            let due = role.review(key, true, links);
            (ready(role), due)
        })
    }

    /// Waits until `look` yields. It also says when it must next run, even if nothing happens.
    #[inline]
    pub(super) fn wait_reviewing<T>(
        &self,
        patience: Patience<'_>,
        polling: Polling,
        mut look: impl FnMut(&mut State<Calls>) -> (Option<T>, Deadline),
    ) -> Result<Option<T>> {
        patience.drive(|slice| {
            let mut until = slice;
            loop {
                let seen = self.hub.wait(until, polling, |state| match look(state) {
                    (Some(value), _) => Some(Ok(value)),
                    (None, due) => (due < until).then_some(Err(due)),
                });
                until = match seen {
                    Some(Ok(value)) => return Some(value),
                    Some(Err(sooner)) => sooner,
                    None if until == slice => return None,
                    None => slice,
                };
            }
        })
    }

    pub(super) fn close(&self) {
        let error = closed();
        self.hub.update(|state| {
            // Answers that have already arrived can still be collected.
            state.pump();
            state.role.ended.get_or_insert_with(|| error.clone());
            state.role.give_up_all(&error, &state.links);
            state.end(|_, _| true, &Ending::Closed(error.clone()));
        });
        self.arena.close();
        self.session.leave(self.endpoint);
        self.aside
            .get()
            .inspect(|aside| self.session.leave(aside.endpoint));
        self.watcher.stop();
    }
}

pub(super) fn closed() -> Error {
    Error::new(
        ErrorKind::Cancelled,
        "the client was closed; collect results before closing it, or connect again",
    )
}

impl Drop for Core {
    fn drop(&mut self) {
        self.close();
    }
}

impl Endpoint for Core {
    fn notice(&self, notice: Notice) {
        if let Notice::Tick(_) = notice {
            self.hub.tend();
        }
        let congested = self.hub.update(|state| {
            match notice {
                Notice::Registered(service) => {
                    (state.role.service, state.role.registered) = (service, true)
                }
                Notice::Obstacle(obstacle) => state.role.obstacle = obstacle,
                Notice::Barred(error) => {
                    (state.role.obstacle, state.role.barred) = (Some(error.clone()), Some(error))
                }
                Notice::Rejected(error) => state.role.ended = Some(error),
                Notice::Channel(..) if state.role.ended.is_some() => {}
                Notice::Channel(channel, socket, ring) => {
                    let replica = Replica::new(channel.id);
                    state.add(Opening::new(
                        *channel,
                        socket,
                        ring,
                        Arc::clone(&self.session) as _,
                        replica,
                    ));
                }
                Notice::Drain(channel) => {
                    match state.links.iter_mut().find(|link| link.id() == channel) {
                        Some(link) => state.role.drain(&mut link.peer),
                        None => state.end(|id, _| id == channel, &Ending::HungUp),
                    }
                }
                Notice::Revoke(channel, error) => {
                    state.end(|id, _| id == channel, &Ending::Closed(error))
                }
                Notice::Trim(_) => {}
                Notice::Tick(tidy) => {
                    state.role.review_all(None, &state.links);
                    state.role.release_stale(&state.links);
                    tidy.apply(&self.arena);
                    state.role.report_levels();
                    state
                        .links
                        .iter()
                        .for_each(|link| link.outbound.detach_unused());
                }
            }
            state.role.is_congested(&state.links)
        });
        if congested {
            // Without the thread, the queue still moves at each tick.
            let _ = self.watcher.rouse(&self.hub);
        }
    }
}
