//! One workload's totals, and their bounds.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use memlane::trial::Arm;
use memlane_wire::tally::{Family, Label, SIZE_CLASSES, Series};

/// Series for one workload, apart from the few that never overflow.
pub const WORKLOAD_SERIES: usize = 1024;
/// How long a trial's totals outlive it, and for how many trials.
const TRIAL_LINGER: Duration = Duration::from_secs(120);
const TRIALS: usize = 8;

/// `series` with only the labels of its family; `None` if no SDK would have written it.
pub fn admissible(series: &Series) -> Option<Series> {
    use Label::{
        Arm, Engine, Error, Fallback, Kind, Mode, Operation, Outcome, Path, PeerNamespace,
        PeerWorkload, Role, Service, SizeClass,
    };
    const CALL: [Label; 6] = [Role, Service, Operation, PeerNamespace, PeerWorkload, Path];
    let labels = match series.family {
        Family::Calls => [&CALL[..], &[SizeClass, Engine, Mode]].concat(),
        Family::Errors => [&CALL[..], &[Error]].concat(),
        Family::Fallbacks => vec![Role, Service, Operation, Fallback],
        Family::Mapped => vec![Service],
        Family::Work => vec![Kind, Service, Operation, Engine, SizeClass, Outcome],
        Family::Usage => vec![],
        Family::Trial => vec![Arm, Role, SizeClass],
        Family::TrialUsage => vec![Arm],
        Family::Levels => vec![Role, Service],
    };
    let is_one_of = |label, known: &[&str]| series.get(label).is_none_or(|it| known.contains(&it));
    (is_one_of(Role, &["client", "server"]) && is_one_of(SizeClass, &SIZE_CLASSES)).then(|| {
        match series.get(Label::Overflow) {
            Some(_) => series.overflow(),
            None => series.narrowed(series.family, &labels),
        }
    })
}

#[derive(Clone)]
pub struct Total {
    pub since: SystemTime,
    pub words: Box<[u64]>,
}

struct Trial {
    id: String,
    bank: bool,
    ended: Option<Instant>,
}

pub struct Workload {
    pub totals: BTreeMap<Series, Total>,
    /// How many of them count against the bounds.
    pub series: usize,
    pub has_overflow: bool,
    pub last_seen: Instant,
    /// Oldest first.
    trials: VecDeque<Trial>,
}

impl Workload {
    pub fn new(now: Instant) -> Self {
        Self {
            totals: BTreeMap::new(),
            series: 0,
            has_overflow: false,
            last_seen: now,
            trials: VecDeque::new(),
        }
    }

    /// Notes the id and bank of the trial that is running, if any, and forgets old ones.
    pub fn follow(&mut self, running: Option<&(String, bool)>, now: Instant) {
        if let Some((id, bank)) = running {
            self.trials.retain(|trial| trial.id != *id);
            let (id, bank, ended) = (id.clone(), *bank, None);
            self.trials.push_back(Trial { id, bank, ended });
        }
        let over = self.trials.len() - usize::from(running.is_some());
        for trial in self.trials.iter_mut().take(over) {
            trial.ended.get_or_insert(now);
        }
        while let Some(oldest) = self.trials.front()
            && (self.trials.len() > TRIALS
                || oldest.ended.is_some_and(|at| now - at > TRIAL_LINGER))
        {
            (self.totals).retain(|series, _| series.get(Label::Trial) != Some(&*oldest.id));
            self.trials.pop_front();
        }
    }

    /// Adds `growth`, counted after `since`. A new series takes one of the node's `room`.
    pub fn add(&mut self, series: &Series, growth: &[u64], since: SystemTime, room: &mut usize) {
        let total = match self.totals.get_mut(series) {
            Some(total) => total,
            None => {
                let Some(series) = self.place(series, room) else {
                    return;
                };
                let words = vec![0; growth.len()].into();
                self.totals.entry(series).or_insert(Total { since, words })
            }
        };
        for (word, more) in total.words.iter_mut().zip(growth) {
            *word = word.saturating_add(*more);
        }
    }

    /// The total that `series`, which has none of its own yet, is added to.
    fn place(&mut self, series: &Series, room: &mut usize) -> Option<Series> {
        if matches!(series.family, Family::Trial | Family::TrialUsage) {
            let arm = Arm::from_number(series.get(Label::Arm)?.parse().ok()?)?;
            let trial = self.trials.iter().rfind(|trial| trial.bank == arm.bank())?;
            let arm = ["control", "candidate"][usize::from(arm.is_candidate())];
            let named = series.clone().with(Label::Arm, arm);
            return Some(named.with(Label::Trial, &trial.id));
        }
        if series.is_bounded() {
            self.has_overflow |= series.get(Label::Overflow).is_some();
            return Some(series.clone());
        }
        if self.series == WORKLOAD_SERIES || *room == 0 {
            self.has_overflow = true;
            return Some(series.overflow());
        }
        (self.series, *room) = (self.series + 1, *room - 1);
        Some(series.clone())
    }
}
