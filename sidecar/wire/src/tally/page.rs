//! The page: a header, then rows that are only ever appended.
//!
//! Word 0 is the format's version and word 1 the number of words in use. A row is one word with the
//! lengths of its series, in bytes, and of its values, in words; then the series; then the values.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Series;
use crate::fork::LocalFd;
use crate::segment::{self, Pages, Segment};
use crate::to_usize;

/// The size of a page.
pub const PAGE_BYTES: usize = 512 << 10;

/// The most rows that an SDK adds, apart from those that [`Series::is_bounded`] names.
pub const PAGE_ROWS: usize = 2048;

const WORDS: usize = PAGE_BYTES / 8;
const VERSION: u64 = 1;
const USED: usize = 1;
const HEADER_WORDS: usize = 2;
/// Kept for the rows whose number has a fixed bound: overflow, usage and trials.
const RESERVED_WORDS: usize = 8 << 10;

/// Where a row's values start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Row(u32);

impl Row {
    fn at(word: usize) -> Option<Self> {
        u32::try_from(word).ok().map(Self)
    }
}

/// One process's rows.
#[derive(Debug)]
pub struct Page(Segment);

impl Page {
    /// An empty page, which this process writes.
    pub fn create() -> io::Result<Self> {
        let fd = LocalFd::open(|| segment::create("memlane-tally", PAGE_BYTES, Pages::Ordinary))?;
        let page = Self(Segment::map_as_writer(fd)?);
        page.words()[0].store(VERSION, Relaxed);
        page.words()[USED].store(HEADER_WORDS as u64, Release);
        Ok(page)
    }

    /// Maps another process's page, to read it.
    pub fn open(fd: BorrowedFd<'_>) -> io::Result<Self> {
        let refuse = |why| Err(io::Error::new(io::ErrorKind::InvalidData, why));
        // Checked first, because mapping populates. The seals then keep the size as it is.
        let has_size = |size| usize::try_from(size) == Ok(PAGE_BYTES);
        if !has_size(rustix::fs::fstat(fd)?.st_size) {
            return refuse("it has the wrong size");
        }
        let page = Self(Segment::map_as_reader(fd.try_clone_to_owned()?.into())?);
        if page.0.size() != PAGE_BYTES || page.words()[0].load(Relaxed) != VERSION {
            return refuse("it is not in a format that this release reads");
        }
        Ok(page)
    }

    #[inline]
    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned and `PAGE_BYTES` long, and any bits are valid atomics.
        // A reader only loads them.
        unsafe { std::slice::from_raw_parts(self.0.start().cast().as_ptr(), WORDS) }
    }

    fn used(&self) -> usize {
        let used = self.words()[USED].load(Relaxed);
        // A fence, because only relaxed loads are defined on read-only memory.
        std::sync::atomic::fence(Acquire);
        to_usize(used).min(WORDS)
    }

    /// Adds a row, if there is room. One thread at a time may call this.
    pub fn append(&self, series: &Series) -> Option<Row> {
        let (start, key, values) = (self.used(), series.encode(), series.family.words());
        let values_at = start + 1 + key.len().div_ceil(8);
        let reserved = if series.is_bounded() {
            0
        } else {
            RESERVED_WORDS
        };
        if values_at + values > WORDS - reserved {
            return None;
        }
        let words = self.words();
        words[start].store((key.len() | values << 32) as u64, Relaxed);
        for (word, chunk) in words[start + 1..].iter().zip(key.chunks(8)) {
            let mut bytes = [0; 8];
            bytes[..chunk.len()].copy_from_slice(chunk);
            word.store(u64::from_le_bytes(bytes), Relaxed);
        }
        words[USED].store((values_at + values) as u64, Release);
        Row::at(values_at)
    }

    /// The rows that were added since `cursor`, which starts at 0 and is moved past them. Rows that
    /// this release does not know are passed over, and nonsense ends the list.
    pub fn new_rows(&self, cursor: &mut usize) -> Vec<(Series, Row)> {
        let (words, mut rows) = (&self.words()[..self.used()], Vec::new());
        *cursor = HEADER_WORDS.max(*cursor);
        while let Some(head) = words.get(*cursor) {
            let head = to_usize(head.load(Relaxed));
            let (key_len, values) = (head & u32::MAX as usize, head >> 32);
            let values_at = *cursor + 1 + key_len.div_ceil(8);
            if key_len > Series::LONGEST || values_at + values > words.len() {
                break;
            }
            let key = words[*cursor + 1..values_at]
                .iter()
                .flat_map(|word| word.load(Relaxed).to_le_bytes());
            let series = Series::decode(&key.take(key_len).collect::<Vec<_>>())
                .filter(|series| series.family.words() <= values);
            rows.extend(series.zip(Row::at(values_at)));
            *cursor = values_at + values;
        }
        rows
    }

    /// One word of a row.
    #[inline]
    pub fn get(&self, row: Row, word: usize) -> u64 {
        self.words()[row.0 as usize + word].load(Relaxed)
    }

    /// Adds to one word of a row of this process's own page.
    #[inline]
    pub fn add(&self, row: Row, word: usize, amount: u64) {
        self.words()[row.0 as usize + word].fetch_add(amount, Relaxed);
    }

    /// Sets one word of a row of this process's own page.
    pub fn set(&self, row: Row, word: usize, value: u64) {
        self.words()[row.0 as usize + word].store(value, Relaxed);
    }
}

