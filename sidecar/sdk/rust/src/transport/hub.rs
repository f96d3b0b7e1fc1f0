//! Waiting on a set of channels, from any number of threads.
//!
//! There is no I/O thread on the path of a call: whoever waits reads the rings. One waiter at a time
//! *leads*, spinning on the rings for a bounded budget and then sleeping on the sockets. The others
//! follow on a condition variable, and one of them takes over when the leader leaves.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use memlane_engine::{Polling, Strategy};

use super::sockets::{Readables, Sockets};
use super::{Role, State};
use crate::process::{lock, short_of};
use crate::{Deadline, Result};

/// Covers a peer's copy of a few MiB, and costs about ten wake-ups when it is wasted.
pub const SPIN_BUDGET: Duration = Duration::from_micros(200);
/// Looks at a ring between looks at the clock; a few microseconds' worth.
const LOOKS_PER_ROUND: usize = 128;
const ROUNDS_PER_YIELD: u32 = 16;

/// The threads that wait on a hub.
#[derive(Default)]
pub(super) struct Waiters {
    leader: Leader,
    followers: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Leader {
    #[default]
    None,
    Spinning,
    Asleep,
}

/// A [`State`] that threads wait on.
pub struct Hub<R: Role> {
    state: Mutex<State<R>>,
    followers: Condvar,
    /// Stops a spinning leader.
    nudged: AtomicBool,
    sockets: Arc<Sockets>,
}

impl<R: Role> Hub<R> {
    /// A hub with no channels.
    pub fn new(role: R) -> Result<Self> {
        let sockets = Arc::new(Sockets::new().map_err(|error| short_of("a descriptor", &error))?);
        Ok(Self {
            state: Mutex::new(State::new(role, Arc::clone(&sockets))),
            followers: Condvar::new(),
            nudged: AtomicBool::new(false),
            sockets,
        })
    }

    /// Changes the state, lets the role follow up, and has the waiters look again.
    #[inline]
    pub fn update<T>(&self, change: impl FnOnce(&mut State<R>) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        state.settle();
        self.announce(&state);
        result
    }

    /// As [`update`](Self::update), for a change that no waiter can be waiting for.
    #[inline]
    pub fn update_quietly<T>(&self, change: impl FnOnce(&mut State<R>) -> T) -> T {
        let mut state = lock(&self.state);
        let (result, channels) = (change(&mut state), state.links.len());
        state.settle();
        if state.links.len() != channels {
            self.announce(&state);
        }
        result
    }

    /// Has the waiters of `hub` look again, if it still exists.
    pub fn wake(hub: &Weak<Self>) {
        if let Some(hub) = hub.upgrade() {
            hub.update(|_| ());
        }
    }

    /// Reads the rings without waiting, then runs `look`.
    pub fn peek<T>(&self, look: impl FnOnce(&mut State<R>) -> T) -> T {
        let mut state = lock(&self.state);
        if state.look() {
            self.announce(&state);
        }
        look(&mut state)
    }

    /// Reads every socket and ring without waiting. This is what notices a dead peer while no thread
    /// sleeps on the sockets.
    pub fn tend(&self) {
        let mut state = lock(&self.state);
        if state.look_thoroughly() {
            self.announce(&state);
        }
    }

    /// Reads the rings until `ready` yields, or `until` passes. `ready` runs at least once.
    #[inline]
    pub fn wait<T>(
        &self,
        until: Deadline,
        polling: Polling,
        mut ready: impl FnMut(&mut State<R>) -> Option<T>,
    ) -> Option<T> {
        let mut state = lock(&self.state);
        let mut may_spin = polling.strategy != Strategy::Block;
        let mut is_first = true;
        let result = loop {
            let happened = state.take_turn(std::mem::take(&mut is_first));
            if happened == Some(true) {
                self.announce(&state);
                may_spin = polling.strategy != Strategy::Block;
            }
            if let Some(value) = ready(&mut state) {
                break Some(value);
            }
            if happened.is_none() {
                continue;
            }
            if until.has_passed() {
                break None;
            }
            if state.waiters.leader != Leader::None {
                state = self.follow(state, until);
            } else if may_spin && is_worth_spinning(&state, polling.strategy) {
                (state, may_spin) = self.spin(state, until, polling);
            } else {
                state = self.sleep(state, until);
            }
        };
        if state.waiters.leader == Leader::None && state.waiters.followers > 0 {
            self.followers.notify_one();
        }
        result
    }

