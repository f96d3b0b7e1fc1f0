//! Packs a strided array in one pass.
//!
//! Dimensions that are contiguous in the source merge into longer *runs*. Long runs are copied one
//! after another. Short ones are copied in two-dimensional tiles that stay in the cache, so that a
//! transpose uses every cache line that it loads.

use std::ops::Range;
use std::ptr;

use super::Writer;
use crate::{Dim, Op};

/// Runs of at least this many bytes need no tiling.
const LONG_RUN: usize = 256;
const TILE_BYTES: usize = 64 << 10;
/// How many source lines a transposing tile keeps open. Narrower tiles write rows too short for
/// the hardware prefetcher.
const TILE_WIDTH: usize = 256;
/// Lines a whole number of pages apart fall in one cache set, which holds only this many.
const ALIASED_TILE_WIDTH: usize = 16;

/// A dimension, with its step in the source and in the destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Axis {
    len: usize,
    src: isize,
    dst: usize,
}

impl Axis {
    const SINGLE: Self = Self {
        len: 1,
        src: 0,
        dst: 0,
    };
}

/// The two innermost loops of a tiled gather, each with the length of a tile's side.
#[derive(Clone, Copy, Debug)]
struct Tiling {
    rows: (Axis, usize),
    columns: (Axis, usize),
}

/// A gather, simplified and cut into units that threads can run in any order.
#[derive(Debug)]
pub(crate) struct Plan {
    dst: *mut u8,
    src: *const u8,
    run: usize,
    /// Outermost first. Without the tiled axes.
    outer: Vec<Axis>,
    /// A unit is a tile, or without tiling a byte of the destination.
    tiling: Option<Tiling>,
}

// SAFETY: like an `Op`, a plan only names addresses.
unsafe impl Send for Plan {}
// SAFETY: as above.
unsafe impl Sync for Plan {}

impl Plan {
    /// Plans a gather of at least one byte.
    pub fn new(dst: *mut u8, src: *const u8, item: usize, dims: &[Dim]) -> Self {
        let (run, mut outer) = merge(item, dims);
        let tiling = if run < LONG_RUN {
            take_tiling(run, &mut outer)
        } else {
            None
        };
        Self {
            dst,
            src,
            run,
            outer,
            tiling,
        }
    }

    /// The same work as one plain copy, if the source turned out to be contiguous.
    pub fn as_copy(&self) -> Option<Op> {
        let copy = Op::Copy {
            dst: self.dst,
            src: self.src,
            len: self.run,
        };
        (self.outer.is_empty() && self.tiling.is_none()).then_some(copy)
    }

    pub fn units(&self) -> usize {
        let tiles = |(axis, side): (Axis, usize)| axis.len.div_ceil(side);
        let inner = self.tiling.map_or(self.run, |tiling| {
            tiles(tiling.rows) * tiles(tiling.columns)
        });
        self.outer
            .iter()
            .fold(inner, |units, axis| units * axis.len)
    }

    /// The size of a whole unit.
    pub fn unit_bytes(&self) -> usize {
        self.tiling
            .map_or(1, |tiling| self.run * tiling.rows.1 * tiling.columns.1)
    }

    /// # Safety
    /// As [`crate::Engine::run`], and `units` ends within [`Self::units`].
    pub unsafe fn execute(&self, units: Range<usize>, writer: Writer) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.tiling {
                Some(tiling) => units.for_each(|tile| self.copy_tile(tiling, tile)),
                None => self.copy_runs(units, writer),
            }
        }
    }

    /// The addresses of the `index`th position of the outer axes.
    fn locate(&self, mut index: usize) -> (*mut u8, *const u8) {
        let mut at = (self.dst, self.src);
        for axis in self.outer.iter().rev() {
            at = advance(at, *axis, index % axis.len);
            index /= axis.len;
        }
        at
    }

    unsafe fn copy_runs(&self, mut bytes: Range<usize>, writer: Writer) {
        let inner = self.outer.last().copied().unwrap_or(Axis::SINGLE);
        while !bytes.is_empty() {
            // Dividing finds the start of a row; its runs are then reached by adding.
            let (index, mut skip) = (bytes.start / self.run, bytes.start % self.run);
            let row = self.locate(index);
            for step in 0..inner.len - index % inner.len {
                let (dst, src) = advance(row, inner, step);
                let len = (self.run - skip).min(bytes.len());
                // SAFETY: this is part of one run of the array.
                unsafe { writer.copy(dst.add(skip), src.add(skip), len) };
                (bytes.start, skip) = (bytes.start + len, 0);
                if bytes.is_empty() {
                    break;
                }
            }
        }
    }

    unsafe fn copy_tile(&self, tiling: Tiling, mut index: usize) {
        let mut cut = |(axis, side): (Axis, usize)| {
            let tiles = axis.len.div_ceil(side);
            let first = index % tiles * side;
            index /= tiles;
            (
                Axis {
                    len: side.min(axis.len - first),
                    ..axis
                },
                first,
            )
        };
        let (columns, first_column) = cut(tiling.columns);
        let (rows, first_row) = cut(tiling.rows);
        let at = advance(
            advance(self.locate(index), rows, first_row),
            columns,
            first_column,
        );
        let pixel = Axis { len: 3, ..columns };
        // A short axis makes a poor inner loop, unless it is unrolled as a pixel's channels are.
        let (outer, inner) = if columns.len < 8 && rows.len > columns.len {
            (columns, rows)
        } else {
            (rows, columns)
        };
        // SAFETY: the tile lies within the array. A constant size turns each copy into one move.
        unsafe {
            match self.run {
                1 if columns == pixel => copy_block(at, rows, pixel, 1),
                4 if columns == pixel => copy_block(at, rows, pixel, 4),
                1 => copy_block(at, outer, inner, 1),
                2 => copy_block(at, outer, inner, 2),
                3 => copy_block(at, outer, inner, 3),
                4 => copy_block(at, outer, inner, 4),
                8 => copy_block(at, outer, inner, 8),
                12 => copy_block(at, outer, inner, 12),
                16 => copy_block(at, outer, inner, 16),
                run => copy_block(at, outer, inner, run),
            }
        }
    }
}

