//! Random programs against a sequential model.
//!
//! The stepped runs play the engine themselves. They stop it between any two accesses, and fill each
//! running chunk's destination with rubbish, so a read that looks there cannot pass by luck.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use fastrand::Rng;

use super::pending::{Pending, Piece, Step, StepId};
use super::plan::{self, Footprint};
use super::*;
use crate::cpu::Writer;
use crate::{Buffer, Config, Outcome, Width};

const PATIENCE: Duration = Duration::from_secs(60);

/// The memory under test, beside what a program that waits for everything would have in it.
struct Twin {
    memory: Arc<Buffer>,
    model: Vec<u8>,
    rng: Rng,
    outcomes: Vec<(Ticket, Option<Outcome>)>,
}

impl Twin {
    fn new(len: usize, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut noise = vec![0; 10_007];
        rng.fill(&mut noise);
        let mut model = noise.repeat(len.div_ceil(noise.len()));
        model.truncate(len);
        let mut memory = Buffer::new(len).unwrap();
        memory.copy_from_slice(&model);
        Self {
            memory: Arc::new(memory),
            model,
            rng,
            outcomes: Vec::new(),
        }
    }

    fn place(&mut self, len: usize) -> Range<usize> {
        let start = self.rng.usize(..=self.model.len() - len);
        start..start + len
    }

    fn addresses(&self, range: &Range<usize>) -> Range<usize> {
        self.memory.at(range.start).addr()..self.memory.at(range.end).addr()
    }

    /// A random operation, already applied to the model.
    fn operation(&mut self) -> (Op, Ticket) {
        let width = Width::ALL[self.rng.usize(..4)];
        let len = self.rng.usize(..self.model.len() / 3) / width.bytes() * width.bytes();
        let (from, mut to, other) = (self.place(len), self.place(len), self.place(len));
        if self.rng.u8(..4) == 0 {
            let start = (from.start + self.rng.usize(..8)).saturating_sub(4);
            to = start.min(self.model.len() - len)..(start + len).min(self.model.len());
        }
        let (src, dst) = (self.memory.at(from.start), self.memory.at(to.start));
        let src = src.cast_const();
        let apart = !overlap(&from, &to) && !overlap(&from, &other) && !overlap(&to, &other);
        let (op, outcome) = match self.rng.u8(..8) {
            0 => {
                let pattern = self.rng.u64(..);
                let bytes = pattern.to_le_bytes().repeat(len.div_ceil(8));
                self.model[to].copy_from_slice(&bytes[..len]);
                (Op::Fill { dst, pattern, len }, None)
            }
            1 => {
                let mut pairs = self.model[from].iter().zip(&self.model[to]);
                let outcome = pairs.position(|(a, b)| a != b);
                let outcome = outcome.map_or(Outcome::Equal, Outcome::DiffersAt);
                let (a, b) = (src, dst.cast_const());
                (Op::Compare { a, b, len }, Some(outcome))
            }
            2 => {
                let seed = self.rng.u32(..);
                let crc = crc32c::crc32c_append(seed, &self.model[from]);
                (Op::Crc { src, len, seed }, Some(Outcome::Crc(crc)))
            }
            3 => {
                self.model.copy_within(from, to.start);
                (self.model[to].chunks_mut(width.bytes())).for_each(<[u8]>::reverse);
                let op = Op::SwapBytes {
                    dst,
                    src,
                    len,
                    width,
                };
                (op, None)
            }
            4 | 5 if apart => {
                self.model.copy_within(from.clone(), to.start);
                self.model.copy_within(from, other.start);
                let op = Op::Dualcast {
                    dst1: dst,
                    dst2: self.memory.at(other.start),
                    src,
                    len,
                };
                (op, None)
            }
            _ => {
                self.model.copy_within(from, to.start);
                (Op::Copy { dst, src, len }, None)
            }
        };
        let ticket = Ticket::default();
        (self.outcomes).push((ticket.clone(), outcome.filter(|_| len > 0)));
        (op, ticket)
    }

    /// A random write, already applied to the model.
    fn write(&mut self, longest: usize) -> (Range<usize>, Vec<u8>) {
        let mut bytes = vec![0; self.rng.usize(1..=longest)];
        self.rng.fill(&mut bytes);
        let range = self.place(bytes.len());
        self.model[range.clone()].copy_from_slice(&bytes);
        (range, bytes)
    }

    fn check_at_end(&self, seed: u64) {
        for (ticket, outcome) in &self.outcomes {
            let summary = ticket.wait(PATIENCE).unwrap().unwrap();
            assert_eq!(summary.outcome, *outcome, "seed {seed}");
        }
        assert!(self.memory[..] == self.model[..], "seed {seed}");
    }
}

