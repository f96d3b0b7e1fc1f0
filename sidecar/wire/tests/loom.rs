//! Every interleaving of the rings and their wake-ups. Loom fails a model on a data race, and on a
//! deadlock, which is what a lost wake-up is.
#![cfg(loom)]

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
use loom::sync::{Condvar, Mutex};
use loom::thread;
use memlane_wire::ring::{self, Consumer, Header, Memory, Producer};

const LINE: usize = 64;
const LINES: usize = 4;

#[derive(Default)]
struct Cells {
    header: Header,
    lines: [UnsafeCell<[[u8; 8]; LINE / 8]>; LINES],
}

/// A ring of four one-line records.
#[derive(Clone, Default)]
struct Model(Arc<Cells>);

impl Memory for Model {
    const CAPACITY: usize = LINE * LINES;

    fn header(&self) -> &Header {
        &self.0.header
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: loom checks that no other access overlaps this one.
        self.0.lines[offset / LINE].with_mut(|line| unsafe {
            (*line).as_flattened_mut()[offset % LINE..][..bytes.len()].copy_from_slice(bytes)
        });
    }

    fn read(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: loom checks that no write overlaps this read.
        self.0.lines[offset / LINE].with(|line| unsafe {
            into.copy_from_slice(&(*line).as_flattened()[offset % LINE..][..into.len()])
        });
    }
}

/// A socket: it stays readable until it is read.
#[derive(Default)]
struct Bell(Mutex<bool>, Condvar);

impl Bell {
    fn ring(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }

    fn take(&self) -> bool {
        std::mem::take(&mut *self.0.lock().unwrap())
    }

    fn wait(&self) {
        let mut rung = self.0.lock().unwrap();
        while !std::mem::take(&mut *rung) {
            rung = self.1.wait(rung).unwrap();
        }
    }
}

struct End {
    producer: Producer<Model>,
    consumer: Consumer<Model>,
    own: Model,
    peer: Model,
    own_bell: Arc<Bell>,
    peer_bell: Arc<Bell>,
    inbox: Vec<u8>,
}

fn channel() -> (End, End) {
    let sides: [(Model, Arc<Bell>); 2] = Default::default();
    let end = |(own, own_bell): (Model, Arc<Bell>), (peer, peer_bell): (Model, Arc<Bell>)| End {
        producer: Producer::new(own.clone(), peer.clone()),
        consumer: Consumer::new(own.clone(), peer.clone()),
        own,
        peer,
        own_bell,
        peer_bell,
        inbox: Vec::new(),
    };
    (
        end(sides[0].clone(), sides[1].clone()),
        end(sides[1].clone(), sides[0].clone()),
    )
}

impl End {
    fn try_send(&mut self, byte: u8) -> bool {
        let pushed = self.producer.push([&[byte]]).unwrap();
        if pushed && self.producer.publish() {
            self.peer_bell.ring();
        }
        pushed
    }

    fn try_receive(&mut self) -> bool {
        if !self.consumer.begin().unwrap() {
            return false;
        }
        while self.consumer.has_next() {
            let mut record = Vec::new();
            self.consumer.pop(&mut record).unwrap();
            self.inbox.extend(record);
        }
        if self.consumer.end() {
            self.peer_bell.ring();
        }
        true
    }

    /// Waits as a hub does: try, arm, try once more, sleep.
    fn until(&mut self, mut attempt: impl FnMut(&mut Self) -> bool) {
        while !attempt(self) {
            self.consumer.arm();
            ring::armed();
            let done = attempt(self);
            if !done {
                self.own_bell.wait();
            }
            self.consumer.disarm();
            if done {
                return;
            }
        }
    }

    fn send(&mut self, byte: u8) {
        self.until(|end| end.try_send(byte));
    }

    fn receive(&mut self, count: usize) {
        while self.inbox.len() < count {
            self.until(Self::try_receive);
        }
    }
}

fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(body);
}

#[test]
fn a_sleeper_wakes_for_every_record() {
    model(3, || {
        let (mut client, mut server) = channel();
        let sender = thread::spawn(move || (1..=2).for_each(|byte| client.send(byte)));
        server.receive(2);
        sender.join().unwrap();
        assert_eq!(server.inbox, [1, 2]);
    });
}

