//! The model's strictness, tried with descriptors built byte by byte.

use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use super::decode::Raw;
use super::*;
use crate::Buffer;

const RECORD: u32 = 0xc;
const FENCE: u32 = 0x1;
/// Offsets in a bench's memory. Records come first, 32 bytes each.
const LIST: usize = 4096;
const SOURCE: usize = 8192;
const TARGET: usize = 16384;

struct Bench {
    /// First, so that it has drained before the memory goes.
    file: Box<dyn QueueFile>,
    device: Arc<Device>,
    memory: Buffer,
}

fn with(mut raw: Raw, at: usize, value: usize) -> Raw {
    raw[at..at + 8].copy_from_slice(&value.to_le_bytes());
    raw
}

impl Bench {
    fn new(settings: &str) -> Self {
        let model = Model::new(settings.parse().unwrap(), None);
        let mut memory = Buffer::new(64 << 10).unwrap();
        memory.fill(0);
        memory[SOURCE..][..9].copy_from_slice(b"123456789");
        Self {
            file: model.open("wq0.0").unwrap(),
            device: model.device(0),
            memory,
        }
    }

    fn at(&self, offset: usize) -> usize {
        self.memory.at(offset).expose_provenance()
    }

    fn descriptor(&self, record: usize, opcode: u8, flags: u32, operands: [usize; 3]) -> Raw {
        let mut raw = with([0; 64], 8, self.at(record * 32));
        raw[4..8].copy_from_slice(&(flags | u32::from(opcode) << 24).to_le_bytes());
        (0..3).fold(raw, |raw, n| with(raw, 16 + 8 * n, operands[n]))
    }

    fn copy(&self, record: usize, flags: u32, len: usize) -> Raw {
        self.descriptor(record, 3, flags, [self.at(SOURCE), self.at(TARGET), len])
    }

    fn batch(&mut self, members: &[Raw]) -> Raw {
        self.memory[LIST..][..members.len() * 64].copy_from_slice(members.as_flattened());
        self.descriptor(0, 1, RECORD, [self.at(LIST), 0, members.len()])
    }

    fn write(&self, descriptors: &[Raw]) -> Result<usize, Errno> {
        // SAFETY: valid descriptors name only `memory`, which outlives the file.
        let written = unsafe { self.file.write(descriptors.as_flattened()) };
        written
            .map(|bytes| bytes / 64)
            .map_err(|error| Errno::from_io_error(&error).unwrap())
    }

    fn status(&self, record: usize) -> &AtomicU8 {
        // SAFETY: the byte is within `memory`, and the model stores it atomically.
        unsafe { AtomicU8::from_ptr(self.memory.at(record * 32)) }
    }

    /// Submits a descriptor that reports to record 0, and returns its status.
    fn run(&self, raw: Raw) -> u8 {
        self.status(0).store(0, Ordering::Relaxed);
        assert_eq!(self.write(&[raw]), Ok(1));
        let started = Instant::now();
        while self.status(0).load(Ordering::Acquire) == 0 {
            assert!(started.elapsed() < Duration::from_secs(120));
            std::thread::yield_now();
        }
        self.status(0).load(Ordering::Acquire)
    }

    fn field(&self, record: usize, offset: usize) -> u32 {
        u32::from_le_bytes(self.memory[record * 32 + offset..][..4].try_into().unwrap())
    }
}

#[test]
fn crcs_match_the_published_values_for_every_flag_and_seed() {
    let bench = Bench::new("on");
    for (flags, values) in [
        (0, [0xe306_9283, 0xa71c_05df]),
        (0x20000, [0x045f_c71a, 0x3eb6_9f38]),
        (0x40000, [0xa8f0_22a0, 0xecea_b5fc]),
        (0x60000, [0xc052_a8c8, 0xfabb_f0ea]),
    ] {
        for (seed, value) in [0, 0xffff_ffff].into_iter().zip(values) {
            let crc = with(
                bench.descriptor(0, 0x10, RECORD | flags, [bench.at(SOURCE), 0, 9]),
                40,
                seed,
            );
            assert_eq!(
                (bench.run(crc), bench.field(0, 16)),
                (1, value),
                "{flags:#x} {seed:#x}"
            );
        }
    }
}

#[test]
fn a_fenced_crc_takes_its_seed_from_the_previous_record() {
    let mut bench = Bench::new("on");
    let head = bench.descriptor(1, 0x10, RECORD, [bench.at(SOURCE), 0, 4]);
    let tail = bench.descriptor(
        2,
        0x10,
        RECORD | FENCE | 0x10000,
        [bench.at(SOURCE + 4), 0, 5],
    );
    let batch = bench.batch(&[head, with(tail, 48, bench.at(32 + 16))]);
    assert_eq!((bench.run(batch), bench.field(2, 16)), (1, 0xe306_9283));
}

