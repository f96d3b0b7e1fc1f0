//! One modelled device: its queues' entries, the engines that take them, and its mishaps.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::decode::{self, Raw, Rules};
use super::dice::Dice;
use super::execute::Execution;
use super::memory::PageTable;
use super::settings::ModelSettings;

const ENGINES: usize = 2;

/// What a device has seen, for tests to hold the driver to.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::dsa) struct Tally {
    pub accepted: u64,
    /// Turned away by a full shared queue.
    pub retried: u64,
    /// Lost by a full dedicated queue.
    pub dropped: u64,
    /// Refused as malformed.
    pub invalid: u64,
    pub batches: u64,
    pub data_descriptors: u64,
    pub bytes: u64,
    pub injected: u64,
    pub page_faults: u64,
    pub writes: u64,
    pub short_writes: u64,
}

/// What is to become of one data descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Normal,
    PageFault,
    Error,
    LostRecord,
    Halt,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outage {
    /// Work is discarded, and sysfs says so.
    Halted,
    /// Work waits, sysfs shows nothing, and no drain ends.
    Hung,
}

/// One open of one queue.
#[derive(Clone, Copy)]
pub(super) struct Client {
    pub id: u64,
    pub queue: u32,
    pub rules: Rules,
}

struct Entry {
    raw: Raw,
    client: Client,
    sequence: u64,
    /// Drawn on arrival, so that a seed gives the same mishaps however the engines are scheduled.
    seed: u64,
    running: bool,
}

struct State {
    /// In order of arrival.
    entries: Vec<Entry>,
    clients: Vec<Client>,
    opens: u64,
    engines: usize,
    outage: Option<(Outage, Option<Instant>)>,
    fault_seeds: Dice,
    scheduling: Dice,
    tally: Tally,
}

impl State {
    fn outage(&self) -> Option<Outage> {
        let (outage, until) = self.outage?;
        until
            .is_none_or(|until| Instant::now() < until)
            .then_some(outage)
    }

    /// Any waiting entry may go next, except a drain that has earlier work before it.
    fn pick(&mut self) -> Option<usize> {
        let entries = &self.entries;
        let mut ready = (0..entries.len()).filter(|&at| {
            let Entry {
                raw,
                client,
                running,
                ..
            } = &entries[at];
            let follows_work = || {
                entries[..at]
                    .iter()
                    .any(|other| other.client.id == client.id)
            };
            !(*running || decode::is_drain(raw) && follows_work())
        });
        let count = ready.clone().count();
        ready.nth(self.scheduling.below(count.max(1)))
    }
}

pub(in crate::dsa) struct Device {
    settings: ModelSettings,
    pub(super) pages: PageTable,
    state: Mutex<State>,
    /// Engines wait here for work.
    work: Condvar,
    /// Drains and hung engines wait here.
    progress: Condvar,
}

