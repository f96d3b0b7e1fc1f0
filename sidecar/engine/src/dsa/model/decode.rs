//! Reads a descriptor's bytes as a device would, and refuses what a device refuses.
//!
//! Where the public sources leave a rule in doubt, the stricter reading applies.

use std::ops::Range;

pub(super) type Raw = [u8; 64];

pub(super) const FENCE: u32 = 1 << 0;
const BLOCK_ON_FAULT: u32 = 1 << 1;
const HAS_RECORD: u32 = 1 << 2;
const WANTS_RECORD: u32 = 1 << 3;
pub(super) const CHECK_RESULT: u32 = 1 << 7;
pub(super) const TO_CACHE: u32 = 1 << 8;
const SEED_IN_MEMORY: u32 = 1 << 16;
pub(super) const CRC_PLAIN_REGISTER: u32 = 1 << 17;
pub(super) const CRC_PLAIN_DATA: u32 = 1 << 18;
const CRC_FLAGS: u32 = SEED_IN_MEMORY | CRC_PLAIN_REGISTER | CRC_PLAIN_DATA;

const BAD_OPCODE: u8 = 0x10;
const BAD_FLAGS: u8 = 0x11;
const RESERVED_NOT_ZERO: u8 = 0x12;
const BAD_LENGTH: u8 = 0x13;
const BAD_COUNT: u8 = 0x14;
const OVERLAP: u8 = 0x16;
const DUALCAST_MISALIGNED: u8 = 0x17;
const LIST_MISALIGNED: u8 = 0x18;

/// What one queue permits.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub dedicated: bool,
    pub capacity: usize,
    pub max_transfer: usize,
    pub max_batch: usize,
    pub block_on_fault: bool,
    pub cache_control: bool,
    /// One bit per opcode.
    pub operations: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Seed {
    Value(u32),
    At(usize),
}

