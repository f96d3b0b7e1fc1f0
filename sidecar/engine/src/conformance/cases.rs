//! The behaviours that every back end shares.

use super::Suite;
use super::harness::{Harness, PAGE, Verdict};
use crate::{Dim, Width};

const MIB: usize = 1 << 20;
/// Either side of a word, a cache line, a page, and DSA's default transfer limit.
const EDGES: [usize; 14] = [
    1,
    7,
    8,
    9,
    63,
    64,
    65,
    511,
    PAGE - 1,
    PAGE,
    PAGE + 1,
    100_000,
    2 * MIB,
    2 * MIB + 1,
];

pub struct Case {
    pub name: &'static str,
    /// The bytes that its largest job needs.
    pub arena: usize,
    pub body: fn(&mut Harness) -> Verdict,
}

const fn case(name: &'static str, mib: usize, body: fn(&mut Harness) -> Verdict) -> Case {
    Case {
        name,
        arena: mib * MIB,
        body,
    }
}

pub const ALL: [Case; 13] = [
    case("copy writes its bytes and no others", 4, |harness| {
        edges(harness, Harness::copy)
    }),
    case("fill keeps its pattern's phase", 4, |harness| {
        edges(harness, Harness::fill)
    }),
    case("compare finds the first difference", 4, compare),
    case("dualcast writes both destinations", 6, dualcast),
    case("CRC matches the published values", 1, known_crcs),
    case("CRC continues from a seed, with or without a copy", 4, crcs),
    case("byte swap reverses each element", 4, swaps),
    case("gather packs any layout", 16, gather),
    case("empty operations and empty jobs complete", 1, empty),
    case("a very large copy is split and rejoined", 42, very_large),
    case("a long batch keeps its outcomes in order", 32, long_batch),
    case("threads can share the engine", 1, threads),
    case("random operations match the reference", 32, |harness| {
        random(harness, harness.suite.operations, 22)
    }),
];

fn edges<'a>(harness: &mut Harness<'a>, add: impl Fn(&mut Harness<'a>, usize, usize)) -> Verdict {
    for len in EDGES {
        for phase in [0, 1, PAGE - 13] {
            add(harness, len, phase);
            harness.check()?;
        }
    }
    Ok(())
}

fn compare(harness: &mut Harness) -> Verdict {
    for len in EDGES {
        for differences in [&[][..], &[0], &[len - 1], &[len / 3, len - 1]] {
            harness.compare(len, differences);
            harness.check()?;
        }
    }
    Ok(())
}

fn dualcast(harness: &mut Harness) -> Verdict {
    // Only in the first of these do the destinations agree in their low bits, as DSA requires.
    edges(harness, |harness, len, phase| {
        harness.dualcast(len, [phase, 0])
    })
}

fn known_crcs(harness: &mut Harness) -> Verdict {
    harness.known_crc(b"123456789", 0, 0xe306_9283);
    harness.known_crc(b"123456789", u32::MAX, 0xa71c_05df);
    // RFC 3720, appendix B.4.
    harness.known_crc(&[0; 32], 0, 0x8a91_36aa);
    harness.known_crc(&[0xff; 32], 0, 0x62a8_ab43);
    harness.check()
}

fn crcs(harness: &mut Harness) -> Verdict {
    for len in EDGES {
        for phase in [None, Some(3)] {
            harness.crc(len, phase);
            harness.check()?;
        }
    }
    Ok(())
}

fn swaps(harness: &mut Harness) -> Verdict {
    for (len, width) in EDGES.into_iter().zip(Width::ALL.into_iter().cycle()) {
        // The odd copy in front makes the engine's cuts fall within elements, unless it takes care.
        harness.copy(3, 0);
        let phase = harness.phase();
        harness.swap_bytes(len.next_multiple_of(width.bytes()), width, phase);
        harness.check()?;
    }
    Ok(())
}

fn gather(harness: &mut Harness) -> Verdict {
    let layouts: [(usize, &[(usize, isize)]); 9] = [
        (4, &[]),                                             // a scalar
        (4, &[(300, 4), (200, 1200)]),                        // a transpose
        (4, &[(2, 120_000), (3, 4), (100, 1200), (100, 12)]), // channels last to first
        (1, &[(150, 200), (200, 1), (3, 30_000)]),            // channels first to last
        (1, &[(200, 600), (200, 3), (3, -1)]),                // BGR to RGB
        (8, &[(100, 0), (500, 8)]),                           // a broadcast row
        (2, &[(70_000, -6)]),                                 // every third, backwards
        (1000, &[(7, 200_000), (150, 1001)]),                 // a crop, with spans ending mid-run
        (8, &[(100, 800), (100, 8)]),                         // contiguous after all
    ];
    for (item, dims) in layouts {
        harness.gather(
            item,
            dims.iter()
                .map(|&(len, stride)| Dim { len, stride })
                .collect(),
        );
        harness.check()?;
    }
    Ok(())
}

