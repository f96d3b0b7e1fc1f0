//! Waiting on a set of channels, from any number of threads.
//!
//! There is no I/O thread on the path of a call: whoever waits reads the rings. One waiter at a time
//! *leads*, spinning on the rings for a bounded budget and then sleeping on the sockets. The others
//! follow on a condition variable, and one of them takes over when the leader leaves.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use memlane_engine::{Polling, Strategy};
use memlane_wire::control::{ChannelId, Handle};
use memlane_wire::fork::LocalFd;
use memlane_wire::{Violation, ring};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use super::{Ending, Incoming, Link, Opening, Outbound};
use crate::process::{lock, short_of};
use crate::{Deadline, Result};

/// Covers a peer's copy of a few MiB, and costs about ten wake-ups when it is wasted.
pub const SPIN_BUDGET: Duration = Duration::from_micros(200);
/// Looks at the rings between looks at the clock; a few microseconds' worth.
const SPINS_PER_ROUND: u32 = 128;
const ROUNDS_PER_YIELD: u32 = 16;

/// What one kind of endpoint does with its channels.
pub trait Role {
    /// Its state for each channel.
    type Peer;

    /// Acts on one frame.
    fn received(
        &mut self,
        link: &mut Link<Self::Peer>,
        incoming: Incoming,
    ) -> Result<(), Violation>;

    /// A channel has ended. The peer could map the segments in `exposed`. The loans on `outbound`,
    /// which is `None` if the channel never opened, end when this returns.
    fn closed(
        &mut self,
        peer: Self::Peer,
        outbound: Option<&Outbound>,
        exposed: &[Handle],
        ending: Ending,
    );

    /// Follows up on whatever has changed.
    fn settle(&mut self, links: &mut [Link<Self::Peer>]);
}

/// A role and its channels.
pub struct State<R: Role> {
    /// The endpoint's own state.
    pub role: R,
    /// The open channels.
    pub links: Vec<Link<R::Peer>>,
    opening: Vec<Opening<R::Peer>>,
    /// The open channels again, for the leader to watch without the lock.
    watched: Arc<[Arc<Outbound>]>,
    /// A clone of `watched` that spinners pass on, to spare each call the reference count.
    spinners_copy: Option<Arc<[Arc<Outbound>]>>,
    leader: Leader,
    followers: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Leader {
    None,
    Spinning,
    Asleep,
}

impl<R: Role> State<R> {
    /// Adds a channel, which opens once its peer has answered.
    pub fn add(&mut self, opening: Opening<R::Peer>) {
        self.opening.push(opening);
        self.read_openings();
    }

    /// Marks the chosen channels, open or opening, to be closed.
    pub fn end(&mut self, chosen: impl Fn(ChannelId, &R::Peer) -> bool, ending: &Ending) {
        for link in self
            .links
            .iter_mut()
            .filter(|link| chosen(link.id(), &link.peer))
        {
            link.end(ending.clone());
        }
        for opening in self
            .opening
            .iter_mut()
            .filter(|opening| chosen(opening.id(), &opening.peer))
        {
            opening.ending.get_or_insert_with(|| ending.clone());
        }
        self.read_openings();
    }

    /// Reads every ring once. True if anything happened.
    #[inline]
    pub fn pump(&mut self) -> bool {
        let mut happened = false;
        for link in &mut self.links {
            happened |= link.pump(|link, incoming| self.role.received(link, incoming));
        }
        if happened {
            self.settle();
        }
        happened
    }

    /// Closes the channels that are marked, and lets the role follow up, until neither has more to do.
    #[inline]
    fn settle(&mut self) {
        loop {
            self.role.settle(&mut self.links);
            if self.links.iter().all(Link::is_open) {
                return;
            }
            self.reap();
        }
    }

    #[cold]
    fn reap(&mut self) {
        for mut link in self.links.extract_if(.., |link| !link.is_open()) {
            let (exposed, ending) = (link.close(), link.ending.take().unwrap_or(Ending::HungUp));
            self.role
                .closed(link.peer, Some(&link.outbound), &exposed, ending);
            link.outbound.forgive();
        }
        self.rewatch();
    }

    #[inline]
    fn is_worth_spinning(&self, strategy: Strategy) -> bool {
        !self.opening.iter().any(Opening::is_young)
            && (strategy == Strategy::Spin || self.links.iter().any(|link| !link.slow))
    }

    fn rewatch(&mut self) {
        self.spinners_copy = None;
        self.watched = self
            .links
            .iter()
            .map(|link| Arc::clone(&link.outbound))
            .collect();
    }

    fn read_openings(&mut self) -> bool {
        let before = self.opening.len();
        for mut opening in std::mem::take(&mut self.opening) {
            let ring = if opening.ending.is_none() {
                opening.read_ring()
            } else {
                None
            };
            match (ring, opening.ending.take()) {
                (Some(ring), _) => self.links.push(opening.open(ring)),
                (None, Some(ending)) => self.role.closed(opening.peer, None, &[], ending),
                (None, None) => self.opening.push(opening),
            }
        }
        let changed = self.opening.len() != before;
        if changed {
            self.rewatch();
            self.settle();
        }
        changed
    }

