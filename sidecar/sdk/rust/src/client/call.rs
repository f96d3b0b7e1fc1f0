//! The handle of a call that is under way.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::calls::{Calls, Key};
use super::core::Core;
use crate::process::Local;
use crate::transport::{Parcel, State, cancelled};
use crate::{Error, ErrorKind, Forwarding, Message, Patience, Result};

/// A call that was submitted. Wait for it, or `await` it on any executor. Dropping it discards the
/// answer, but does not stop the call; [`cancel`](Self::cancel) does.
///
/// As a [`Payload`](crate::Payload), or part of one, it stands for its result in a later call.
#[must_use = "dropping a call discards its answer and any error"]
pub struct Call(Local<Arc<Handle>>);

struct Handle {
    core: Arc<Core>,
    key: Key,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.core
            .hub
            .update_quietly(|state| state.role.detach(self.key));
    }
}

impl Call {
    pub(super) fn new(core: &Arc<Core>, key: Key) -> Self {
        Self(Local::new(Arc::new(Handle {
            core: Arc::clone(core),
            key,
        })))
    }

    fn handle(&self) -> Result<&Handle> {
        self.0.get().map(|handle| &**handle)
    }

    pub(crate) fn pending(&self) -> Pending {
        Pending(
            self.0
                .get()
                .map(|handle| Self(Local::new(Arc::clone(handle)))),
        )
    }

    /// Waits for the reply.
    pub fn wait(self) -> Result<Message> {
        self.wait_done(Patience::default())?;
        self.take().unwrap_or_else(|| Err(already_taken()))
    }

    /// Waits until the call has ended, well or badly. False if `patience` ran out first, which
    /// leaves the call running.
    pub fn wait_done<'a>(&self, patience: impl Into<Patience<'a>>) -> Result<bool> {
        self.wait_until(patience.into(), |calls, key| calls.slots[key].decided)
    }

    /// Waits until the payload's memory can be refilled without changing what the handler sees: for
    /// the copy of a private buffer, and for the answer if any was built in place.
    pub fn wait_consumed<'a>(&self, patience: impl Into<Patience<'a>>) -> Result<bool> {
        self.wait_until(patience.into(), Calls::is_consumed)
    }

    fn wait_until(
        &self,
        patience: Patience<'_>,
        reached: impl Fn(&Calls, Key) -> bool,
    ) -> Result<bool> {
        let Handle { core, key } = self.handle()?;
        let polling = core.session.settings().polling;
        Ok(core
            .wait_on(*key, patience, polling, |calls| {
                reached(calls, *key).then_some(())
            })?
            .is_some())
    }

    /// Whether the call has ended. It does not wait.
    pub fn is_done(&self) -> bool {
        self.look(None)
    }

    /// As [`is_done`](Self::is_done), and if not, `waker` is woken once it has, from a thread of the
    /// SDK that holds no lock. It replaces any earlier waker.
    pub fn is_done_or_wake(&self, waker: &Waker) -> bool {
        self.look(Some(waker))
    }

    fn look(&self, waker: Option<&Waker>) -> bool {
        let Ok(Handle { core, key }) = self.handle() else {
            return true;
        };
        let done = core.hub.peek(|State { role, links, .. }| {
            role.want(*key, links);
            role.review(*key, waker.is_some(), links);
            let done = role.slots[*key].decided;
            if let Some(waker) = waker.filter(|_| !done) {
                role.watch(*key, waker);
            }
            done
        });
        if let Some(Err(error)) = waker
            .filter(|_| !done)
            .map(|_| core.watcher.rouse(&core.hub))
        {
            core.hub
                .update(|state| state.role.give_up(*key, error, &state.links));
            return true;
        }
        done
    }

    /// Takes the result of a call that has ended. `None` before that, and after the first time.
    pub fn take(&self) -> Option<Result<Message>> {
        let take = |handle: &Arc<Handle>| {
            let is_shared = Arc::strong_count(handle) > 1;
            let hub = &handle.core.hub;
            hub.update_quietly(|state| state.role.hand_over(handle.key, is_shared))
        };
        Some(
            self.0
                .get()
                .map_or_else(|error| Some(Err(error)), take)?
                .and_then(Message::open),
        )
    }

    /// As [`take`](Self::take), but the call keeps its result, and can still be an argument.
    pub fn peek(&self) -> Option<Result<Message>> {
        Some(self.outcome()?.and_then(Message::open))
    }

    fn outcome(&self) -> Option<Result<Parcel>> {
        match self.handle() {
            Ok(Handle { core, key }) => core
                .hub
                .update_quietly(|state| state.role.share_outcome(*key)),
            Err(error) => Some(Err(error)),
        }
    }

    /// The longest way that a pending result has taken to this call; `None` if none has yet.
    pub fn forwarding(&self) -> Option<Forwarding> {
        let Handle { core, key } = self.handle().ok()?;
        core.hub
            .peek(|state| state.role.slots[*key].chain.forwarding)
    }

    /// Ends the call with [`ErrorKind::Cancelled`]; false if it had already ended. A server that
    /// hears in time never starts it, and a handler that has started can see that it was cancelled.
    pub fn cancel(&self) -> bool {
        self.handle().is_ok_and(|Handle { core, key }| {
            core.hub.update(|State { role, links, .. }| {
                !role.slots[*key].chain.retention.ran && role.give_up(*key, cancelled(), links)
            })
        })
    }
}

/// A call whose result is part of a payload. It is an error in a child that has inherited the call.
pub(crate) struct Pending(Result<Call>);

impl Pending {
    /// The call, and the client that it belongs to.
    pub(super) fn place(&self) -> Result<(&Call, &Arc<Core>, Key)> {
        let call = self.0.as_ref().map_err(Error::clone)?;
        call.handle().map(|Handle { core, key }| (call, core, *key))
    }

    /// The result of a call that has ended.
    pub(super) fn outcome(&self) -> Result<Parcel> {
        self.place()?.0.outcome().unwrap_or_else(|| Err(spent()))
    }
}

/// The error for an argument whose result is no longer there.
pub(super) fn spent() -> Error {
    Error::new(
        ErrorKind::InvalidPayload,
        "the payload has a call whose result was already taken; send that message's value, or use `peek`",
    )
}

fn already_taken() -> Error {
    Error::new(
        ErrorKind::Cancelled,
        "this call's result has already been taken",
    )
}

impl Future for Call {
    type Output = Result<Message>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if self.is_done_or_wake(context.waker()) {
            return Poll::Ready(self.take().unwrap_or_else(|| Err(already_taken())));
        }
        Poll::Pending
    }
}

impl std::fmt::Debug for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Call")
    }
}
