//! Checks of one queue, for what is particular to DSA.

use std::time::Duration;

use rustix::mm::{Advice, madvise};

use crate::calibration::Tuning;
use crate::device::{Device, DeviceError, Request};
use crate::dsa::Dsa;
use crate::dsa::burst::{Burst, Trouble};
use crate::dsa::cutter::address;
use crate::dsa::descriptor::{Descriptor, Status};
use crate::dsa::pages::Tag;
use crate::dsa::queue::Session;
use crate::wait::Wait;
use crate::{Buffer, Calibration, Op, Outcome, Polling};

const BUFFER_BYTES: usize = 9 << 20;

type Verdict = Result<(), String>;
type Case = (&'static str, fn(&mut Bench) -> Verdict);

const CASES: [Case; 6] = [
    ("CRCs match the known values", crc_vectors),
    (
        "a transfer beyond the queue's limit is split",
        long_transfer,
    ),
    (
        "more descriptors than the queue holds all arrive",
        many_descriptors,
    ),
    ("a copy resumes after a page fault", page_fault),
    ("cache injection is accepted where it is offered", injection),
    ("a drain waits for earlier work", drain),
];

struct Bench<'a> {
    dsa: &'a Dsa,
    session: Session,
    source: Buffer,
    /// Untouched at first.
    destination: Buffer,
}

/// Whether the only thing wrong with `dsa`'s queue is that the kernel refuses `write()`.
pub(super) fn lacks_write(dsa: &Dsa) -> bool {
    dsa.status()
        .problem
        .is_some_and(|problem| problem.code == "write-refused")
}

/// Each case's name and failure, on `dsa`'s one queue.
pub(super) fn run(dsa: &Dsa) -> impl Iterator<Item = (&'static str, Option<String>)> {
    CASES.into_iter().map(|(name, case)| {
        let verdict = Bench::new(dsa).and_then(|mut bench| {
            let verdict = case(&mut bench);
            if verdict.is_err() {
                // The device may not have let go of the buffers.
                std::mem::forget(bench);
            }
            verdict
        });
        (name, verdict.err())
    })
}

fn ensure(holds: bool, complaint: &str) -> Verdict {
    if holds { Ok(()) } else { Err(complaint.into()) }
}

/// What the queue itself has to say about a failure.
fn evidence(dsa: &Dsa) -> String {
    let queues = dsa.status().queues;
    let facts = queues.iter().flat_map(|queue| {
        let problem = queue.problem.as_ref().or(queue.last_failure.as_ref());
        let error = queue
            .last_error
            .as_ref()
            .map(|status| format!("last status {status}"));
        problem
            .map(|problem| problem.reason.clone())
            .into_iter()
            .chain(error)
    });
    facts.map(|fact| format!("; {fact}")).collect()
}

impl<'a> Bench<'a> {
    fn new(dsa: &'a Dsa) -> Result<Self, String> {
        let session = dsa.queues().find_map(|queue| queue.session(None));
        let session = session.ok_or_else(|| format!("the queue is not usable{}", evidence(dsa)))?;
        let buffer =
            || Buffer::new(BUFFER_BYTES).map_err(|error| format!("cannot map a buffer: {error}"));
        let mut source = buffer()?;
        // A prime period, so that a page in the wrong place shows.
        let period: Vec<u8> = (1..=251).collect();
        source
            .chunks_mut(period.len())
            .for_each(|chunk| chunk.copy_from_slice(&period[..chunk.len()]));
        Ok(Self {
            dsa,
            session,
            source,
            destination: buffer()?,
        })
    }

    fn copy(&self, at: usize, len: usize) -> Op {
        Op::Copy {
            dst: self.destination.at(at),
            src: self.source.at(at),
            len,
        }
    }

    /// Returns the outcomes, and whether writes went to the cache.
    fn execute(&self, ops: &[Op], inject: bool) -> Result<(Vec<Outcome>, bool), String> {
        let tuning = Tuning::new(&Calibration::default());
        let request = Request {
            inject,
            path: None,
            polling: Polling::default(),
            tuning: &tuning,
        };
        let mut outcomes = Vec::new();
        // SAFETY: the operations lie within the buffers, which are leaked after a failure.
        match unsafe { self.dsa.execute(ops, &request, &mut outcomes) } {
            Ok(injected) => Ok((outcomes, injected)),
            Err(DeviceError::Declined(why)) => Err(format!("{}{}", why.name(), evidence(self.dsa))),
            Err(DeviceError::Stalled(cause)) => Err(cause),
        }
    }

