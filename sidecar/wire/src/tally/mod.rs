//! A process's telemetry: rows of counters in a page that the sidecar maps read-only.
//!
//! Counting is an atomic add, with no system call, and the page outlives the process, so its last
//! calls are not lost. The numbers and labels are the process's own word.

mod layout;
mod page;
mod series;

pub use layout::{
    BOUNDS_NS, HISTOGRAM_WORDS, SIZE_CLASSES, bucket, calls, levels, size_class, trial, usage, work,
};
pub use page::{PAGE_BYTES, PAGE_ROWS, Page, Row};
pub use series::{Family, Label, Series};
