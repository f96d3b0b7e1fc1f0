//! The session's thread: it connects and reconnects, passes on what the sidecar says, and ticks.

use std::fmt::Display;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use memlane_wire::control::{
    self, ChannelInfo, EndpointId, Handle, ToProcess, ToSidecar, VERSIONS,
};
use memlane_wire::errand::Receipt;
use memlane_wire::fork::LocalFd;
use memlane_wire::lane::Lane;
use memlane_wire::limits::CONTROL_BYTES;
use memlane_wire::segment::Segment;
use memlane_wire::socket;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Notice, Session, Shared, Tidy};
use crate::process::{lock, short_of};
use crate::transport::{Held, Refusal, TICK};
use crate::trial::{Schedule, Turn};
use crate::{Deadline, Error, ErrorKind, Result};

/// How soon to look again for a sidecar that is not there.
const RECONNECT: Duration = Duration::from_millis(50);
/// How soon to try again after a refusal, which costs the sidecar more and is unlikely to change.
const RECONNECT_AFTER_REFUSAL: Duration = Duration::from_secs(1);

struct Keeper<'a> {
    shared: &'a Shared,
    session: &'a Weak<Session>,
    socket: Option<Arc<LocalFd>>,
    welcomed: bool,
    absence: Option<Error>,
    next_attempt: Deadline,
    schedule: Schedule,
    turn: Turn,
}

pub(super) fn run(shared: &Shared, session: &Weak<Session>) {
    let mut keeper = Keeper {
        shared,
        session,
        socket: None,
        welcomed: false,
        absence: None,
        next_attempt: Deadline::now(),
        schedule: Schedule::default(),
        turn: Schedule::default().at(Deadline::now()),
    };
    let mut buffer = vec![0; CONTROL_BYTES];
    let mut next_tick = Deadline::after(TICK);
    while !shared.stopping.load(Relaxed) {
        if keeper.socket.is_none() && keeper.next_attempt.has_passed() {
            match connect(shared) {
                Ok(socket) => keeper.socket = Some(Arc::new(socket)),
                Err(why) => keeper.disconnect(why),
            }
        }
        let due = next_tick.min(keeper.turn.until);
        keeper.sleep(if keeper.socket.is_some() {
            due
        } else {
            due.min(keeper.next_attempt)
        });
        if keeper.turn.until.has_passed() {
            keeper.take_turn();
        }
        if let Err(why) = keeper.read(&mut buffer) {
            keeper.disconnect(why);
        }
        if next_tick.has_passed() {
            let tidy = if keeper.welcomed {
                Tidy::Idle
            } else {
                Tidy::Nothing
            };
            keeper.notify(None, || Notice::Tick(tidy));
            shared.telemetry.publish_levels();
            shared.telemetry.enter(keeper.turn.arm);
            next_tick = Deadline::after(TICK);
        }
    }
    shared.telemetry.enter(None);
    shared.edit(|record| {
        record.disconnected(Error::new(ErrorKind::Unavailable, "the session has ended"))
    });
}

