//! A role and its channels, and which of those are worth looking at.
//!
//! Among a few channels, every ring is read each time. In a crowd only the *lively* ones are: a
//! channel that has stayed empty asks for its doorbell, as if this end slept, and costs nothing
//! until that rings. So the work for a call does not grow with the number of channels.
//!
//! # No lost wake-up
//!
//! A channel *rests* only after it was armed and then found empty, which is the ring's rule for
//! sleeping. Whatever comes later makes its socket readable, and that is read only after the channel
//! is lively again. Whoever makes one lively reports that something happened, so a sleeping leader
//! is woken, and arms it anew.

use std::sync::Arc;
use std::time::Duration;

use memlane_wire::control::{ChannelId, Handle};
use memlane_wire::{Violation, ring};

use super::hub::Waiters;
use super::sockets::{Readable, Sockets};
use super::{Ending, Incoming, Link, Opening, Outbound, Serial};
use crate::Deadline;
use crate::process::short_of;

/// Reading up to this many rings costs less than keeping track of them.
pub(crate) const FEW: usize = 8;
/// This many looks at an empty ring cost about what a doorbell does.
const EMPTY_LOOKS: u32 = 64;
/// A hub that is too busy to sleep still checks its doorbells after this many turns or this long,
/// whichever comes first. That bounds how far lively channels can get ahead of the others.
const TURNS_PER_CHECK: u32 = 32;
const CHECK_INTERVAL: Duration = Duration::from_micros(25);

/// What one kind of endpoint does with its channels.
pub trait Role {
    /// Its state for each channel.
    type Peer;

    /// Whether it answers any number of peers. A caller has few, and watches them all for replies.
    const DRAWS_CROWDS: bool;

    /// Acts on one frame.
    fn received(
        &mut self,
        link: &mut Link<Self::Peer>,
        incoming: Incoming,
    ) -> Result<(), Violation>;

    /// A channel has opened, had frames, or emptied its backlog. [`settle`](Self::settle) follows.
    fn stirred(&mut self, _link: &mut Link<Self::Peer>) {}

    /// A channel has ended. The peer could map the segments in `exposed`. The loans on `outbound`,
    /// which is `None` if the channel never opened, end when this returns.
    fn closed(
        &mut self,
        peer: Self::Peer,
        outbound: Option<&Outbound>,
        exposed: &[Handle],
        ending: Ending,
    );

    /// Follows up on whatever has changed. True if it has marked any channel to close.
    fn settle(&mut self, links: &mut [Link<Self::Peer>]) -> bool;
}

/// A role and its channels.
pub struct State<R: Role> {
    /// The endpoint's own state.
    pub role: R,
    /// The open channels, in order of their [`Serial`].
    pub links: Vec<Link<R::Peer>>,
    pub(super) waiters: Waiters,
    opening: Vec<Opening<R::Peer>>,
    sockets: Arc<Sockets>,
    last_serial: u64,
    /// The places of the lively channels in `links`. Every other one is armed.
    lively: Vec<usize>,
    /// The lively channels again, for a spinner to watch without the lock; `None` if out of date.
    watched: Option<Vec<Arc<Outbound>>>,
    /// Counts changes to `lively`.
    revision: u64,
    /// Whether any channel is marked to close.
    has_ended: bool,
    /// The channel whose doorbell ended the last sleep, if that is still in its socket.
    old_doorbell: Option<Serial>,
    turns_to_check: u32,
    next_check: Deadline,
}

/// The channels that a spinner watches.
pub(super) struct Watch {
    pub(super) channels: Vec<Arc<Outbound>>,
    /// Whether there are others, which only their sockets tell of.
    pub(super) is_partial: bool,
    revision: u64,
}

impl<R: Role> State<R> {
    pub(super) fn new(role: R, sockets: Arc<Sockets>) -> Self {
        Self {
            role,
            links: Vec::new(),
            waiters: Waiters::default(),
            opening: Vec::new(),
            sockets,
            last_serial: 0,
            lively: Vec::new(),
            watched: None,
            revision: 0,
            has_ended: false,
            old_doorbell: None,
            turns_to_check: 0,
            next_check: Deadline::NEVER,
        }
    }

    /// Adds a channel, which opens once its peer has answered.
    pub fn add(&mut self, mut opening: Opening<R::Peer>) {
        self.last_serial += 1;
        opening.serial = Serial(self.last_serial);
        if let Err(error) = self.sockets.add(&opening.socket, opening.serial) {
            opening.ending = Some(Ending::Closed(short_of("a watch on a socket", &error)));
        }
        self.read_opening(opening);
        self.settle();
    }

