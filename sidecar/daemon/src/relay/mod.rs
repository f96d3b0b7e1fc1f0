//! Isolated delivery: the sidecar stands between a client and a replica, and copies each payload
//! into memory of its own, so that neither peer maps the other's.
//!
//! To the client the relay is an ordinary server, and to the replica an ordinary client. It passes
//! manifests on unread: the receiver checks them, against the snapshot.

mod accounts;
mod flow;
mod route;
mod routes;
mod window;

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use memlane::transport::{BLOCK, Ending, Hub, Opening, State, TICK, cancelled};
use memlane::trial::Schedule;
use memlane::{Deadline, Error};
use memlane_engine::Engine;
use memlane_wire::control::{ChannelId, ChannelInfo, Handle, NoRoom};
use memlane_wire::frame::Direction;
use memlane_wire::lane::Lane;

pub use accounts::{Account, Accounts, Unrecorded};
use routes::{Routes, Side};

/// How often the relay looks for what rings no doorbell: room, and a replica taking a call.
const WATCH: Duration = Duration::from_millis(2);

/// The relay's end of one channel.
pub struct End {
    pub socket: OwnedFd,
    /// A new segment for the relay's ring.
    pub ring: OwnedFd,
}

/// How the copies of one peer's payloads are made.
#[derive(Clone, Copy)]
pub struct Sender {
    pub schedule: Schedule,
    /// Its workload, which gets a fair share of the engine.
    pub tenant: u64,
}

/// An isolated channel.
pub struct Route {
    pub channel: ChannelInfo,
    pub client: End,
    pub server: End,
    pub caller: Sender,
    pub replica: Sender,
}

/// What the relay needs from the broker, or has to tell it.
pub enum Event {
    /// Answered by [`Relay::answer`].
    Allocate {
        handle: Handle,
        channel: ChannelId,
        direction: Direction,
        needed: u64,
        wanted: u64,
    },
    Retire {
        handle: Handle,
    },
    Release {
        handle: Handle,
    },
    Closed {
        channel: ChannelId,
        violation: Option<String>,
    },
}

enum Command {
    Open(Box<Route>),
    Update(ChannelId, Box<[Sender; 2]>),
    Farewell(ChannelId, Error),
    Close(ChannelId),
    Trim(Option<BTreeSet<ChannelId>>),
    Answer(Handle, Result<OwnedFd, NoRoom>),
}

/// Carries every isolated channel of the node. No method blocks, and dropping it stops it.
pub struct Relay(mpsc::Sender<Command>, Arc<Accounts>);

impl Relay {
    /// Starts the relay's threads. `events` must only enqueue.
    pub fn start(
        engine: Engine,
        events: impl Fn(Event) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let accounts = Arc::new(Accounts::new(events));
        let hub = Arc::new(
            Hub::new(Routes::new(engine, Arc::clone(&accounts))).map_err(io::Error::other)?,
        );
        hub.update(|state| state.role.hub = Arc::downgrade(&hub));
        let (commands, received) = mpsc::channel();
        let (carrier, relay) = (Arc::clone(&hub), Self(commands, Arc::clone(&accounts)));
        thread::Builder::new()
            .name("relay".into())
            .spawn(move || carry(&carrier))?;
        thread::Builder::new()
            .name("relay-set-up".into())
            .spawn(move || obey(&hub, &accounts, &received))?;
        Ok(relay)
    }

    /// Where the sidecar's own segments come from, the bridge's too.
    pub fn accounts(&self) -> Arc<Accounts> {
        Arc::clone(&self.1)
    }

    pub fn open(&self, route: Route) {
        self.command(Command::Open(Box::new(route)));
    }

    /// Applies changed policies to the copies that follow.
    pub fn update(&self, channel: ChannelId, caller: Sender, replica: Sender) {
        self.command(Command::Update(channel, Box::new([caller, replica])));
    }

    /// Tells a channel's client why it is about to be closed.
    pub fn farewell(&self, channel: ChannelId, error: Error) {
        self.command(Command::Farewell(channel, error));
    }