impl Keeper<'_> {
    fn sleep(&self, until: Deadline) {
        let all_sent = lock(&self.shared.record).flush();
        let mut polled = vec![PollFd::new(&self.shared.wake, PollFlags::IN)];
        let events = if all_sent {
            PollFlags::IN
        } else {
            PollFlags::IN | PollFlags::OUT
        };
        polled.extend(
            self.socket
                .iter()
                .map(|socket| PollFd::from_borrowed_fd(socket.as_fd(), events)),
        );
        let timeout = until
            .remaining()
            .and_then(|timeout| Timespec::try_from(timeout).ok());
        let _ = poll(&mut polled, timeout.as_ref());
        if !polled[0].revents().is_empty() {
            let _ = rustix::io::read(&self.shared.wake, &mut [0; 8]);
            if let Some(why) = &self.absence {
                self.notify(None, || Notice::Obstacle(Some(why.clone())));
            }
        }
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<()> {
        while let Some(socket) = &self.socket {
            match control::receive(socket, buffer) {
                Ok(Some((message, descriptors))) => self.handle(message, descriptors)?,
                Ok(None) => {
                    return Err(unreachable(
                        &self.shared.socket,
                        &"it closed the connection",
                    ));
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(unreachable(&self.shared.socket, &error)),
            }
        }
        Ok(())
    }

    fn handle(&mut self, message: ToProcess, mut descriptors: Vec<LocalFd>) -> Result<()> {
        match message {
            ToProcess::Welcome {
                settings,
                calibration,
                ..
            } => self.welcome(settings, calibration),
            ToProcess::Refused { fault } => return Err(fault),
            ToProcess::Settings { settings } => self.apply_settings(settings),
            ToProcess::Calibration { calibration } => self.apply_calibration(calibration),
            ToProcess::Registered { endpoint, service } => {
                self.notify(Some(endpoint), || Notice::Registered(service.clone()))
            }
            ToProcess::Rejected { endpoint, fault } => {
                self.notify(Some(endpoint), || Notice::Rejected(fault.clone()))
            }
            ToProcess::Obstacle { endpoint, fault } => {
                self.notify(Some(endpoint), || Notice::Obstacle(fault.clone()))
            }
            ToProcess::Barred { endpoint, fault } => {
                self.notify(Some(endpoint), || Notice::Barred(fault.clone()))
            }
            ToProcess::Channel { endpoint, channel } => self.open(endpoint, channel, descriptors),
            ToProcess::Drain { channel } => self.notify(None, || Notice::Drain(channel)),
            ToProcess::Revoke { channel, fault } => {
                self.notify(None, || Notice::Revoke(channel, fault.clone()))
            }
            ToProcess::Segment { handle } => self.adopt(handle, descriptors.pop()),
            ToProcess::NoRoom { handle, no_room } => {
                if let Some((_, grant)) = self.shared.edit(|record| record.answered(handle)) {
                    grant(Err(Refusal::NoRoom(no_room)));
                }
            }
            ToProcess::ErrandDone { handle, receipt } => {
                self.end_errand(handle, Ok(receipt), descriptors)
            }
            ToProcess::ErrandFailed { handle, fault } => {
                self.end_errand(handle, Err(fault), descriptors)
            }
            ToProcess::Trim => self.notify(None, || Notice::Tick(Tidy::Unused)),
            ToProcess::TrimChannels { channels } => {
                self.notify(None, || Notice::Trim(channels.clone()))
            }
            ToProcess::Unknown => {}
        }
        Ok(())
    }

    fn welcome(&mut self, settings: serde_json::Value, calibration: serde_json::Value) {
        let Some(socket) = self.socket.clone().filter(|_| !self.welcomed) else {
            return;
        };
        self.apply_settings(settings);
        self.apply_calibration(calibration);
        (self.welcomed, self.absence) = (true, None);
        self.notify(None, || Notice::Obstacle(None));
        // Channels that ended with the last sidecar close first, so their viewed segments are presented.
        self.notify(None, || Notice::Tick(Tidy::Nothing));
        let telemetry = &self.shared.telemetry;
        self.shared
            .edit(|record| record.connected(socket, telemetry));
    }

    /// Puts in force what the schedule has for this moment.
    fn take_turn(&mut self) {
        let turn = self.schedule.at(Deadline::now());
        let last = std::mem::replace(&mut self.turn, turn);
        *lock(&self.shared.settings) = turn.settings;
        self.shared.telemetry.enter(turn.arm);
        if turn.settings.polling != last.settings.polling {
            self.shared.settings_revision.fetch_add(1, Relaxed);
            self.notify(None, || Notice::Tick(Tidy::Nothing));
        }
    }

    fn apply_settings(&mut self, settings: serde_json::Value) {
        match serde_json::from_value(settings) {
            Ok(schedule) => {
                self.schedule = schedule;
                self.take_turn();
            }
            Err(error) => {
                tracing::warn!(%error, "keeping the settings in force: this SDK is too old for the sidecar's")
            }
        }
    }

    fn apply_calibration(&self, calibration: serde_json::Value) {
        match serde_json::from_value(calibration) {
            Ok(Some(calibration)) => self.shared.engine.set_calibration(calibration),
            Ok(None) => {}
            Err(error) => {
                tracing::warn!(%error, "keeping the default calibration: this SDK cannot read the sidecar's")
            }
        }
    }

    fn open(&self, endpoint: EndpointId, channel: ChannelInfo, descriptors: Vec<LocalFd>) {
        let ends = <[LocalFd; 2]>::try_from(descriptors)
            .map_err(|_| io::Error::other("its descriptors are missing"))
            .and_then(|[socket, ring]| Ok((socket, Lane::map_as_writer(ring)?)));
        match ends {
            Ok((socket, ring)) => {
                let owner = self.shared.edit(|record| {
                    record.opened(endpoint, &channel, &ring);
                    record.endpoints(Some(endpoint)).pop()
                });
                if let Some(owner) = owner.and_then(|owner| owner.upgrade()) {
                    owner.notice(Notice::Channel(Box::new(channel), socket, ring));
                }
            }
            Err(error) => {
                self.shared
                    .edit(|record| record.closed(endpoint, channel.id, None));
                self.notify(Some(endpoint), || {
                    Notice::Obstacle(Some(short_of("a channel's ring", &error)))
                });
            }
        }
    }

    fn adopt(&self, handle: Handle, descriptor: Option<LocalFd>) {
        let awaited = self.shared.edit(|record| record.answered(handle));
        let Some((session, (purpose, grant))) = self.session.upgrade().zip(awaited) else {
            return;
        };
        let mapped = descriptor
            .ok_or_else(|| io::Error::other("its descriptor is missing"))
            .and_then(Segment::map_as_writer);
        grant(match mapped.map(Arc::new) {
            Ok(segment) => {
                self.shared
                    .edit(|record| record.own(handle, purpose, &segment));
                Ok(Held::new(segment, handle, session))
            }
            Err(error) => {
                self.shared.edit(|record| record.release(handle));
                Err(Refusal::Unavailable(short_of(
                    "a mapping of a segment",
                    &error,
                )))
            }
        });
    }

    fn end_errand(&self, handle: Handle, receipt: Result<Receipt>, segments: Vec<LocalFd>) {
        if let Some(session) = self.session.upgrade() {
            session.errand_ended(handle, receipt, segments);
        }
    }

    fn disconnect(&mut self, why: Error) {
        // Closed clients, leftover views and workspaces keep the session, and have no channels.
        let in_use = lock(&self.shared.record).makes_or_serves_calls();
        if self.welcomed {
            self.shared.telemetry.reset();
            // Nobody is left to judge a trial.
            self.schedule.trial = None;
            self.take_turn();
        }
        if std::mem::take(&mut self.welcomed) && in_use {
            tracing::warn!(%why, "lost the sidecar; open shared channels carry on");
        }
        self.socket = None;
        self.next_attempt = Deadline::after(if why.code == ErrorKind::Unavailable {
            RECONNECT
        } else {
            RECONNECT_AFTER_REFUSAL
        });
        for grant in self.shared.edit(|record| record.disconnected(why.clone())) {
            grant(Err(Refusal::Unavailable(why.clone())));
        }
        for delivery in self.shared.edit(super::Record::take_errands) {
            delivery(Err(why.clone()));
        }
        if self.absence.as_ref() != Some(&why) {
            self.notify(None, || Notice::Obstacle(Some(why.clone())));
            self.absence = Some(why);
        }
    }

    /// Tells the endpoint `id`, or all of them.
    fn notify(&self, id: Option<EndpointId>, notice: impl Fn() -> Notice) {
        let endpoints = lock(&self.shared.record).endpoints(id);
        endpoints
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|endpoint| endpoint.notice(notice()));
    }
}

