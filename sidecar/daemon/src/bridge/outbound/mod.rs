//! The far end of a client's channel when its service has no replica on this node. To the client
//! it is an ordinary server; each call that it takes becomes a task that carries it to another node.

mod attempt;
mod carry;
mod egress;
mod nodes;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use memlane::Deadline;
use memlane::transport::{
    self, Arena, BLOCK, Ending, Hub, Incoming, Link, Opening, Role, TICK, cancelled,
};
use memlane_wire::Violation;
use memlane_wire::control::{ChannelId, ChannelInfo, Handle};
use memlane_wire::frame::{Direction, Signal};
use memlane_wire::lane::Lane;
use memlane_wire::limits::CALLS_IN_FLIGHT;
use tokio::runtime;
use tokio::sync::{Semaphore, mpsc};

use self::carry::{Carrier, Wishes};
use super::{Context, lock};
use crate::node::SharedNode;
use crate::relay::{Account, Accounts, End, Event, Unrecorded};

/// A channel's share of the node's connections to Envoy.
const CONNECTIONS_PER_CHANNEL: usize = 128;

enum Command {
    Open(Box<ChannelInfo>, End, Arc<Accounts>),
    Close(ChannelId),
    Trim(Option<BTreeSet<ChannelId>>),
}

/// Carries every channel that leaves the node. No method blocks.
pub struct Outbound(mpsc::UnboundedSender<Command>);

impl Outbound {
    /// Call it from the bridge's runtime.
    pub fn start(context: Arc<Context>, node: SharedNode, egress: PathBuf) -> io::Result<Self> {
        let carrier = Arc::new(Carrier::new(context, node, egress));
        let role = Channels {
            carrier: Arc::clone(&carrier),
            runtime: runtime::Handle::current(),
        };
        let hub = Arc::new(Hub::new(role).map_err(io::Error::other)?);
        let watched = Arc::downgrade(&hub);
        std::thread::Builder::new()
            .name("bridge-rings".into())
            .spawn(move || read_rings(&watched, &carrier))?;
        let (commands, mut received) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(command) = received.recv().await {
                obey(&hub, command);
            }
        });
        Ok(Self(commands))
    }

    pub fn open(&self, channel: ChannelInfo, end: End, accounts: Arc<Accounts>) {
        let _ = self.0.send(Command::Open(Box::new(channel), end, accounts));
    }

    /// Ends a channel, if the bridge has it.
    pub fn close(&self, channel: ChannelId) {
        let _ = self.0.send(Command::Close(channel));
    }

    /// Gives back every unused segment, or `only` those of some channels.
    pub fn trim(&self, only: Option<BTreeSet<ChannelId>>) {
        let _ = self.0.send(Command::Trim(only));
    }
}

fn read_rings(hub: &Weak<Hub<Channels>>, carrier: &Carrier) {
    while let Some(hub) = hub.upgrade() {
        hub.wait(Deadline::after(TICK), BLOCK, |_| None::<()>);
        // Under constant traffic this thread never sleeps, and so never reads a socket.
        hub.tend();
        give_back(&hub, false, None);
        carrier.egress.tidy();
    }
}

fn give_back(hub: &Hub<Channels>, urgent: bool, only: Option<&BTreeSet<ChannelId>>) {
    hub.update(|state| {
        let links = state.links.iter();
        for link in links.filter(|link| only.is_none_or(|only| only.contains(&link.id()))) {
            link.peer.arena.give_back(urgent);
            link.outbound.detach_unused();
        }
    });
}

fn obey(hub: &Hub<Channels>, command: Command) {
    match command {
        Command::Open(info, End { socket, ring }, accounts) => {
            let channel = info.id;
            let Ok(ring) = Lane::map_as_writer(ring.into()) else {
                let violation = None;
                return accounts.report(Event::Closed { channel, violation });
            };
            let replies = Account {
                accounts: Arc::clone(&accounts),
                channel,
                direction: Direction::Reply,
            };
            let client = Client {
                channel,
                accounts,
                // Whoever waits for room looks again by itself.
                arena: Arena::new(replies, || ()),
                open: None,
                last_call: 0,
            };
            let opening = Opening::new(*info, socket.into(), ring, Arc::new(Unrecorded), client);
            hub.update(|state| state.add(opening));
        }
        Command::Close(channel) => {
            hub.update(|state| state.end(|id, _| id == channel, &Ending::Closed(cancelled())))
        }
        Command::Trim(only) => give_back(hub, true, only.as_ref()),
    }
}

/// What the calls of one channel share.
struct Channel {
    outbound: Arc<transport::Outbound>,
    arena: Arc<Arena>,
    unanswered: Mutex<HashMap<u64, Arc<Wishes>>>,
    connections: Semaphore,
}

/// The hub's state for one channel.
struct Client {
    channel: ChannelId,
    accounts: Arc<Accounts>,
    arena: Arc<Arena>,
    open: Option<Arc<Channel>>,
    last_call: u64,
}

struct Channels {
    carrier: Arc<Carrier>,
    runtime: runtime::Handle,
}

impl Role for Channels {
    type Peer = Client;

    const DRAWS_CROWDS: bool = true;

    fn received(&mut self, link: &mut Link<Client>, incoming: Incoming) -> Result<(), Violation> {
        let client = &mut link.peer;
        let channel = client.open.get_or_insert_with(|| {
            Arc::new(Channel {
                outbound: Arc::clone(&link.outbound),
                arena: Arc::clone(&client.arena),
                unanswered: Mutex::default(),
                connections: Semaphore::new(CONNECTIONS_PER_CHANNEL),
            })
        });
        let mut unanswered = lock(&channel.unanswered);
        match incoming {
            Incoming::Message(request) if request.direction() == Direction::Request => {
                let call = request.call();
                if call <= client.last_call || unanswered.len() >= CALLS_IN_FLIGHT {
                    return Err(Violation::new(
                        "it reused a call number, or has too many calls in flight",
                    ));
                }
                client.last_call = call;
                // Should the sidecar die now, the client must assume that the call ran.
                link.outbound.own().set_taken(call);
                let wishes = Arc::clone(unanswered.entry(call).or_default());
                let carrier = Arc::clone(&self.carrier);
                (self.runtime).spawn(carrier.carry(Arc::clone(channel), request, wishes));
            }
            Incoming::Signal(Signal::Cancel, call) => {
                unanswered.get(&call).inspect(|wishes| wishes.cancel());
            }
            Incoming::Signal(Signal::Awaiting, call) => {
                unanswered.get(&call).inspect(|wishes| wishes.awaiting());
            }
            Incoming::Signal(Signal::Release | Signal::Detach, _) => {}
            _ => {
                return Err(Violation::new(
                    "it sent a frame that a remote channel does not take",
                ));
            }
        }
        Ok(())
    }

    fn closed(
        &mut self,
        client: Client,
        _: Option<&transport::Outbound>,
        _: &[Handle],
        ending: Ending,
    ) {
        if let Some(channel) = &client.open {
            (lock(&channel.unanswered).values()).for_each(|wishes| wishes.cancel());
        }
        client.arena.close();
        client.accounts.report(Event::Closed {
            channel: client.channel,
            violation: ending.violation(),
        });
    }

    fn settle(&mut self, _: &mut [Link<Client>]) -> bool {
        false
    }
}
