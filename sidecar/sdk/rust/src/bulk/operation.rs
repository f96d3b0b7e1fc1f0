//! A bulk operation that has been started.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use memlane_engine::bulk::{Summary, Ticket};
use memlane_engine::{EngineKind, Fallback};

use super::timeout;
use crate::process::Local;
use crate::transport::stalled;
use crate::{Patience, Result};

/// An operation that yields a `T`. It goes on if this is dropped. It is also a `Future`.
pub struct Operation<T> {
    ticket: Arc<Local<Ticket>>,
    result: Arc<dyn Fn(Summary) -> Result<T> + Send + Sync>,
}

impl Operation<()> {
    pub(super) fn new(ticket: Ticket) -> Self {
        Self::with(ticket, |_| Ok(()))
    }
}

impl<T: 'static> Operation<T> {
    pub(super) fn with(
        ticket: Ticket,
        result: impl Fn(Summary) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        Self {
            ticket: Arc::new(Local::new(ticket)),
            result: Arc::new(result),
        }
    }

    /// The same operation, yielding what `read` finds in its summary.
    pub(super) fn yielding<U>(
        self,
        read: impl Fn(Summary) -> U + Send + Sync + 'static,
    ) -> Operation<U> {
        let Self { ticket, result } = self;
        let result = Arc::new(move |summary| result(summary).map(|_| read(summary)));
        Operation { ticket, result }
    }

    /// The same operation, with `change` applied to what it yields.
    pub fn map<U>(self, change: impl Fn(T) -> U + Send + Sync + 'static) -> Operation<U> {
        let Self { ticket, result } = self;
        let result = Arc::new(move |summary| result(summary).map(&change));
        Operation { ticket, result }
    }

    /// Waits for its end, and returns what it yields. That can be asked for again.
    pub fn wait(&self) -> Result<T> {
        self.wait_done(Patience::default())?;
        let ended = self.ticket.get()?.poll(None);
        (self.result)(ended.expect("it was waited for").map_err(stalled)?)
    }

    /// Waits for its end. False if `patience` ran out first.
    pub fn wait_done<'a>(&self, patience: impl Into<Patience<'a>>) -> Result<bool> {
        let ticket = self.ticket.get()?;
        let ended = patience.into().drive(|until| ticket.wait(timeout(until)))?;
        Ok(ended.is_some())
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        (self.ticket.get()).map_or(true, |ticket| ticket.poll(None).is_some())
    }

    /// The engine that did it; `None` until it has ended, and if it had nothing to do.
    pub fn engine(&self) -> Option<EngineKind> {
        self.summary()?.engine
    }

    /// Why the intended engine was not used, once it has ended.
    pub fn fallback(&self) -> Option<Fallback> {
        self.summary()?.fallback
    }

    fn summary(&self) -> Option<Summary> {
        self.ticket.get().ok()?.poll(None)?.ok()
    }
}

impl<T> Future for Operation<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        match self.ticket.get()?.poll(Some(context.waker())) {
            Some(ended) => Poll::Ready((self.result)(ended.map_err(stalled)?)),
            None => Poll::Pending,
        }
    }
}

impl<T: 'static> std::fmt::Debug for Operation<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (f.debug_struct("Operation").field("done", &self.is_done())).finish()
    }
}
