//! Builds a job beside its expected result, runs it, and compares the two.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use fastrand::Rng;

use super::Suite;
use crate::{
    Buffer, Dim, Engine, Fallback, Op, Options, Outcome, Polling, Report, Strategy, Width,
};

pub const PAGE: usize = 4096;
/// The value of bytes that no operation may write, and the least of them around a destination.
const GUARD: (u8, usize) = (0xa5, 64);
const PATIENCE: Duration = Duration::from_secs(120);

/// `Err` describes the first thing that went wrong.
pub type Verdict = Result<(), String>;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub operations: usize,
    pub jobs: usize,
    pub fallbacks: usize,
}

pub struct Harness<'a> {
    pub engine: &'a Engine,
    pub suite: Suite,
    pub rng: Rng,
    pub counts: Counts,
    /// Random bytes that every source lies in, and room for the destinations.
    arenas: Arc<(Buffer, Buffer)>,
    /// The used part of the destination arena, as it should be after the job.
    expected: Vec<u8>,
    ops: Vec<Op>,
    outcomes: Vec<Outcome>,
}

impl<'a> Harness<'a> {
    pub fn new(engine: &'a Engine, suite: Suite, arena: usize) -> Result<Self, String> {
        let map =
            || Buffer::new(arena).map_err(|error| format!("cannot map {arena} bytes: {error}"));
        let (mut src, mut rng) = (map()?, Rng::with_seed(suite.seed));
        // A prime period, so that a misplaced page or span reads different bytes.
        let mut noise = vec![0; 100_003];
        rng.fill(&mut noise);
        src.chunks_mut(noise.len())
            .for_each(|chunk| chunk.copy_from_slice(&noise[..chunk.len()]));
        let (expected, ops, outcomes) = Default::default();
        Ok(Self {
            engine,
            suite,
            rng,
            counts: Counts::default(),
            arenas: Arc::new((src, map()?)),
            expected,
            ops,
            outcomes,
        })
    }

    /// A random place in the source arena for `len` bytes.
    fn source(&mut self, len: usize) -> (*const u8, Vec<u8>) {
        let at = self.rng.usize(..=self.arenas.0.len() - len);
        (self.arenas.0.at(at), self.arenas.0[at..at + len].to_vec())
    }

    /// Reserves guarded room that should end up holding `after`, `phase` bytes into a page.
    fn destination(&mut self, after: &[u8], phase: usize) -> *mut u8 {
        let start = self.expected.len();
        let at = (start + GUARD.1).next_multiple_of(PAGE) + phase;
        let end = at + after.len() + GUARD.1;
        assert!(end <= self.arenas.1.len(), "the case's arena is too small");
        self.expected.extend_from_slice(&vec![GUARD.0; at - start]);
        self.expected.extend_from_slice(after);
        self.expected.extend_from_slice(&[GUARD.0; GUARD.1]);
        // SAFETY: within the arena, and no job is running.
        unsafe { self.arenas.1.at(start).write_bytes(GUARD.0, end - start) };
        self.arenas.1.at(at)
    }

