//! Each operation as kernels over its middle, and CPU work over its ragged ends.
//!
//! A driver may treat the pages that it is given as its own, so it is never given a page to write
//! that holds anyone else's bytes.

use std::ops::Range;

use super::WorkSize;
use super::queue::Argument::{self, Long, Reads, Results, Word, Writes};
use super::queue::{CRC_BLOCK, Kernel, PAGE, Queue, Trouble};
use crate::cpu::Writer;
use crate::device::Request;
use crate::{Op, Outcome, Path, crc};

/// What a work item moves in one step.
pub const VECTOR: usize = 16;
/// The most that one kernel takes. OpenCL lets every device hold a buffer of twice this.
const PIECE: usize = 64 << 20;

/// Results that a kernel writes. Its alignment keeps them on pages of their own.
#[derive(Clone, Copy)]
#[repr(C, align(4096))]
struct ResultPage([u32; PAGE / 4]);

pub struct Work<'a> {
    pub queue: &'a Queue,
    pub request: &'a Request<'a>,
    pub size: WorkSize,
}

/// The part of a destination that lies in whole pages, as whole vectors of whole elements.
fn middle(dst: *const u8, len: usize, grain: usize) -> Range<usize> {
    let start = (dst.addr().wrapping_neg() % PAGE)
        .next_multiple_of(grain)
        .min(len);
    let end = len.saturating_sub((dst.addr() + len) % PAGE);
    start..start + end.saturating_sub(start) / VECTOR * VECTOR
}

