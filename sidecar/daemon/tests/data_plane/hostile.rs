//! Peers that break the protocol. Each is dropped, and the others go on.

use std::io::ErrorKind::WouldBlock;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use memlane::{Array, ArrayKind, CallOptions, ErrorKind, Value};
use memlane_wire::control::{self, Purpose, ToProcess, ToSidecar, VERSIONS};
use memlane_wire::fork::LocalFd;
use memlane_wire::frame::{self, Direction, Envelope, Extent, Signal};
use memlane_wire::handling::Handling;
use memlane_wire::lane::Lane;
use memlane_wire::limits::{CALLS_IN_FLIGHT, CONTROL_BYTES, WINDOW};
use memlane_wire::manifest::{self, Slot};
use memlane_wire::ring::{Consumer, Memory, Producer};
use memlane_wire::segment::{self, Pages, Segment};
use memlane_wire::socket;

use crate::rig::{MIB, Rig, SERVICE, bytes, each_delivery, pattern};
use crate::support::{PATIENCE, eventually};

const SEGMENT: u64 = 1;
const SEGMENT_BYTES: u64 = 2 << 20;

/// One end of a channel, worked by hand.
struct Forger {
    _control: LocalFd,
    socket: LocalFd,
    own: Lane,
    peer: Lane,
    producer: Producer<Lane>,
    consumer: Consumer<Lane>,
    direction: Direction,
}

fn soon<T>(mut receive: impl FnMut() -> std::io::Result<Option<T>>) -> T {
    let mut received = None;
    eventually("a packet arrives", || {
        received = receive().unwrap_or_else(|error| {
            assert_eq!(error.kind(), WouldBlock);
            None
        });
        received.is_some()
    });
    received.unwrap()
}

impl Forger {
    /// Joins as an honest SDK would, to send in `direction`, and attaches one segment.
    fn join(rig: &Rig, direction: Direction) -> Self {
        let control = socket::connect(&rig.sidecar.socket).unwrap();
        let tell = |message| control::send(&control, &message, &[]).unwrap();
        let hear = || soon(|| control::receive::<ToProcess>(&control, &mut vec![0; CONTROL_BYTES]));
        tell(ToSidecar::Hello {
            versions: VERSIONS,
            release: "0".into(),
            workload: "forger".into(),
        });
        hear();
        static ENDPOINTS: AtomicU64 = AtomicU64::new(1);
        let (endpoint, service) = (ENDPOINTS.fetch_add(1, SeqCst), SERVICE.to_owned());
        tell(match direction {
            Direction::Request => ToSidecar::Connect { endpoint, service },
            Direction::Reply => ToSidecar::Serve { endpoint, service },
        });
        tell(ToSidecar::Presented);
        let (channel, descriptors) = loop {
            if let (ToProcess::Channel { channel, .. }, descriptors) = hear() {
                break (channel, descriptors);
            }
        };
        let [socket, ring] = <[_; 2]>::try_from(descriptors).unwrap();
        let own = Lane::map_as_writer(ring).unwrap();
        socket::send(&socket, &[1], &[own.segment().as_fd()]).unwrap();
        let peer = Lane::map_as_reader(
            soon(|| socket::receive(&socket, &mut [0; 16]))
                .descriptors
                .remove(0),
        )
        .unwrap();

        let purpose = if direction == Direction::Request {
            Purpose::Requests(endpoint)
        } else {
            Purpose::Replies(channel.id)
        };
        tell(ToSidecar::Allocate {
            handle: SEGMENT,
            purpose,
            needed: SEGMENT_BYTES,
            wanted: SEGMENT_BYTES,
        });
        let segment = loop {
            if let (ToProcess::Segment { .. }, mut descriptors) = hear() {
                break Segment::map_as_writer(descriptors.remove(0)).unwrap();
            }
        };
        let (producer, consumer) = (
            Producer::new(own.clone(), peer.clone()),
            Consumer::new(own.clone(), peer.clone()),
        );
        let forger = Self {
            _control: control,
            socket,
            own,
            peer,
            producer,
            consumer,
            direction,
        };
        forger.attach(SEGMENT, &segment);
        forger
    }

    fn attach(&self, number: u64, segment: impl AsFd) {
        socket::send(
            &self.socket,
            &[&[2], &number.to_le_bytes()[..]].concat(),
            &[segment.as_fd()],
        )
        .unwrap();
    }

    fn ring_bell(&self) {
        let _ = socket::send(&self.socket, &[0], &[]);
    }

    fn send(&mut self, frame: &[u8]) {
        eventually("the ring has room", || {
            self.producer.push([frame]).unwrap() || self.is_dropped()
        });
        if self.producer.publish() {
            self.ring_bell();
        }
    }

    /// Sends call 1, with one extent.
    fn claim(&mut self, extent: Extent, manifest: &[u8]) {
        self.send(&self.message(1, &[extent], manifest));
    }

