//! A crowd of channels with no ticks, so that nothing makes up for a lost wake-up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use memlane_engine::{Polling, Strategy};
use memlane_wire::control::{ChannelInfo, Delivery, Handle, Identity};
use memlane_wire::fork::LocalFd;
use memlane_wire::frame::Signal;
use memlane_wire::lane::{Lane, SEGMENT_BYTES};
use memlane_wire::limits::RING_BYTES;
use memlane_wire::segment::{self, Pages};
use memlane_wire::{Violation, socket};

use super::{
    BLOCK, Ending, FEW, Hub, Incoming, Ledger, Link, Opening, Outbound, Packed, Role, State,
};
use crate::Deadline;

const CROWD: u64 = 2 * FEW as u64;

/// The numbers that have come, each with its channel.
#[derive(Default)]
struct Inbox(VecDeque<(Arc<Outbound>, u64)>);

impl Role for Inbox {
    type Peer = ();

    const DRAWS_CROWDS: bool = true;

    fn received(&mut self, link: &mut Link<()>, incoming: Incoming) -> Result<(), Violation> {
        if let Incoming::Signal(Signal::Fetch, number) = incoming {
            self.0.push_back((Arc::clone(&link.outbound), number));
        }
        Ok(())
    }

    fn closed(&mut self, (): (), _: Option<&Outbound>, _: &[Handle], _: Ending) {}

    fn settle(&mut self, _: &mut [Link<()>]) -> bool {
        false
    }
}

struct Unrecorded;

impl Ledger for Unrecorded {}

/// Generous: it is only ever reached by a test that fails.
fn patience() -> Deadline {
    Deadline::after(Duration::from_secs(60))
}

fn next(hub: &Hub<Inbox>, polling: Polling) -> (Arc<Outbound>, u64) {
    let until = patience();
    let next = hub.wait(until, polling, |state| state.role.0.pop_front());
    next.filter(|_| !until.has_passed())
        .expect("a wake-up was lost")
}

fn await_channels(hub: &Hub<Inbox>, count: u64) {
    let seen = hub.wait(patience(), BLOCK, |state| {
        (state.links.len() as u64 == count).then_some(())
    });
    seen.expect("a channel did not open or close");
}

/// A client's hub, and its end of the channel.
type Client = (Hub<Inbox>, Arc<Outbound>);

fn connect(server: &Hub<Inbox>, id: u64) -> Client {
    let info = ChannelInfo {
        id,
        version: 1,
        service: "default/crowd".into(),
        delivery: Delivery::Shared,
        client: id,
        caller: Identity::default(),
        replica: 0,
        server: Identity::default(),
    };
    let client = Hub::new(Inbox::default()).unwrap();
    let (near, far) = socket::pair().unwrap();
    for (hub, socket) in [(server, far), (&client, near)] {
        let len = SEGMENT_BYTES.next_multiple_of(rustix::param::page_size());
        let ring = LocalFd::open(|| segment::create("ring", len, Pages::Ordinary)).unwrap();
        let ring = Lane::map_as_writer(ring).unwrap();
        let opening = Opening::new(info.clone(), socket.into(), ring, Arc::new(Unrecorded), ());
        hub.update(|state| state.add(opening));
    }
    await_channels(&client, 1);
    let outbound = client.peek(|state| Arc::clone(&state.links[0].outbound));
    (client, outbound)
}

fn crowd() -> (Hub<Inbox>, Vec<Client>) {
    let server = Hub::new(Inbox::default()).unwrap();
    let clients = (0..CROWD).map(|id| connect(&server, id)).collect();
    await_channels(&server, CROWD);
    (server, clients)
}