    fn expect_copied(&self, len: usize) -> Verdict {
        ensure(
            self.destination[..len] == self.source[..len],
            "the copy differs from its source",
        )?;
        ensure(
            self.destination[len..len + 64] == [0; 64],
            "bytes after the copy were written",
        )
    }
}

fn crc_vectors(bench: &mut Bench) -> Verdict {
    bench.source[..9].copy_from_slice(b"123456789");
    let ops = [0, u32::MAX].map(|seed| Op::Crc {
        src: bench.source.at(0),
        len: 9,
        seed,
    });
    let (found, _) = bench.execute(&ops, false)?;
    let expected = [Outcome::Crc(0xe306_9283), Outcome::Crc(0xa71c_05df)];
    ensure(
        found == expected,
        &format!("expected {expected:x?}, found {found:x?}"),
    )
}

fn long_transfer(bench: &mut Bench) -> Verdict {
    let len = (bench.session.limits.max_transfer as usize).min(8 << 20) + 4097;
    bench.execute(&[bench.copy(0, len)], false)?;
    bench.expect_copied(len)
}

fn many_descriptors(bench: &mut Bench) -> Verdict {
    let ops: Vec<_> = (0..512).map(|at| bench.copy(at * 1000, 1000)).collect();
    bench.execute(&ops, false)?;
    bench.expect_copied(ops.len() * 1000)
}

fn page_fault(bench: &mut Bench) -> Verdict {
    const LEN: usize = 64 << 10;
    // SAFETY: this advice changes no contents. With it, touching some pages maps only those.
    let _ = unsafe {
        madvise(
            bench.destination.at(0).cast(),
            BUFFER_BYTES,
            Advice::LinuxNoHugepage,
        )
    };
    bench.destination[..LEN / 2].fill(0xff);
    let op = Op::CopyCrc {
        dst: bench.destination.at(0),
        src: bench.source.at(0),
        len: LEN,
        seed: 0,
    };
    let (outcomes, _) = bench.execute(&[op], false)?;
    bench.expect_copied(LEN)?;
    ensure(
        outcomes == [Outcome::Crc(crc32c::crc32c(&bench.source[..LEN]))],
        "the resumed CRC is wrong",
    )
}

fn injection(bench: &mut Bench) -> Verdict {
    let (_, injected) = bench.execute(&[bench.copy(0, 4096)], true)?;
    ensure(
        injected == bench.session.limits.cache_control,
        "the flag does not follow gen_cap",
    )?;
    bench.expect_copied(4096)
}

fn drain(bench: &mut Bench) -> Verdict {
    let len = bench.session.limits.max_transfer.min(2 << 20);
    bench.destination[..len as usize].fill(0xff);
    let queue = bench.dsa.queues().next().expect("the session's queue");
    let burst = || Burst::new(queue, bench.session).ok_or("the queue has no free page");
    let (mut copy, mut drain) = (burst()?, burst()?);
    let (from, to) = (
        address(bench.source.at(0)),
        address(bench.destination.at(0)),
    );
    // SAFETY: the copy lies within the buffers, which are leaked after a failure.
    unsafe {
        copy.push(Descriptor::copy(from, to, len), Tag::default());
        drain.push(Descriptor::drain(), Tag::default());
    }
    let describe = |trouble: Trouble| trouble.into_problem().reason;
    let pace = |_| Wait::begin(&Polling::default(), Duration::ZERO, Duration::ZERO);
    copy.advance(pace).map_err(describe)?;
    // The copy must be accepted first and, where the queue has one entry, give that entry up.
    while !copy.is_settled() && (copy.waited().is_none() || bench.session.limits.depth == 1) {
        copy.wait(queue.config.timeout)
            .and_then(|()| copy.advance(pace))
            .map_err(describe)?;
    }
    let status = drain.run().map_err(describe)?[0].status;
    ensure(
        status == Status::SUCCESS,
        &format!("the drain ended with status {status:?}"),
    )?;
    copy.advance(pace).map_err(describe)?;
    ensure(copy.is_settled(), "the drain completed before the copy")
}