impl Work<'_> {
    /// # Safety
    /// As [`crate::Engine::run`].
    pub unsafe fn run(&self, op: &Op) -> Result<Option<Outcome>, Trouble> {
        let copy = |dst, src, len| Op::Copy { dst, src, len };
        let (first, second) = match *op {
            Op::Dualcast {
                dst1,
                dst2,
                src,
                len,
            } => (Some(copy(dst1, src, len)), copy(dst2, src, len)),
            Op::CopyCrc {
                dst,
                src,
                len,
                seed,
            } => (Some(copy(dst, src, len)), Op::Crc { src, len, seed }),
            _ => (None, op.clone()),
        };
        // SAFETY: the caller's promise, for each half.
        unsafe {
            first.map(|first| self.run_simple(&first)).transpose()?;
            self.run_simple(&second)
        }
    }

    unsafe fn run_simple(&self, op: &Op) -> Result<Option<Outcome>, Trouble> {
        let len = op.bytes();
        let middle = match *op {
            Op::Copy { dst, .. } | Op::Fill { dst, .. } | Op::SwapBytes { dst, .. } => {
                middle(dst, len, op.grain())
            }
            Op::Compare { .. } => 0..len - len % VECTOR,
            _ => 0..len - len % CRC_BLOCK,
        };
        let mut whole = op.initial_outcome();
        let mut join = |bytes: Range<usize>, part: Option<Outcome>| {
            whole = whole.zip(part).map(|(whole, part)| whole.then(part, bytes));
        };
        for start in middle.clone().step_by(PIECE) {
            let bytes = start..middle.end.min(start + PIECE);
            // SAFETY: the caller's promise, for part of the operation.
            join(bytes.clone(), unsafe { self.run_piece(&op.part(bytes))? });
        }
        // Only an operation with no outcome has a head, so the order of outcomes holds.
        for bytes in [0..middle.start, middle.end..len]
            .into_iter()
            .filter(|bytes| !bytes.is_empty())
        {
            // SAFETY: as above.
            join(bytes.clone(), unsafe {
                Writer::CACHED.execute(&op.part(bytes))
            });
        }
        Ok(whole)
    }

    unsafe fn run_piece(&self, op: &Op) -> Result<Option<Outcome>, Trouble> {
        // SAFETY: the caller's promise, and each list of arguments is its kernel's in kernels.cl.
        unsafe {
            match *op {
                Op::Copy { dst, src, len } => {
                    self.stream(Kernel::Copy, &[Writes(dst, len), Reads(src, len)], len)?
                }
                Op::Fill { dst, pattern, len } => {
                    self.stream(Kernel::Fill, &[Writes(dst, len), Long(pattern)], len)?
                }
                Op::SwapBytes {
                    dst,
                    src,
                    len,
                    width,
                } => {
                    let arguments = [Writes(dst, len), Reads(src, len), Word(width.bytes())];
                    self.stream(Kernel::SwapBytes, &arguments, len)?;
                }
                Op::Compare { a, b, len } => return self.compare(a, b, len).map(Some),
                Op::Crc { src, len, seed } => return self.crc(src, len, seed).map(Some),
                _ => unreachable!("`run` takes the others apart, and a device is given no gather"),
            }
        }
        Ok(None)
    }

    unsafe fn launch(
        &self,
        kernel: Kernel,
        arguments: &[Argument],
        items: usize,
        len: usize,
    ) -> Result<(), Trouble> {
        let group = self.size.group.min(self.queue.largest_group);
        let wait = || self.request.wait(Path::Opencl, len);
        // SAFETY: the caller's promise.
        unsafe { self.queue.run(kernel, arguments, (items, group), wait) }
    }

    /// Runs a kernel that goes through `len` bytes a vector at a time.
    unsafe fn stream(
        &self,
        kernel: Kernel,
        arguments: &[Argument],
        len: usize,
    ) -> Result<(), Trouble> {
        let (count, steps) = (len / VECTOR, self.size.bytes_per_item / VECTOR);
        let arguments = [arguments, &[Word(count), Word(steps)]].concat();
        // SAFETY: the caller's promise.
        unsafe { self.launch(kernel, &arguments, count.div_ceil(steps), len) }
    }

    unsafe fn compare(&self, a: *const u8, b: *const u8, len: usize) -> Result<Outcome, Trouble> {
        let results = with_results(1, |results| {
            // SAFETY: the caller's promise.
            unsafe {
                self.stream(
                    Kernel::Compare,
                    &[results, Reads(a, len), Reads(b, len)],
                    len,
                )
            }
        })?;
        let at = (results[0] as usize).saturating_mul(VECTOR).min(len);
        // SAFETY: the caller's promise, for the rest of the buffers. The CPU stops within the vector.
        let rest = unsafe { Writer::CACHED.execute(&Op::Compare { a, b, len }.part(at..len)) };
        Ok(Outcome::Equal.then(rest.unwrap_or(Outcome::Equal), at..len))
    }

    unsafe fn crc(&self, src: *const u8, len: usize, seed: u32) -> Result<Outcome, Trouble> {
        let blocks = len / CRC_BLOCK;
        let registers = with_results(blocks, |results| {
            // SAFETY: the caller's promise.
            unsafe {
                self.launch(
                    Kernel::Crc,
                    &[results, Reads(src, len), Word(blocks)],
                    blocks,
                    len,
                )
            }
        })?;
        let chain = |state, register| crc::shift(state, CRC_BLOCK) ^ register;
        Ok(Outcome::Crc(!registers.into_iter().fold(!seed, chain)))
    }
}

/// Gives `run` room for `count` words, each `u32::MAX`, and returns what it left there.
fn with_results(
    count: usize,
    run: impl FnOnce(Argument) -> Result<(), Trouble>,
) -> Result<Vec<u32>, Trouble> {
    let mut pages = vec![ResultPage([u32::MAX; PAGE / 4]); (count * 4).div_ceil(PAGE)];
    match run(Results(pages.as_mut_ptr().cast(), count * 4)) {
        Ok(()) => Ok(pages.iter().flat_map(|page| page.0).take(count).collect()),
        Err(trouble) => {
            if matches!(trouble, Trouble::Stalled(_)) {
                std::mem::forget(pages);
            }
            Err(trouble)
        }
    }
}