#[test]
fn every_call_of_a_crowd_that_comes_and_goes_is_answered() {
    const CALLS: u64 = 100;
    const THREADS: u64 = 2;
    for strategy in [Strategy::Block, Strategy::Hybrid, Strategy::Spin] {
        let (server, polling) = (
            &Hub::new(Inbox::default()).unwrap(),
            Polling { strategy, ..BLOCK },
        );
        thread::scope(|scope| {
            for _ in 0..THREADS {
                scope.spawn(move || {
                    for _ in 0..CROWD * CALLS / THREADS {
                        let (outbound, number) = next(server, polling);
                        // As a handler does, it may read doorbells that were rung for the sleeper.
                        server.peek(|_| ());
                        outbound.signal(Signal::Fetch, number + 1);
                    }
                });
            }
            for id in 0..CROWD {
                scope.spawn(move || {
                    let (client, outbound) = connect(server, id);
                    for number in 0..CALLS {
                        outbound.signal(Signal::Fetch, number);
                        assert_eq!(next(&client, BLOCK).1, number + 1);
                        thread::sleep(Duration::from_micros(number * id % 7 * 50));
                    }
                });
            }
        });
        await_channels(server, 0);
    }
}

#[test]
fn idle_channels_cost_no_look_and_are_heard_by_a_hub_that_never_sleeps() {
    let (server, clients) = crowd();
    let (busy, idle) = (&clients[0].1, &clients[1].1);
    let busy_call = || {
        busy.signal(Signal::Fetch, 0);
        next(&server, BLOCK).1
    };
    for _ in 0..1000 {
        busy_call();
    }
    assert_eq!(server.update(|state| state.lively().count()), 1);

    idle.signal(Signal::Fetch, 7);
    assert!((0..100).any(|_| busy_call() == 7));
}

#[test]
fn a_resting_channel_moves_its_backlog_as_its_peer_reads() {
    let (server, clients) = crowd();
    let (client, outbound) = &clients[0];
    outbound.signal(Signal::Fetch, 0);
    let (to_client, _) = next(&server, BLOCK);
    let count = 3 * RING_BYTES as u64 / 64;
    thread::scope(|scope| {
        scope.spawn(|| next(&server, BLOCK));
        while server.update_quietly(|state| state.lively().count()) > 0 {
            thread::yield_now();
        }
        (0..count).for_each(|number| to_client.signal(Signal::Fetch, number));
        assert!(to_client.is_backlogged());
        (0..count).for_each(|number| assert_eq!(next(client, BLOCK).1, number));
        outbound.signal(Signal::Fetch, 0);
    });
}

/// A server with one client, and the server's end of their channel.
fn pair() -> (Hub<Inbox>, Arc<Outbound>, Client) {
    let server = Hub::new(Inbox::default()).unwrap();
    let client = connect(&server, 0);
    await_channels(&server, 1);
    let to_client = server.peek(|state| Arc::clone(&state.links[0].outbound));
    (server, to_client, client)
}

fn unread_doorbells(end: &Outbound) -> u64 {
    rustix::io::ioctl_fionread(end).unwrap()
}

#[test]
fn a_release_wakes_only_a_replica_that_has_a_call() {
    let (server, to_client, (_client, to_server)) = pair();
    server.update(State::arm);
    to_server.note_idle();
    to_server.release(1);
    assert!(to_client.has_records());
    assert_eq!(unread_doorbells(&to_client), 0);

    let mut request = Packed {
        frame: vec![0; 256],
        ..Packed::default()
    };
    // Unannounced, so that any doorbell is the release's.
    to_server.send(2, &mut request, true);
    to_server.release(1);
    assert_eq!(unread_doorbells(&to_client), 1);
}

#[test]
fn a_doorbell_that_is_left_for_later_loses_no_wake_up_and_is_read() {
    const CALLS: u64 = 200;
    let (server, to_client, (client, to_server)) = pair();
    thread::scope(|scope| {
        scope.spawn(|| {
            (0..CALLS).for_each(|_| to_client.signal(Signal::Fetch, next(&server, BLOCK).1));
        });
        for number in 0..CALLS {
            to_server.signal(Signal::Fetch, number);
            assert_eq!(next(&client, BLOCK).1, number);
        }
    });
    // A wait that sleeps to its end leaves none.
    for (hub, end) in [(&server, &to_client), (&client, &to_server)] {
        let until = patience();
        while unread_doorbells(end) > 0 {
            assert!(!until.has_passed(), "a doorbell is never read");
            hub.wait(Deadline::after(Duration::from_millis(1)), BLOCK, |_| {
                None::<()>
            });
        }
    }
}
