//! Bulk operations on the sidecar's engine, from a process's segments into new ones.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use memlane_engine::{Engine, Fallback, Op, Outcome, Report, Width};
use memlane_wire::control::{Handle, NoRoom, Purpose, Shortage, ToProcess};
use memlane_wire::errand::{Errand, Operation, Receipt};
use memlane_wire::fork::LocalFd;
use memlane_wire::segment::Segment;
use memlane_wire::{Code, Fault, to_usize};
use tokio::sync::oneshot;

use super::{Node, SharedNode};
use crate::broker::ProcessId;
use crate::pool;
use crate::relay::Sender;
use crate::tenants::Tenant;

/// A refusal asks for unused segments back, so a few more tries may find room.
const TRIES: usize = 10;
const PAUSE: Duration = Duration::from_millis(50);

type Allocated = Result<OwnedFd, NoRoom>;

/// The segments that errands are waiting for.
#[derive(Default)]
pub(super) struct Awaited(HashMap<(ProcessId, Handle), oneshot::Sender<Allocated>>);

impl Awaited {
    /// Takes the message if it answers an errand rather than the process itself.
    pub(super) fn divert(
        &mut self,
        process: ProcessId,
        message: &ToProcess,
        descriptors: &mut Vec<OwnedFd>,
    ) -> bool {
        let (ToProcess::Segment { handle } | ToProcess::NoRoom { handle, .. }) = message else {
            return false;
        };
        let Some(errand) = self.0.remove(&(process, *handle)) else {
            return false;
        };
        match (message, descriptors.pop()) {
            (ToProcess::NoRoom { no_room, .. }, _) => drop(errand.send(Err(no_room.clone()))),
            (_, Some(segment)) => drop(errand.send(Ok(segment))),
            (_, None) => {}
        }
        true
    }
}

impl SharedNode {
    /// Does the errand, and answers the process.
    pub async fn run_errand(self, process: ProcessId, errand: Errand, sources: Vec<LocalFd>) {
        let handle = errand.handles[0];
        let (answer, segments) = match self.attempt(process, errand, sources).await {
            Ok((receipt, segments)) => (ToProcess::ErrandDone { handle, receipt }, segments),
            Err(fault) => (ToProcess::ErrandFailed { handle, fault }, Vec::new()),
        };
        self.with(|node| node.post(process, answer, segments));
    }

    async fn attempt(
        &self,
        process: ProcessId,
        errand: Errand,
        sources: Vec<LocalFd>,
    ) -> Result<(Receipt, Vec<OwnedFd>), Fault> {
        let (engine, sender, tenant) = self
            .with(|node| node.engine_for(process))
            .ok_or_else(gone)?;
        let offsets = errand.offsets.clone();
        let sources =
            mapping(&tenant, move || map_sources(sources, &offsets, errand.len)).await??;

        let mut made = Vec::new();
        for &handle in &errand.handles[..errand.operation.outputs()] {
            made.push(self.allocate(process, handle, &errand).await?);
        }
        let (made, outputs) = mapping(&tenant, move || {
            let writable = |fd: &OwnedFd| Segment::map_as_writer(fd.try_clone()?.into());
            let outputs: Result<Vec<_>, _> = made.iter().map(writable).collect();
            (made, outputs)
        })
        .await?;
        let outputs = outputs.map_err(|error| short(&error))?;

        let op = op_of(&errand, &sources, &outputs)?;
        let settings =
            (sender.schedule.at(memlane::Deadline::now()).settings).overridden(errand.overrides);
        let mut options = settings.copy_options(&engine, op.bytes(), true);
        options.tenant = sender.tenant;
        engine.ensure_thread().map_err(|error| short(&error))?;
        let (finished, result) = oneshot::channel();
        let done = move |result: Result<Report, _>| {
            match result {
                Ok(_) => drop((sources, outputs)),
                // The device may still touch them.
                Err(_) => std::mem::forget((sources, outputs)),
            }
            drop(finished.send(result));
        };
        // SAFETY: `op_of` kept the operation within these mappings, and `done` holds them.
        unsafe { engine.submit(vec![op], &options, Box::new(done)) };
        let report = result.await.map_err(|error| short(&error))?;
        Ok((receipt(&report.map_err(memlane::transport::stalled)?), made))
    }

    async fn allocate(
        &self,
        process: ProcessId,
        handle: Handle,
        errand: &Errand,
    ) -> Result<OwnedFd, Fault> {
        let mut tries = 1..=TRIES;
        loop {
            let (allocated, answer) = oneshot::channel();
            self.with(|node| {
                node.errands.0.insert((process, handle), allocated);
                node.reap();
                let purpose = Purpose::Workspace(errand.node);
                (node.broker).allocate(process, handle, purpose, errand.len, errand.len);
            });
            match answer.await.map_err(|_| gone())? {
                Ok(segment) => return Ok(segment),
                Err(no_room)
                    if no_room.shortage == Shortage::TooLarge || tries.next().is_none() =>
                {
                    return Err(Fault::new(Code::QuotaExceeded, no_room.message));
                }
                Err(_) => tokio::time::sleep(PAUSE).await,
            }
        }
    }
}

