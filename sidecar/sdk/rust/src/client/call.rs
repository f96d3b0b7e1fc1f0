//! The handle of a call that is under way.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::calls::{Calls, Key};
use super::core::Core;
use crate::process::Local;
use crate::transport::{State, cancelled};
use crate::{Error, ErrorKind, Message, Patience, Result};

/// A call that was submitted. Wait for it, or `await` it on any executor. Dropping it discards the
/// answer, but does not stop the call; [`cancel`](Self::cancel) does.
#[must_use = "dropping a call discards its answer and any error"]
pub struct Call(Local<Handle>);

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
        Self(Local::new(Handle {
            core: Arc::clone(core),
            key,
        }))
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
        let Handle { core, key } = self.0.get()?;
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
        let Ok(Handle { core, key }) = self.0.get() else {
            return true;
        };
        let done = core.hub.peek(|State { role, links, .. }| {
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
        match self.0.get() {
            Ok(Handle { core, key }) => Some(
                core.hub
                    .update_quietly(|state| state.role.take_outcome(*key))?
                    .and_then(Message::open),
            ),
            Err(error) => Some(Err(error)),
        }
    }

    /// Ends the call with [`ErrorKind::Cancelled`]; false if it had already ended. A server that
    /// hears in time never starts it, and a handler that has started can see that it was cancelled.
    pub fn cancel(&self) -> bool {
        self.0.get().is_ok_and(|Handle { core, key }| {
            core.hub
                .update(|state| state.role.give_up(*key, cancelled(), &state.links))
        })
    }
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
