//! The sockets of a hub's channels, which the kernel watches so that the hub need not go through them.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::time::Duration;

use memlane_wire::fork::LocalFd;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use smallvec::SmallVec;

use super::Serial;

/// The most that one look reports. Any others come first in the next.
const EVENTS: usize = 256;
/// Stands for the alarm, among the channels' serial numbers.
const ALARM: u64 = u64::MAX;

/// A socket with something to read.
#[derive(Clone, Copy)]
pub(super) struct Readable {
    pub(super) serial: Serial,
    /// Whether it may have more than a doorbell, as when it has closed.
    pub(super) read_all: bool,
}

pub(super) type Readables = SmallVec<[Readable; 8]>;

pub(super) struct Sockets {
    epoll: LocalFd,
    alarm: LocalFd,
}

impl Sockets {
    pub(super) fn new() -> io::Result<Self> {
        let epoll = LocalFd::open(|| epoll::create(CreateFlags::CLOEXEC))?;
        let alarm = LocalFd::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))?;
        epoll::add(&epoll, &alarm, EventData::new_u64(ALARM), EventFlags::IN)?;
        Ok(Self { epoll, alarm })
    }

    pub(super) fn add(&self, socket: impl AsFd, serial: Serial) -> io::Result<()> {
        let (data, events) = (
            EventData::new_u64(serial.0),
            EventFlags::IN | EventFlags::RDHUP,
        );
        Ok(epoll::add(&self.epoll, socket, data, events)?)
    }

    /// Closing a socket is not enough: views keep its descriptor, and other processes may have copies.
    pub(super) fn remove(&self, socket: impl AsFd) {
        // It fails only for a socket that could not be added.
        let _ = epoll::delete(&self.epoll, socket);
    }

    /// Ends the current [`sleep`](Self::sleep), or the next.
    pub(super) fn sound_alarm(&self) {
        // The counter cannot overflow: the sleeper resets it each time that it wakes.
        let _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
    }

    /// Does not wait, and leaves the alarm for the sleeper.
    pub(super) fn readable(&self) -> Readables {
        self.wait(Some(Duration::ZERO)).0
    }

    /// Waits for a socket or the alarm. It may return early.
    pub(super) fn sleep(&self, timeout: Option<Duration>) -> Readables {
        // epoll counts in milliseconds, so the last fraction of one is left to `poll`.
        let whole = |timeout: Duration| {
            Duration::from_millis(
                u32::try_from(timeout.as_millis())
                    .unwrap_or(u32::MAX)
                    .min(1 << 30)
                    .into(),
            )
        };
        if let Some(fraction) = timeout.filter(|timeout| whole(*timeout).is_zero()) {
            let mut polled = [PollFd::new(&self.epoll, PollFlags::IN)];
            let _ = poll(&mut polled, Timespec::try_from(fraction).ok().as_ref());
        }
        let (readable, alarmed) = self.wait(timeout.map(whole));
        if alarmed {
            let _ = rustix::io::read(&self.alarm, &mut [0; 8]);
        }
        readable
    }

    fn wait(&self, timeout: Option<Duration>) -> (Readables, bool) {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let mut space = [MaybeUninit::uninit(); EVENTS];
        let (mut readable, mut alarmed) = (Readables::new(), false);
        // After a signal nothing is reported, and the caller looks again.
        if let Ok((events, _)) = epoll::wait(&self.epoll, &mut space, timeout.as_ref()) {
            for &mut epoll::Event { flags, data, .. } in events {
                match data.u64() {
                    ALARM => alarmed = true,
                    serial => readable.push(Readable {
                        serial: Serial(serial),
                        read_all: flags != EventFlags::IN,
                    }),
                }
            }
        }
        (readable, alarmed)
    }
}
