//! Asynchronous operations whose memory stays usable while they run.
//!
//! A [`Tracker`] knows which chunks of which operations are unfinished. Its accessors give what
//! program order would: a read of an unfinished destination is served from the source, and a write
//! to memory that an operation still needs is kept aside until it may land. These are the five
//! hazards of Lee, Shi and Gil, *Accelerated bulk memory operations on heterogeneous multi-core
//! systems*, handled in software.

mod pending;
mod plan;
#[cfg(test)]
mod tests;
mod ticket;

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use self::pending::{Pending, Piece, Step, StepId};
pub use self::plan::overlap;
pub use self::ticket::{Summary, Ticket};
use crate::pool::lock;
use crate::{Engine, Error, Op, Options, Report};

/// Progress is marked, and hazards end, a chunk at a time.
const CHUNK: usize = 4 << 20;
/// Past either of these, callers wait for the engine to catch up.
const STEPS: usize = 512;
const DEFERRED_BYTES: usize = 16 << 20;

/// Keeps an operation's memory valid.
pub type Owner = Arc<dyn Any + Send + Sync>;
/// Starts work that something other than the engine does. That work reads until the guard is dropped.
/// It gets an error in place of the guard if it can never start.
pub type Errand = Box<dyn FnOnce(Result<Reading, Error>) + Send>;

/// Why a tracker does not take an operation or an access.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    /// The memory is lent out as a plain slice.
    #[error("a view of this memory is still in use; drop the view before writing there")]
    Lent,
    /// There is no thread to work on.
    #[error("cannot start a copy thread: {0}; raise the process's limit on threads")]
    NoThread(String),
    /// A device could not be drained, so no tracked memory can be trusted.
    #[error(transparent)]
    Stalled(#[from] Error),
}

/// How a write through the tracker went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    /// It is in memory.
    InPlace,
    /// It is kept aside, and lands once earlier operations are done with the place.
    Deferred,
    /// Nothing was written, because too much is kept aside. Try again after [`Tracker::wait_for_room`].
    NoRoom,
}

/// Orders operations and accesses by the addresses that they touch. Clones share their state.
#[derive(Clone)]
pub struct Tracker(Arc<Inner>);

struct Inner {
    engine: Engine,
    state: Mutex<State>,
    progress: Condvar,
}

#[derive(Default)]
struct State {
    pending: Pending,
    lent: Vec<Range<usize>>,
    stalled: Option<Error>,
    /// Threads that wait for `progress`, without whom it need not be signalled.
    waiting: usize,
}

impl State {
    fn may_write(&self, written: &Range<usize>) -> Result<(), Refused> {
        match self.lent.iter().any(|lent| overlap(lent, written)) {
            true => Err(Refused::Lent),
            false => Ok(()),
        }
    }

    fn has_room(&self) -> bool {
        self.pending.len() < STEPS && self.pending.deferred_bytes() < DEFERRED_BYTES
    }
}

impl Tracker {
    /// A tracker whose operations run on `engine`.
    pub fn new(engine: Engine) -> Self {
        Self(Arc::new(Inner {
            engine,
            state: Mutex::default(),
            progress: Condvar::new(),
        }))
    }

    /// Starts `op` after every earlier one that it depends on. One that is too small to offload,
    /// and depends on none, is done when this returns. A copy or a byte swap may overlap its source.
    ///
    /// # Safety
    /// `owner` keeps the buffers valid, and until the operation ends they are used only through
    /// this tracker. `op` is no gather.
    pub unsafe fn start(
        &self,
        op: Op,
        options: &Options,
        owner: Owner,
        ticket: &Ticket,
    ) -> Result<(), Refused> {
        let offloads = self.0.engine.offloads(op.bytes(), options);
        let options = Options {
            // The size of the whole has decided, and holds for each chunk.
            threshold: if offloads && op.bytes() > plan::STAGE {
                Some(0)
            } else {
                options.threshold
            },
            ..*options
        };
        let mut steps = plan::steps(op, &options, owner, ticket, plan::STAGE);
        let mut state = self.state()?;
        (steps.iter().flat_map(Step::writes)).try_for_each(|range| state.may_write(&range))?;
        ticket.expect(steps.len());
        if !offloads && steps.iter().all(|step| !state.pending.conflicts(step)) {
            steps.iter_mut().for_each(Step::keep_for_caller);
            let ids: Vec<_> = (steps.into_iter().map(|step| state.pending.push(step))).collect();
            drop(state);
            // SAFETY: the caller's promise.
            ids.into_iter().for_each(|id| unsafe { self.run_here(id) });
            return Ok(());
        }
        self.ensure_thread()?;
        for step in steps {
            state.pending.push(step);
        }
        self.advance(state);
        Ok(())
    }

    /// Runs `errand` once earlier operations have written `reads`, and holds later writes back until
    /// it has finished.
    pub fn start_errand(&self, reads: Vec<Range<usize>>, errand: Errand) -> Result<(), Refused> {
        self.ensure_thread()?;
        let mut state = self.state()?;
        state.pending.push(Step::errand(reads, errand));
        self.advance(state);
        Ok(())
    }

    /// Reads what program order has put at `from`, without waiting. Returns how many of the bytes
    /// did not come from there, because an operation has yet to write them.
    ///
    /// # Safety
    /// The range is readable, and is used only through this tracker.
    pub unsafe fn read(&self, from: *const u8, into: &mut [u8]) -> Result<usize, Refused> {
        // SAFETY: the caller's promise, and the lock keeps every step where it is.
        Ok(unsafe { self.state()?.pending.read(from, into) })
    }

