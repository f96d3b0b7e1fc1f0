//! `SELECT sum(b) WHERE a < 50`, a chunk at a time, on every usable CPU.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memlane::cache::{Block, Cache};

/// The columns' values are below this, so the filter keeps half of the rows.
pub const VALUES: u64 = 100;
const LIMIT: u64 = VALUES / 2;

pub struct Query<'a> {
    pub a: &'a [Block],
    pub b: &'a [Block],
    /// Prefetches each chunk of `b` while its chunk of `a` is scanned.
    pub cache: Option<&'a Cache>,
}

pub struct Answer {
    pub sum: u64,
    /// The share of `b` that was read from the cache.
    pub hit_rate: Option<f64>,
}

fn values(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| u64::from_ne_bytes(bytes))
}

/// The answer by the plainest means.
pub fn reference(a: &[Block], b: &[Block]) -> u64 {
    let rows = (a.iter().zip(b)).flat_map(|(a, b)| values(a.bytes()).zip(values(b.bytes())));
    rows.filter(|row| row.0 < LIMIT).map(|row| row.1).sum()
}

impl Query<'_> {
    pub fn run(&self) -> memlane::Result<Answer> {
        let (next, hits) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let sum = std::thread::scope(|scope| {
            let work = || self.work(threads, &next, &hits);
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
            let sums = workers.into_iter().map(|worker| worker.join());
            sums.map(|sum| sum.expect("a worker does not panic"))
                .sum::<memlane::Result<_>>()
        })?;
        let hit_rate = (self.cache).map(|_| hits.into_inner() as f64 / self.b.len() as f64);
        Ok(Answer { sum, hit_rate })
    }

    fn work(&self, threads: usize, next: &AtomicUsize, hits: &AtomicUsize) -> memlane::Result<u64> {
        let (mut sum, mut mask) = (0, Vec::new());
        loop {
            let at = next.fetch_add(1, Relaxed);
            let Some((a, b)) = self.a.get(at).zip(self.b.get(at)) else {
                return Ok(sum);
            };
            // Asking a round ahead too gives the engine a whole chunk's time for its copy.
            let wanted = self.b.iter().skip(at).step_by(threads).take(2);
            for (cache, chunk) in self.cache.iter().cycle().zip(wanted) {
                cache.access(chunk)?;
            }
            mask.clear();
            mask.extend(values(a.bytes()).map(|a| u8::from(a.wrapping_sub(LIMIT) >> 63 == 1)));

            let entry = self.cache.map(|cache| cache.weak_access(b)).transpose()?;
            let cached = entry.flatten().filter(|entry| entry.weak_wait());
            hits.fetch_add(usize::from(cached.is_some()), Relaxed);
            let b = values(cached.as_ref().map_or(b.bytes(), |entry| entry.bytes()));
            let kept = b
                .zip(&mask)
                .map(|(b, &keep)| b & u64::from(keep).wrapping_neg());
            sum += kept.sum::<u64>();
        }
    }
}
