//! The allocator within one segment. Its state is private to the writer, so no peer can corrupt it.

use std::ops::Range;

/// The free parts of a segment.
///
/// It hands out the lowest range that fits. A steady stream of calls therefore reuses the same
/// bytes, which stay in the cache and the TLB, and the far end stays whole for larger blocks.
#[derive(Debug)]
pub struct FreeRanges {
    size: usize,
    /// Sorted, and never touching.
    free: Vec<Range<usize>>,
}

impl FreeRanges {
    /// All of a segment of `size` bytes.
    pub fn new(size: usize) -> Self {
        Self {
            size,
            free: std::iter::once(0..size).collect(),
        }
    }

    /// Takes `len` contiguous bytes. Ranges are aligned to any power of two that divides every `len`.
    pub fn allocate(&mut self, len: usize) -> Option<Range<usize>> {
        assert!(len > 0, "a block has at least one byte");
        let index = self.free.iter().position(|range| range.len() >= len)?;
        let start = self.free[index].start;
        self.free[index].start += len;
        if self.free[index].is_empty() {
            self.free.remove(index);
        }
        Some(start..start + len)
    }

    /// Gives back a range that [`allocate`](Self::allocate) returned.
    pub fn release(&mut self, mut range: Range<usize>) {
        let mut first = self.free.partition_point(|free| free.start < range.start);
        let mut last = first;
        if let Some(before) = first.checked_sub(1).map(|index| &self.free[index]) {
            assert!(before.end <= range.start, "a block was freed twice");
            if before.end == range.start {
                range.start = before.start;
                first -= 1;
            }
        }
        if let Some(after) = self.free.get(last) {
            assert!(range.end <= after.start, "a block was freed twice");
            if range.end == after.start {
                range.end = after.end;
                last += 1;
            }
        }
        self.free.splice(first..last, [range]);
    }

    /// The length of the longest free range.
    pub fn largest(&self) -> usize {
        self.free.iter().map(Range::len).max().unwrap_or(0)
    }

    /// Whether nothing is allocated.
    pub fn is_unused(&self) -> bool {
        self.free
            .first()
            .is_some_and(|range| range.len() == self.size)
    }
}