/// Plays the engine: chunks end when the test says, in the order that they started.
#[derive(Default)]
struct Stepper {
    pending: Pending,
    running: VecDeque<(StepId, Op)>,
    /// Each unfinished operation, for telling which hazard an access meets.
    unfinished: BTreeMap<StepId, Op>,
}

impl Stepper {
    const CHUNK: usize = 32;

    fn start_chunks(&mut self) {
        while let Some(Piece::Chunk(id, op, _)) = self.pending.next_piece(Self::CHUNK) {
            match op {
                Op::Copy { dst, len, .. }
                | Op::Fill { dst, len, .. }
                | Op::SwapBytes { dst, len, .. }
                | Op::Dualcast { dst2: dst, len, .. } => {
                    // SAFETY: the chunk may write its destinations, which lie in the twin's memory.
                    unsafe { dst.write_bytes(0xee, len) }
                }
                _ => {}
            }
            self.running.push_back((id, op));
        }
    }

    fn finish_chunk(&mut self) {
        if let Some((id, op)) = self.running.pop_front() {
            // SAFETY: the step's owner keeps its buffers, and only this thread runs.
            let outcome = unsafe { Writer::CACHED.execute(&op) };
            let report = Report::alone(true, None, outcome.into_iter().collect());
            if let Some(step) = self.pending.retire(id, op.bytes(), Some(&report)) {
                self.unfinished.remove(&id);
                step.end();
            }
        }
        self.start_chunks();
    }

    /// Whether `range` is in the source, and in the destination, of an unfinished operation.
    fn sides(&self, range: &Range<usize>) -> (bool, bool) {
        self.unfinished.values().fold((false, false), |sides, op| {
            let (footprint, all) = (Footprint::of(op), 0..op.bytes());
            (
                sides.0 || footprint.reads(all.clone()).any(|own| overlap(&own, range)),
                sides.1 || footprint.writes(all).any(|own| overlap(&own, range)),
            )
        })
    }
}

#[test]
fn every_hazard_gives_the_result_of_program_order() {
    let mut met = BTreeMap::<&str, usize>::new();
    for seed in 0..150 {
        let (mut twin, mut engine) = (Twin::new(1024, seed), Stepper::default());
        let owner: Owner = Arc::clone(&twin.memory) as _;
        let mut deferred: Vec<(StepId, Range<usize>)> = Vec::new();
        for _ in 0..200 {
            let mut meet = |hazard, is: bool| *met.entry(hazard).or_default() += usize::from(is);
            match twin.rng.u8(..10) {
                0 => {
                    let (op, ticket) = twin.operation();
                    let options = Options::default();
                    let steps = plan::steps(op.clone(), &options, owner.clone(), &ticket, 48);
                    ticket.expect(steps.len());
                    let ids = steps.into_iter().map(|step| engine.pending.push(step));
                    let ids: Vec<_> = ids.collect();
                    engine.unfinished.extend(ids.last().map(|&id| (id, op)));
                    engine.start_chunks();
                }
                1 => {
                    let (range, bytes) = twin.write(40);
                    let (to, addresses) = (twin.memory.at(range.start), twin.addresses(&range));
                    if engine.pending.touches(&addresses) {
                        let (source, destination) = engine.sides(&addresses);
                        meet("write to a source", source);
                        meet("write to a destination", destination);
                        let step = Step::deferred_write(to, &bytes, owner.clone());
                        deferred.push((engine.pending.push(step), addresses));
                    } else {
                        // SAFETY: within the memory, where no step reads or writes.
                        unsafe { to.copy_from(bytes.as_ptr(), bytes.len()) };
                    }
                }
                2..=4 => {
                    let len = twin.rng.usize(1..200);
                    let (range, mut bytes) = (twin.place(len), vec![0; len]);
                    let from = twin.memory.at(range.start);
                    // SAFETY: within the memory, and only this thread runs steps.
                    let redirected = unsafe { engine.pending.read(from, &mut bytes) };
                    assert_eq!(bytes, twin.model[range.clone()], "seed {seed}");

                    let addresses = twin.addresses(&range);
                    let (source, destination) = engine.sides(&addresses);
                    let updated = deferred.iter().any(|(id, written)| {
                        engine.pending.op_of(*id).is_some() && overlap(written, &addresses)
                    });
                    meet("read of a destination", destination && redirected > 0);
                    meet("read of an updated source", updated && source);
                    meet("read of an updated destination", updated && destination);
                }
                _ => (0..twin.rng.u8(..4)).for_each(|_| engine.finish_chunk()),
            }
        }
        engine.start_chunks();
        while engine.pending.len() > 0 {
            assert!(!engine.running.is_empty(), "stuck, with seed {seed}");
            engine.finish_chunk();
        }
        assert_eq!(engine.pending.deferred_bytes(), 0);
        twin.check_at_end(seed);
    }
    assert_eq!(
        met.values().filter(|&&times| times > 100).count(),
        5,
        "{met:?}"
    );
}

