//! The unfinished steps, in program order. Plain data: the tracker supplies the lock and the engine.
//!
//! A step starts a chunk only when no earlier step still touches it in a conflicting way. So the
//! source of an unfinished chunk holds what earlier steps put there, and nothing from later ones.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::plan::{Footprint, overlap};
use super::{Errand, Owner, Ticket};
use crate::op::pattern_at;
use crate::{Error, Op, Options, Outcome, Report};

/// Enough to keep the workers busy while one chunk is being retired.
const RUNNING: usize = 3;
/// How many steps may be passed over in search of one that can start.
const LOOKAHEAD: usize = 16;

pub(super) type StepId = u64;

enum Work {
    Engine(Op, Options),
    /// What it reads, and the errand until it is started.
    Errand(Vec<Range<usize>>, Option<Errand>),
}

pub(super) struct Step {
    id: StepId,
    work: Work,
    footprint: Footprint,
    /// Progress marks: the bytes before `done` are finished, and those before `issued` started.
    done: usize,
    issued: usize,
    len: usize,
    /// The caller's thread runs it, so it takes none of the [`RUNNING`] places.
    by_caller: bool,
    deferred: bool,
    ticket: Option<Ticket>,
    owner: Option<Owner>,
}

pub(super) enum Piece {
    Chunk(StepId, Op, Options),
    Errand(StepId, Errand),
}

impl Step {
    fn with(work: Work, footprint: Footprint, len: usize) -> Self {
        Self {
            id: 0,
            work,
            footprint,
            done: 0,
            issued: 0,
            len,
            by_caller: false,
            deferred: false,
            ticket: None,
            owner: None,
        }
    }

    pub fn new(op: Op, options: &Options, owner: Owner, ticket: Option<Ticket>) -> Self {
        let (footprint, len) = (Footprint::of(&op), op.bytes());
        Self {
            ticket,
            owner: Some(owner),
            ..Self::with(Work::Engine(op, *options), footprint, len)
        }
    }

    pub fn errand(reads: Vec<Range<usize>>, errand: Errand) -> Self {
        Self::with(Work::Errand(reads, Some(errand)), Footprint::default(), 0)
    }

    pub fn deferred_write(dst: *mut u8, bytes: &[u8], owner: Owner) -> Self {
        let kept = Arc::new((bytes.to_vec(), owner));
        let (src, len) = (kept.0.as_ptr(), bytes.len());
        let options = Options {
            inject: true,
            ..Options::default()
        };
        Self {
            deferred: true,
            ..Self::new(Op::Copy { dst, src, len }, &options, kept, None)
        }
    }

    pub fn keep_for_caller(&mut self) {
        (self.by_caller, self.issued) = (true, self.len);
    }

    pub fn writes(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        self.footprint.writes(self.done..self.len)
    }

    fn reads_in(&self, part: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let errand = match &self.work {
            Work::Errand(reads, _) => &reads[..],
            Work::Engine(..) => &[],
        };
        self.footprint.reads(part).chain(errand.iter().cloned())
    }

    fn touches(&self, range: &Range<usize>) -> bool {
        (self.writes().chain(self.reads_in(self.done..self.len))).any(|own| overlap(&own, range))
    }

    /// Whether `part` of a `later` step must wait for what is left of this one.
    fn holds_back(&self, later: &Self, part: &Range<usize>) -> bool {
        let written = |read| self.writes().any(|own| overlap(&own, &read));
        later.reads_in(part.clone()).any(written)
            || (later.footprint.writes(part.clone())).any(|range| self.touches(&range))
    }

    /// The part that would be started next, if any is left.
    fn next_part(&self, chunk: usize) -> Option<Range<usize>> {
        let unstarted = match &self.work {
            Work::Engine(..) => self.issued < self.len,
            Work::Errand(_, errand) => errand.is_some(),
        };
        unstarted.then(|| self.issued..self.len.min(self.issued + chunk))
    }

    /// Lets go of the memory, and only then says that the step has ended.
    pub fn end(self) {
        drop(self.owner);
        self.ticket.iter().for_each(Ticket::step_ended);
    }
}

#[derive(Default)]
pub(super) struct Pending {
    steps: VecDeque<Step>,
    last_id: StepId,
    running: usize,
    deferred_bytes: usize,
}

impl Pending {
    pub fn len(&self) -> usize {
        self.steps.len()
    }

    pub fn deferred_bytes(&self) -> usize {
        self.deferred_bytes
    }

    pub fn push(&mut self, mut step: Step) -> StepId {
        self.last_id += 1;
        step.id = self.last_id;
        self.deferred_bytes += if step.deferred { step.len } else { 0 };
        self.steps.push_back(step);
        self.last_id
    }

    /// Whether a new step would have to wait for any of these.
    pub fn conflicts(&self, new: &Step) -> bool {
        (self.steps.iter()).any(|step| step.holds_back(new, &(0..new.len)))
    }

    pub fn touches(&self, range: &Range<usize>) -> bool {
        self.steps.iter().any(|step| step.touches(range))
    }

    pub fn writes(&self, range: &Range<usize>) -> bool {
        (self.steps.iter().flat_map(Step::writes)).any(|written| overlap(&written, range))
    }

    pub fn op_of(&self, id: StepId) -> Option<(Op, Options)> {
        match &self.steps[self.index_of(id)?].work {
            Work::Engine(op, options) => Some((op.clone(), *options)),
            Work::Errand(..) => None,
        }
    }

    fn index_of(&self, id: StepId) -> Option<usize> {
        self.steps.binary_search_by_key(&id, |step| step.id).ok()
    }

