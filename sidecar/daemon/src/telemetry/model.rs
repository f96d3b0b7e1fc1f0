//! Metrics, in the form that both encoders read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use memlane_wire::tally::BOUNDS_NS;

use crate::names::Qualified;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

/// A metric's name and meaning.
pub struct Instrument {
    pub name: &'static str,
    pub kind: Kind,
    pub unit: &'static str,
    pub help: &'static str,
}

pub type Attributes = Arc<[(&'static str, String)]>;

/// Marks a point that stands for all those beyond a bound. It is the one boolean attribute.
pub const OVERFLOW: &str = "otel.metric.overflow";

/// The attributes that name `workload`, and then `more`.
pub fn of_workload<'a>(
    workload: &'a Qualified,
    more: impl IntoIterator<Item = (&'static str, &'a str)>,
) -> Attributes {
    let own = [
        ("memlane.namespace", workload.namespace.as_str()),
        ("memlane.workload", workload.name.as_str()),
    ];
    let all = own.into_iter().chain(more);
    all.map(|(key, text)| (key, text.to_owned())).collect()
}

pub enum Value {
    Whole(i64),
    Real(f64),
    /// `counts` has one more than [`bounds`], or is a single count.
    Histogram {
        sum: f64,
        counts: Vec<u64>,
    },
}

impl From<u64> for Value {
    fn from(count: u64) -> Self {
        Self::Whole(i64::try_from(count).unwrap_or(i64::MAX))
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        (count as u64).into()
    }
}

impl From<f64> for Value {
    fn from(real: f64) -> Self {
        Self::Real(real)
    }
}

pub fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}

/// The upper bounds, in seconds, of a histogram with these counts.
pub fn bounds(counts: &[u64]) -> impl Iterator<Item = f64> {
    let bounded = counts.len().saturating_sub(1);
    BOUNDS_NS.into_iter().take(bounded).map(seconds)
}

/// A process can write any counts, so their sum may not fit.
pub fn total(counts: &[u64]) -> u64 {
    counts.iter().copied().fold(0, u64::saturating_add)
}

pub struct Point {
    pub attributes: Attributes,
    /// When counting began.
    pub since: SystemTime,
    pub value: Value,
}

/// One reading of the whole node.
pub struct Metrics {
    pub resource: Vec<(String, String)>,
    pub time: SystemTime,
    started: SystemTime,
    points: BTreeMap<&'static str, (&'static Instrument, Vec<Point>)>,
}

impl Metrics {
    pub(super) fn new(resource: Vec<(String, String)>, started: SystemTime) -> Self {
        Self {
            resource,
            time: SystemTime::now(),
            started,
            points: BTreeMap::new(),
        }
    }

    /// Adds a gauge, or something that has been counted since the sidecar started.
    pub(super) fn add(
        &mut self,
        instrument: &'static Instrument,
        attributes: &Attributes,
        value: impl Into<Value>,
    ) {
        self.add_since(self.started, instrument, attributes, value.into());
    }

    pub(super) fn add_since(
        &mut self,
        since: SystemTime,
        instrument: &'static Instrument,
        attributes: &Attributes,
        value: Value,
    ) {
        let entry = self.points.entry(instrument.name);
        entry.or_insert((instrument, Vec::new())).1.push(Point {
            attributes: Arc::clone(attributes),
            since,
            value,
        });
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&'static Instrument, &[Point])> {
        (self.points.values()).map(|(instrument, points)| (*instrument, points.as_slice()))
    }
}
