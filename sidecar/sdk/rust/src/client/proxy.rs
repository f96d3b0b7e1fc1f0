//! A client that the sidecar runs on another's behalf. It sends ready-made frames and passes
//! replies on unread, with an ordinary client's choice of replica and its at-most-once retries.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use memlane_engine::Engine;

use super::Call;
use super::calls::{Key, NewCall};
use super::core::{Address, Core};
use super::meter::Meter;
use crate::session::Session;
use crate::telemetry::Telemetry;
use crate::transport::{Arena, Packed, Parcel};
use crate::{Deadline, Error, ErrorKind, Message, Result};

/// The client.
pub struct Proxy(Arc<Core>);

/// How a forwarded call ended.
pub enum Outcome {
    /// With this reply.
    Reply(Parcel),
    /// With an error.
    Failed(Error),
    /// No replica ever started it, so it may be sent elsewhere.
    NotTaken(Error),
}

impl Proxy {
    /// A client of `service` whose calls wait `timeout` for a replica. `dial` makes a connection to
    /// the sidecar that needs no greeting.
    pub fn open(
        service: &str,
        timeout: Duration,
        engine: Engine,
        telemetry: Telemetry,
        dial: impl Fn() -> io::Result<OwnedFd> + Send + Sync + 'static,
    ) -> Result<Self> {
        let address = Address {
            service: service.into(),
            socket: "its own process".into(),
            timeout,
            chaining: crate::Chaining::default(),
        };
        let session = Session::start(&address.socket, engine, telemetry, Some(Box::new(dial)))?;
        let core = Core::open_in(session, &address)?;
        core.hub.update(|state| state.role.replies_drain = true);
        Ok(Self(core))
    }

    /// Where its requests' blocks must come from.
    pub fn arena(&self) -> &Arc<Arena> {
        &self.0.arena
    }

    /// Whether a channel would take a call now, or the error that waiting will not cure.
    pub fn is_ready(&self) -> Result<bool> {
        let look = || {
            self.0.hub.peek(|state| {
                let open = state.links.iter().any(|link| !link.peer.is_draining());
                state.role.refusal(&state.links).map_or(Ok(open), Err)
            })
        };
        Ok(look()? || {
            self.0.hub.tend();
            look()?
        })
    }

    /// Starts a call.
    pub fn send(&self, message: Packed, deadline: Deadline) -> Result<Forwarded> {
        let call = NewCall {
            message,
            meter: Meter::forwarded(self.0.session.telemetry()),
            ..NewCall::default()
        };
        let key = self.0.start(call, deadline)?;
        Ok(Forwarded {
            call: Call::new(&self.0, key),
            core: Arc::clone(&self.0),
            key,
        })
    }
}

/// A call under way. Dropping it cancels it.
pub struct Forwarded {
    call: Call,
    core: Arc<Core>,
    key: Key,
}

impl Future for Forwarded {
    type Output = Outcome;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        if !self.call.is_done_or_wake(context.waker()) {
            return Poll::Pending;
        }
        let (outcome, withdrawn) = self.core.hub.update_quietly(|state| {
            let outcome = state.role.take_outcome(self.key);
            (outcome, state.role.slots[self.key].withdrawn)
        });
        // A handler can fail with either kind too, so the kind alone proves nothing.
        let lacked_replica = |kind| matches!(kind, ErrorKind::Unavailable | ErrorKind::PeerLost);
        Poll::Ready(match outcome.expect("polled after it had ended") {
            Ok(reply) => Outcome::Reply(reply),
            Err(error) if withdrawn && lacked_replica(error.code) => Outcome::NotTaken(error),
            Err(error) => Outcome::Failed(error),
        })
    }
}

impl Drop for Forwarded {
    fn drop(&mut self) {
        if !self.call.is_done() {
            self.call.cancel();
        }
    }
}

/// The size of a message's manifest, which bounds what [`decode`] takes from the heap.
pub fn manifest_len(parcel: &Parcel) -> usize {
    let spilled = || parcel.part(parcel.parts() - 1).map_or(0, |part| part.len());
    parcel.manifest().map_or_else(spilled, <[u8]>::len)
}

/// Decodes a reply, or drops the replica that sent it.
pub fn decode(parcel: Parcel) -> Result<Message> {
    Message::open(parcel)
}
