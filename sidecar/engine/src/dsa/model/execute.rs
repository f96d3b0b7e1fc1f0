//! Carries out one descriptor and writes its completion record.

use std::ptr::{self, with_exposed_provenance, with_exposed_provenance_mut};
use std::slice;
use std::sync::atomic::{AtomicU8, Ordering};

use super::decode::{self, Command, Raw, Rules, Seed, Work};
use super::device::{Device, Fate};
use super::dice::Dice;

const SUCCESS: u8 = 1;
const UNEXPECTED_RESULT: u8 = 2;
const PAGE_FAULT: u8 = 3;
const MEMBER_FAILED: u8 = 5;
const LIST_FAULT: u8 = 6;
const HARDWARE_ERROR: u8 = 0x20;
const ON_WRITE: u8 = 0x80;

#[derive(Default)]
struct Outcome {
    status: u8,
    result: u8,
    completed: usize,
    fault_address: usize,
    crc: u32,
}

impl Outcome {
    fn of(status: u8) -> Self {
        Self {
            status,
            ..Self::default()
        }
    }

    /// # Safety
    /// `address` is a completion record that the submitter has lent to the device.
    unsafe fn write(&self, address: usize) {
        let mut bytes = [0; 32];
        bytes[1] = self.result;
        bytes[4..8].copy_from_slice(&self.completed.to_le_bytes()[..4]);
        bytes[8..16].copy_from_slice(&(self.fault_address as u64).to_le_bytes());
        bytes[16..20].copy_from_slice(&self.crc.to_le_bytes());
        let record = with_exposed_provenance_mut::<u8>(address);
        // SAFETY: the submitter reads nothing but the status until the status is set.
        unsafe {
            ptr::copy_nonoverlapping(bytes[1..].as_ptr(), record.add(1), 31);
            AtomicU8::from_ptr(record).store(self.status, Ordering::Release);
        }
    }
}

/// One of a device's engines, at work on one submission.
pub(super) struct Execution<'a> {
    pub device: &'a Device,
    pub rules: Rules,
    pub dice: Dice,
}

impl Execution<'_> {
    /// Returns whether the descriptor succeeded, or `None` if the device halted.
    ///
    /// # Safety
    /// The submitter has lent the device all the memory that `raw` names.
    pub unsafe fn run(&mut self, raw: &Raw, in_batch: bool) -> Option<bool> {
        let mut fate = Fate::Normal;
        let outcome = match decode::decode(raw, &self.rules, in_batch) {
            Err(status) => {
                self.device.count(|tally| tally.invalid += 1);
                Outcome::of(status)
            }
            Ok(Command::Nothing) => Outcome::of(SUCCESS),
            // SAFETY: the list is part of what was lent.
            Ok(Command::Batch { list, count }) => unsafe { self.batch(list, count) }?,
            Ok(Command::Data { work, len }) => {
                fate = self.device.fate(&mut self.dice, decode::flags(raw), len);
                // SAFETY: the buffers are part of what was lent.
                unsafe { self.data(work, len, decode::flags(raw), fate) }
            }
        };
        if fate == Fate::Halt {
            return None;
        }
        let succeeded = outcome.status == SUCCESS;
        if let Some(address) = decode::record_address(raw, succeeded)
            && fate != Fate::LostRecord
        {
            // SAFETY: the record is part of what was lent.
            unsafe { outcome.write(address) };
        }
        Some(succeeded)
    }

    /// Members between fences run in any order.
    unsafe fn batch(&mut self, list: usize, count: usize) -> Option<Outcome> {
        self.device.count(|tally| tally.batches += 1);
        let mut readable = self.device.pages.reachable(list, count * 64, false) / 64;
        if self.device.list_faults(&mut self.dice) {
            readable = readable.min(self.dice.below(count));
        }
        // SAFETY: the list stays intact until the batch has completed.
        let members =
            (0..readable).map(|at| unsafe { *with_exposed_provenance::<Raw>(list + at * 64) });
        let mut members: Vec<Raw> = members.collect();
        let (mut completed, mut failed) = (0, false);
        for group in members.chunk_by_mut(|_, next| decode::flags(next) & decode::FENCE == 0) {
            if failed {
                return Some(Outcome {
                    completed,
                    ..Outcome::of(MEMBER_FAILED)
                });
            }
            // A fenced member waits for earlier ones only, so it too may be overtaken.
            for at in 0..group.len() {
                group.swap(at, at + self.dice.below(group.len() - at));
                // SAFETY: a member's memory is lent with the batch.
                failed |= !unsafe { self.run(&group[at], true) }?;
            }
            completed += group.len();
        }
        let (status, fault_address) = match (readable < count, failed) {
            (true, _) => (LIST_FAULT, list + readable * 64),
            (false, true) => (MEMBER_FAILED, 0),
            (false, false) => (SUCCESS, 0),
        };
        Some(Outcome {
            completed,
            fault_address,
            ..Outcome::of(status)
        })
    }

    unsafe fn data(&mut self, work: Work, len: usize, flags: u32, fate: Fate) -> Outcome {
        let pages = &self.device.pages;
        let reach = |(address, write)| (pages.reachable(address, len, write), address, write);
        let (mut done, mut address, mut write) = work.buffers().map(reach).min().expect("a buffer");
        if matches!(fate, Fate::PageFault | Fate::Error | Fate::Halt) {
            let victim = self.dice.below(work.buffers().count());
            let (start, written) = work.buffers().nth(victim).expect("a buffer");
            let before_page = ((start + self.dice.below(len)) / 4096 * 4096).saturating_sub(start);
            (done, address, write) = (done, address, write).min((before_page, start, written));
        }
        let fault_address = address + done;
        if done < len && matches!(work, Work::Fill { .. }) {
            done -= done % 8;
        }
        // SAFETY: the first `done` bytes of each buffer are lent, mapped and disjoint.
        let outcome = unsafe { transform(work, done, flags) };
        match work {
            _ if fate == Fate::Error => Outcome::of(HARDWARE_ERROR),
            _ if done < len && outcome.result == 0 => {
                self.device.count(|tally| tally.page_faults += 1);
                let status = PAGE_FAULT | if write { ON_WRITE } else { 0 };
                Outcome {
                    status,
                    completed: done,
                    fault_address,
                    ..outcome
                }
            }
            Work::Compare { expected, .. }
                if flags & decode::CHECK_RESULT != 0 && outcome.result != expected =>
            {
                Outcome {
                    status: UNEXPECTED_RESULT,
                    ..outcome
                }
            }
            _ => outcome,
        }
    }
}