impl AsFd for Page {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::tally::{Family, Label};

    fn call(operation: &str) -> Series {
        Series::new(Family::Calls)
            .with(Label::Role, "client")
            .with(Label::Operation, operation)
    }

    #[test]
    fn a_reader_sees_each_row_once_and_its_counts_after_the_writer_has_gone() {
        let (writer, mut cursor) = (Page::create().unwrap(), 0);
        let reader = Page::open(writer.as_fd()).unwrap();
        let series = call(&format!("a\n{}", "é".repeat(200)));
        assert_eq!(series.get(Label::Operation).unwrap().len(), 254);
        let row = writer.append(&series).unwrap();
        writer.add(row, 2, 7);
        drop(writer);

        assert_eq!(reader.new_rows(&mut cursor), [(series, row)]);
        assert_eq!(reader.new_rows(&mut cursor), []);
        assert_eq!(reader.get(row, 2), 7);
    }

    #[test]
    fn a_full_page_still_has_room_for_every_bounded_row() {
        let page = Page::create().unwrap();
        let rows = (0..).map_while(|n| page.append(&call(&n.to_string())));
        assert!(rows.count() > 300);

        for role in ["client", "server"] {
            for family in [Family::Calls, Family::Errors, Family::Work, Family::Levels] {
                let series = Series::new(family).with(Label::Role, role);
                assert!(page.append(&series.overflow()).is_some());
            }
            for (arm, class) in (0..4).flat_map(|arm| crate::tally::SIZE_CLASSES.map(|c| (arm, c)))
            {
                let series = Series::new(Family::Trial)
                    .with(Label::Role, role)
                    .with(Label::Arm, &arm.to_string())
                    .with(Label::SizeClass, class);
                assert!(page.append(&series).is_some());
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn a_scribbled_page_yields_only_rows_that_lie_within_it(
            scribbles in proptest::collection::vec((1..200usize, any::<u64>(), 0..64u32), 1..8)
        ) {
            let page = Page::create().unwrap();
            for family in [Family::Errors, Family::Work, Family::Trial, Family::Calls] {
                page.append(&call("x").narrowed(family, &[Label::Operation]));
            }
            for (at, value, shift) in scribbles {
                page.words()[at].store(value >> shift, Relaxed);
            }
            for (series, row) in page.new_rows(&mut 0) {
                prop_assert!(row.0 as usize + series.family.words() <= WORDS);
            }
        }
    }
}
