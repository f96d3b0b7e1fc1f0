//! Pipelined mode, and `map` on top of all three modes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::offload::{self, Window};
use super::{Call, Client};
use crate::process::PerProcess;
use crate::settings::Mode;
use crate::transport::State;
use crate::{CallOptions, Deadline, Error, ErrorKind, Message, Patience, Payload, Result};

/// A window of unanswered calls. Copies that queue up go to the engine as one batch and share a
/// doorbell, and answers are not looked for until the window is full or a result is asked for.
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
    pub fn submit(
        &mut self,
        operation: &str,
        payload: impl Into<Payload<'static>>,
    ) -> Result<Call> {
        self.submit_with(operation, payload, CallOptions::new())
    }

    /// As [`submit`](Self::submit), with options.
    pub fn submit_with(
        &mut self,
        operation: &str,
        payload: impl Into<Payload<'static>>,
        options: CallOptions<'_>,
    ) -> Result<Call> {
        if !self.wait_for_fewer_than(self.depth, options.patience)? {
            let message = format!(
                "the deadline passed while the pipeline's {} earlier calls were unanswered; allow a longer timeout",
                self.depth
            );
            return Err(Error::new(ErrorKind::DeadlineExceeded, message));
        }
        offload::submit(
            self.client.core()?,
            operation,
            payload.into(),
            &options,
            Some(self.window()?),
        )
    }

    /// Waits until every call has been answered. False if `patience` ran out first.
    pub fn flush<'a>(&self, patience: impl Into<Patience<'a>>) -> Result<bool> {
        self.wait_for_fewer_than(1, patience.into())
    }

    fn window(&self) -> Result<&Arc<Window>> {
        self.window.get_or_make(|| Ok(Arc::default()))
    }

    fn wait_for_fewer_than(&self, limit: usize, patience: Patience<'_>) -> Result<bool> {
        let (core, unanswered) = (self.client.core()?, &self.window()?.unanswered);
        let has_room = || unanswered.load(Relaxed) < limit;
        if has_room() {
            return Ok(true);
        }
        let room = core.wait_reviewing(
            patience,
            core.session.settings().polling,
            |State { role, links, .. }| {
                let due = if has_room() {
                    Deadline::NEVER
                } else {
                    role.review_all(Some(unanswered), links)
                };
                (has_room().then_some(()), due)
            },
        )?;
        Ok(room.is_some())
    }
}

/// The replies of [`Client::map`], in order. Dropping it cancels the calls that are under way.
pub struct Map<'a, I> {
    client: &'a Client,
    operation: &'a str,
    payloads: std::iter::Fuse<I>,
    mode: Mode,
    pipeline: Pipeline,
    calls: VecDeque<Result<Call>>,
}

impl<'a, I: Iterator> Map<'a, I> {
    pub(super) fn new(client: &'a Client, operation: &'a str, payloads: I) -> Self {
        let settings = client.settings();
        let pipeline = client.pipeline(settings.depth());
        Self {
            client,
            operation,
            payloads: payloads.fuse(),
            mode: settings.map_mode(),
            pipeline,
            calls: VecDeque::new(),
        }
    }
}

impl<I: Iterator<Item: Into<Payload<'static>>>> Iterator for Map<'_, I> {
    type Item = Result<Message>;

    fn next(&mut self) -> Option<Self::Item> {
        let depth = match self.mode {
            Mode::Sync => return Some(self.client.call(self.operation, self.payloads.next()?)),
            // One call is copied while the one before is served.
            Mode::Async => 2,
            Mode::Pipelined => self.pipeline.depth(),
        };
        while self.calls.len() < depth && !matches!(self.calls.back(), Some(Err(_))) {
            let Some(payload) = self.payloads.next() else {
                break;
            };
            self.calls.push_back(match self.mode {
                Mode::Pipelined => self.pipeline.submit(self.operation, payload),
                _ => self.client.submit(self.operation, payload),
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