fn empty(harness: &mut Harness) -> Verdict {
    harness.check()?;
    for beside in [0, 50_000] {
        harness.crc(0, None);
        harness.copy(beside, 0);
        harness.fill(0, 0);
        harness.compare(0, &[]);
        harness.dualcast(0, [0, 0]);
        harness.crc(0, Some(0));
        harness.gather(
            4,
            vec![Dim { len: 3, stride: 8 }, Dim { len: 0, stride: 4 }],
        );
        harness.check()?;
    }
    Ok(())
}

fn very_large(harness: &mut Harness) -> Verdict {
    (0..2).try_for_each(|phase| {
        harness.copy(41 * MIB + 17, phase);
        harness.check()
    })
}

fn long_batch(harness: &mut Harness) -> Verdict {
    // Either side of DSA's default and largest batch.
    for count in [2, 32, 33, 1025] {
        (0..count).for_each(|_| add_random(harness, 12));
        harness.check()?;
    }
    Ok(())
}

fn threads(harness: &mut Harness) -> Verdict {
    let results = std::thread::scope(|scope| {
        let threads = [1, 2, 3, 4].map(|offset| {
            let suite = Suite {
                seed: harness.suite.seed.wrapping_add(offset),
                ..harness.suite
            };
            let engine = harness.engine;
            scope.spawn(move || {
                let mut harness = Harness::new(engine, suite, 8 * MIB)?;
                random(&mut harness, 100, 18).map(|()| harness.counts)
            })
        });
        threads.map(|thread| {
            thread
                .join()
                .unwrap_or_else(|_| Err("a thread panicked".into()))
        })
    });
    for counts in results {
        let counts = counts?;
        harness.counts.operations += counts.operations;
        harness.counts.jobs += counts.jobs;
        harness.counts.fallbacks += counts.fallbacks;
    }
    Ok(())
}

/// Runs `operations` in jobs of up to eight. Most are small; a few reach `largest` bits of length.
fn random(harness: &mut Harness, operations: usize, largest: u32) -> Verdict {
    while harness.counts.operations < operations {
        let bits = if harness.rng.u8(..50) == 0 {
            largest
        } else {
            16
        };
        add_random(harness, bits);
        let others = if harness.rng.bool() {
            0
        } else {
            harness.rng.usize(..8)
        };
        for _ in 0..others.min(operations - harness.counts.operations - 1) {
            add_random(harness, 16);
        }
        harness.check()?;
    }
    Ok(())
}

/// Adds one operation, with a length spread evenly over the orders of magnitude below `bits`.
fn add_random(harness: &mut Harness, bits: u32) {
    let limit = 1 << harness.rng.u32(bits.saturating_sub(14)..=bits);
    let (len, phase, other_phase) = (
        harness.rng.usize(1..=limit),
        harness.phase(),
        harness.phase(),
    );
    match harness.rng.u8(..9) {
        0 | 1 => harness.copy(len, phase),
        2 => harness.fill(len, phase),
        3 => {
            let differences = [harness.rng.usize(..len), harness.rng.usize(..len)];
            let count = harness.rng.usize(..=2);
            harness.compare(len, &differences[..count]);
        }
        4 => harness.dualcast(len, [phase, phase]),
        5 => harness.dualcast(len, [phase, other_phase]),
        6 => harness.crc(len, None),
        7 => harness.crc(len, Some(phase)),
        _ => add_random_gather(harness, len.min(MIB / 4)),
    }
}

/// Adds a view of a dense array of about `len` bytes: sliced, reversed, broadcast and permuted.
fn add_random_gather(harness: &mut Harness, len: usize) {
    let rng = &mut harness.rng;
    let item = [1, 2, 3, 4, 8, 12, 16, 24, 300][rng.usize(..9)];
    let (mut dims, mut stride, mut room) = (Vec::new(), item, (len / item).max(1));
    for remaining in (1..=rng.u32(1..=4)).rev() {
        let longest = if remaining == 1 {
            room
        } else {
            (2 * room.isqrt()).min(room)
        };
        let dense = rng.usize(1..=longest);
        let (len, step) = match rng.u8(..8) {
            0 => (dense, -1),
            1 => (dense, 0),
            2 => (dense.div_ceil(2), 2),
            3 => (rng.usize(1..=dense), 1),
            _ => (dense, 1),
        };
        dims.insert(
            0,
            Dim {
                len,
                stride: stride.cast_signed() * step,
            },
        );
        (stride, room) = (stride * dense, room / dense);
    }
    if rng.bool() {
        rng.shuffle(&mut dims);
    }
    harness.gather(item, dims);
}
