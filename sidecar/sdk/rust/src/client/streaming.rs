//! Requests that are sent while they are still being copied, to a replica that has asked for that.

use std::sync::Arc;

use memlane_engine::{Options, Report};
use memlane_wire::frame;

use super::calls::{Calls, Key, NewCall, Stage};
use super::core::{Core, Prepared};
use super::routing::Replica;
use crate::transport::{Link, STREAM_FROM, Stream};
use crate::{Deadline, Payload, Result};

impl Core {
    /// Whether a copy of `len` bytes for `operation` is worth making in steps.
    #[inline]
    pub(super) fn would_stream(&self, operation: &str, len: usize) -> bool {
        len >= STREAM_FROM
            && self.hub.update_quietly(|state| {
                let mut links = state.links.iter();
                links.any(|link| link.outbound.is_streamed(operation.as_bytes()))
            })
    }

    /// Queues a call that was prepared with a mark, and plans its copy.
    fn queue_stream(
        &self,
        Prepared { call, copies, .. }: Prepared,
        payload: &Payload<'_>,
        options: Options,
        deadline: Deadline,
    ) -> Result<(Key, Stream)> {
        let (ops, len) = copies.unwrap_or_default();
        let block = Arc::clone(&call.message.loan.blocks[0]);
        let stream = Stream::new(block, len, &ops, |at| at, self.session.engine(), options);
        let copying = Some(payload.addresses());
        Ok((self.start(NewCall { copying, ..call }, deadline)?, stream))
    }

    /// Starts a call, and makes its copy on this thread.
    pub(super) fn stream_now(
        &self,
        prepared: Prepared,
        payload: &Payload<'_>,
        options: Options,
        deadline: Deadline,
    ) -> Result<Key> {
        let (key, stream) = self.queue_stream(prepared, payload, options, deadline)?;
        let started = |report| self.hub.update(|state| state.role.started(key, &report));
        // SAFETY: the payload is borrowed until this returns.
        let outcome = unsafe { stream.run(self.session.engine(), started) };
        self.hub
            .update(|state| state.role.streamed(key, outcome, &state.links));
        Ok(key)
    }

    /// Starts a call, and leaves its copy to the engine.
    pub(super) fn stream_later(
        self: &Arc<Self>,
        prepared: Prepared,
        payload: Payload<'static>,
        options: Options,
        deadline: Deadline,
    ) -> Result<Key> {
        let (key, stream) = self.queue_stream(prepared, &payload, options, deadline)?;
        let (first, last) = (Arc::clone(self), Arc::clone(self));
        let started = move |report| first.hub.update(|state| state.role.started(key, &report));
        let ended = move |outcome: Result<()>| {
            // Sources are let go before anyone hears that they are reusable; a stalled device keeps them.
            if outcome.is_ok() {
                drop(payload);
            } else {
                std::mem::forget(payload);
            }
            last.hub
                .update(|state| state.role.streamed(key, outcome, &state.links));
        };
        // SAFETY: `ended` keeps the sources alive.
        unsafe {
            stream.submit(
                self.session.engine(),
                Some(Box::new(started)),
                Box::new(ended),
            )
        };
        Ok(key)
    }
}

impl Calls {
    /// The first step of the call's copy has ended, so that it can be sent.
    fn started(&mut self, key: Key, report: &Result<Report>) {
        let slot = &mut self.slots[key];
        if slot.call.message.copied(report.as_ref()).is_ok() && !slot.decided {
            slot.stage = Stage::Queued;
        }
    }

    /// The whole of the call's copy has ended.
    fn streamed(&mut self, key: Key, outcome: Result<()>, links: &[Link<Replica>]) {
        if let Err(error) = outcome {
            self.give_up(key, error, links);
        }
        let slot = &mut self.slots[key];
        slot.call.copying = None;
        match slot.stage {
            Stage::Copying if slot.decided => self.withdraw(key),
            Stage::Copying => slot.stage = Stage::Queued,
            _ => self.collect(key),
        }
    }

    /// Makes call `key` wait for the rest of its copy, unless `link` takes it as it is.
    #[inline]
    pub(super) fn must_finish_copy(&mut self, key: Key, link: &Link<Replica>) -> bool {
        let slot = &mut self.slots[key];
        let must = slot.call.copying.is_some()
            && !link
                .outbound
                .is_streamed(frame::operation(&slot.call.message.frame));
        if must {
            slot.stage = Stage::Copying;
        }
        must
    }
}