    /// Sends `call`, which takes the results of `arguments`.
    fn ask(&mut self, call: u64, handling: Handling, arguments: &[u64], manifest: &[u8]) {
        let mut frame = self.message(call, &[], manifest);
        handling.write(&mut frame, arguments);
        self.send(&frame);
    }

    fn message(&self, call: u64, extents: &[Extent], manifest: &[u8]) -> Vec<u8> {
        let envelope = Envelope {
            direction: self.direction,
            deadline: 0,
            operation: "echo",
            metadata: &[],
            manifest: Some(manifest),
            extents,
            inline_len: 0,
        };
        let mut frame = envelope.encode();
        frame::set_number(&mut frame, call);
        frame
    }

    /// Overwrites the ring's write index, which is the first word of its header.
    fn set_tail(&self, tail: u64) {
        // SAFETY: the header starts with an aligned atomic word, in this end's own mapping.
        unsafe { self.own.segment().start().cast::<AtomicU64>().as_ref() }.store(tail, SeqCst);
        self.ring_bell();
    }

    fn is_dropped(&self) -> bool {
        matches!(socket::receive(&self.socket, &mut [0; 16]), Ok(None))
    }

    fn await_frame(&mut self) {
        eventually("a frame arrives", || self.consumer.begin().unwrap());
    }
}

const WHOLE: Extent = Extent {
    segment: SEGMENT,
    offset: 0,
    len: 4096,
};

fn manifest(value: &Value<Slot>) -> Vec<u8> {
    let mut manifest = Vec::new();
    manifest::encode(value, &mut manifest, |slot| *slot).unwrap();
    manifest
}

fn bytes_at(part: usize, offset: usize, len: usize) -> Vec<u8> {
    manifest(&Value::Bytes(Slot { part, offset, len }))
}

/// An array of four bytes, whose one dimension says `claimed`.
fn misshapen(claimed: u8) -> Vec<u8> {
    let data = Slot {
        part: 1,
        offset: 0,
        len: 4,
    };
    let array = Array {
        kind: ArrayKind::NumPy,
        dtype: "|u1".into(),
        item_size: 1,
        shape: vec![4],
        fortran_order: false,
        data,
    };
    let mut manifest = manifest(&Value::Array(Box::new(array)));
    let dimension = manifest.len() - 4;
    manifest[dimension] = claimed;
    manifest
}