#[test]
fn real_workers_give_the_result_of_program_order() {
    let tracker = Tracker::new(Engine::new(Config::default()));
    for (seed, len, operations) in [(1, 30 << 20, 12), (2, 4 << 20, 40), (3, 4096, 500)] {
        let mut twin = Twin::new(len, seed);
        let owner: Owner = Arc::clone(&twin.memory) as _;
        for _ in 0..operations {
            let (op, ticket) = twin.operation();
            let options = Options {
                threshold: twin.rng.bool().then_some(0),
                inject: twin.rng.bool(),
                ..Options::default()
            };
            // SAFETY: here and below, the ranges lie in the memory, which only the tracker uses.
            unsafe {
                tracker.start(op, &options, owner.clone(), &ticket).unwrap();
                for _ in 0..10 {
                    let (range, bytes) = twin.write(100);
                    let to = twin.memory.at(range.start);
                    while tracker.write(to, &bytes, &owner).unwrap() == Written::NoRoom {
                        assert!(tracker.wait_for_room(PATIENCE).unwrap());
                    }
                    let (range, mut bytes) = (twin.place(1000), [0; 1000]);
                    let from = twin.memory.at(range.start);
                    tracker.read(from, &mut bytes).unwrap();
                    assert_eq!(bytes, twin.model[range], "seed {seed}");
                }
            }
        }
        let all = twin.addresses(&(0..len));
        assert!(tracker.wait_for(&all, PATIENCE).unwrap());
        twin.check_at_end(seed);
    }
}

#[test]
fn an_errand_holds_back_writes_to_what_it_reads_and_they_are_bounded() {
    let (tracker, twin) = (
        Tracker::new(Engine::new(Config::default())),
        Twin::new(64, 0),
    );
    let (owner, all): (Owner, _) = (Arc::clone(&twin.memory) as _, twin.addresses(&(0..64)));
    let (hand_over, handed) = mpsc::channel();
    let errand = Box::new(move |reading| hand_over.send(reading).unwrap());
    tracker.start_errand(vec![all.clone()], errand).unwrap();

    // SAFETY: the byte lies in the memory, which only the tracker writes.
    let write = |byte| unsafe { tracker.write(twin.memory.at(0), &[byte], &owner) };
    let deferred = (0..).take_while(|_| write(7) == Ok(Written::Deferred));
    assert_eq!(deferred.count(), STEPS - 1);
    assert_eq!(write(8), Ok(Written::NoRoom));
    assert_eq!(tracker.lend(&all, Duration::ZERO), Ok(false));
    assert_eq!(twin.memory[..], twin.model[..]);

    drop(handed.recv().unwrap());
    assert_eq!(tracker.lend(&all, PATIENCE), Ok(true));
    assert_eq!((twin.memory[0], write(9)), (7, Err(Refused::Lent)));
    tracker.take_back(&all);
    assert_eq!(write(9), Ok(Written::InPlace));
}

#[test]
fn a_stalled_device_fails_everything_and_frees_nothing() {
    let (tracker, mut twin) = (
        Tracker::new(Engine::new(Config::default())),
        Twin::new(64, 0),
    );
    let (memory, ticket) = (Arc::clone(&twin.memory), Ticket::default());
    let fill = Op::Fill {
        dst: memory.at(0),
        pattern: 0,
        len: 64,
    };
    let step = Step::new(fill, &Options::default(), memory, Some(ticket.clone()));
    let id = lock(&tracker.0.state).pending.push(step);
    let stalled = Error::Stalled("wq0.0 did not drain".into());
    tracker.retire(id, 64, Some(Err(stalled.clone())));

    assert_eq!(ticket.poll(None), Some(Err(stalled.clone())));
    assert_eq!(Arc::strong_count(&twin.memory), 2);
    // SAFETY: the range is the whole memory.
    let read = unsafe { tracker.read(twin.memory.at(0), &mut twin.model) };
    assert_eq!(read, Err(Refused::Stalled(stalled)));
}
