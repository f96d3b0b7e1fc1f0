//! Making a cache's copies, on this process's engine or on the sidecar's.

use std::sync::Arc;

use memlane_engine::Op;
use memlane_engine::cache::{Declined, Fill, Store};
use memlane_wire::errand::Operation;

use super::{CopyPlan, block};
use crate::process::short_of;
use crate::session::errands::Request;
use crate::transport::Room;
use crate::workspace::Workspace;

/// Fills entries from the sidecar's memory, whose pages are all present before a copy begins.
pub(super) struct Copier(pub(super) Arc<Workspace>);

impl Store for Copier {
    type Plan = CopyPlan;

    fn start(&self, fill: Fill<Self>) -> Result<(), Box<Declined<Self>>> {
        let (session, source, plan) = (&self.0.session, fill.source().clone(), fill.plan);
        let overrides = crate::settings::overrides(plan.engine, plan.cache_injection);
        let (len, node) = (source.len(), Some(fill.node()));
        if len == 0 {
            fill.finish(Ok(source));
            return Ok(());
        }
        if plan.on_sidecar {
            match Request::new(Operation::Copy, len, &[source.addresses()], node, overrides) {
                Ok(request) => session.send_errand(
                    request,
                    Box::new(|done| {
                        let copy = done.map(|(_, mut blocks)| blocks.remove(0));
                        fill.finish(copy.map_err(|error| error.message));
                    }),
                ),
                Err(error) => fill.finish(Err(error.message)),
            }
            return Ok(());
        }
        let engine = session.engine();
        if let Err(error) = engine.ensure_thread() {
            fill.finish(Err(short_of("a thread", &error).message));
            return Ok(());
        }
        let buffer = match self.0.try_buffer(node, len) {
            Ok(buffer) => buffer,
            Err(Room::Refused(refusal)) => {
                let why = refusal.error(len, "").message;
                if !refusal.is_final() {
                    return Err(Box::new(Declined::NoRoom(fill, why)));
                }
                fill.finish(Err(why));
                return Ok(());
            }
            Err(_) => return Err(Box::new(Declined::Later(fill))),
        };
        let (dst, src) = (buffer.as_mut_ptr(), source.bytes().as_ptr());
        let options = (session.settings().overridden(overrides)).copy_options(engine, len, false);
        let done = move |result: Result<_, memlane_engine::Error>| match result {
            Ok(_) => {
                drop(source);
                fill.finish(Ok(block(buffer)));
            }
            Err(stalled) => {
                std::mem::forget((source, buffer));
                fill.finish(Err(stalled.to_string()));
            }
        };
        // SAFETY: `done` holds the source and the new buffer, which nothing else can reach yet.
        unsafe { engine.submit(vec![Op::Copy { dst, src, len }], &options, Box::new(done)) };
        Ok(())
    }
}
