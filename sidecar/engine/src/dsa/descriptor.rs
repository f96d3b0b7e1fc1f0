//! The 64-byte descriptor that asks a device for work, and the 32-byte record it answers with.

use std::fmt;
use std::ops::BitOr;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering};

/// The operations that the driver submits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Opcode {
    NoOp = 0x00,
    Batch = 0x01,
    Drain = 0x02,
    Move = 0x03,
    Fill = 0x04,
    Compare = 0x05,
    Dualcast = 0x09,
    Crc = 0x10,
    CopyCrc = 0x11,
}

/// The low 16 of a descriptor's 24 flag bits. The driver leaves the others zero.
///
/// Block-on-fault is absent on purpose. A blocked engine serves no other user of its queue and
/// asks for one page at a time, where the driver resolves a whole range with one system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Flags(pub u16);

impl Flags {
    pub const NONE: Self = Self(0);
    pub const RECORD_ADDRESS_VALID: Self = Self(0x4);
    pub const REQUEST_RECORD: Self = Self(0x8);
    pub const CACHE_CONTROL: Self = Self(0x100);
}

impl BitOr for Flags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// One request, exactly as the device reads it. It has no padding, and unused bytes stay zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(64))]
pub(super) struct Descriptor {
    /// Filled in by the processor or the kernel.
    pub pasid: u32,
    pub flags: Flags,
    pub operation_flags: u8,
    pub opcode: Opcode,
    pub record: u64,
    /// The source address, the fill pattern, or a batch's list.
    pub source: u64,
    /// The destination address, or a comparison's second source.
    pub destination: u64,
    /// Bytes, or a batch's members.
    pub size: u32,
    pub interrupt_handle: u16,
    pub reserved: u16,
    /// A dualcast's second destination, or a CRC's seed.
    pub operand: u64,
    pub unused: [u64; 2],
}

/// A range of the process's memory that a descriptor touches.
#[derive(Clone, Copy, Debug)]
pub(super) struct Access {
    pub address: u64,
    pub writes: bool,
}

impl Descriptor {
    const fn new(opcode: Opcode, source: u64, destination: u64, size: u32, operand: u64) -> Self {
        Self {
            pasid: 0,
            flags: Flags::NONE,
            operation_flags: 0,
            opcode,
            record: 0,
            source,
            destination,
            size,
            interrupt_handle: 0,
            reserved: 0,
            operand,
            unused: [0; 2],
        }
    }

    pub const fn no_op() -> Self {
        Self::new(Opcode::NoOp, 0, 0, 0, 0)
    }

    pub const fn drain() -> Self {
        Self::new(Opcode::Drain, 0, 0, 0, 0)
    }

    pub const fn batch(list: u64, members: u32) -> Self {
        Self::new(Opcode::Batch, list, 0, members, 0)
    }

    pub const fn copy(source: u64, destination: u64, len: u32) -> Self {
        Self::new(Opcode::Move, source, destination, len, 0)
    }

    pub const fn fill(pattern: u64, destination: u64, len: u32) -> Self {
        Self::new(Opcode::Fill, pattern, destination, len, 0)
    }

    pub const fn compare(left: u64, right: u64, len: u32) -> Self {
        Self::new(Opcode::Compare, left, right, len, 0)
    }

    /// The destinations must agree in their low 12 bits: see [`can_dualcast`].
    pub const fn dualcast(source: u64, first: u64, second: u64, len: u32) -> Self {
        Self::new(Opcode::Dualcast, source, first, len, second)
    }

    /// The device inverts the seed and the result, so seed 0 gives standard CRC-32C.
    pub const fn crc(source: u64, len: u32, seed: u32) -> Self {
        Self::new(Opcode::Crc, source, 0, len, seed as u64)
    }

    pub const fn copy_crc(source: u64, destination: u64, len: u32, seed: u32) -> Self {
        Self::new(Opcode::CopyCrc, source, destination, len, seed as u64)
    }

    /// Steers writes to the last-level cache. An operation that writes nothing would be refused
    /// for the flag, so it goes without.
    pub fn injecting(mut self) -> Self {
        if self.accesses().any(|access| access.writes) {
            self.flags = self.flags | Flags::CACHE_CONTROL;
        }
        self
    }

    /// Asks for the outcome in `record`, which is marked pending.
    pub fn report_to(&mut self, record: &Record) {
        record.status.store(0, Ordering::Relaxed);
        self.record = std::ptr::from_ref(record).expose_provenance() as u64;
        self.flags = self.flags | Flags::RECORD_ADDRESS_VALID | Flags::REQUEST_RECORD;
    }

