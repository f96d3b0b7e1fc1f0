//! Which metrics each word of a row becomes.

use std::collections::BTreeMap;
use std::time::SystemTime;

use memlane_wire::tally::{
    Family, HISTOGRAM_WORDS, Label, Series, calls, levels, trial, usage, work,
};

use super::workload::{Total, Workload};
use crate::names::Qualified;
use crate::telemetry::instruments as the;
use crate::telemetry::model::{self, Attributes, Instrument, Metrics, Value, seconds};

/// Gauges of one workload; more of them are summed as its overflow.
const LEVELS: usize = 128;

/// A copy of the books, which can be encoded while they go on.
pub struct Totals {
    pub started: SystemTime,
    pub(super) counted: BTreeMap<Qualified, BTreeMap<Series, Total>>,
    levels: BTreeMap<Qualified, BTreeMap<Series, [u64; 3]>>,
}

impl Totals {
    pub(super) fn new(started: SystemTime, workloads: &BTreeMap<Qualified, Workload>) -> Self {
        let copy = |(name, one): (&Qualified, &Workload)| (name.clone(), one.totals.clone());
        Self {
            started,
            counted: workloads.iter().map(copy).collect(),
            levels: BTreeMap::new(),
        }
    }

    pub(super) fn add_levels(&mut self, workload: &Qualified, series: &Series, words: &[u64]) {
        let all = self.levels.entry(workload.clone()).or_default();
        let fits = all.len() < LEVELS || all.contains_key(series);
        let series = if fits {
            series.clone()
        } else {
            series.overflow()
        };
        for (at, (total, word)) in
            (all.entry(series).or_default().iter_mut().zip(words)).enumerate()
        {
            *total = match at {
                levels::LARGEST_FREE_BLOCK => *word.max(total),
                _ => total.saturating_add(*word),
            };
        }
    }

    pub fn report(&self, metrics: &mut Metrics) {
        for (workload, totals) in &self.counted {
            for (series, total) in totals {
                let mut row = Row {
                    attributes: attributes(workload, series),
                    total,
                    metrics,
                };
                row.report(series);
            }
        }
        for (workload, all) in &self.levels {
            for (series, words) in all {
                let attributes = attributes(workload, series);
                metrics.add(&the::ACTIVE, &attributes, words[levels::ACTIVE]);
                metrics.add(&the::QUEUED, &attributes, words[levels::QUEUED]);
                let largest = words[levels::LARGEST_FREE_BLOCK];
                metrics.add(&the::FREE_BLOCK, &attributes, largest);
            }
        }
    }
}

fn attributes(workload: &Qualified, series: &Series) -> Attributes {
    let name = |label| match label {
        Label::Role => "memlane.role",
        Label::Service => "memlane.service",
        Label::Operation => "memlane.operation",
        Label::PeerNamespace => "memlane.peer.namespace",
        Label::PeerWorkload => "memlane.peer.workload",
        Label::Path => "memlane.path",
        Label::SizeClass => "memlane.size_class",
        Label::Engine => "memlane.engine",
        Label::Mode => "memlane.mode",
        Label::Error => "error.type",
        Label::Fallback => "memlane.fallback.reason",
        Label::Kind => "memlane.work.kind",
        Label::Outcome => "memlane.outcome",
        Label::Arm => "memlane.trial.arm",
        Label::Trial => "memlane.trial.id",
        Label::Overflow => model::OVERFLOW,
    };
    let labels = series.labels().map(|(label, text)| (name(label), text));
    model::of_workload(workload, labels)
}

struct Row<'a> {
    attributes: Attributes,
    total: &'a Total,
    metrics: &'a mut Metrics,
}

impl Row<'_> {
    fn report(&mut self, series: &Series) {
        match series.family {
            Family::Calls => self.report_calls(series.get(Label::Role) == Some("server")),
            Family::Errors => self.counter(&the::ERRORS, 0),
            Family::Fallbacks => self.counter(&the::FALLBACKS, 0),
            Family::Mapped => self.counter(&the::MAPPED, 0),
            Family::Work => {
                self.counter(&the::WORK, work::COUNT);
                self.counter(&the::WORK_SIZE, work::BYTES);
                self.counter(&the::WORK_TIME, work::TIME);
            }
            Family::Usage => self.counter(&the::CPU, usage::CPU),
            Family::Trial => {
                self.counter(&the::TRIAL_CALLS, trial::COUNT);
                self.counter(&the::TRIAL_ERRORS, trial::ERRORS);
                self.counter(&the::TRIAL_SIZE, trial::BYTES);
                self.histogram(&the::TRIAL_DURATION, trial::DURATION, None);
            }
            Family::TrialUsage => {
                self.counter(&the::TRIAL_CPU, usage::CPU);
                self.counter(&the::TRIAL_WALL, usage::WALL);
            }
            Family::Levels => {}
        }
    }

    fn report_calls(&mut self, is_server: bool) {
        let words = &self.total.words;
        self.counter(&the::CALLS, calls::COUNT);
        self.counter(&the::SENT, calls::SENT);
        self.counter(&the::RECEIVED, calls::RECEIVED);
        if words[calls::INJECTED] > 0 {
            self.counter(&the::INJECTED, calls::INJECTED);
        }
        if words[calls::PREDICTED] > 0 {
            self.counter(&the::MEASURED, calls::MEASURED);
            self.counter(&the::PREDICTED, calls::PREDICTED);
            self.counter(&the::PREDICTION_ERROR, calls::PREDICTION_ERROR);
        }
        let timed = model::total(&words[calls::DURATION..][1..HISTOGRAM_WORDS]);
        if timed == 0 {
            return;
        }
        self.histogram(&the::DURATION, calls::DURATION, None);
        self.histogram(&the::PHASE, calls::QUEUE, Some("queue"));
        self.histogram(&the::PHASE, calls::COPY, Some("copy"));
        let service = if is_server { "handler" } else { "wait" };
        self.histogram(&the::PHASE, calls::SERVICE, Some(service));
        let concurrency = Value::Histogram {
            sum: words[calls::CONCURRENCY] as f64,
            counts: vec![timed],
        };
        self.add(&the::CONCURRENCY, concurrency);
    }

    fn add(&mut self, instrument: &'static Instrument, value: Value) {
        (self.metrics).add_since(self.total.since, instrument, &self.attributes, value);
    }

    fn counter(&mut self, instrument: &'static Instrument, word: usize) {
        let count = self.total.words[word];
        match instrument.unit {
            "s" => self.add(instrument, seconds(count).into()),
            _ => self.add(instrument, count.into()),
        }
    }

    fn histogram(&mut self, instrument: &'static Instrument, at: usize, phase: Option<&str>) {
        let words = &self.total.words[at..][..HISTOGRAM_WORDS];
        let value = Value::Histogram {
            sum: seconds(words[0]),
            counts: words[1..].to_vec(),
        };
        let phase = phase.map(|phase| ("memlane.phase", phase.to_owned()));
        let attributes = self.attributes.iter().cloned().chain(phase).collect();
        (self.metrics).add_since(self.total.since, instrument, &attributes, value);
    }
}