#[test]
fn malformed_descriptors_get_the_hardwares_status_and_write_nothing() {
    let b = Bench::new("max-transfer=4096,max-batch=4,cache-control=off");
    let (source, target, list) = (b.at(SOURCE), b.at(TARGET), b.at(LIST));
    let mut privileged = b.copy(0, RECORD, 9);
    privileged[3] = 0x80;
    for (what, raw, status) in [
        (
            "an unknown opcode",
            b.descriptor(0, 0x3f, RECORD, [0; 3]),
            0x10,
        ),
        ("an undefined flag", b.copy(0, RECORD | 0x40, 9), 0x11),
        (
            "a fence outside a batch",
            b.copy(0, RECORD | FENCE, 9),
            0x11,
        ),
        (
            "blocking on a queue that may not",
            b.copy(0, RECORD | 0x2, 9),
            0x11,
        ),
        (
            "cache control without the capability",
            b.copy(0, RECORD | 0x100, 9),
            0x11,
        ),
        (
            "another operation's flag",
            b.copy(0, RECORD | 0x80, 9),
            0x11,
        ),
        ("a reserved byte", with(b.copy(0, RECORD, 9), 56, 1), 0x12),
        ("the privilege bit", privileged, 0x12),
        (
            "a CRC with a destination",
            b.descriptor(0, 0x10, RECORD, [source, target, 9]),
            0x12,
        ),
        ("no bytes", b.copy(0, RECORD, 0), 0x13),
        ("too many bytes", b.copy(0, RECORD, 4097), 0x13),
        (
            "a batch of one",
            b.descriptor(0, 1, RECORD, [list, 0, 1]),
            0x14,
        ),
        (
            "too long a batch",
            b.descriptor(0, 1, RECORD, [list, 0, 5]),
            0x14,
        ),
        (
            "overlap",
            b.descriptor(0, 3, RECORD, [target - 8, target, 9]),
            0x16,
        ),
        (
            "uneven dualcast",
            with(
                b.descriptor(0, 9, RECORD, [source, target, 9]),
                40,
                target + 4097,
            ),
            0x17,
        ),
        (
            "a misaligned list",
            b.descriptor(0, 1, RECORD, [list + 32, 0, 2]),
            0x18,
        ),
    ] {
        assert_eq!(b.run(raw), status, "{what}");
    }
    assert_eq!(b.memory[TARGET], 0);
}

#[test]
fn write_refuses_a_misaligned_record_and_a_forbidden_batch_after_taking_what_came_before() {
    let mut bench = Bench::new("batch=refused");
    let copy = bench.copy(1, RECORD, 9);
    let batch = bench.batch(&[copy, copy]);
    assert_eq!(
        bench.write(&[with(copy, 8, bench.at(16))]),
        Err(Errno::INVAL)
    );
    assert_eq!(bench.write(&[batch]), Err(Errno::INVAL));
    assert_eq!(bench.write(&[copy, batch, copy]), Ok(1));
}

#[test]
fn a_full_shared_queue_asks_for_a_retry_and_a_full_dedicated_one_drops_silently() {
    for (mode, answers, dropped) in [
        ("shared", [Ok(2), Err(Errno::AGAIN)], 0),
        ("dedicated", [Ok(3), Ok(3)], 4),
    ] {
        let bench = Bench::new(&format!("mode={mode},size=2"));
        let no_ops = [1, 2, 3].map(|record| bench.descriptor(record, 0, RECORD, [0; 3]));
        bench.device.pause();
        let found = [bench.write(&no_ops), bench.write(&no_ops)];
        bench.device.resume();
        assert_eq!((found, bench.device.tally().dropped), (answers, dropped));
        let Bench { file, memory, .. } = bench;
        drop(file);
        assert_eq!([memory[32], memory[64], memory[96]], [1, 1, 0]);
    }
}

#[test]
fn a_failure_abandons_fenced_members_but_not_unfenced_ones() {
    let mut bench = Bench::new("on");
    let nested_drain = bench.descriptor(1, 2, RECORD, [0; 3]);
    let batch = bench.batch(&[
        nested_drain,
        bench.copy(2, RECORD, 9),
        bench.copy(3, RECORD | FENCE, 9),
    ]);
    assert_eq!((bench.run(batch), bench.field(0, 4)), (5, 2));
    assert_eq!(
        [1, 2, 3].map(|record| bench.status(record).load(Ordering::Acquire)),
        [0x10, 1, 0]
    );
}

#[test]
fn separate_descriptors_complete_out_of_order_but_a_drain_comes_last() {
    let mut bench = Bench::new("size=64");
    // Each link of the chain copies the byte before it: in order, the first reaches the end.
    let link = |n: usize| {
        bench.descriptor(
            n + 1,
            3,
            RECORD,
            [bench.at(TARGET + n), bench.at(TARGET + n + 1), 1],
        )
    };
    let chain: Vec<_> = (0..60).map(link).collect();
    bench.memory[TARGET] = 7;
    bench.device.pause();
    let written = bench.write(&chain);
    bench.device.resume();
    assert_eq!(
        (written, bench.run(bench.descriptor(0, 2, RECORD, [0; 3]))),
        (Ok(60), 1)
    );
    assert!((1..=60).all(|record| bench.status(record).load(Ordering::Acquire) == 1));
    assert_eq!(bench.memory[TARGET + 60], 0);
}

#[test]
fn an_unmapped_address_is_a_page_fault_that_says_whether_it_was_written() {
    let bench = Bench::new("on");
    assert_eq!(
        bench.run(bench.descriptor(0, 3, RECORD, [4096, bench.at(TARGET), 9])),
        0x03
    );
    assert_eq!(
        bench.run(bench.descriptor(0, 3, RECORD, [bench.at(SOURCE), 4096, 9])),
        0x83
    );
    assert_eq!((bench.field(0, 4), bench.field(0, 8)), (0, 4096));
}

#[test]
fn a_seed_decides_which_descriptors_fail() {
    let statuses = |seed: u32| {
        let bench = Bench::new(&format!("errors=0.3,seed={seed}"));
        Vec::from_iter((0..50).map(|_| bench.run(bench.copy(0, RECORD, 9))))
    };
    assert_eq!(statuses(1), statuses(1));
    assert_ne!(statuses(1), statuses(2));
}
