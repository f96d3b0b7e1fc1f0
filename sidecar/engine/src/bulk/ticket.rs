//! The result of one operation, gathered from its chunks.

use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::Waker;
use std::time::Duration;

use crate::pool::lock;
use crate::{EngineKind, Error, Fallback, Outcome, Report};

/// How an operation was done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The engine of its last chunk, or the CPU if any chunk fell back. `None` if it had nothing to do.
    pub engine: Option<EngineKind>,
    /// Why the engine asked for, or expected on this node, was not used.
    pub fallback: Option<Fallback>,
    /// What a comparison or a CRC yielded. `None` if it read nothing.
    pub outcome: Option<Outcome>,
}

type Observer = Box<dyn FnOnce(&Result<Summary, Error>) + Send>;

#[derive(Default)]
struct State {
    steps_left: usize,
    summary: Summary,
    result: Option<Result<Summary, Error>>,
    observer: Option<Observer>,
    wakers: Vec<Waker>,
    waiting: bool,
}

/// Follows one operation. Clones share it, and dropping them all does not stop the operation.
#[derive(Clone, Default)]
pub struct Ticket(Arc<(Mutex<State>, Condvar)>);

impl Ticket {
    /// A ticket that shows its result to `observer`, just before anyone else can see it.
    pub fn observed(observer: impl FnOnce(&Result<Summary, Error>) + Send + 'static) -> Self {
        let ticket = Self::default();
        lock(&ticket.0.0).observer = Some(Box::new(observer));
        ticket
    }

    /// The result, if the operation ends within `timeout`.
    pub fn wait(&self, timeout: Duration) -> Option<Result<Summary, Error>> {
        let (state, ended) = &*self.0;
        let waited = ended.wait_timeout_while(lock(state), timeout, |state| {
            state.waiting = true;
            state.result.is_none()
        });
        (waited.unwrap_or_else(PoisonError::into_inner).0.result).clone()
    }

    /// The result if there is one. Otherwise `waker` is woken when there is.
    pub fn poll(&self, waker: Option<&Waker>) -> Option<Result<Summary, Error>> {
        let mut state = lock(&self.0.0);
        if let Some(waker) = waker.filter(|_| state.result.is_none())
            && !state.wakers.iter().any(|known| known.will_wake(waker))
        {
            state.wakers.push(waker.clone());
        }
        state.result.clone()
    }

    /// Ends the ticket of work that no tracker does. Only its first result counts.
    pub fn finish(&self, result: Result<Summary, Error>) {
        let mut state = lock(&self.0.0);
        if state.result.is_some() {
            return;
        }
        if let Some(observer) = state.observer.take() {
            observer(&result);
        }
        state.result = Some(result);
        let (wakers, waiting) = (std::mem::take(&mut state.wakers), state.waiting);
        drop(state);
        if waiting {
            self.0.1.notify_all();
        }
        wakers.into_iter().for_each(Waker::wake);
    }

    pub(super) fn expect(&self, steps: usize) {
        lock(&self.0.0).steps_left = steps;
        if steps == 0 {
            self.finish(Ok(Summary::default()));
        }
    }

    /// Adds the report of the next chunk, which covers `part`. Returns the outcome so far.
    pub(super) fn add(&self, part: Range<usize>, report: &Report) -> Option<Outcome> {
        let summary = &mut lock(&self.0.0).summary;
        if summary.fallback.is_none() {
            (summary.engine, summary.fallback) = (Some(report.engine), report.fallback);
        }
        if let Some(&next) = report.outcomes.first() {
            summary.outcome = Some(summary.outcome.map_or(next, |head| head.then(next, part)));
        }
        summary.outcome
    }

    pub(super) fn step_ended(&self) {
        let mut state = lock(&self.0.0);
        state.steps_left -= 1;
        let ended = (state.steps_left == 0).then_some(state.summary);
        drop(state);
        if let Some(summary) = ended {
            self.finish(Ok(summary));
        }
    }

    pub(super) fn fail(&self, error: &Error) {
        self.finish(Err(error.clone()));
    }
}
