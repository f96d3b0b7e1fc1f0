//! Counts what this process does, in a page that the sidecar reads.
//!
//! Counts are exact. Small calls that come fast are timed only now and then, since reading the clock
//! would be a good part of their cost. Nothing here makes a system call on the path of a call.

mod calls;
mod copies;
mod sampler;
mod survey;
mod work;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use memlane_wire::tally::{PAGE_ROWS, Page, Row, SIZE_CLASSES, Series, bucket};

pub(crate) use calls::{Ended, Party, Rows, Sent, Start};
pub use copies::CopyTime;
pub(crate) use copies::Stopwatch;
pub(crate) use sampler::Sampler;
pub(crate) use survey::Levels;
pub use work::{Work, WorkCounter};

use crate::Deadline;
use crate::process::lock;
use crate::trial::Arm;

/// Turns counting off in one process, when set to `off`.
const SWITCH: &str = "MEMLANE_TELEMETRY";

/// One session's counters.
pub struct Telemetry {
    /// `None` if counting is off.
    page: Option<Page>,
    /// Whether the sidecar makes these calls for a client with no SDK.
    is_gateway: bool,
    index: Mutex<Index>,
    /// The number of the arm in force; out of range outside a trial.
    arm: AtomicU8,
    /// By arm, role and size class.
    trial_rows: [[[OnceLock<Option<Row>>; SIZE_CLASSES.len()]; 2]; Arm::COUNT as usize],
    survey: Mutex<survey::Survey>,
}

#[derive(Default)]
struct Index {
    rows: HashMap<Series, Row>,
    series: HashMap<Row, Series>,
}

impl Telemetry {
    /// Counts unless the environment says not to.
    pub(crate) fn from_env() -> Self {
        let wanted = match std::env::var(SWITCH).unwrap_or_default().as_str() {
            "off" => false,
            "on" | "" => true,
            other => {
                tracing::warn!("{SWITCH} is {other:?}, which counts as on; write on or off");
                true
            }
        };
        Self::new(wanted.then(Page::create).and_then(|made| {
            made.inspect_err(|error| {
                tracing::warn!(%error, "this process will have no telemetry; check its limits (ulimit -a)");
            })
            .ok()
        }))
    }

    /// For calls from another node, which were counted there.
    pub fn off() -> Self {
        Self::new(None)
    }

    /// For the calls of a client with no SDK. The process's CPU time is not that client's.
    pub fn of_gateway() -> Self {
        Self {
            is_gateway: true,
            ..Self::from_env()
        }
    }

    fn new(page: Option<Page>) -> Self {
        Self {
            page,
            is_gateway: false,
            index: Mutex::default(),
            arm: AtomicU8::new(u8::MAX),
            trial_rows: Default::default(),
            survey: Mutex::new(survey::Survey::new()),
        }
    }

    #[inline]
    pub(crate) fn page(&self) -> Option<&Page> {
        self.page.as_ref()
    }

    #[inline]
    fn arm(&self) -> Option<Arm> {
        Arm::from_number(self.arm.load(Relaxed))
    }

    /// The row of `series`, or of its overflow once the page is full.
    #[cold]
    pub(crate) fn row(&self, series: Series) -> Option<Row> {
        let (page, mut index) = (self.page()?, lock(&self.index));
        let mut find = |series: &Series| {
            if let Some(row) = index.rows.get(series) {
                return Some(*row);
            }
            let has_room = index.rows.len() < PAGE_ROWS || series.is_bounded();
            let row = has_room.then(|| page.append(series))??;
            index.series.insert(row, series.clone());
            index.rows.insert(series.clone(), row);
            Some(row)
        };
        find(&series).or_else(|| find(&series.overflow()))
    }

    #[inline]
    pub(crate) fn add(&self, row: Option<Row>, word: usize, amount: u64) {
        if let (Some(page), Some(row)) = (self.page(), row) {
            page.add(row, word, amount);
        }
    }

    /// Starts again from nothing, once the sidecar that had these counts has gone. The next one then
    /// reports what happened in between, and nothing twice.
    pub(crate) fn reset(&self) {
        let Some(page) = self.page() else { return };
        for (row, series) in &lock(&self.index).series {
            (0..series.family.words()).for_each(|word| page.set(*row, word, 0));
        }
    }
}

/// Adds `weight` observations of `nanos` to the histogram that starts at word `at`.
#[inline]
fn observe(page: &Page, row: Row, at: usize, nanos: u64, weight: u64) {
    page.add(row, at + bucket(nanos), weight);
    page.add(row, at, nanos.saturating_mul(weight));
}

/// Nanoseconds of the monotonic clock, which is read without a system call.
#[inline]
pub(crate) fn now() -> u64 {
    Deadline::now().to_wire()
}

pub(crate) fn nanos(time: std::time::Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}
