//! Pipelined mode, and `map` on top of all three modes.

use std::collections::VecDeque;
use std::sync::Arc;

use super::offload::{self, Window};
use super::{Call, Client};
use crate::process::PerProcess;
use crate::settings::Mode;
use crate::transport::State;
use crate::{CallOptions, Deadline, Error, ErrorKind, Message, Patience, Payload, Result};

/// A window of unanswered calls. Copies that queue up go to the engine as one batch and share a
/// doorbell, and answers are not looked for until the window is full or a result is asked for.
/// Threads may share it.
pub struct Pipeline {
    client: Client,
    depth: usize,
    window: PerProcess<Arc<Window>>,
}

impl Pipeline {
    pub(super) fn new(client: Client, depth: usize) -> Self {
        Self {
            client,
            depth: depth.max(1),
            window: PerProcess::new(Arc::default()),
        }
    }

    /// The most calls that are unanswered at once.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// Starts a call, first waiting for an answer if the window is full.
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
        let Some(seat) = self.wait(options.patience, |window| window.seat(self.depth))? else {
            let message = format!(
                "the deadline passed while the pipeline's {} earlier calls were unanswered; allow a longer timeout",
                self.depth
            );
            return Err(Error::new(ErrorKind::DeadlineExceeded, message));
        };
        offload::submit(
            self.client.core()?,
            operation,
            payload.into(),
            &options,
            Some(seat),
        )
    }

    /// Waits until every call has been answered. False if `patience` ran out first.
    pub fn flush<'a>(&self, patience: impl Into<Patience<'a>>) -> Result<bool> {
        Ok(self
            .wait(patience.into(), |window| window.is_empty().then_some(()))?
            .is_some())
    }

    /// Waits for answers until `ready` yields; `None` if `patience` ran out first.
    fn wait<T>(
        &self,
        patience: Patience<'_>,
        ready: impl Fn(&Arc<Window>) -> Option<T>,
    ) -> Result<Option<T>> {
        let (core, window) = (
            self.client.core()?,
            self.window.get_or_make(|| Ok(Arc::default()))?,
        );
        if let Some(value) = ready(window) {
            return Ok(Some(value));
        }
        core.wait_reviewing(
            patience,
            core.session.settings().polling,
            |State { role, links, .. }| match ready(window) {
                Some(value) => (Some(value), Deadline::NEVER),
                None => {
                    let due = role.review_all(Some(window), links);
                    (ready(window), due)
                }
            },
        )
    }
}

/// The replies of [`Client::map`], in order. Dropping it cancels the calls that are under way.
pub struct Map<'a, I> {
    client: &'a Client,
    operation: &'a str,
    payloads: std::iter::Fuse<I>,
    pipeline: Pipeline,
    calls: VecDeque<Result<Call>>,
}

impl<'a, I: Iterator> Map<'a, I> {
    pub(super) fn new(client: &'a Client, operation: &'a str, payloads: I) -> Self {
        Self {
            client,
            operation,
            payloads: payloads.fuse(),
            // The window is this iterator's to keep, since the policy can change it at any time.
            pipeline: client.pipeline(usize::MAX),
            calls: VecDeque::new(),
        }
    }
}

impl<I: Iterator<Item: Into<Payload<'static>>>> Iterator for Map<'_, I> {
    type Item = Result<Message>;

    fn next(&mut self) -> Option<Self::Item> {
        let settings = self.client.settings();
        while self.calls.len() < settings.map_depth() && !matches!(self.calls.back(), Some(Err(_)))
        {
            let Some(payload) = self.payloads.next() else {
                break;
            };
            self.client.count_mapped();
            self.calls.push_back(match settings.map_mode() {
                Mode::Sync => return Some(self.client.call(self.operation, payload)),
                Mode::Async => self.client.submit(self.operation, payload),
                Mode::Pipelined => self.pipeline.submit(self.operation, payload),
            });
        }
        Some(self.calls.pop_front()?.and_then(Call::wait))
    }
}

impl<I> Drop for Map<'_, I> {
    fn drop(&mut self) {
        for call in self.calls.iter().flatten() {
            call.cancel();
        }
    }
}