    /// Marks as started, and returns, the oldest piece of at most `chunk` bytes that may start.
    pub fn next_piece(&mut self, chunk: usize) -> Option<Piece> {
        if self.running == RUNNING {
            return None;
        }
        let mut candidates = self.steps.iter().enumerate().take(LOOKAHEAD);
        let (index, part) = candidates.find_map(|(index, step)| {
            let part = step.next_part(chunk)?;
            let mut earlier = self.steps.range(..index);
            (!earlier.any(|earlier| earlier.holds_back(step, &part))).then_some((index, part))
        })?;
        let step = &mut self.steps[index];
        step.issued = part.end;
        self.running += 1;
        Some(match &mut step.work {
            Work::Engine(op, options) => Piece::Chunk(step.id, op.part(part), *options),
            Work::Errand(_, errand) => Piece::Errand(step.id, errand.take()?),
        })
    }

    /// Notes that a step's oldest running piece, of `len` bytes, is done. Returns the step if that
    /// was its last.
    pub fn retire(&mut self, id: StepId, len: usize, report: Option<&Report>) -> Option<Step> {
        let index = self.index_of(id)?;
        let step = &mut self.steps[index];
        self.running -= usize::from(!step.by_caller);
        if let Some((ticket, report)) = step.ticket.as_ref().zip(report)
            && let Some(Outcome::DiffersAt(_)) = ticket.add(step.done..step.done + len, report)
        {
            // The rest of a comparison cannot change its outcome.
            step.len = step.issued;
        }
        step.done += len;
        if step.done < step.len {
            return None;
        }
        self.deferred_bytes -= if step.deferred { step.len } else { 0 };
        self.steps.remove(index)
    }

    /// Fails every step, and leaks its memory, which a device may still touch.
    pub fn quarantine(self, error: &Error) {
        for step in self.steps {
            step.ticket.iter().for_each(|ticket| ticket.fail(error));
            std::mem::forget(step.owner);
            if let Work::Errand(_, Some(errand)) = step.work {
                errand(Err(error.clone()));
            }
        }
    }

    /// See [`super::Tracker::read`].
    ///
    /// # Safety
    /// The range is readable, and steps run only as [`Self::next_piece`] lets them.
    pub unsafe fn read(&self, from: *const u8, into: &mut [u8]) -> usize {
        // SAFETY: the caller's promise.
        unsafe { self.read_before(self.steps.len(), from, into) }
    }

    /// Reads memory as the step at index `before` would find it.
    unsafe fn read_before(&self, before: usize, from: *const u8, into: &mut [u8]) -> usize {
        let (mut redirected, mut parts) = (0, Vec::new());
        let mut next = Some((before, from, into));
        while let Some((before, from, into)) = next.take().or_else(|| parts.pop()) {
            let wanted = from.addr()..from.addr() + into.len();
            let Some((index, written)) = self.last_writer(before, &wanted) else {
                // SAFETY: no earlier step writes here, and later ones wait for whoever reads it.
                unsafe { from.copy_to(into.as_mut_ptr(), into.len()) };
                continue;
            };
            let start = written.start.max(wanted.start);
            let (left, rest) = into.split_at_mut(start - wanted.start);
            let (middle, right) = rest.split_at_mut(written.end.min(wanted.end) - start);
            let right_from = from.wrapping_add(left.len() + middle.len());
            // The same step may write the rest too, if it has two destinations.
            let sides = [(index + 1, from, left), (index + 1, right_from, right)];
            parts.extend(sides.into_iter().filter(|side| !side.2.is_empty()));
            redirected += middle.len();
            let offset = self.steps[index].done + (start - written.start);
            // SAFETY: the caller's promise, and the step's owner keeps its source.
            unsafe { self.read_result(index, offset, middle) };
        }
        redirected
    }

    fn last_writer(&self, before: usize, wanted: &Range<usize>) -> Option<(usize, Range<usize>)> {
        let mut earlier = self.steps.range(..before).enumerate().rev();
        earlier.find_map(|(index, step)| {
            Some((index, step.writes().find(|range| overlap(range, wanted))?))
        })
    }

    /// Works out what the step at `index` will write, from `offset` into its destination.
    unsafe fn read_result(&self, index: usize, offset: usize, into: &mut [u8]) {
        // SAFETY: each call below stays within the step's source.
        let source = |src: *const u8, at: usize, into: &mut [u8]| unsafe {
            self.read_before(index, src.wrapping_add(at), into);
        };
        let Work::Engine(op, _) = &self.steps[index].work else {
            unreachable!("an errand writes no tracked memory")
        };
        match *op {
            Op::Copy { src, .. } | Op::CopyCrc { src, .. } | Op::Dualcast { src, .. } => {
                source(src, offset, into);
            }
            Op::Fill { pattern, .. } => {
                let bytes = pattern_at(pattern, offset).to_le_bytes();
                (into.chunks_mut(8)).for_each(|word| word.copy_from_slice(&bytes[..word.len()]));
            }
            Op::SwapBytes { src, width, .. } => {
                let width = width.bytes();
                let head = (offset.next_multiple_of(width) - offset).min(into.len());
                let (head, rest) = into.split_at_mut(head);
                let (whole, tail) = rest.split_at_mut(rest.len() / width * width);
                let mut at = offset;
                for part in [head, whole, tail]
                    .into_iter()
                    .filter(|part| !part.is_empty())
                {
                    // Part of an element comes from the mirrored place in it.
                    let (within, len) = (at % width, part.len().min(width));
                    source(src, at - within + (width - within - len), part);
                    part.chunks_mut(width).for_each(<[u8]>::reverse);
                    at += part.len();
                }
            }
            Op::Compare { .. } | Op::Crc { .. } | Op::Gather { .. } => {
                unreachable!("no tracked memory is written by {op:?}")
            }
        }
    }
}
