//! A copy that is made in steps, so that its receiver can follow it.

use std::collections::VecDeque;
use std::sync::Arc;

use memlane_engine::{Engine, Op, Options, Report};
use memlane_wire::frame::Extent;
use memlane_wire::stream::{Mark, Progress};

use super::{Block, stalled};
use crate::Result;

/// A smaller payload is all there before its receiver has woken.
pub const STREAM_FROM: usize = 2 << 20;
/// The room for a mark at the end of a block, which keeps it off the payload's last cache line.
pub const MARK_ROOM: usize = 128;

/// A receiver waits for one step at the start, and has one left at the end.
const STEPS: usize = 64;
const SMALLEST_STEP: usize = 512 << 10;

/// Hears how a step went.
type Heard<T> = Box<dyn FnOnce(Result<T>) + Send>;

/// The copy of one payload into its block.
pub struct Stream {
    /// The operations of each step, and what the mark says after it.
    steps: VecDeque<(Vec<Op>, Progress)>,
    options: Options,
    target: Target,
}

/// The block, which must outlast the copy even if the receiver lets go first.
struct Target {
    block: Arc<Block>,
    mark_at: usize,
}

impl Target {
    fn mark(&self) -> &Mark {
        let start = self.block.start().wrapping_add(self.mark_at);
        // SAFETY: the block is this process's to write, and has room for the mark.
        unsafe { Mark::at(std::ptr::slice_from_raw_parts(start, size_of::<Mark>())) }
            .expect("blocks and marks start on cache lines")
    }

    /// Tells the receiver how a step went. After a failure a device may yet write the block, so
    /// that is never reused.
    fn publish(&self, step: &Result<Report>, progress: Progress) {
        if step.is_err() {
            std::mem::forget(Arc::clone(&self.block));
        }
        self.mark()
            .set(step.as_ref().map_or(Progress::Abandoned, |_| progress));
    }
}

fn mark_at(payload_len: usize) -> usize {
    payload_len.next_multiple_of(MARK_ROOM / 2)
}

impl Stream {
    /// The last extent of a message whose `block` has `payload_len` bytes and then [`MARK_ROOM`].
    pub fn mark_extent(block: &Block, payload_len: usize) -> Extent {
        block.extent(mark_at(payload_len), size_of::<Mark>())
    }

    /// Plans `ops`, which fill the `payload_len` bytes at the start of `block` from front to back.
    /// `position` turns an offset in the block into one in the message's extents, end to end.
    pub fn new(
        block: Arc<Block>,
        payload_len: usize,
        ops: &[Op],
        position: impl Fn(usize) -> usize,
        engine: &Engine,
        mut options: Options,
    ) -> Self {
        // Each step is copied as the whole would have been.
        if engine.offloads(payload_len, &options) {
            options.threshold = Some(0);
        }
        let size = (payload_len / STEPS).max(SMALLEST_STEP);
        let (mut steps, mut step, mut bytes) = (VecDeque::new(), Vec::new(), 0);
        for op in ops.iter().flat_map(|op| split(op, size)) {
            bytes += op.bytes();
            let end = destination(&op).addr() + op.bytes() - block.start().addr();
            step.push(op);
            if bytes >= size {
                steps.push_back((std::mem::take(&mut step), Progress::Arrived(position(end))));
                bytes = 0;
            }
        }
        let (mut last, _) = steps.pop_back().unwrap_or((Vec::new(), Progress::Complete));
        last.append(&mut step);
        steps.push_back((last, Progress::Complete));
        let target = Target {
            block,
            mark_at: mark_at(payload_len),
        };
        target.mark().set(Progress::Arrived(0));
        Self {
            steps,
            options,
            target,
        }
    }

    /// Copies with this thread taking part. `started` hears of the first step, after which the
    /// message may be sent.
    ///
    /// # Safety
    /// As [`Engine::run`], for the operations' sources.
    pub unsafe fn run(self, engine: &Engine, started: impl FnOnce(Result<Report>)) -> Result<()> {
        let mut started = Some(started);
        for (ops, progress) in self.steps {
            // SAFETY: the caller's promise, and the target keeps the block.
            let report = unsafe { engine.run(&ops, &self.options) }.map_err(stalled);
            self.target.publish(&report, progress);
            if let Some(started) = started.take() {
                started(report.clone());
            }
            report?;
        }
        Ok(())
    }

    /// As [`run`](Self::run), on the engine's threads. `ended` runs last, whatever happened.
    ///
    /// # Safety
    /// As [`Engine::submit`], for the operations' sources, until `ended` runs.
    pub unsafe fn submit(
        mut self,
        engine: &Engine,
        started: Option<Heard<Report>>,
        ended: Heard<()>,
    ) {
        let Some((ops, progress)) = self.steps.pop_front() else {
            drop(self);
            return ended(Ok(()));
        };
        let (options, next) = (self.options, engine.clone());
        // One step at a time, so that the copy takes no more threads than it would have whole.
        let done = move |report: Result<Report, memlane_engine::Error>| {
            let report = report.map_err(stalled);
            self.target.publish(&report, progress);
            if let Some(started) = started {
                started(report.clone());
            }
            match report {
                // SAFETY: the caller's promise.
                Ok(_) => unsafe { self.submit(&next, None, ended) },
                Err(error) => ended(Err(error)),
            }
        };
        // SAFETY: the caller's promise, and `done` keeps the block.
        unsafe { engine.submit(ops, &options, Box::new(done)) };
    }
}

fn destination(op: &Op) -> *mut u8 {
    match op {
        Op::Copy { dst, .. } | Op::Gather { dst, .. } => *dst,
        _ => unreachable!("a payload is packed by copies and gathers"),
    }
}

/// `op` in pieces of about `size` bytes, front to back. A gather is cut between its outermost rows.
fn split(op: &Op, size: usize) -> Vec<Op> {
    match op {
        _ if op.bytes() <= size => vec![op.clone()],
        &Op::Copy { dst, src, len } => (0..len)
            .step_by(size)
            .map(|at| Op::Copy {
                dst: dst.wrapping_add(at),
                src: src.wrapping_add(at),
                len: size.min(len - at),
            })
            .collect(),
        Op::Gather {
            dst,
            src,
            item,
            dims,
        } if !dims.is_empty() => {
            let (outer, row) = (dims[0], op.bytes() / dims[0].len);
            let rows = size.div_ceil(row);
            let piece = |at: usize| {
                let mut dims = dims.clone();
                dims[0].len = rows.min(outer.len - at);
                Op::Gather {
                    dst: dst.wrapping_add(at * row),
                    src: src.wrapping_offset(at.cast_signed() * outer.stride),
                    item: *item,
                    dims,
                }
            };
            (0..outer.len).step_by(rows).map(piece).collect()
        }
        _ => vec![op.clone()],
    }
}