    /// Marks the chosen channels, open or opening, to be closed.
    pub fn end(&mut self, chosen: impl Fn(ChannelId, &R::Peer) -> bool, ending: &Ending) {
        for link in &mut self.links {
            if chosen(link.id(), &link.peer) {
                link.end(ending.clone());
                self.has_ended = true;
            }
        }
        let is_chosen = |opening: &mut Opening<R::Peer>| chosen(opening.id(), &opening.peer);
        for mut opening in self.opening.extract_if(.., is_chosen).collect::<Vec<_>>() {
            opening.ending = Some(ending.clone());
            self.read_opening(opening);
        }
    }

    /// Reads the ring of each lively channel once. True if anything happened.
    #[inline]
    pub fn pump(&mut self) -> bool {
        let mut happened = false;
        for index in 0..self.lively.len() {
            happened |= self.read_ring(self.lively[index]);
        }
        if self.is_crowded() {
            happened |= self.rest_the_quiet();
        }
        if happened {
            self.settle();
        }
        happened
    }

    /// As [`pump`](Self::pump), for one channel, lively or not.
    #[inline]
    pub(crate) fn pump_one(&mut self, serial: Serial) -> bool {
        let happened = serial.place(&self.links).is_some_and(|at| {
            self.links[at].outbound.has_records() && (self.enliven(at) | self.read_ring(at))
        });
        if happened {
            self.settle();
        }
        happened
    }

    #[inline]
    fn read_ring(&mut self, at: usize) -> bool {
        let link = &mut self.links[at];
        let happened = link.pump(|link, incoming| self.role.received(link, incoming));
        if happened {
            link.empty_looks = 0;
            self.role.stirred(link);
            self.has_ended |= !link.is_open();
        }
        happened
    }

    /// Closes the channels that are marked, and lets the role follow up, until neither has more to do.
    #[inline]
    pub(super) fn settle(&mut self) {
        while self.role.settle(&mut self.links) || self.has_ended {
            self.reap();
        }
    }

    #[cold]
    fn reap(&mut self) {
        for mut link in self.links.extract_if(.., |link| !link.is_open()) {
            self.sockets.remove(&*link.outbound);
            let (exposed, ending) = (link.close(), link.ending.take().unwrap_or(Ending::HungUp));
            self.role
                .closed(link.peer, Some(&link.outbound), &exposed, ending);
            link.outbound.forgive();
        }
        self.has_ended = false;
        self.list_the_lively();
    }

    fn list_the_lively(&mut self) {
        let places = 0..self.links.len();
        self.lively = places.filter(|at| self.links[*at].is_lively).collect();
        self.revise();
    }

    fn revise(&mut self) {
        self.watched = None;
        self.revision += 1;
    }

    #[inline]
    fn is_crowded(&self) -> bool {
        R::DRAWS_CROWDS && self.links.len() > FEW
    }

    #[inline]
    pub(super) fn is_opening(&self) -> bool {
        !self.opening.is_empty()
    }

    /// Whether anything can happen that [`pump`](Self::pump) would not see, apart from a peer's death.
    #[inline]
    pub(super) fn relies_on_sockets(&self) -> bool {
        self.is_opening() || (R::DRAWS_CROWDS && self.lively.len() < self.links.len())
    }

    /// Arms the channels that have stayed empty. True if one had something after all.
    fn rest_the_quiet(&mut self) -> bool {
        let (mut happened, mut index) = (false, 0);
        while let Some(&at) = self.lively.get(index) {
            index += 1;
            let link = &mut self.links[at];
            link.empty_looks += 1;
            if link.empty_looks <= EMPTY_LOOKS {
                continue;
            }
            link.empty_looks = 0;
            link.inbound.consumer.arm();
            ring::armed();
            if self.read_ring(at) {
                self.links[at].inbound.consumer.disarm();
                happened = true;
            } else {
                self.links[at].is_lively = false;
                index -= 1;
                self.lively.swap_remove(index);
                self.revise();
            }
        }
        happened
    }

    /// True if the channel was resting. A sleeping leader must then be told, so that it arms it again.
    #[inline]
    fn enliven(&mut self, at: usize) -> bool {
        let link = &mut self.links[at];
        let was_resting = !std::mem::replace(&mut link.is_lively, true);
        if was_resting {
            link.inbound.consumer.disarm();
            self.lively.push(at);
            self.revise();
        }
        was_resting
    }

    /// Empties every socket, and finds what rings no doorbell, such as room in a full socket. True
    /// if anything happened.
    pub(super) fn look_thoroughly(&mut self) -> bool {
        let mut readable = self.sockets.readable();
        readable.iter_mut().for_each(|it| it.read_all = true);
        let mut found = self.read_sockets(&readable);
        for at in 0..self.links.len() {
            let outbound = &self.links[at].outbound;
            found |= (outbound.has_records() || outbound.is_backlogged()) && self.enliven(at);
        }
        found | self.pump()
    }

    /// A waiter's turn at the channels: whether anything happened. If `may_pass`, it is `None` for a
    /// crowd that was read just now, which leaves the waiter to work through what that brought.
    #[inline]
    pub(super) fn take_turn(&mut self, may_pass: bool) -> Option<bool> {
        if !(self.is_crowded() || self.relies_on_sockets()) {
            return Some(self.pump());
        }
        self.take_turn_with_sockets(may_pass)
    }