    fn read_sockets(&mut self, readable: &[Arc<Outbound>]) {
        for link in &mut self.links {
            if readable
                .iter()
                .any(|outbound| Arc::ptr_eq(outbound, &link.outbound))
            {
                link.read_socket();
            }
        }
    }
}

/// A [`State`] that threads wait on.
pub struct Hub<R: Role> {
    state: Mutex<State<R>>,
    followers: Condvar,
    /// Stops a spinning leader.
    nudged: AtomicBool,
    /// Wakes a sleeping leader.
    wake: LocalFd,
}

impl<R: Role> Hub<R> {
    /// A hub with no channels.
    pub fn new(role: R) -> Result<Self> {
        let wake = LocalFd::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))
            .map_err(|error| short_of("a descriptor", &error))?;
        let state = State {
            role,
            links: Vec::new(),
            opening: Vec::new(),
            watched: Arc::new([]),
            spinners_copy: None,
            leader: Leader::None,
            followers: 0,
        };
        Ok(Self {
            state: Mutex::new(state),
            followers: Condvar::new(),
            nudged: AtomicBool::new(false),
            wake,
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
        if state.pump() {
            self.announce(&state);
        }
        look(&mut state)
    }

    /// Reads every socket and ring without waiting. This is what notices a dead peer while no thread
    /// sleeps on the sockets.
    pub fn tend(&self) {
        let mut state = lock(&self.state);
        let readable = readable(&state.watched, None, Some(Duration::ZERO));
        state.read_sockets(&readable);
        if state.read_openings() | state.pump() | !readable.is_empty() {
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
        let result = loop {
            if state.pump() {
                self.announce(&state);
                may_spin = polling.strategy != Strategy::Block;
            }
            if let Some(value) = ready(&mut state) {
                break Some(value);
            }
            if until.has_passed() {
                break None;
            }
            if state.leader != Leader::None {
                state = self.follow(state, until);
            } else if may_spin && state.is_worth_spinning(polling.strategy) {
                (state, may_spin) = self.spin(state, until, polling);
            } else {
                state = self.sleep(state, until);
            }
        };
        if state.leader == Leader::None && state.followers > 0 {
            self.followers.notify_one();
        }
        result
    }

    #[inline]
    fn announce(&self, state: &State<R>) {
        match state.leader {
            Leader::None => {}
            Leader::Spinning => self.nudged.store(true, Relaxed),
            // The counter cannot overflow: the leader resets it each time that it wakes.
            Leader::Asleep => drop(rustix::io::write(&self.wake, &1u64.to_ne_bytes())),
        }
        if state.followers > 0 {
            self.followers.notify_all();
        }
    }

    fn follow<'a>(
        &self,
        mut state: MutexGuard<'a, State<R>>,
        until: Deadline,
    ) -> MutexGuard<'a, State<R>> {
        state.followers += 1;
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
        state.followers -= 1;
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
        let watched = state
            .spinners_copy
            .take()
            .unwrap_or_else(|| Arc::clone(&state.watched));
        state.leader = Leader::Spinning;
        self.nudged.store(false, Relaxed);
        drop(state);

        let (mut stop, mut rounds) = (None, 0u32);
        let happened = 'spin: loop {
            for _ in 0..SPINS_PER_ROUND {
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
        state.leader = Leader::None;
        state.spinners_copy = Arc::ptr_eq(&watched, &state.watched).then_some(watched);
        (state, happened)
    }

    fn sleep<'a>(
        &'a self,
        mut state: MutexGuard<'a, State<R>>,
        until: Deadline,
    ) -> MutexGuard<'a, State<R>> {
        state
            .links
            .iter_mut()
            .for_each(|link| link.inbound.consumer.arm());
        ring::armed();
        if state.pump() {
            self.announce(&state);
        } else {
            let watched = Arc::clone(&state.watched);
            let timeout = state
                .opening
                .iter()
                .map(Opening::patience)
                .chain(until.remaining())
                .min();
            state.leader = Leader::Asleep;
            drop(state);
            let readable = readable(&watched, Some(&self.wake), timeout);
            state = lock(&self.state);
            state.leader = Leader::None;
            state.read_sockets(&readable);
            if state.read_openings() {
                self.announce(&state);
            }
        }
        state
            .links
            .iter_mut()
            .for_each(|link| link.inbound.consumer.disarm());
        state
    }
}

/// Waits for `wake`, which it resets, or for any of the channels' sockets, which it lists.
fn readable(
    watched: &[Arc<Outbound>],
    wake: Option<&LocalFd>,
    timeout: Option<Duration>,
) -> Vec<Arc<Outbound>> {
    let descriptors = watched
        .iter()
        .map(|outbound| outbound.as_fd())
        .chain(wake.map(AsFd::as_fd));
    let mut polled: Vec<_> = descriptors
        .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
        .collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    // After a signal nothing is marked readable, and the caller looks again.
    let _ = poll(&mut polled, timeout.as_ref());
    if let Some((wake, _)) = wake
        .zip(polled.last())
        .filter(|(_, polled)| !polled.revents().is_empty())
    {
        let _ = rustix::io::read(wake, &mut [0; 8]);
    }
    let marked = watched
        .iter()
        .zip(&polled)
        .filter(|(_, polled)| !polled.revents().is_empty());
    marked.map(|(outbound, _)| Arc::clone(outbound)).collect()
}
