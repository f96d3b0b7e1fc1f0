//! Counting work that is not a call.

use std::sync::Arc;
use std::time::Duration;

use memlane_wire::fork::Generation;
use memlane_wire::tally::{Family, Label, Row, SIZE_CLASSES, Series, size_class, work};

use super::{Telemetry, nanos};

/// One kind of work, as `memlane.work` labels it. Whatever is empty is left out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work<'a> {
    /// Such as `bulk` or `cache`.
    pub kind: &'a str,
    /// The service that it was for, as `namespace/name`.
    pub service: &'a str,
    /// What was done.
    pub operation: &'a str,
    /// The engine that did it.
    pub engine: &'a str,
    /// How it ended, such as `hit`.
    pub outcome: &'a str,
    /// A size in the class to count it under.
    pub size: Option<usize>,
}

impl Work<'_> {
    /// The series that counts it.
    pub fn series(&self) -> Series {
        let class = self.size.map_or("", |size| SIZE_CLASSES[size_class(size)]);
        Series::new(Family::Work)
            .with(Label::Kind, self.kind)
            .with(Label::Service, self.service)
            .with(Label::Operation, self.operation)
            .with(Label::Engine, self.engine)
            .with(Label::Outcome, self.outcome)
            .with(Label::SizeClass, class)
    }
}

/// Counts one kind of work, from any thread. In a forked child it does nothing.
#[derive(Clone)]
pub struct WorkCounter {
    telemetry: Arc<Telemetry>,
    row: Option<Row>,
    generation: Generation,
}

impl Telemetry {
    /// The counter for `work`. Finding it takes a lock, so a hot path keeps it.
    pub fn work(self: &Arc<Self>, work: &Work<'_>) -> WorkCounter {
        WorkCounter {
            telemetry: Arc::clone(self),
            row: self.row(work.series()),
            generation: Generation::current(),
        }
    }
}

impl WorkCounter {
    /// Counts `count` operations, of `bytes` and `time` in all.
    #[inline]
    pub fn add(&self, count: u64, bytes: u64, time: Duration) {
        if !self.generation.is_inherited() {
            self.telemetry.add(self.row, work::COUNT, count);
            self.telemetry.add(self.row, work::BYTES, bytes);
            self.telemetry.add(self.row, work::TIME, nanos(time));
        }
    }
}
