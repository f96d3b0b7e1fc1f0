//! One end of a channel, from its handshake to its end.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use memlane_wire::control::{ChannelId, ChannelInfo, Delivery, Handle};
use memlane_wire::fork::LocalFd;
use memlane_wire::lane::Lane;
use memlane_wire::{Violation, socket};

use super::inbound::Inbound;
use super::outbound::packet;
use super::{Incoming, Ledger, Outbound};
use crate::Error;

/// Why a channel ended.
#[derive(Clone, Debug)]
pub enum Ending {
    /// The peer closed it or died. Everything that it sent has been read, and it will do no more.
    HungUp,
    /// The peer broke the protocol.
    Violation(Violation),
    /// This end closed it. Calls that remain fail with the error.
    Closed(Error),
}

impl Ending {
    /// What the peer did wrong, if anything.
    pub fn violation(&self) -> Option<String> {
        match self {
            Self::Violation(violation) => Some(violation.to_string()),
            _ => None,
        }
    }
}

/// Names a channel within its hub.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Serial(pub(super) u64);

impl Serial {
    /// Where the channel is among its hub's `links`, if it is open.
    #[inline]
    pub fn place<P>(self, links: &[Link<P>]) -> Option<usize> {
        links.binary_search_by_key(&self, |link| link.serial).ok()
    }

    /// The channel, if it is open.
    #[inline]
    pub fn find<P>(self, links: &mut [Link<P>]) -> Option<&mut Link<P>> {
        self.place(links).map(|at| &mut links[at])
    }
}

/// A channel whose peer has not yet sent its ring.
pub struct Opening<P> {
    info: ChannelInfo,
    pub(super) socket: LocalFd,
    own: Lane,
    ledger: Arc<dyn Ledger>,
    pub(super) serial: Serial,
    /// The role's state for this channel.
    pub peer: P,
    pub(super) ending: Option<Ending>,
}

impl<P> Opening<P> {
    /// Passes this end's ring, `own`, to the peer.
    pub fn new(
        info: ChannelInfo,
        socket: LocalFd,
        own: Lane,
        ledger: Arc<dyn Ledger>,
        peer: P,
    ) -> Self {
        // A peer that has already gone is noticed when the socket is read.
        let ending = socket::send(&socket, &[packet::RING], &[own.segment().as_fd()])
            .err()
            .map(|_| Ending::HungUp);
        Self {
            info,
            socket,
            own,
            ledger,
            serial: Serial::default(),
            peer,
            ending,
        }
    }

    /// The channel.
    pub fn id(&self) -> ChannelId {
        self.info.id
    }

    /// The peer's ring, if it has come. Sets `ending` if it never will.
    pub(super) fn read_ring(&mut self) -> Option<Lane> {
        let mut bytes = [0; packet::LONGEST];
        let ring = match socket::receive(&self.socket, &mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return None,
            Ok(None) => {
                self.ending = Some(Ending::HungUp);
                return None;
            }
            Ok(Some(mut received)) => match received.descriptors.pop() {
                Some(fd) if bytes[..received.len] == [packet::RING] => Lane::map_as_reader(fd),
                _ => Err(io::Error::other("another packet came first")),
            },
            Err(error) => Err(error),
        };
        let refuse = |error| {
            Ending::Violation(Violation::new(format!(
                "its ring could not be mapped: {error}"
            )))
        };
        ring.map_err(|error| self.ending = Some(refuse(error))).ok()
    }

    pub(super) fn open(self, ring: Lane) -> Link<P> {
        let outbound = Arc::new(Outbound::new(
            self.info,
            self.serial,
            self.socket,
            self.own.clone(),
            ring.clone(),
        ));
        let inbound = Inbound::new(self.own, ring, self.ledger, &outbound);
        Link {
            outbound,
            inbound,
            peer: self.peer,
            ending: None,
            serial: self.serial,
            slow: false,
            is_lively: true,
            empty_looks: 0,
        }
    }
}

/// An open channel.
pub struct Link<P> {
    /// Its sending half.
    pub outbound: Arc<Outbound>,
    pub(super) inbound: Inbound,
    /// The role's state for this channel.
    pub peer: P,
    pub(super) ending: Option<Ending>,
    pub(super) serial: Serial,
    /// Whether its frames come too far apart for spinning to catch one.
    pub(super) slow: bool,
    /// Whether its hub reads its ring without waiting for the doorbell.
    pub(super) is_lively: bool,
    pub(super) empty_looks: u32,
}

impl<P> Link<P> {
    /// Notes the size of the latest request. The sidecar takes longer to copy a large one than any
    /// spin lasts, and needs the cores meanwhile.
    #[inline]
    pub(crate) fn pace(&mut self, request_bytes: usize) {
        const LARGE: usize = 4 << 20;
        self.slow = request_bytes >= LARGE && self.outbound.info().delivery != Delivery::Shared;
    }

    /// The channel.
    #[inline]
    pub fn id(&self) -> ChannelId {
        self.outbound.info().id
    }

    /// Marks the channel for its hub to close. The first reason stands.
    pub fn end(&mut self, ending: Ending) {
        self.ending.get_or_insert(ending);
    }

    /// Whether it has not been marked to close.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.ending.is_none()
    }

    /// Hands one batch of frames to `receive`, and moves the backlog along. True if anything happened.
    #[inline]
    pub(super) fn pump(
        &mut self,
        receive: impl FnMut(&mut Self, Incoming) -> Result<(), Violation>,
    ) -> bool {
        if !self.is_open() {
            return true;
        }
        // Read before the ring, so that the peer's last frames are not missed.
        let hung_up = self.inbound.hung_up;
        if hung_up && let Some(violation) = self.outbound.violation() {
            self.end(Ending::Violation(violation));
            return true;
        }
        let mut happened = self.read_batch(receive).unwrap_or_else(|violation| {
            self.end(Ending::Violation(violation));
            true
        });
        if hung_up {
            self.end(Ending::HungUp);
        } else if self.outbound.is_backlogged() {
            self.outbound.flush();
            happened |= !self.outbound.is_backlogged();
        }
        happened || hung_up
    }

    #[inline]
    fn read_batch(
        &mut self,
        mut receive: impl FnMut(&mut Self, Incoming) -> Result<(), Violation>,
    ) -> Result<bool, Violation> {
        if !self.inbound.consumer.begin()? {
            return Ok(false);
        }
        while self.inbound.consumer.has_next() {
            let incoming = self.inbound.next(&self.outbound)?;
            receive(self, incoming)?;
        }
        if self.inbound.consumer.end() {
            self.outbound.ring_bell();
        }
        Ok(true)
    }

    /// Unless it is to `read_all`, this stops at a doorbell, which is nearly always all that the
    /// socket has. If there is more, it stays readable.
    pub(super) fn read_socket(&mut self, read_all: bool) {
        if let Err(violation) = self.inbound.read_socket(&self.outbound, read_all) {
            self.end(Ending::Violation(violation));
        }
    }

    /// Closes the socket, and lists this end's segments that the peer could map.
    pub(super) fn close(&self) -> Vec<Handle> {
        self.outbound.close()
    }
}