type Offence = (&'static str, fn(&mut Forger));

const OFFENCES: [Offence; 15] = [
    ("noise in the ring", |forger| {
        forger.own.write(0, &pattern(4096, 77));
        forger.set_tail(4096);
    }),
    ("a write index past the ring", |forger| {
        forger.set_tail(u64::MAX - 63)
    }),
    ("a write index inside a record", |forger| forger.set_tail(3)),
    ("an unknown kind of frame", |forger| {
        forger.send(&[0xee; 16])
    }),
    ("a truncated frame", |forger| {
        forger.send(&forger.message(1, &[WHOLE], &bytes_at(1, 0, 1))[..40])
    }),
    ("an extent past its segment", |forger| {
        forger.claim(
            Extent {
                offset: SEGMENT_BYTES - 1,
                ..WHOLE
            },
            &bytes_at(1, 0, 1),
        )
    }),
    ("an extent that overflows", |forger| {
        forger.claim(
            Extent {
                offset: u64::MAX - 1,
                ..WHOLE
            },
            &bytes_at(1, 0, 1),
        )
    }),
    ("a segment never attached", |forger| {
        forger.claim(
            Extent {
                segment: 99,
                ..WHOLE
            },
            &bytes_at(1, 0, 1),
        )
    }),
    ("a buffer past its extent", |forger| {
        forger.claim(WHOLE, &bytes_at(1, 4090, 7))
    }),
    ("a buffer in a missing part", |forger| {
        forger.claim(WHOLE, &bytes_at(2, 0, 1))
    }),
    ("a shape larger than its bytes", |forger| {
        forger.claim(WHOLE, &misshapen(100))
    }),
    ("a segment that it could still write or punch", |forger| {
        forger.attach(2, segment::create("forged", MIB, Pages::Ordinary).unwrap());
        forger.claim(
            Extent {
                segment: 2,
                ..WHOLE
            },
            &bytes_at(1, 0, 1),
        );
    }),
    ("one segment under two numbers", |forger| {
        forger.attach(2, forger.own.segment());
        let _ = socket::send(
            &forger.socket,
            &[2, 3, 0, 0, 0, 0, 0, 0, 0],
            &[forger.own.segment().as_fd()],
        );
    }),
    ("an unknown packet", |forger| {
        socket::send(&forger.socket, b"nonsense", &[]).unwrap()
    }),
    ("the other side's signal", |forger| {
        let signal = if forger.direction == Direction::Request {
            Signal::Stalled
        } else {
            Signal::Cancel
        };
        forger.send(&signal.encode(1));
    }),
];

const KEEP: Handling = Handling {
    keep: true,
    in_order: false,
    streamed: false,
};

/// Those that only a client can commit.
const CHAIN_OFFENCES: [Offence; 3] = [
    ("keeping more results than a window holds", |forger| {
        for call in (1..).take(WINDOW + 2) {
            forger.ask(call, KEEP, &[], &manifest(&Value::None));
        }
    }),
    ("a pending result that names no call", |forger| {
        forger.ask(1, KEEP, &[], &manifest(&Value::Pending(Slot::default())))
    }),
    ("streaming to a handler that did not ask", |forger| {
        let mut frame = forger.message(1, &[WHOLE, Extent { len: 4, ..WHOLE }], &bytes_at(1, 0, 1));
        Handling {
            streamed: true,
            ..KEEP
        }
        .write(&mut frame, &[]);
        forger.send(&frame);
    }),
];

#[test]
fn a_client_cannot_name_the_result_of_another() {
    each_delivery("", |rig| {
        let (_server, owner) = (rig.serve(), rig.connect());
        let secret = owner.submit("echo", "secret").unwrap();
        assert!(secret.wait_done(PATIENCE).unwrap());
        let mut forger = Forger::join(rig, Direction::Request);
        forger.ask(2, KEEP, &[1], &manifest(&Value::Pending(Slot::default())));
        forger.await_frame();
        let mut answer = Vec::new();
        forger.consumer.pop(&mut answer).unwrap();
        assert!(matches!(
            frame::Frame::parse(&answer),
            Ok(frame::Frame::Failure(2, _))
        ));
    });
}

#[test]
fn a_client_that_lies_is_dropped_and_others_go_on() {
    each_delivery("", |rig| {
        let (_server, bystander) = (rig.serve(), rig.connect());
        let mut honest = Forger::join(rig, Direction::Request);
        honest.claim(WHOLE, &misshapen(4));
        honest.await_frame();

        for (offence, commit) in OFFENCES.into_iter().chain(CHAIN_OFFENCES) {
            let mut forger = Forger::join(rig, Direction::Request);
            commit(&mut forger);
            eventually(&format!("it is dropped for {offence}"), || {
                forger.is_dropped()
            });
            assert!(bytes(&bystander.call("echo", pattern(MIB, 1)).unwrap()) == pattern(MIB, 1));
        }
        assert!(!honest.is_dropped());
    });
}

#[test]
fn a_server_that_lies_is_dropped_and_its_call_fails() {
    let unasked: Offence = ("an answer to no call", |forger| {
        forger.send(&forger.message(9, &[], &manifest(&Value::None)))
    });
    let withheld: Offence = ("withholding a result that no call takes", |forger| {
        forger.send(&Signal::Done.encode(1))
    });
    each_delivery("", |rig| {
        for (offence, commit) in OFFENCES.into_iter().chain([unasked, withheld]) {
            let (client, mut forger) = std::thread::scope(|scope| {
                let forger = scope.spawn(|| Forger::join(rig, Direction::Reply));
                (rig.connect(), forger.join().unwrap())
            });
            let call = client
                .submit_with("echo", (), CallOptions::new().timeout(PATIENCE))
                .unwrap();
            forger.await_frame();
            commit(&mut forger);
            assert_eq!(
                call.wait().unwrap_err().code,
                ErrorKind::PeerLost,
                "{offence}"
            );
            eventually(&format!("it is dropped for {offence}"), || {
                forger.is_dropped()
            });
        }
    });
}

#[test]
fn a_server_that_drops_a_client_in_haste_promises_nothing_about_its_queue() {
    each_delivery("", |rig| {
        let _server = rig.serve();
        let mut forger = Forger::join(rig, Direction::Request);
        forger.claim(WHOLE, &misshapen(100));
        eventually("it is dropped", || forger.is_dropped());
        // The relay closes in good order, having forwarded that one call.
        let taken = if rig.delivery == memlane::Delivery::Shared {
            u64::MAX
        } else {
            1
        };
        assert_eq!(forger.peer.header().taken(), taken);
    });
}

#[test]
fn a_client_that_floods_without_reading_is_dropped() {
    each_delivery("", |rig| {
        let (_server, bystander) = (rig.serve(), rig.connect());
        let mut forger = Forger::join(rig, Direction::Request);
        for call in (1..).take(16 * CALLS_IN_FLIGHT) {
            forger.send(&forger.message(call, &[], &manifest(&Value::None)));
        }
        eventually("it is dropped", || forger.is_dropped());
        assert_eq!(bystander.call("echo", "fine").unwrap().text(), Some("fine"));
    });
}
