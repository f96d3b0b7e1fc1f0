//! What the session's thread measures now and then: CPU time, and what is under way.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use memlane_wire::control::EndpointId;
use memlane_wire::tally::{Family, Label, Row, Series, levels, usage};
use rustix::time::{ClockId, clock_gettime};

use super::{Party, Telemetry, now};
use crate::process::lock;
use crate::trial::Arm;

/// What one endpoint has under way.
#[derive(Clone, Copy, Default)]
pub(crate) struct Levels {
    pub(crate) active: usize,
    pub(crate) queued: usize,
    pub(crate) largest_free_block: usize,
}

pub(super) struct Survey {
    /// The process's CPU time and the monotonic clock, when they were last counted.
    counted: [u64; 2],
    reports: HashMap<EndpointId, (Row, Levels)>,
    /// The rows that hold levels, which must fall to zero when their endpoints go.
    published: Vec<Row>,
}

impl Survey {
    pub(super) fn new() -> Self {
        Self {
            counted: clocks(),
            reports: HashMap::new(),
            published: Vec::new(),
        }
    }
}

fn clocks() -> [u64; 2] {
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    [
        cpu.tv_sec.unsigned_abs() * 1_000_000_000 + cpu.tv_nsec.unsigned_abs(),
        now(),
    ]
}

impl Telemetry {
    /// Charges the time since the last call to the arm that was in force, and enters `arm`.
    pub(crate) fn enter(&self, arm: Option<Arm>) {
        let left = Arm::from_number(self.arm.swap(arm.map_or(u8::MAX, |arm| arm.0), Relaxed));
        if self.page().is_none() || self.is_gateway {
            return;
        }
        let [cpu, wall] = clocks();
        let [cpu_before, wall_before] =
            std::mem::replace(&mut lock(&self.survey).counted, [cpu, wall]);
        let of_arm =
            left.map(|arm| Series::new(Family::TrialUsage).with(Label::Arm, &arm.0.to_string()));
        for series in of_arm.into_iter().chain([Series::new(Family::Usage)]) {
            let row = self.row(series);
            self.add(row, usage::CPU, cpu.saturating_sub(cpu_before));
            self.add(row, usage::WALL, wall.saturating_sub(wall_before));
        }
    }

    /// Notes an endpoint's levels, for the next [`publish_levels`](Self::publish_levels).
    pub(crate) fn report(&self, endpoint: EndpointId, party: Party, service: &str, now: Levels) {
        let series = Series::new(Family::Levels)
            .with(Label::Role, party.role())
            .with(Label::Service, service);
        if let Some(row) = self.row(series) {
            lock(&self.survey).reports.insert(endpoint, (row, now));
        }
    }

    /// Puts in the page what endpoints have reported since the last call.
    pub(crate) fn publish_levels(&self) {
        let Some(page) = self.page() else { return };
        let mut survey = lock(&self.survey);
        let gone = survey.published.iter().map(|row| (*row, Levels::default()));
        let mut totals: HashMap<_, _> = gone.collect();
        for (_, (row, one)) in survey.reports.drain() {
            let total = totals.entry(row).or_default();
            total.active += one.active;
            total.queued += one.queued;
            total.largest_free_block = total.largest_free_block.max(one.largest_free_block);
        }
        for (row, total) in &totals {
            page.set(*row, levels::ACTIVE, total.active as u64);
            page.set(*row, levels::QUEUED, total.queued as u64);
            let largest = total.largest_free_block as u64;
            page.set(*row, levels::LARGEST_FREE_BLOCK, largest);
        }
        survey.published = totals.into_keys().collect();
    }
}