impl Device {
    pub(super) fn new(number: u32, settings: &ModelSettings) -> Self {
        let mut seeds = Dice(settings.seed ^ u64::from(number) << 32);
        let state = State {
            // Room for the largest device, so that accepting a descriptor never allocates.
            entries: Vec::with_capacity(8 * 128 + ENGINES),
            clients: Vec::new(),
            opens: 0,
            engines: 0,
            outage: None,
            fault_seeds: Dice(seeds.roll()),
            scheduling: Dice(seeds.roll()),
            tally: Tally::default(),
        };
        Self {
            settings: settings.clone(),
            pages: PageTable::open(),
            state: Mutex::new(state),
            work: Condvar::new(),
            progress: Condvar::new(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for a signal, or for the end of the outage.
    fn wait<'a>(signal: &Condvar, state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let left = state
            .outage
            .and_then(|(_, until)| until?.checked_duration_since(Instant::now()));
        match left {
            Some(left) => {
                signal
                    .wait_timeout(state, left)
                    .unwrap_or_else(PoisonError::into_inner)
                    .0
            }
            None => signal.wait(state).unwrap_or_else(PoisonError::into_inner),
        }
    }

    pub(super) fn count(&self, update: impl FnOnce(&mut Tally)) {
        update(&mut self.state().tally);
    }

    pub(super) fn is_halted(&self) -> bool {
        self.state().outage() == Some(Outage::Halted)
    }

    pub(super) fn attach(self: &Arc<Self>, queue: u32, rules: Rules) -> std::io::Result<Client> {
        let mut state = self.state();
        if rules.dedicated && state.clients.iter().any(|client| client.queue == queue) {
            return Err(rustix::io::Errno::BUSY.into());
        }
        while state.engines < ENGINES {
            let device = Arc::clone(self);
            std::thread::Builder::new()
                .name("dsa-model".into())
                .spawn(move || device.serve())?;
            state.engines += 1;
        }
        state.opens += 1;
        let client = Client {
            id: state.opens,
            queue,
            rules,
        };
        state.clients.push(client);
        Ok(client)
    }

    /// Blocks until the client's work has drained.
    pub(super) fn detach(&self, client: Client) {
        let mut state = self.state();
        while state
            .entries
            .iter()
            .any(|entry| entry.client.id == client.id)
        {
            state = Self::wait(&self.progress, state);
        }
        state.clients.retain(|other| other.id != client.id);
        self.work.notify_all();
    }

    /// Returns false only where a submitter could tell: when a shared queue is full.
    pub(super) fn accept(&self, client: Client, raw: &Raw) -> bool {
        let mut state = self.state();
        if state.outage() == Some(Outage::Halted) {
            return true;
        }
        let waiting = |entry: &&Entry| entry.client.queue == client.queue && !entry.running;
        let full = state.entries.iter().filter(waiting).count() >= client.rules.capacity;
        if client.rules.dedicated && full {
            state.tally.dropped += 1;
            return true;
        }
        if !client.rules.dedicated && (full || state.scheduling.chance(self.settings.rates.busy)) {
            state.tally.retried += 1;
            return false;
        }
        state.tally.accepted += 1;
        let (sequence, seed) = (state.tally.accepted, state.fault_seeds.roll());
        state.entries.push(Entry {
            raw: *raw,
            client,
            sequence,
            seed,
            running: false,
        });
        drop(state);
        self.work.notify_one();
        true
    }

    /// An engine's life, which ends with the last open file.
    fn serve(&self) {
        let mut state = self.state();
        while !state.clients.is_empty() {
            let next = if state.outage().is_none() {
                state.pick()
            } else {
                None
            };
            let Some(at) = next else {
                state = Self::wait(&self.work, state);
                continue;
            };
            state.entries[at].running = true;
            let Entry {
                raw,
                client,
                sequence,
                seed,
                ..
            } = state.entries[at];
            drop(state);
            let mut execution = Execution {
                device: self,
                rules: client.rules,
                dice: Dice(seed),
            };
            // SAFETY: submitters lend a descriptor's memory until its record or their drain.
            unsafe { execution.run(&raw, false) };
            state = self.state();
            state.entries.retain(|entry| entry.sequence != sequence);
            self.progress.notify_all();
        }
        state.engines -= 1;
    }

    /// Decides a data descriptor's fate. On a hung device, that takes until the hang ends.
    pub(super) fn fate(&self, dice: &mut Dice, flags: u32, len: usize) -> Fate {
        let ModelSettings {
            rates,
            halt_after,
            hang_after,
            reset,
            ..
        } = self.settings;
        let until = reset.map(|reset| Instant::now() + reset);
        let mut state = self.state();
        state.tally.data_descriptors += 1;
        state.tally.bytes += len as u64;
        state.tally.injected += u64::from(flags & decode::TO_CACHE != 0);
        let seen = Some(state.tally.data_descriptors);
        if seen == hang_after {
            state.outage = Some((Outage::Hung, until));
        } else if seen == halt_after || dice.chance(rates.halts) {
            state.outage = Some((Outage::Halted, until));
            state.entries.retain(|entry| entry.running);
            return Fate::Halt;
        }
        while state.outage() == Some(Outage::Hung) {
            state = Self::wait(&self.progress, state);
        }
        if state.outage() == Some(Outage::Halted) {
            return Fate::Halt;
        }
        let mishaps = [
            (rates.page_faults, Fate::PageFault),
            (rates.errors, Fate::Error),
            (rates.lost_records, Fate::LostRecord),
        ];
        let mishap = mishaps.into_iter().find(|&(rate, _)| dice.chance(rate));
        mishap.map_or(Fate::Normal, |(_, fate)| fate)
    }

    /// Whether to fault on a batch's list: far rarer than on data, as a list is one page.
    pub(super) fn list_faults(&self, dice: &mut Dice) -> bool {
        dice.chance(self.settings.rates.page_faults / 4.0)
    }
}

#[cfg(test)]
impl Device {
    pub fn tally(&self) -> Tally {
        self.state().tally
    }

    /// Stops the engines from taking work, as a hang does, until `resume`.
    pub fn pause(&self) {
        self.state().outage = Some((Outage::Hung, None));
    }

    /// Ends a pause, a hang or a halt.
    pub fn resume(&self) {
        self.state().outage = None;
        self.work.notify_all();
        self.progress.notify_all();
    }
}