    /// The buffers, each `size` bytes long.
    pub fn accesses(&self) -> impl Iterator<Item = Access> + use<> {
        let read = |address| {
            Some(Access {
                address,
                writes: false,
            })
        };
        let write = |address| {
            Some(Access {
                address,
                writes: true,
            })
        };
        let accesses = match self.opcode {
            Opcode::NoOp | Opcode::Batch | Opcode::Drain => [None; 3],
            Opcode::Move | Opcode::CopyCrc => [read(self.source), write(self.destination), None],
            Opcode::Fill => [write(self.destination), None, None],
            Opcode::Compare => [read(self.source), read(self.destination), None],
            Opcode::Dualcast => [
                read(self.source),
                write(self.destination),
                write(self.operand),
            ],
            Opcode::Crc => [read(self.source), None, None],
        };
        accesses.into_iter().flatten()
    }

    /// Leaves the work that remains after a partial completion of `done` bytes.
    pub fn advance(&mut self, done: u32, crc_so_far: u32) {
        if done == 0 {
            return;
        }
        let step = u64::from(done);
        self.size -= done;
        if self.opcode == Opcode::Fill {
            self.source = self.source.rotate_right(done % 8 * 8);
        } else {
            self.source += step;
        }
        if self.opcode != Opcode::Crc {
            self.destination += step;
        }
        match self.opcode {
            Opcode::Dualcast => self.operand += step,
            Opcode::Crc | Opcode::CopyCrc => self.operand = crc_so_far.into(),
            _ => {}
        }
    }

    /// The bytes that `write()` takes.
    pub fn as_bytes(descriptors: &[Self]) -> &[u8] {
        // SAFETY: a descriptor has no padding, so every byte of the slice is initialised.
        unsafe { std::slice::from_raw_parts(descriptors.as_ptr().cast(), size_of_val(descriptors)) }
    }
}

/// Whether one dualcast descriptor may name both destinations.
pub(super) const fn can_dualcast(first: u64, second: u64) -> bool {
    (first ^ second) & 0xfff == 0
}

/// A record's first byte.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Status(pub u8);

impl Status {
    pub const SUCCESS: Self = Self(0x01);
    pub const PAGE_FAULT: Self = Self(0x03);
    pub const PAGE_REQUEST_REFUSED: Self = Self(0x04);
    pub const BATCH_MEMBER_FAILED: Self = Self(0x05);
    pub const BATCH_LIST_FAULT: Self = Self(0x06);
    /// Bit 7 only says that a faulting access was a write.
    pub const CODE_MASK: u8 = 0x7f;

    /// Whether the work stopped at a missing page and may go on from there.
    pub fn is_page_fault(self) -> bool {
        matches!(self.code(), Self::PAGE_FAULT | Self::PAGE_REQUEST_REFUSED)
    }

    pub fn code(self) -> Self {
        Self(self.0 & Self::CODE_MASK)
    }

    fn meaning(self) -> &'static str {
        match self.code().0 {
            0x01 => "success",
            0x03 => "page fault",
            0x04 => "page request refused",
            0x05 => "a batch member failed",
            0x06 => "page fault on a batch's list",
            0x10 => "operation not supported",
            0x11 => "invalid flags",
            0x12 => "reserved field not zero",
            0x13 => "length out of range",
            0x14 => "batch size out of range",
            0x16 => "buffers overlap",
            0x17 => "dualcast destinations misaligned",
            0x18 => "batch list misaligned",
            0x1a => "record address not translated",
            0x1b => "record misaligned",
            0x1d => "privilege error",
            0x1e => "traffic class misconfigured",
            0x20 | 0x21 => "hardware error",
            0x22 => "address translation failed",
            _ => "unexpected status",
        }
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#04x} ({})", self.0, self.meaning())
    }
}

/// Where a device reports one descriptor's outcome. The device writes it at any time, hence the
/// atomics.
#[derive(Debug, Default)]
#[repr(C, align(32))]
pub(super) struct Record {
    pub status: AtomicU8,
    pub result: AtomicU8,
    pub reserved: AtomicU16,
    pub completed: AtomicU32,
    pub fault_address: AtomicU64,
    pub crc: AtomicU32,
    pub unused: [AtomicU32; 3],
}

/// A copy of a record that the device has finished with.
#[derive(Clone, Copy, Debug)]
pub(super) struct Completion {
    pub status: Status,
    /// A comparison found a difference, at or after `completed`.
    pub differs: bool,
    /// Bytes done before a fault. It means nothing after a plain success.
    pub completed: u32,
    pub crc: u32,
}

impl Record {
    /// The outcome, or `None` while it is pending.
    pub fn read(&self) -> Option<Completion> {
        let status = self.status.load(Ordering::Acquire);
        (status != 0).then(|| Completion {
            status: Status(status),
            differs: self.result.load(Ordering::Relaxed) != 0,
            completed: self.completed.load(Ordering::Relaxed),
            crc: self.crc.load(Ordering::Relaxed),
        })
    }
}