    #[inline]
    fn announce(&self, state: &State<R>) {
        match state.waiters.leader {
            Leader::None => {}
            Leader::Spinning => self.nudged.store(true, Relaxed),
            Leader::Asleep => self.sockets.sound_alarm(),
        }
        if state.waiters.followers > 0 {
            self.followers.notify_all();
        }
    }

    fn follow<'a>(
        &self,
        mut state: MutexGuard<'a, State<R>>,
        until: Deadline,
    ) -> MutexGuard<'a, State<R>> {
        state.waiters.followers += 1;
        state = match until.remaining() {
            Some(timeout) => {
                self.followers
                    .wait_timeout(state, timeout)
                    .unwrap_or_else(PoisonError::into_inner)
                    .0
            }
            None => self
                .followers
                .wait(state)
                .unwrap_or_else(PoisonError::into_inner),
        };
        state.waiters.followers -= 1;
        state
    }

    /// Spins until something happens, which it reports, or the budget is spent.
    #[inline]
    fn spin<'a>(
        &'a self,
        mut state: MutexGuard<'a, State<R>>,
        until: Deadline,
        polling: Polling,
    ) -> (MutexGuard<'a, State<R>>, bool) {
        let watch = state.begin_watch();
        state.waiters.leader = Leader::Spinning;
        self.nudged.store(false, Relaxed);
        drop(state);

        let watched = &watch.channels;
        let (mut stop, mut rounds, mut readable) = (None, 0u32, Readables::new());
        let happened = 'spin: loop {
            for _ in 0..LOOKS_PER_ROUND.div_ceil(watched.len().max(1)) {
                if self.nudged.load(Relaxed)
                    || watched.iter().any(|outbound| outbound.has_records())
                {
                    break 'spin true;
                }
                std::hint::spin_loop();
            }
            // Most waits end within the first round, and never look at the clock.
            let stop = *stop.get_or_insert_with(|| match polling.strategy {
                Strategy::Spin => until,
                _ => until.min(Deadline::after(polling.spin_budget.unwrap_or(SPIN_BUDGET))),
            });
            if watched.iter().any(|outbound| outbound.is_backlogged()) && !stop.has_passed() {
                watched.iter().for_each(|outbound| outbound.flush());
                if !watched.iter().any(|outbound| outbound.is_backlogged()) {
                    break true;
                }
            }
            if watch.is_partial {
                readable = self.sockets.readable();
                if !readable.is_empty() {
                    break true;
                }
            }
            if stop.has_passed() {
                break false;
            }
            // The peer may be waiting for this very core. If it is not, a system call only makes
            // this thread late, and slows a peer on the core's other hardware thread.
            rounds = rounds.wrapping_add(1);
            if rounds % ROUNDS_PER_YIELD == 2 {
                std::thread::yield_now();
            }
        };

        let mut state = lock(&self.state);
        state.waiters.leader = Leader::None;
        state.end_watch(watch);
        if !readable.is_empty() {
            self.read_sockets(&mut state, &readable);
        }
        (state, happened)
    }

    fn sleep<'a>(
        &'a self,
        mut state: MutexGuard<'a, State<R>>,
        until: Deadline,
    ) -> MutexGuard<'a, State<R>> {
        state.read_old_doorbell();
        state.arm();
        if state.pump() {
            self.announce(&state);
        } else {
            state.rest();
            state.waiters.leader = Leader::Asleep;
            drop(state);
            let readable = self.sockets.sleep(until.remaining());
            state = lock(&self.state);
            state.waiters.leader = Leader::None;
            if !state.leave_doorbell(&readable) {
                self.read_sockets(&mut state, &readable);
            }
        }
        state.disarm();
        state
    }

    /// A channel that opens, or fails to, is news by itself. Any other news is in the rings.
    fn read_sockets(&self, state: &mut State<R>, readable: &Readables) {
        let was_opening = state.is_opening();
        if state.read_sockets(readable) && was_opening {
            self.announce(state);
        }
    }
}

#[inline]
fn is_worth_spinning<R: Role>(state: &State<R>, strategy: Strategy) -> bool {
    strategy == Strategy::Spin || state.lively().any(|link| !link.slow)
}