    /// Puts `bytes` where an operation can read them.
    fn constant(&mut self, bytes: &[u8]) -> *const u8 {
        let phase = self.phase();
        let at = self.destination(bytes, phase);
        // SAFETY: the room was just reserved, and no job is running.
        unsafe { at.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        at
    }

    /// A random offset into a page, often an aligned one.
    pub fn phase(&mut self) -> usize {
        if self.rng.bool() {
            self.rng.usize(..PAGE)
        } else {
            self.rng.usize(..2) * 64
        }
    }

    pub fn copy(&mut self, len: usize, phase: usize) {
        let (src, bytes) = self.source(len);
        let dst = self.destination(&bytes, phase);
        self.ops.push(Op::Copy { dst, src, len });
    }

    pub fn swap_bytes(&mut self, len: usize, width: Width, phase: usize) {
        let (src, mut bytes) = self.source(len);
        bytes.chunks_mut(width.bytes()).for_each(<[u8]>::reverse);
        let dst = self.destination(&bytes, phase);
        self.ops.push(Op::SwapBytes {
            dst,
            src,
            len,
            width,
        });
    }

    pub fn fill(&mut self, len: usize, phase: usize) {
        let pattern = self.rng.u64(..);
        let dst = self.destination(&pattern.to_le_bytes().repeat(len.div_ceil(8))[..len], phase);
        self.ops.push(Op::Fill { dst, pattern, len });
    }

    /// Compares buffers that differ at each of `differences`.
    pub fn compare(&mut self, len: usize, differences: &[usize]) {
        let (a, bytes) = self.source(len);
        let mut other = bytes.clone();
        differences
            .iter()
            .for_each(|&at| other[at] = bytes[at] ^ (1 << self.rng.u8(..8)));
        let b = self.constant(&other);
        self.ops.push(Op::Compare { a, b, len });
        self.outcomes.push(
            differences
                .iter()
                .min()
                .map_or(Outcome::Equal, |&at| Outcome::DiffersAt(at)),
        );
    }

    pub fn dualcast(&mut self, len: usize, phases: [usize; 2]) {
        let (src, bytes) = self.source(len);
        let [dst1, dst2] = phases.map(|phase| self.destination(&bytes, phase));
        self.ops.push(Op::Dualcast {
            dst1,
            dst2,
            src,
            len,
        });
    }

    /// A CRC, with a copy to `phase` if one is given.
    pub fn crc(&mut self, len: usize, phase: Option<usize>) {
        let ((src, bytes), seed) = (self.source(len), self.rng.u32(..));
        let op = match phase {
            Some(phase) => Op::CopyCrc {
                dst: self.destination(&bytes, phase),
                src,
                len,
                seed,
            },
            None => Op::Crc { src, len, seed },
        };
        self.ops.push(op);
        self.outcomes
            .push(Outcome::Crc(reference_crc(seed, &bytes)));
    }

    pub fn known_crc(&mut self, bytes: &[u8], seed: u32, crc: u32) {
        let src = self.constant(bytes);
        self.ops.push(Op::Crc {
            src,
            len: bytes.len(),
            seed,
        });
        self.outcomes.push(Outcome::Crc(crc));
    }

    pub fn gather(&mut self, item: usize, dims: Vec<Dim>) {
        let mut offsets = vec![0];
        for dim in &dims {
            let steps =
                |from: isize| (0..dim.len.cast_signed()).map(move |step| from + step * dim.stride);
            offsets = offsets.into_iter().flat_map(steps).collect();
        }
        let lowest = offsets.iter().copied().min().unwrap_or(0);
        let (start, bytes) = self.source(
            offsets
                .iter()
                .max()
                .map_or(0, |max| max.abs_diff(lowest) + item),
        );
        let mut packed = Vec::new();
        for offset in offsets {
            packed.extend_from_slice(&bytes[offset.abs_diff(lowest)..][..item]);
        }
        let phase = self.phase();
        let dst = self.destination(&packed, phase);
        self.ops.push(Op::Gather {
            dst,
            src: start.wrapping_offset(-lowest),
            item,
            dims,
        });
    }

    /// Runs the operations added since the last check as one job, and compares.
    pub fn check(&mut self) -> Verdict {
        let ops = std::mem::take(&mut self.ops);
        let strategy = [Strategy::Hybrid, Strategy::Spin, Strategy::Block][self.rng.usize(..3)];
        let options = Options {
            engine: self.suite.engine,
            threads: Some(self.rng.usize(1..=4)),
            threshold: Some(0),
            inject: self.rng.bool(),
            tenant: self.rng.u64(..3),
            polling: Polling {
                strategy,
                ..Polling::default()
            },
        };
        self.counts.jobs += 1;
        self.counts.operations += ops.len();
        let submit = self.rng.bool();
        let verdict = self
            .execute(&ops, &options, submit)
            .and_then(|report| self.judge(&ops, &report));
        self.expected.clear();
        self.outcomes.clear();
        verdict.map_err(|failure| {
            let (seed, job, count, first) = (self.suite.seed, self.counts.jobs, ops.len(), ops.first());
            let call = if submit { "submit" } else { "run" };
            format!("{failure} (seed {seed}, job {job}, by {call}, {count} operations from {first:?}, {options:?})")
        })
    }

    fn execute(&self, ops: &[Op], options: &Options, submit: bool) -> Result<Report, String> {
        let result = if submit {
            let (sender, receiver) = mpsc::channel();
            // SAFETY: the operations lie in the arenas, which are leaked unless the job ends well.
            unsafe {
                self.engine.submit(
                    ops.to_vec(),
                    options,
                    Box::new(move |result| drop(sender.send(result))),
                )
            };
            receiver
                .recv_timeout(PATIENCE)
                .map_err(|_| format!("no completion within {PATIENCE:?}"))
        } else {
            // SAFETY: as above.
            Ok(unsafe { self.engine.run(ops, options) })
        };
        result
            .and_then(|result| result.map_err(|error| error.to_string()))
            .inspect_err(|_| std::mem::forget(Arc::clone(&self.arenas)))
    }

    fn judge(&mut self, ops: &[Op], report: &Report) -> Verdict {
        let (found, expected) = (&self.arenas.1[..self.expected.len()], &self.expected[..]);
        if found != expected {
            let at = found
                .iter()
                .zip(expected)
                .take_while(|(found, expected)| found == expected)
                .count();
            let address = self.arenas.1.at(at);
            return Err(format!(
                "the byte at {address:?} is {:#04x}, not {:#04x}",
                found[at], expected[at]
            ));
        }
        if report.outcomes != self.outcomes {
            return Err(format!(
                "the outcomes are {:?}, not {:?}",
                report.outcomes, self.outcomes
            ));
        }
        let swaps = ops.iter().any(|op| matches!(op, Op::SwapBytes { .. }));
        match report.fallback {
            Some(Fallback::DsaUnsupported) if swaps => Ok(()),
            None | Some(Fallback::Strided | Fallback::BelowThreshold) => Ok(()),
            Some(fallback) => {
                self.counts.fallbacks += 1;
                if self.suite.allow_fallback {
                    Ok(())
                } else {
                    Err(fallback.to_string())
                }
            }
        }
    }
}

/// CRC-32C from its polynomial, sharing no code with any back end.
fn reference_crc(seed: u32, bytes: &[u8]) -> u32 {
    const POLYNOMIAL: u32 = 0x1edc_6f41_u32.reverse_bits();
    static TABLE: [u32; 256] = {
        let (mut table, mut byte) = ([0; 256], 0);
        while byte < 256 {
            let (mut crc, mut bit) = (byte, 0);
            while bit < 8 {
                (crc, bit) = ((crc >> 1) ^ (POLYNOMIAL * (crc & 1)), bit + 1);
            }
            table[byte as usize] = crc;
            byte += 1;
        }
        table
    };
    !bytes.iter().fold(!seed, |crc, &byte| {
        (crc >> 8) ^ TABLE[((crc ^ u32::from(byte)) & 0xff) as usize]
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, EngineChoice};

    /// Checks a copy and a CRC after `sabotage` has changed them.
    fn verdict(engine: EngineChoice, sabotage: impl Fn(&mut Op)) -> Verdict {
        let suite = Suite {
            engine,
            seed: 1,
            operations: 0,
            allow_fallback: false,
        };
        let engine = Engine::new(Config::default());
        let mut harness = Harness::new(&engine, suite, 1 << 20)?;
        harness.crc(1000, Some(0));
        sabotage(&mut harness.ops[0]);
        harness.check()
    }

    #[test]
    fn the_harness_notices_each_kind_of_wrong_result() {
        let failure = |sabotage: fn(&mut usize, &mut u32)| {
            let verdict = verdict(EngineChoice::Cpu, |op| {
                let Op::CopyCrc { len, seed, .. } = op else {
                    unreachable!()
                };
                sabotage(len, seed);
            });
            verdict.err().unwrap_or_default()
        };
        assert_eq!(failure(|_, _| {}), "");
        assert!(failure(|len, _| *len -= 4).contains("is 0xa5"));
        assert!(failure(|len, _| *len += 4).contains("not 0xa5"));
        assert!(failure(|_, seed| *seed ^= 1).contains("outcomes"));
        assert!(
            verdict(EngineChoice::Gpu, |_| {})
                .unwrap_err()
                .contains("no GPU")
        );
    }
}
