//! The calling side.

mod call;
mod calls;
mod chain;
mod core;
mod detour;
mod graph;
mod handover;
mod meter;
mod offload;
mod packing;
mod pipeline;
pub mod proxy;
mod retention;
mod room;
mod routing;
mod streaming;
mod watcher;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use call::Call;
pub(crate) use call::Pending;
pub use chain::{ChainCounts, Chaining, Forwarding};
pub use pipeline::{Map, Pipeline};

use self::core::{Address, Core};
use crate::process::PerProcess;
use crate::session::check_service;
use crate::settings::{Mode, Settings};
use crate::transport::State;
use crate::{Buffer, CallOptions, ConnectOptions, Deadline, Message, Patience, Payload, Result};

/// A connection to every replica of one service on this node.
///
/// Clones share it, and any number of threads may call at once. Calls are sent in the order in
/// which they were made. After `fork`, the child's first use makes a connection of its own.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    address: Address,
    core: PerProcess<Arc<Core>>,
    closed: AtomicBool,
}

impl Client {
    /// Connects to `service`, `name` or `namespace/name`, waiting up to ten seconds for a replica.
    pub fn connect(service: &str) -> Result<Self> {
        Self::connect_with(service, &ConnectOptions::new())
    }

    /// As [`connect`](Self::connect), with options. The sidecar need not be running yet.
    pub fn connect_with(service: &str, options: &ConnectOptions<'_>) -> Result<Self> {
        options.check()?;
        let address = Address {
            service: check_service(service)?.into(),
            socket: options.absolute_socket(),
            timeout: options.timeout,
            chaining: options.chaining,
        };
        let core = Core::open(&address)?;
        core.wait_for_replica(options.patience())?;
        Ok(Self(Arc::new(Inner {
            address,
            core: PerProcess::new(core),
            closed: AtomicBool::new(false),
        })))
    }

    #[inline]
    fn core(&self) -> Result<&Arc<Core>> {
        // A forked child's calls wait for a replica by themselves, each under its own deadline.
        self.0.core.get_or_make(|| {
            if self.0.closed.load(Relaxed) {
                Err(self::core::closed())
            } else {
                Core::open(&self.0.address)
            }
        })
    }

    /// Sync mode: sends `payload` and waits for the reply. This thread takes part in the copy, and
    /// no private buffer is read after it returns.
    #[inline]
    pub fn call<'a>(&self, operation: &str, payload: impl Into<Payload<'a>>) -> Result<Message> {
        self.call_with(operation, payload, CallOptions::new())
    }

    /// As [`call`](Self::call), with options.
    #[inline]
    pub fn call_with<'a>(
        &self,
        operation: &str,
        payload: impl Into<Payload<'a>>,
        options: CallOptions<'_>,
    ) -> Result<Message> {
        self.call_payload(operation, &payload.into(), &options)
    }

    fn call_payload(
        &self,
        operation: &str,
        payload: &Payload<'_>,
        options: &CallOptions<'_>,
    ) -> Result<Message> {
        let core = self.core()?;
        let key = match core.start_short(operation, payload, options, Mode::Sync) {
            Some(key) => key,
            None => core.start_sync(operation, payload, options)?,
        };
        let polling = core.session.settings().polling;
        // The call's own deadline ends it, with an error that says how far it had come.
        let outcome = core.wait_on(key, options.patience.without_deadline(), polling, |calls| {
            let outcome = calls.take_outcome(key)?;
            calls.detach(key);
            Some(outcome)
        });
        match outcome {
            Ok(outcome) => {
                Message::open(outcome.expect("a wait with no deadline ends with a value")?)
            }
            Err(interrupted) => {
                Call::new(core, key).cancel();
                Err(interrupted)
            }
        }
    }

    /// Async mode: starts a call and returns while the engine copies. It waits only for room.
    /// The [`Call`] can be, or be part of, the payload of later calls.
    pub fn submit(&self, operation: &str, payload: impl Into<Payload<'static>>) -> Result<Call> {
        self.submit_with(operation, payload, CallOptions::new())
    }

    /// As [`submit`](Self::submit), with options.
    pub fn submit_with(
        &self,
        operation: &str,
        payload: impl Into<Payload<'static>>,
        options: CallOptions<'_>,
    ) -> Result<Call> {
        offload::submit(self.core()?, operation, payload.into(), &options, None)
    }

    /// Pipelined mode, with at most `depth` calls unanswered.
    pub fn pipeline(&self, depth: usize) -> Pipeline {
        Pipeline::new(self.clone(), depth)
    }

    /// Calls `operation` on each payload, in the mode that the policy picks, and yields the replies in order.
    pub fn map<'a, I>(&'a self, operation: &'a str, payloads: I) -> Map<'a, I::IntoIter>
    where
        I: IntoIterator<Item: Into<Payload<'static>>>,
    {
        Map::new(self, operation, payloads.into_iter())
    }

    /// `len` bytes of shared memory to build a request in, waiting for room if other calls hold it.
    pub fn buffer(&self, len: usize) -> Result<Buffer> {
        self.buffer_with(len, Patience::default())
    }

    /// As [`buffer`](Self::buffer), with a limit on the wait.
    pub fn buffer_with<'a>(&self, len: usize, patience: impl Into<Patience<'a>>) -> Result<Buffer> {
        let core = self.core()?;
        Ok(Buffer::new(
            &core.arena,
            core.reserve(len, patience.into())?,
            len,
        ))
    }

    /// As [`buffer`](Self::buffer), but fails rather than wait for room.
    pub fn try_buffer(&self, len: usize) -> Result<Buffer> {
        let core = self.core()?;
        Ok(Buffer::new(&core.arena, core.try_reserve(len)?, len))
    }

    /// Waits until no engine or replica reads any of these addresses, from [`Payload::addresses`]:
    /// until the copy ends for private memory, and until the receiver's last view is dropped for a
    /// [`Buffer`], or its replica has stopped. False if `patience` ran out first.
    pub fn wait_reusable<'a>(
        &self,
        addresses: &[Range<usize>],
        patience: impl Into<Patience<'a>>,
    ) -> Result<bool> {
        let core = self.core()?;
        let reusable = core.wait_reviewing(
            patience.into(),
            core.session.settings().polling,
            |State { role, links, .. }| {
                let read = |range| {
                    role.reads(range) || links.iter().any(|link| link.outbound.lends(range))
                };
                ((!addresses.iter().any(read)).then_some(()), Deadline::NEVER)
            },
        )?;
        Ok(reusable.is_some())
    }

    /// What this process's chains of calls have done so far.
    pub fn chain_counts(&self) -> ChainCounts {
        let counts = |core: &Arc<Core>| core.hub.peek(|state| state.role.chains.counts);
        self.core().map(counts).unwrap_or_default()
    }

    /// The service's name as it was given.
    pub fn service(&self) -> &str {
        &self.0.address.service
    }

    /// The policy in force for this process.
    pub fn settings(&self) -> Settings {
        self.core()
            .map(|core| core.session.settings())
            .unwrap_or_default()
    }

    /// Cancels the calls that have no answer yet, and closes the channels. Views and buffers stay
    /// valid. Dropping the last clone and the last [`Call`] does the same.
    pub fn close(&self) {
        self.0.closed.store(true, Relaxed);
        if let Some(core) = self.0.core.get() {
            core.close();
        }
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Client").field(&self.service()).finish()
    }
}