fn connect(shared: &Shared) -> Result<LocalFd> {
    let path = &*shared.socket;
    if let Some(dial) = &shared.dial {
        return LocalFd::open(dial).map_err(|error| short_of("a connection", &error));
    }
    let denied = |cause: &dyn Display, remedy: &str| {
        Error::new(
            ErrorKind::PermissionDenied,
            format!(
                "cannot use the sidecar at {}: {cause}; {remedy}",
                path.display()
            ),
        )
    };
    let socket = socket::connect(path).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => denied(
            &error,
            "run as the sidecar's user, or start it with --allow-uid",
        ),
        _ => unreachable(path, &error),
    })?;
    if path.starts_with(control::private_directory()) {
        let owner = rustix::net::sockopt::socket_peercred(&socket)
            .map_err(|error| unreachable(path, &error))?
            .uid;
        if owner != rustix::process::geteuid() && !owner.is_root() {
            return Err(denied(
                &"another user runs it",
                "set MEMLANE_SOCKET to a place that only you can write",
            ));
        }
    }
    let hello = ToSidecar::Hello {
        versions: VERSIONS,
        release: env!("CARGO_PKG_VERSION").into(),
        workload: workload(),
    };
    // A sidecar that refuses at once may have closed already; its reason is still there to read.
    let _ = control::send(&socket, &hello, &[]);
    Ok(socket)
}

fn unreachable(path: &Path, cause: &dyn Display) -> Error {
    let message = format!(
        "no sidecar answers at {}: {cause}; start one with `memlane up`, or point MEMLANE_SOCKET at its socket",
        path.display()
    );
    Error::new(ErrorKind::Unavailable, message)
}

/// What this process is called when no agent says: `$MEMLANE_WORKLOAD`, else its program's name.
fn workload() -> String {
    let named = std::env::var("MEMLANE_WORKLOAD")
        .ok()
        .filter(|name| !name.is_empty());
    named
        .or_else(|| {
            Some(
                std::fs::read_to_string("/proc/self/comm")
                    .ok()?
                    .trim_end()
                    .into(),
            )
        })
        .unwrap_or_else(|| "process".into())
}