/// Drops single-step dimensions and joins those that continue each other. Returns the length of a
/// contiguous run and the axes that remain, outermost first.
fn merge(item: usize, dims: &[Dim]) -> (usize, Vec<Axis>) {
    let (mut run, mut packed) = (item, item);
    let mut axes: Vec<Axis> = Vec::new();
    for dim in dims.iter().rev().filter(|dim| dim.len != 1) {
        match axes.last_mut() {
            None if dim.stride == run.cast_signed() => run *= dim.len,
            Some(inner) if inner.src.checked_mul(inner.len.cast_signed()) == Some(dim.stride) => {
                inner.len *= dim.len;
            }
            _ => axes.push(Axis {
                len: dim.len,
                src: dim.stride,
                dst: packed,
            }),
        }
        packed *= dim.len;
    }
    axes.reverse();
    (run, axes)
}

/// Removes the two axes to tile over: the destination's densest, and the source's if that differs.
fn take_tiling(run: usize, axes: &mut Vec<Axis>) -> Option<Tiling> {
    let columns = axes.pop()?;
    let densest = (0..axes.len())
        .filter(|&at| (1..columns.src.unsigned_abs()).contains(&axes[at].src.unsigned_abs()))
        .min_by_key(|&at| axes[at].src.unsigned_abs());
    let rows = match densest {
        Some(at) => axes.remove(at),
        None => axes.pop().unwrap_or(Axis::SINGLE),
    };
    let runs = TILE_BYTES / run;
    let widest = match densest {
        None => runs,
        Some(_) if columns.src % 4096 == 0 => ALIASED_TILE_WIDTH,
        Some(_) => (runs / rows.len).max(TILE_WIDTH),
    };
    let width = columns.len.min(widest);
    let height = (runs / width).clamp(1, rows.len);
    Some(Tiling {
        rows: (rows, height),
        columns: (columns, width),
    })
}

#[inline(always)]
fn advance((dst, src): (*mut u8, *const u8), axis: Axis, steps: usize) -> (*mut u8, *const u8) {
    (
        dst.wrapping_add(axis.dst * steps),
        src.wrapping_offset(axis.src * steps.cast_signed()),
    )
}

/// # Safety
/// Every run of the block is readable in the source and writable in the destination.
#[inline(always)]
unsafe fn copy_block(at: (*mut u8, *const u8), outer: Axis, inner: Axis, run: usize) {
    for row in 0..outer.len {
        let row = advance(at, outer, row);
        for column in 0..inner.len {
            let (dst, src) = advance(row, inner, column);
            // SAFETY: the caller's promise.
            unsafe { ptr::copy_nonoverlapping(src, dst, run) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dims(dims: &[(usize, isize)]) -> Vec<Dim> {
        dims.iter()
            .map(|&(len, stride)| Dim { len, stride })
            .collect()
    }

    #[test]
    fn a_contiguous_array_is_one_run() {
        assert_eq!(
            merge(4, &dims(&[(5, 84), (1, -9), (3, 28), (7, 4)])),
            (420, vec![])
        );
    }

    #[test]
    fn dimensions_that_continue_each_other_join() {
        let every_other = merge(4, &dims(&[(5, 168), (3, 56), (7, 8)]));
        assert_eq!(
            every_other,
            (
                4,
                vec![Axis {
                    len: 105,
                    src: 8,
                    dst: 4
                }]
            )
        );
    }

    #[test]
    fn a_transpose_is_tiled_over_the_densest_source_axis() {
        let channels_first = dims(&[(8, 602_112), (3, 4), (224, 2688), (224, 12)]);
        let plan = Plan::new(ptr::null_mut(), ptr::null(), 4, &channels_first);
        let tiling = plan.tiling.unwrap();
        assert_eq!((tiling.rows.0.src, tiling.columns.0.src), (4, 12));
        assert!(plan.unit_bytes() <= TILE_BYTES);
    }
}
