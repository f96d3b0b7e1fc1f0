//! Bulk operations on the sidecar's engine.

use std::sync::{Arc, OnceLock};

use memlane_engine::bulk::{Reading, Summary};
use memlane_engine::cache::Block;
use memlane_wire::errand::Operation as Kind;

use super::{Bulk, Operation, Region, crc, difference, element_width, refused, word};
use crate::Result;
use crate::session::errands::Request;

/// Operations that cost the sidecar's CPU or DSA queues, and none of this process's. Their sources
/// are in shared memory, and each result is a new, read-only buffer.
///
/// They are ordered with the `Bulk`'s other operations and writes.
#[derive(Clone, Copy, Debug)]
pub struct OnSidecar<'a>(pub(super) &'a Bulk);

impl OnSidecar<'_> {
    /// Yields a copy of `source`.
    pub fn copy(self, source: &Region) -> Result<Operation<Region>> {
        Ok((self.start(Kind::Copy, source.len(), &[source])?).map(|[copy]| copy))
    }

    /// Yields two copies of `source`.
    pub fn dualcast(self, source: &Region) -> Result<Operation<[Region; 2]>> {
        self.start(Kind::Dualcast, source.len(), &[source])
    }

    /// Yields a copy with the bytes of each element of `width` bytes reversed.
    pub fn swap_bytes(self, source: &Region, width: usize) -> Result<Operation<Region>> {
        let width = element_width(width, source.len())? as u8;
        let kind = Kind::SwapBytes { width };
        Ok((self.start(kind, source.len(), &[source])?).map(|[copy]| copy))
    }

    /// Yields `len` bytes of `pattern`, which has 1, 2, 4 or 8.
    pub fn fill(self, len: usize, pattern: &[u8]) -> Result<Operation<Region>> {
        let pattern = word(pattern)?;
        Ok((self.start(Kind::Fill { pattern }, len, &[])?).map(|[filled]| filled))
    }

    /// See [`Bulk::compare`].
    pub fn compare(self, a: &Region, b: &Region) -> Result<Operation<Option<usize>>> {
        Ok((self.start::<0>(Kind::Compare, a.len(), &[a, b])?).yielding(difference))
    }

    /// See [`Bulk::crc32c`].
    pub fn crc32c(self, source: &Region, seed: u32) -> Result<Operation<u32>> {
        let operation = self.start::<0>(Kind::Crc32c { seed }, source.len(), &[source])?;
        Ok(operation.yielding(move |summary| crc(summary, seed)))
    }

    fn start<const OUTPUTS: usize>(
        self,
        kind: Kind,
        len: usize,
        sources: &[&Region],
    ) -> Result<Operation<[Region; OUTPUTS]>> {
        let bulk = self.0;
        let owner = bulk.admit(&[], sources)?;
        let shared = bulk.shared.get()?;
        let ticket = bulk.ticket("bulk_sidecar", kind.name(), len)?;
        let made = Arc::new(OnceLock::<Result<Vec<Block>>>::new());
        if len == 0 {
            ticket.finish(Ok(Summary::default()));
        } else {
            let reads: Vec<_> = sources.iter().map(|source| source.addresses()).collect();
            let request = Request::new(kind, len, &reads, bulk.node, bulk.overrides())?;
            let session = Arc::clone(&shared.workspace.session);
            let (ticket, made) = (ticket.clone(), Arc::clone(&made));
            let errand = move |reading: Result<Reading, _>| {
                let reading = match reading {
                    Ok(reading) => reading,
                    Err(stalled) => return ticket.finish(Err(stalled)),
                };
                // The session must outlive the errand, even if everything else is dropped.
                let kept = (reading, owner, Arc::clone(&session));
                let deliver = move |result: Result<(Summary, Vec<Block>)>| {
                    drop(kept);
                    let summary = result.as_ref().map(|done| done.0).unwrap_or_default();
                    made.get_or_init(|| result.map(|done| done.1));
                    drop(made);
                    ticket.finish(Ok(summary));
                };
                session.send_errand(request, Box::new(deliver));
            };
            (shared.tracker.start_errand(reads, Box::new(errand))).map_err(refused)?;
        }
        let bulk = bulk.clone();
        Ok(Operation::with(ticket, move |_| {
            let blocks = made.get().cloned().transpose()?;
            Ok(std::array::from_fn(|at| match &blocks {
                Some(blocks) => bulk.track_read_only(blocks[at].clone()),
                None => bulk.track_read_only([0u8; 0]),
            }))
        }))
    }
}