    /// Writes `bytes` at `to`, as after every operation started so far, without waiting.
    ///
    /// # Safety
    /// `owner` keeps the range writable, and it is used only through this tracker.
    pub unsafe fn write(
        &self,
        to: *mut u8,
        bytes: &[u8],
        owner: &Owner,
    ) -> Result<Written, Refused> {
        let range = to.addr()..to.addr() + bytes.len();
        let mut state = self.state()?;
        state.may_write(&range)?;
        if !state.pending.touches(&range) {
            // SAFETY: the caller's promise, and no step touches the range.
            unsafe { to.copy_from(bytes.as_ptr(), bytes.len()) };
            return Ok(Written::InPlace);
        }
        if !state.has_room() {
            return Ok(Written::NoRoom);
        }
        self.ensure_thread()?;
        (state.pending).push(Step::deferred_write(to, bytes, Arc::clone(owner)));
        Ok(Written::Deferred)
    }

    /// Waits until the queue is short enough for more. False if `timeout` passed first.
    pub fn wait_for_room(&self, timeout: Duration) -> Result<bool, Refused> {
        self.wait(timeout, |state| state.has_room())
    }

    /// Waits until no operation reads or writes `range`. False if `timeout` passed first.
    pub fn wait_for(&self, range: &Range<usize>, timeout: Duration) -> Result<bool, Refused> {
        self.wait(timeout, |state| !state.pending.touches(range))
    }

    /// Waits until no operation writes `range`, and then refuses new ones until [`Self::take_back`].
    /// False if `timeout` passed first.
    pub fn lend(&self, range: &Range<usize>, timeout: Duration) -> Result<bool, Refused> {
        self.wait(timeout, |state| {
            let settled = !state.pending.writes(range);
            state.lent.extend(settled.then(|| range.clone()));
            settled
        })
    }

    /// Ends one [`Self::lend`].
    pub fn take_back(&self, range: &Range<usize>) {
        let lent = &mut lock(&self.0.state).lent;
        if let Some(at) = lent.iter().position(|lent| lent == range) {
            lent.swap_remove(at);
        }
    }

    fn state(&self) -> Result<MutexGuard<'_, State>, Refused> {
        let state = lock(&self.0.state);
        state
            .stalled
            .clone()
            .map_or(Ok(state), |error| Err(error.into()))
    }

    fn ensure_thread(&self) -> Result<(), Refused> {
        (self.0.engine.ensure_thread()).map_err(|error| Refused::NoThread(error.to_string()))
    }

    fn wait(
        &self,
        timeout: Duration,
        mut ready: impl FnMut(&mut State) -> bool,
    ) -> Result<bool, Refused> {
        let mut state = self.state()?;
        state.waiting += 1;
        let waited = (self.0.progress).wait_timeout_while(state, timeout, |state| {
            state.stalled.is_none() && !ready(state)
        });
        let (mut state, time) = waited.unwrap_or_else(PoisonError::into_inner);
        state.waiting -= 1;
        (state.stalled.clone()).map_or(Ok(!time.timed_out()), |error| Err(error.into()))
    }

    /// # Safety
    /// The step is kept for the caller, and the steps that it depends on have ended.
    unsafe fn run_here(&self, id: StepId) {
        let Some((op, options)) = lock(&self.0.state).pending.op_of(id) else {
            return;
        };
        let len = op.bytes();
        // SAFETY: the step's owner keeps its buffers, and the queue keeps others off them.
        let result = unsafe { self.0.engine.run(&[op], &options) };
        self.retire(id, len, Some(result));
    }

    /// Starts whatever nothing holds back any longer.
    fn advance(&self, mut state: MutexGuard<'_, State>) {
        let mut errands = Vec::new();
        while let Some(piece) = state.pending.next_piece(CHUNK) {
            let tracker = self.clone();
            match piece {
                Piece::Errand(id, errand) => errands.push((errand, Reading { tracker, id })),
                Piece::Chunk(id, op, options) => {
                    let len = op.bytes();
                    let done = Box::new(move |result| tracker.retire(id, len, Some(result)));
                    // SAFETY: as in `run_here`. Submitting under the lock keeps chunks in order.
                    unsafe { self.0.engine.submit(vec![op], &options, done) };
                }
            }
        }
        let waiting = state.waiting > 0;
        drop(state);
        if waiting {
            self.0.progress.notify_all();
        }
        (errands.into_iter()).for_each(|(errand, reading)| errand(Ok(reading)));
    }

    fn retire(&self, id: StepId, len: usize, result: Option<Result<Report, Error>>) {
        let mut state = lock(&self.0.state);
        match result.transpose() {
            Ok(report) => {
                let ended = state.pending.retire(id, len, report.as_ref());
                self.advance(state);
                ended.into_iter().for_each(Step::end);
            }
            Err(error) => {
                let abandoned = std::mem::take(&mut state.pending);
                state.stalled = Some(error.clone());
                self.advance(state);
                abandoned.quarantine(&error);
            }
        }
    }
}

/// An errand's hold on what it reads.
pub struct Reading {
    tracker: Tracker,
    id: StepId,
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.tracker.retire(self.id, 0, None);
    }
}