/// Does the first `len` bytes of `work`.
unsafe fn transform(work: Work, len: usize, flags: u32) -> Outcome {
    // SAFETY: the caller vouches for `len` bytes of each buffer, and an empty slice names none.
    let source =
        |at: usize| unsafe { slice::from_raw_parts(with_exposed_provenance(at.max(1)), len) };
    // SAFETY: as above, and decoding refused a destination that overlaps another buffer.
    let target = |at: usize| unsafe {
        slice::from_raw_parts_mut(with_exposed_provenance_mut::<u8>(at.max(1)), len)
    };
    let mut outcome = Outcome::of(SUCCESS);
    match work {
        Work::Move { from, to } => target(to).copy_from_slice(source(from)),
        Work::Dualcast { from, to } => {
            target(to[0]).copy_from_slice(source(from));
            target(to[1]).copy_from_slice(source(from));
        }
        Work::Fill { pattern, to } => {
            let block = [pattern; 64];
            for chunk in target(to).chunks_mut(size_of_val(&block)) {
                chunk.copy_from_slice(&block.as_flattened()[..chunk.len()]);
            }
        }
        Work::Compare { left, right, .. } => {
            let mut words = source(left).chunks(8).zip(source(right).chunks(8));
            if source(left) != source(right) {
                // The offset is only promised to be near, so it is rounded down.
                outcome.completed = 8 * words.position(|(left, right)| left != right).unwrap_or(0);
                outcome.result = 1;
            }
        }
        Work::Crc { from, to, seed } => {
            let seed = match seed {
                Seed::Value(seed) => seed,
                // SAFETY: the seed's address is lent with the descriptor.
                Seed::At(at) => unsafe { with_exposed_provenance::<u32>(at).read_unaligned() },
            };
            outcome.crc = crc(source(from), seed, flags);
            if let Some(to) = to {
                target(to).copy_from_slice(source(from));
            }
        }
    }
    outcome
}

/// CRC-32C from its definition, most significant bit first, with the device's options.
fn crc(data: &[u8], seed: u32, flags: u32) -> u32 {
    const fn bit_step(register: u32) -> u32 {
        register << 1 ^ if register >> 31 == 1 { 0x1edc_6f41 } else { 0 }
    }
    static BYTE_STEP: [u32; 256] = {
        let mut table = [0; 256];
        let mut byte = 0_u32;
        while byte < 256 {
            let (mut register, mut bit) = (byte << 24, 0);
            while bit < 8 {
                (register, bit) = (bit_step(register), bit + 1);
            }
            table[byte as usize] = register;
            byte += 1;
        }
        table
    };
    let plain_data = flags & decode::CRC_PLAIN_DATA != 0;
    let convert = |value: u32| match flags & decode::CRC_PLAIN_REGISTER {
        0 => !value.reverse_bits(),
        _ => value,
    };
    let mut register = convert(seed);
    for &byte in data {
        let byte = if plain_data {
            byte
        } else {
            byte.reverse_bits()
        };
        register = register << 8 ^ BYTE_STEP[(register >> 24) as usize ^ byte as usize];
    }
    convert(register)
}
