//! The totals of each workload, over its processes, living and gone.
//!
//! A page is untrusted. Whatever it holds lands under the workload that the sidecar established for
//! its process, and within that workload's bounds.

mod report;
#[cfg(test)]
mod tests;
mod workload;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant, SystemTime};

use memlane_wire::tally::{Family, PAGE_ROWS, Page, Row, Series};

pub use self::report::Totals;
use self::workload::Workload;
use crate::broker::ProcessId;
use crate::names::Qualified;
use crate::policy::Tunings;

/// Series on the node, apart from each workload's few that never overflow.
const NODE_SERIES: usize = 8192;
/// How long a workload's totals outlive its last process, and for how many workloads.
const LINGER: Duration = Duration::from_secs(15 * 60);
const LINGERING: usize = 512;

/// One process's page, and what each of its rows held when it was last read.
struct Source {
    workload: Qualified,
    page: Page,
    cursor: usize,
    rows: Vec<(Series, Row, Box<[u64]>)>,
}

pub struct Books<Process = ProcessId> {
    sources: HashMap<Process, Source>,
    workloads: BTreeMap<Qualified, Workload>,
    /// The id and bank of each workload's current trial.
    trials: BTreeMap<Qualified, (String, bool)>,
    /// How many more series the node has room for.
    room: usize,
    started: SystemTime,
    /// Whatever is found next was counted after this.
    last_read: SystemTime,
}

impl<Process> Default for Books<Process> {
    fn default() -> Self {
        Self {
            sources: HashMap::new(),
            workloads: BTreeMap::new(),
            trials: BTreeMap::new(),
            room: NODE_SERIES,
            started: SystemTime::now(),
            last_read: SystemTime::now(),
        }
    }
}

impl<Process: Eq + std::hash::Hash> Books<Process> {
    pub fn attach(&mut self, process: Process, workload: Qualified, page: Page) {
        self.sources.entry(process).or_insert(Source {
            workload,
            page,
            cursor: 0,
            rows: Vec::new(),
        });
    }

    pub fn detach(&mut self, process: Process, now: Instant) {
        if let Some(mut source) = self.sources.remove(&process) {
            self.collect(&mut source, now);
            self.forget_the_departed(now);
        }
    }

    pub fn follow(&mut self, tunings: &Tunings, now: Instant) {
        let trials = tunings.iter().filter_map(|(workload, tuned)| {
            let (id, bank) = tuned.trial()?;
            Some((workload.clone(), (id.to_owned(), bank)))
        });
        let trials: BTreeMap<_, _> = trials.collect();
        // What is in a bank now belongs to the trial that had it so far.
        let old = self.trials.clone();
        self.collect_from(|workload| trials.get(workload) != old.get(workload), now);
        self.trials = trials;
    }

    /// Brings the totals up to date, and copies them out.
    pub fn read(&mut self, now: Instant) -> Totals {
        let began = SystemTime::now();
        self.collect_from(|_| true, now);
        self.last_read = began;
        self.forget_the_departed(now);
        for (name, workload) in &mut self.workloads {
            workload.follow(self.trials.get(name), now);
        }
        let mut totals = Totals::new(self.started, &self.workloads);
        for source in self.sources.values() {
            for (series, _, words) in &source.rows {
                if series.family == Family::Levels {
                    totals.add_levels(&source.workload, series, words);
                }
            }
        }
        totals
    }

    /// The workloads that had more series than there is room for, when they were last read.
    pub fn overflowing(&self) -> Vec<String> {
        let overflowing = self.workloads.iter().filter(|(_, one)| one.has_overflow);
        overflowing.map(|(name, _)| name.to_string()).collect()
    }

    fn collect_from(&mut self, chosen: impl Fn(&Qualified) -> bool, now: Instant) {
        let mut sources = std::mem::take(&mut self.sources);
        for source in sources.values_mut().filter(|one| chosen(&one.workload)) {
            self.collect(source, now);
        }
        self.sources = sources;
    }

    /// Adds to the totals what `source` has counted since it was last read.
    fn collect(&mut self, source: &mut Source, now: Instant) {
        let found = source.page.new_rows(&mut source.cursor).into_iter();
        let found = found.filter_map(|(series, row)| {
            let zeros = vec![0; series.family.words()].into();
            Some((workload::admissible(&series)?, row, zeros))
        });
        // An SDK adds a few hundred at most to `PAGE_ROWS`: for overflow, usage and trials.
        let room = (2 * PAGE_ROWS).saturating_sub(source.rows.len());
        source.rows.extend(found.take(room));

        let entry = self.workloads.entry(source.workload.clone());
        let workload = entry.or_insert_with(|| Workload::new(now));
        workload.last_seen = now;
        workload.follow(self.trials.get(&source.workload), now);
        let mut growth = Vec::new();
        for (series, row, last) in &mut source.rows {
            growth.clear();
            growth.extend(last.iter_mut().enumerate().map(|(word, last)| {
                let value = source.page.get(*row, word);
                value.saturating_sub(std::mem::replace(last, value))
            }));
            if series.family != Family::Levels && growth.iter().any(|more| *more > 0) {
                workload.add(series, &growth, self.last_read, &mut self.room);
            }
        }
    }

    fn forget_the_departed(&mut self, now: Instant) {
        for source in self.sources.values() {
            if let Some(workload) = self.workloads.get_mut(&source.workload) {
                workload.last_seen = now;
            }
        }
        let mut departures: Vec<_> = (self.workloads.values())
            .map(|workload| workload.last_seen)
            .filter(|seen| *seen < now)
            .collect();
        departures.sort_unstable();
        let crowded_out = departures.iter().rev().nth(LINGERING).copied();
        self.workloads.retain(|_, workload| {
            let stays = now - workload.last_seen < LINGER && Some(workload.last_seen) > crowded_out;
            if !stays {
                self.room += workload.series;
            }
            stays
        });
    }
}
