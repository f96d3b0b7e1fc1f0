//! The buffers and the stopwatch.

use std::hint::black_box;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use memlane_engine::{Buffer, Engine, Error, Op, Options, Report};
use rustix::time::{ClockId, clock_gettime};

use crate::Result;

/// NumPy's large arrays start this far into a page.
const SOURCE_OFFSET: usize = 16;
/// Calls are timed in groups of at least this many bytes, so that the clock does not count.
const GROUP_BYTES: usize = 256 << 10;
const MIN_SAMPLES: usize = 9;

/// The cost of one call.
#[derive(Clone, Copy)]
pub struct Timing {
    pub p50_ns: f64,
    pub p99_ns: f64,
    /// The mean CPU time of all the process's threads.
    pub cpu_ns: f64,
}

/// Something to time. It makes the given number of calls.
pub type Rival<'a> = &'a mut dyn FnMut(usize) -> Result<()>;

pub struct Rig {
    /// Never unmapped, since a stalled device may go on using them.
    src: &'static Buffer,
    dst: &'static mut Buffer,
    pub budget: Duration,
}

impl Rig {
    pub fn new(len: usize, budget: Duration) -> Result<Self> {
        let map = || match Buffer::new(len + SOURCE_OFFSET) {
            Ok(buffer) => Ok(Box::leak(Box::new(buffer))),
            Err(error) => Err(format!(
                "cannot map {len} bytes: {error}; choose smaller --sizes"
            )),
        };
        let (src, dst) = (map()?, map()?);
        // A prime period with no zero: a byte that is misplaced or not written shows.
        let period: Vec<u8> = (1..=251).collect();
        src.chunks_mut(period.len())
            .for_each(|chunk| chunk.copy_from_slice(&period[..chunk.len()]));
        dst.fill(0);
        Ok(Self { src, dst, budget })
    }

    pub fn source(&self) -> &[u8] {
        &self.src[SOURCE_OFFSET..]
    }

    pub fn destination(&self) -> &Buffer {
        self.dst
    }

    /// `batch` copies of `len` bytes, one after another in both buffers.
    pub fn copies(&self, len: usize, batch: usize) -> Vec<Op> {
        let copy = |at| Op::Copy {
            dst: self.dst.at(at),
            src: self.source()[at..][..len].as_ptr(),
            len,
        };
        (0..batch).map(|index| copy(index * len)).collect()
    }

    /// Runs `measure` on a cleared destination, and checks that it copied the first `bytes`.
    pub fn checked<T>(
        &mut self,
        bytes: usize,
        measure: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        self.dst[..bytes].fill(0);
        let measured = measure(self)?;
        if self.dst[..bytes] != self.source()[..bytes] {
            return Err(format!(
                "a copy of {bytes} bytes came out wrong; please report this as a bug"
            )
            .into());
        }
        Ok(measured)
    }

    /// Times rivals that each move `bytes` a call. They take turns, so that noise hits all alike.
    pub fn time<const N: usize>(
        &self,
        bytes: usize,
        mut rivals: [Rival; N],
    ) -> Result<[Timing; N]> {
        let (calls, started) = (GROUP_BYTES.div_ceil(bytes), Instant::now());
        let mut samples = [const { (Vec::new(), Duration::ZERO) }; N];
        while samples[0].0.len() < MIN_SAMPLES || started.elapsed() < self.budget {
            for (rival, (times, cpu)) in rivals.iter_mut().zip(&mut samples) {
                // The rival before has left the cache in another state.
                rival(calls)?;
                let cpu_before = cpu_time();
                for _ in 0..3 {
                    let before = Instant::now();
                    rival(calls)?;
                    times.push(before.elapsed());
                }
                *cpu += cpu_time() - cpu_before;
            }
        }
        Ok(samples.map(|(mut times, cpu)| {
            times.sort_unstable();
            let per_call = |time: Duration| time.as_nanos() as f64 / calls as f64;
            Timing {
                p50_ns: per_call(times[times.len() / 2]),
                p99_ns: per_call(times[times.len() * 99 / 100]),
                cpu_ns: per_call(cpu) / times.len() as f64,
            }
        }))
    }
}

/// The CPU time of all the process's threads so far.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime)
        .try_into()
        .unwrap_or_default()
}

/// The C library's `memcpy` of each of the rig's `copies`.
pub fn memcpy(copies: &[Op]) -> impl FnMut(usize) -> Result<()> {
    move |calls| {
        for _ in 0..calls {
            for op in black_box(copies) {
                let &Op::Copy { dst, src, len } = op else {
                    unreachable!("not a copy")
                };
                // SAFETY: the rig's operations lie within its buffers.
                unsafe { dst.copy_from_nonoverlapping(src, len) };
            }
        }
        Ok(())
    }
}

/// [`Engine::run`] of the rig's `ops`. `observe` sees each report.
pub fn run(
    engine: &Engine,
    ops: &[Op],
    options: Options,
    mut observe: impl FnMut(&Report),
) -> impl FnMut(usize) -> Result<()> {
    move |calls| {
        for _ in 0..calls {
            // SAFETY: the rig's operations lie within its buffers, which are never unmapped.
            observe(&unsafe { engine.run(black_box(ops), black_box(&options)) }?);
        }
        Ok(())
    }
}

/// [`Engine::submit`] of the rig's `ops`.
pub fn submit(
    engine: &Engine,
    ops: Vec<Op>,
    options: &Options,
) -> Receiver<std::result::Result<Report, Error>> {
    let (sender, receiver) = mpsc::channel();
    // SAFETY: the rig's operations lie within its buffers, which are never unmapped.
    unsafe {
        engine.submit(
            ops,
            options,
            Box::new(move |result| drop(sender.send(result))),
        )
    };
    receiver
}