    /// Ends a channel, if the relay still has it.
    pub fn close(&self, channel: ChannelId) {
        self.command(Command::Close(channel));
    }

    /// Gives back every unused segment, or `only` those of some channels.
    pub fn trim(&self, only: Option<BTreeSet<ChannelId>>) {
        self.command(Command::Trim(only));
    }

    /// Answers an [`Event::Allocate`].
    pub fn answer(&self, handle: Handle, segment: Result<OwnedFd, NoRoom>) {
        self.command(Command::Answer(handle, segment));
    }

    fn command(&self, command: Command) {
        if self.0.send(command).is_err() {
            tracing::error!(
                "the relay has stopped; restart the sidecar to restore isolated delivery"
            );
        }
    }
}

/// Moves frames until the relay stops. The sidecar's CPU is every tenant's, so it never spins.
fn carry(hub: &Hub<Routes>) {
    let mut next_look = Deadline::NEVER;
    loop {
        let is_watching = next_look != Deadline::NEVER;
        let stopped = hub.wait(next_look, BLOCK, |State { role, .. }| {
            role.is_watching = is_watching;
            let has_work = role.has_unfinished() || (role.needs_watching() && !is_watching);
            (role.stopped || has_work).then_some(role.stopped)
        });
        if stopped == Some(true) {
            return;
        }
        let is_due = next_look.has_passed();
        let needs_watching = hub.update(|State { role, .. }| {
            role.stir_unfinished();
            if is_due {
                role.stir_watched();
            }
            role.needs_watching()
        });
        if is_due || !is_watching {
            next_look = if needs_watching {
                Deadline::after(WATCH)
            } else {
                Deadline::NEVER
            };
        }
    }
}

/// Does the slow work, which is mapping memory, away from the thread that moves frames.
fn obey(hub: &Hub<Routes>, accounts: &Arc<Accounts>, commands: &mpsc::Receiver<Command>) {
    let mut next_tick = Deadline::after(TICK);
    loop {
        match commands.recv_timeout(next_tick.remaining().unwrap_or(TICK)) {
            Ok(Command::Open(route)) => open(hub, accounts, *route),
            Ok(Command::Update(channel, senders)) => {
                hub.update(|state| state.role.update(channel, *senders))
            }
            Ok(Command::Farewell(channel, error)) => {
                hub.update(|state| state.role.farewell(channel, &error))
            }
            Ok(Command::Close(channel)) => {
                hub.update(|state| state.end(|id, _| id == channel, &Ending::Closed(cancelled())))
            }
            Ok(Command::Trim(only)) => {
                hub.update(|state| state.role.give_back(true, only.as_ref()))
            }
            Ok(Command::Answer(handle, segment)) => accounts.answer(handle, segment),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
        }
        if next_tick.has_passed() {
            // Under constant traffic the other thread never sleeps, and so never reads a socket.
            hub.tend();
            hub.update(|state| {
                state.role.give_back(false, None);
                state.role.stir_all();
            });
            next_tick = Deadline::after(TICK);
        }
    }
    hub.update(|state| {
        state.role.stopped = true;
        state.end(|_, _| true, &Ending::Closed(cancelled()));
    });
}

fn open(
    hub: &Hub<Routes>,
    accounts: &Accounts,
    Route {
        channel,
        client,
        server,
        caller,
        replica,
    }: Route,
) {
    let opening = |End { socket, ring }, side| {
        let ring = Lane::map_as_writer(ring.into())?;
        io::Result::Ok(Opening::new(
            channel.clone(),
            socket.into(),
            ring,
            Arc::new(Unrecorded),
            (channel.id, side),
        ))
    };
    match opening(client, Side::Client)
        .and_then(|client| Ok([client, opening(server, Side::Server)?]))
    {
        Ok(openings) => hub.update(|state| {
            state.role.add(&channel, [caller, replica]);
            openings.into_iter().for_each(|opening| state.add(opening));
        }),
        Err(error) => {
            tracing::warn!(%error, service = channel.service, "could not map an isolated channel's rings");
            accounts.report(Event::Closed {
                channel: channel.id,
                violation: None,
            });
        }
    }
}
