//! A private array whose replies can be checked, laid out as `memlane_bench/ipc/payload.py` describes.

use serde::Deserialize;

use crate::stamp;

const PAGE: usize = 4096;
const STAMP_OFFSET: usize = 8;
const READING_OFFSET: usize = 16;
const ROVING_OFFSET: usize = 24;

/// How much of a request the server reads.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reading {
    Stamps,
    Pages,
    All,
}

pub struct Request {
    bytes: Vec<u8>,
    stamp: u64,
    sum_of_pages: u64,
    sum_of_words: u64,
}

impl Request {
    pub fn new(size: usize) -> Self {
        // A period that is prime, so that neighbouring pages differ.
        let mut bytes: Vec<u8> = (1..=251).cycle().take(size).collect();
        let stamped = (ROVING_OFFSET..size).step_by(PAGE);
        for offset in stamped.chain([STAMP_OFFSET, READING_OFFSET, size - 8]) {
            put(&mut bytes, offset, 0);
        }
        Self {
            sum_of_pages: sum_of_pages(&bytes),
            sum_of_words: stamp::digest(&bytes),
            bytes,
            stamp: 0,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Returns the reply to expect.
    pub fn restamp(&mut self, stamp: u64, reading: Reading) -> u64 {
        let bytes = &mut self.bytes;
        let size = bytes.len();
        put(bytes, roving_offset(self.stamp, size), 0);
        self.stamp = stamp;
        put(bytes, READING_OFFSET, reading as u64);
        for offset in stamp_offsets(stamp, size) {
            put(bytes, offset, stamp);
        }
        let read = match reading {
            Reading::Stamps => 0,
            Reading::Pages => self.sum_of_pages,
            Reading::All => self.sum_of_words.wrapping_add(3 * stamp + reading as u64),
        };
        read.wrapping_add(3 * stamp)
    }
}

/// The server's handler.
pub fn digest(request: &[u8]) -> u64 {
    let word = |offset: usize| stamp::digest(&request[offset..offset + 8]);
    let read = match word(READING_OFFSET) {
        reading if reading == Reading::Pages as u64 => sum_of_pages(request),
        reading if reading == Reading::All as u64 => stamp::digest(request),
        _ => 0,
    };
    let stamps = stamp_offsets(word(STAMP_OFFSET), request.len()).map(word);
    stamps.into_iter().fold(read, u64::wrapping_add)
}

fn stamp_offsets(stamp: u64, size: usize) -> [usize; 3] {
    [STAMP_OFFSET, roving_offset(stamp, size), size - 8]
}

fn roving_offset(stamp: u64, size: usize) -> usize {
    let page = stamp.wrapping_mul(7919) % size.div_ceil(PAGE) as u64;
    usize::try_from(page).unwrap_or_default() * PAGE + ROVING_OFFSET
}

fn sum_of_pages(request: &[u8]) -> u64 {
    request.iter().step_by(PAGE).copied().map(u64::from).sum()
}

fn put(bytes: &mut [u8], offset: usize, word: u64) {
    bytes[offset..offset + 8].copy_from_slice(&word.to_ne_bytes());
}