#[test]
fn a_call_and_its_reply_wake_both_ends() {
    model(3, || {
        let (mut client, mut server) = channel();
        let handler = thread::spawn(move || {
            server.receive(1);
            server.send(server.inbox[0] + 1);
        });
        client.send(7);
        client.receive(1);
        handler.join().unwrap();
        assert_eq!(client.inbox, [8]);
    });
}

#[test]
fn a_producer_behind_a_full_ring_wakes_and_overwrites_nothing_unread() {
    model(2, || {
        let (mut client, mut server) = channel();
        (1..=3).for_each(|byte| client.send(byte));
        let sender = thread::spawn(move || (4..=5).for_each(|byte| client.send(byte)));
        server.receive(5);
        sender.join().unwrap();
        assert_eq!(server.inbox, [1, 2, 3, 4, 5]);
    });
}

#[test]
fn a_spinner_that_sees_records_can_read_them() {
    model(3, || {
        let (mut client, mut server) = channel();
        let sender = thread::spawn(move || client.send(9));
        while !ring::has_records(&server.own, &server.peer) {
            thread::yield_now();
        }
        assert!(server.try_receive());
        sender.join().unwrap();
        assert_eq!(server.inbox, [9]);
    });
}

/// A hub that stays awake arms a quiet channel, and reads it again only after its doorbell.
#[test]
fn a_resting_channel_leaves_no_record_without_a_doorbell() {
    model(3, || {
        let (mut client, mut server) = channel();
        let sender = thread::spawn(move || (1..=2).for_each(|byte| client.send(byte)));
        let mut is_resting = false;
        for _ in 0..2 {
            if !is_resting || server.own_bell.take() {
                server.consumer.disarm();
                server.try_receive();
                server.consumer.arm();
                ring::armed();
                is_resting = !server.try_receive();
            }
        }
        sender.join().unwrap();
        assert!(server.inbox == [1, 2] || !is_resting || server.own_bell.take());
    });
}

/// One thread finds the ring full while another arms the channel, and the peer makes room.
fn backlog_on_a_channel_that_is_being_armed(looks_again: bool) {
    model(2, move || {
        let (mut client, mut server) = channel();
        (1..=4).for_each(|byte| server.send(byte));
        let shared = Arc::new((Mutex::new(server.producer), AtomicBool::new(false)));
        let send = |(producer, backlogged): &(Mutex<Producer<Model>>, AtomicBool), is_new| {
            let mut producer = producer.lock().unwrap();
            if is_new || backlogged.load(Relaxed) {
                backlogged.store(!producer.push([&[5]]).unwrap(), Relaxed);
                let _ = producer.publish();
            }
        };
        let handler = thread::spawn({
            let shared = Arc::clone(&shared);
            move || {
                send(&shared, true);
                if looks_again {
                    send(&shared, false);
                }
            }
        });
        let reader = thread::spawn(move || assert!(client.try_receive()));
        server.consumer.arm();
        ring::armed();
        if shared.1.load(Relaxed) {
            send(&shared, false);
        }
        handler.join().unwrap();
        reader.join().unwrap();
        let is_stuck = shared.1.load(Relaxed) && !server.own_bell.take();
        assert!(!is_stuck, "the backlog is stuck");
    });
}

#[test]
fn a_backlog_moves_or_has_a_doorbell_coming() {
    backlog_on_a_channel_that_is_being_armed(true);
}

#[test]
#[should_panic(expected = "the backlog is stuck")]
fn without_a_second_look_for_room_a_backlog_is_stuck() {
    backlog_on_a_channel_that_is_being_armed(false);
}

/// Shows that these models can fail: without the second look, loom finds the lost wake-up.
#[test]
#[should_panic(expected = "deadlock")]
fn sleeping_without_a_second_look_loses_a_wake_up() {
    model(3, || {
        let (mut client, mut server) = channel();
        let sender = thread::spawn(move || client.send(1));
        if !server.try_receive() {
            server.consumer.arm();
            ring::armed();
            server.own_bell.wait();
        }
        sender.join().unwrap();
    });
}