    #[inline(never)]
    fn take_turn_with_sockets(&mut self, may_pass: bool) -> Option<bool> {
        if self.turns_to_check == 0 || self.next_check.has_passed() {
            return Some(self.look());
        }
        self.turns_to_check -= 1;
        (!(may_pass && self.is_crowded())).then(|| self.pump())
    }

    /// Reads whatever any channel has. True if anything happened.
    pub(super) fn look(&mut self) -> bool {
        let mut happened = false;
        if self.relies_on_sockets() {
            happened = self.read_sockets(&self.sockets.readable());
        } else if self.is_crowded() {
            self.note_check();
        }
        happened | self.pump()
    }

    fn note_check(&mut self) {
        (self.turns_to_check, self.next_check) = (TURNS_PER_CHECK, Deadline::after(CHECK_INTERVAL));
    }

    /// Reads these sockets, but not yet their rings. True if there were any.
    pub(super) fn read_sockets(&mut self, readable: &[Readable]) -> bool {
        for &Readable { serial, read_all } in readable {
            if let Some(at) = serial.place(&self.links) {
                self.enliven(at);
                self.links[at].read_socket(read_all);
            } else if let Some(at) = self.opening.iter().position(|it| it.serial == serial) {
                let opening = self.opening.swap_remove(at);
                self.read_opening(opening);
                self.settle();
            }
        }
        self.note_check();
        !readable.is_empty()
    }

    /// Whether all that ended a sleep is one doorbell, for frames that [`pump`](Self::pump) will see.
    /// Taking it out of its socket can then wait until the next sleep, and holds up no call.
    pub(super) fn leave_doorbell(&mut self, readable: &[Readable]) -> bool {
        if let [
            Readable {
                serial,
                read_all: false,
            },
        ] = *readable
            && let Some(link) = serial.find(&mut self.links)
            && link.is_lively
            && link.outbound.has_records()
        {
            self.old_doorbell = Some(serial);
        }
        self.old_doorbell.is_some()
    }

    /// Comes before [`arm`](Self::arm), so that it cannot take the doorbell of the coming sleep.
    pub(super) fn read_old_doorbell(&mut self) {
        let serial = self.old_doorbell.take();
        // A channel that has come to rest since is armed, and its socket is read as any other's.
        if let Some(link) = serial.and_then(|serial| serial.find(&mut self.links))
            && link.is_lively
        {
            link.read_socket(false);
        }
    }

    fn read_opening(&mut self, mut opening: Opening<R::Peer>) {
        let ring = opening.ending.is_none().then(|| opening.read_ring());
        match (ring.flatten(), opening.ending.take()) {
            (Some(ring), _) => {
                let mut link = opening.open(ring);
                self.role.stirred(&mut link);
                self.has_ended |= !link.is_open();
                let at = self.links.partition_point(|it| it.serial < link.serial);
                self.links.insert(at, link);
                self.list_the_lively();
            }
            (None, Some(ending)) => {
                self.sockets.remove(&opening.socket);
                self.role.closed(opening.peer, None, &[], ending);
            }
            (None, None) => self.opening.push(opening),
        }
    }

    /// Asks for every doorbell, before a sleep. The rings must be read once more after this.
    pub(super) fn arm(&mut self) {
        for &at in &self.lively {
            self.links[at].inbound.consumer.arm();
        }
        ring::armed();
    }

    /// Lets a crowd rest, once [`arm`](Self::arm) has been followed by a look that found nothing.
    pub(super) fn rest(&mut self) {
        if self.is_crowded() && !self.lively.is_empty() {
            for at in self.lively.drain(..) {
                (self.links[at].is_lively, self.links[at].empty_looks) = (false, 0);
            }
            self.revise();
        }
    }

    pub(super) fn disarm(&mut self) {
        for &at in &self.lively {
            self.links[at].inbound.consumer.disarm();
        }
    }

    /// The channels whose rings [`pump`](Self::pump) reads.
    #[inline]
    pub(super) fn lively(&self) -> impl Iterator<Item = &Link<R::Peer>> {
        self.lively.iter().map(|at| &self.links[*at])
    }

    /// Lends a spinner its list, which [`end_watch`](Self::end_watch) keeps for the next.
    #[inline]
    pub(super) fn begin_watch(&mut self) -> Watch {
        let channels = self.watched.take().unwrap_or_else(|| {
            let outbounds = self.lively().map(|link| Arc::clone(&link.outbound));
            outbounds.collect()
        });
        Watch {
            channels,
            is_partial: self.relies_on_sockets(),
            revision: self.revision,
        }
    }

    #[inline]
    pub(super) fn end_watch(&mut self, watch: Watch) {
        self.watched = (watch.revision == self.revision).then_some(watch.channels);
    }
}