impl Node {
    fn engine_for(&self, process: ProcessId) -> Option<(Engine, Sender, Arc<Tenant>)> {
        let member = self.broker.member(process)?;
        let (sender, tenant) = (self.sender(&member.identity), self.tenants.of(&member.pod));
        Some((self.engine.clone(), sender, tenant))
    }
}

/// Mapping ordinary pages is slow.
async fn mapping<T: Send + 'static>(
    tenant: &Tenant,
    map: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Fault> {
    let _turn = tenant.worker.lock().await;
    (tokio::task::spawn_blocking(map).await).map_err(|error| short(&error))
}

/// Each source's segment, with an offset from which it has `len` bytes.
fn map_sources(
    descriptors: Vec<LocalFd>,
    offsets: &[u64],
    len: u64,
) -> Result<Vec<(Segment, usize)>, Fault> {
    if descriptors.len() != offsets.len() || len == 0 {
        return Err(invalid("it is empty, or lacks a source's segment"));
    }
    let map = |(fd, &offset): (LocalFd, &u64)| {
        let found = pool::recognise(fd.as_fd());
        let found = found.ok_or_else(|| invalid("a source is not a segment of this sidecar"))?;
        if offset.checked_add(len).is_none_or(|end| end > found.bytes) {
            return Err(invalid("a source reaches past the end of its segment"));
        }
        let segment = Segment::map_as_reader(fd).map_err(|error| short(&error))?;
        Ok((segment, to_usize(offset)))
    };
    descriptors.into_iter().zip(offsets).map(map).collect()
}

fn op_of(errand: &Errand, sources: &[(Segment, usize)], outputs: &[Segment]) -> Result<Op, Fault> {
    let len = to_usize(errand.len);
    let sources = sources.iter();
    let sources: Vec<*const u8> = sources
        .map(|(segment, offset)| segment.start().as_ptr().wrapping_add(*offset).cast_const())
        .collect();
    // The handles are the process's choice, so a segment may be one that it asked for itself.
    let large_enough = outputs.iter().filter(|segment| segment.size() >= len);
    let outputs: Vec<_> = large_enough
        .map(|segment| segment.start().as_ptr())
        .collect();
    Ok(match (errand.operation, &sources[..], &outputs[..]) {
        (Operation::Copy, &[src], &[dst]) => Op::Copy { dst, src, len },
        (Operation::Dualcast, &[src], &[dst1, dst2]) => Op::Dualcast {
            dst1,
            dst2,
            src,
            len,
        },
        (Operation::SwapBytes { width }, &[src], &[dst]) => {
            let width = Width::of(width.into()).filter(|width| len.is_multiple_of(width.bytes()));
            Op::SwapBytes {
                dst,
                src,
                len,
                width: width.ok_or_else(|| invalid("its elements have no valid width"))?,
            }
        }
        (Operation::Fill { pattern }, [], &[dst]) => Op::Fill {
            dst,
            pattern: u64::from_le_bytes(pattern),
            len,
        },
        (Operation::Compare, &[a, b], []) => Op::Compare { a, b, len },
        (Operation::Crc32c { seed }, &[src], []) => Op::Crc { src, len, seed },
        _ => {
            return Err(invalid(
                "its operation is unknown, or has the wrong buffers",
            ));
        }
    })
}

fn receipt(report: &Report) -> Receipt {
    let mut receipt = Receipt {
        engine: report.engine.code(),
        fallback: report.fallback.map_or(0, Fallback::code),
        ..Receipt::default()
    };
    match report.outcomes.first() {
        Some(&Outcome::DiffersAt(at)) => receipt.differs_at = Some(at as u64),
        Some(&Outcome::Crc(crc)) => receipt.crc = Some(crc),
        Some(Outcome::Equal) | None => {}
    }
    receipt
}

fn invalid(why: &str) -> Fault {
    let message = format!("the sidecar refused a bulk operation: {why}; use an SDK of its release");
    Fault::new(Code::InvalidPayload, message)
}

fn short(error: &dyn std::fmt::Display) -> Fault {
    let message =
        format!("the sidecar could not do a bulk operation: {error}; check its limits (ulimit -a)");
    Fault::new(Code::Unavailable, message)
}

fn gone() -> Fault {
    invalid("its handle is in use, or its process has left")
}