/// A valid descriptor. Addresses are the process's own.
#[derive(Clone, Copy, Debug)]
pub(super) enum Command {
    /// A no-op; or a drain, whose waiting is the scheduler's business.
    Nothing,
    Batch {
        list: usize,
        count: usize,
    },
    Data {
        work: Work,
        len: usize,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Work {
    Move {
        from: usize,
        to: usize,
    },
    Fill {
        pattern: [u8; 8],
        to: usize,
    },
    Compare {
        left: usize,
        right: usize,
        expected: u8,
    },
    Dualcast {
        from: usize,
        to: [usize; 2],
    },
    Crc {
        from: usize,
        to: Option<usize>,
        seed: Seed,
    },
}

impl Work {
    /// Each buffer's address, and whether it is written.
    pub fn buffers(self) -> impl Iterator<Item = (usize, bool)> + Clone {
        let (reads, writes) = match self {
            Self::Move { from, to } => ([Some(from), None], [Some(to), None]),
            Self::Fill { to, .. } => ([None; 2], [Some(to), None]),
            Self::Compare { left, right, .. } => ([Some(left), Some(right)], [None; 2]),
            Self::Dualcast { from, to } => ([Some(from), None], to.map(Some)),
            Self::Crc { from, to, .. } => ([Some(from), None], [to, None]),
        };
        let reads = reads.into_iter().flatten().map(|address| (address, false));
        reads.chain(writes.into_iter().flatten().map(|address| (address, true)))
    }
}

fn number(raw: &Raw, bytes: Range<usize>) -> usize {
    raw[bytes]
        .iter()
        .rev()
        .fold(0, |number, &byte| number << 8 | usize::from(byte))
}

pub(super) fn flags(raw: &Raw) -> u32 {
    u32::from_le_bytes([raw[4], raw[5], raw[6], 0])
}

pub(super) fn is_batch(raw: &Raw) -> bool {
    raw[7] == 1
}

pub(super) fn is_drain(raw: &Raw) -> bool {
    raw[7] == 2
}

pub(super) fn record_is_aligned(raw: &Raw) -> bool {
    number(raw, 8..16).is_multiple_of(32)
}

/// Where the outcome goes, if anywhere. A valid address alone asks only to hear of failure.
pub(super) fn record_address(raw: &Raw, succeeded: bool) -> Option<usize> {
    let wanted = !succeeded || flags(raw) & WANTS_RECORD != 0;
    (flags(raw) & HAS_RECORD != 0 && wanted && record_is_aligned(raw)).then(|| number(raw, 8..16))
}

/// The flags that an opcode allows, and a mask of the bytes from 16 on that it uses.
fn shape(opcode: u8) -> Option<(u32, u64)> {
    const fn bytes(range: Range<u32>) -> u64 {
        (1 << range.end) - (1 << range.start)
    }
    const DATA: u32 = FENCE | BLOCK_ON_FAULT;
    const SEED: u64 = bytes(40..44) | bytes(48..56);
    Some(match opcode {
        0 => (FENCE, 0),
        1 => (0, bytes(16..24) | bytes(32..36)),
        2 => (0, 0),
        3 | 4 => (DATA | TO_CACHE, bytes(16..36)),
        5 => (DATA | CHECK_RESULT, bytes(16..36) | bytes(40..41)),
        9 => (DATA | TO_CACHE, bytes(16..36) | bytes(40..48)),
        16 => (DATA | CRC_FLAGS, bytes(16..24) | bytes(32..36) | SEED),
        17 => (DATA | TO_CACHE | CRC_FLAGS, bytes(16..36) | SEED),
        _ => return None,
    })
}

/// The command, or the status that refuses it.
pub(super) fn decode(raw: &Raw, rules: &Rules, in_batch: bool) -> Result<Command, u8> {
    let (opcode, flags) = (raw[7], flags(raw));
    let (own_flags, used) = shape(opcode).ok_or(BAD_OPCODE)?;
    if rules.operations & (1 << opcode) == 0 || in_batch && (is_batch(raw) || is_drain(raw)) {
        return Err(BAD_OPCODE);
    }
    let unless = |permitted: bool, flag: u32| if permitted { 0 } else { flag };
    let forbidden = !(own_flags | HAS_RECORD | WANTS_RECORD)
        | unless(in_batch, FENCE)
        | unless(rules.block_on_fault, BLOCK_ON_FAULT)
        | unless(rules.cache_control, TO_CACHE)
        | unless(flags & HAS_RECORD != 0, WANTS_RECORD);
    if flags & forbidden != 0 {
        return Err(BAD_FLAGS);
    }
    if number(raw, 0..4) != 0 || (16..64).any(|at| used & (1 << at) == 0 && raw[at] != 0) {
        return Err(RESERVED_NOT_ZERO);
    }

    let (first, second, len) = (
        number(raw, 16..24),
        number(raw, 24..32),
        number(raw, 32..36),
    );
    let seed = match flags & SEED_IN_MEMORY {
        0 => Seed::Value(u32::from_le_bytes([raw[40], raw[41], raw[42], raw[43]])),
        _ => Seed::At(number(raw, 48..56)),
    };
    let work = match opcode {
        0 | 2 => return Ok(Command::Nothing),
        1 if len < 2 || len > rules.max_batch => return Err(BAD_COUNT),
        1 if !first.is_multiple_of(64) => return Err(LIST_MISALIGNED),
        1 => {
            return Ok(Command::Batch {
                list: first,
                count: len,
            });
        }
        3 => Work::Move {
            from: first,
            to: second,
        },
        4 => Work::Fill {
            pattern: first.to_le_bytes(),
            to: second,
        },
        5 => Work::Compare {
            left: first,
            right: second,
            expected: raw[40],
        },
        9 if second % 4096 != number(raw, 40..48) % 4096 => return Err(DUALCAST_MISALIGNED),
        9 => Work::Dualcast {
            from: first,
            to: [second, number(raw, 40..48)],
        },
        _ => Work::Crc {
            from: first,
            to: (opcode == 17).then_some(second),
            seed,
        },
    };
    if len == 0 || len > rules.max_transfer {
        return Err(BAD_LENGTH);
    }
    let overlaps = work
        .buffers()
        .enumerate()
        .any(|(position, (address, written))| {
            written
                && work
                    .buffers()
                    .take(position)
                    .any(|(other, _)| address.abs_diff(other) < len)
        });
    if overlaps {
        Err(OVERLAP)
    } else {
        Ok(Command::Data { work, len })
    }
}
