//! The golden vectors in `vectors/`: this release writes and reads what every other one does.

use memlane_wire::control::{ToProcess, ToSidecar};
use memlane_wire::frame::{self, Direction, Envelope, Extent, Frame, Journey, Signal, Stamp};
use memlane_wire::handling::{self, Handling};
use memlane_wire::lane::{Lane, SEGMENT_BYTES};
use memlane_wire::manifest::{self, Slot};
use memlane_wire::ring::{Consumer, Memory, Producer};
use memlane_wire::segment::{self, Pages};
use memlane_wire::tally::{Family, Label, Page, Series};
use memlane_wire::value::{Array, ArrayKind, ArrowKind, Value};
use memlane_wire::{Code, Fault, Violation};
use serde_json::Value as Json;

/// The vectors whose names start with `prefix`, of which there is at least one.
fn vectors(prefix: &str) -> Vec<(&'static str, Vec<u8>)> {
    let mut all: Vec<(&str, Vec<u8>)> = Vec::new();
    let lines = include_str!("../vectors/v1.txt").lines();
    for word in lines.flat_map(|line| line.split('#').next().unwrap().split_whitespace()) {
        match word.strip_prefix('[') {
            Some(name) => all.push((name.trim_end_matches(']'), Vec::new())),
            None => (all.last_mut().unwrap().1).push(u8::from_str_radix(word, 16).unwrap()),
        }
    }
    all.retain(|(name, _)| name.starts_with(prefix));
    assert!(!all.is_empty(), "no vector is named {prefix}");
    all
}

fn vector(name: &str) -> Vec<u8> {
    vectors(name).remove(0).1
}

/// A request or a reply, field by field.
#[derive(Debug, Default, PartialEq)]
struct Message<'a> {
    direction: Direction,
    call: u64,
    deadline: u64,
    journey: Journey,
    stamp: Stamp,
    handling: Handling,
    operation: &'a str,
    metadata: Vec<(&'a str, &'a str)>,
    manifest: Option<&'a [u8]>,
    extents: Vec<Extent>,
    inline: &'a [u8],
    arguments: Vec<u64>,
}

impl<'a> Message<'a> {
    fn write(&self) -> Vec<u8> {
        let envelope = Envelope {
            direction: self.direction,
            deadline: self.deadline,
            operation: self.operation,
            metadata: &frame::encode_metadata(self.metadata.iter().copied()).unwrap(),
            manifest: self.manifest,
            extents: &self.extents,
            inline_len: self.inline.len(),
        };
        let mut bytes = envelope.encode();
        bytes.truncate(bytes.len() - self.inline.len());
        bytes.extend(self.inline);
        frame::set_number(&mut bytes, self.call);
        frame::set_journey(&mut bytes, self.journey);
        frame::set_stamp(&mut bytes, self.stamp);
        self.handling.write(&mut bytes, &self.arguments);
        bytes
    }

    fn read(bytes: &'a [u8]) -> Self {
        let Ok(Frame::Message(layout)) = Frame::parse(bytes) else {
            panic!("{bytes:02x?} is not a message");
        };
        let metadata = frame::decode_metadata(layout.metadata(bytes));
        Self {
            direction: layout.direction,
            call: layout.call,
            deadline: layout.deadline,
            journey: layout.journey,
            stamp: frame::stamp(bytes),
            handling: Handling::of(bytes),
            operation: layout.operation(bytes),
            metadata: metadata.map(Result::unwrap).collect(),
            manifest: layout.manifest(bytes),
            extents: layout.extents(bytes).collect(),
            inline: layout.inline(bytes),
            arguments: handling::arguments(bytes).collect(),
        }
    }
}

#[track_caller]
fn check_message(name: &str, fill: impl FnOnce(&mut Message<'static>)) {
    let (mut message, golden) = (Message::default(), vector(name));
    if name.starts_with("reply") {
        message.direction = Direction::Reply;
    }
    fill(&mut message);
    assert_eq!(message.write(), golden, "{name}");
    assert_eq!(Message::read(&golden), message, "{name}");
}

fn extent(segment: u64, offset: u64, len: u64) -> Extent {
    Extent {
        segment,
        offset,
        len,
    }
}

#[test]
fn requests_and_replies() {
    for (name, operation) in [("request/inline", "echo"), ("reply/inline", "")] {
        check_message(name, |m| {
            (m.call, m.operation) = (1, operation);
            (m.manifest, m.inline) = (Some(&[8, 0, 0, 2][..]), b"hi");
        });
    }
    check_message("request/array", |m| {
        (m.call, m.operation, m.deadline) = (2, "infer", 1_000_000_000);
        (m.journey.engine, m.journey.copies, m.journey.fallback) = (1, 1, 1);
        (m.journey.injected, m.journey.overrides) = (true, 0b1011);
        (m.stamp, m.metadata) = (Stamp::new(4096, 64), vec![("k", "v")]);
        m.manifest = Some(b"\x09\0\0\x03<f4\x04\x02\x02\x80\x04\x01\0\x80\x20");
        m.extents = vec![extent(3, 65536, 4096)];
    });
    check_message("request/chained", |m| {
        (m.call, m.operation) = (3, "sum");
        (m.handling.keep, m.handling.in_order) = (true, true);
        (m.manifest, m.arguments) = (Some(&[11, 2, 14, 14][..]), vec![1, 2]);
    });
    check_message("request/streamed", |m| {
        (m.call, m.operation, m.handling.streamed) = (4, "sum", true);
        m.manifest = Some(&[8, 1, 0, 0x80, 0x80, 0x80, 1]);
        m.extents = vec![extent(3, 0, 2 << 20), extent(4, 64, 4)];
    });
    check_message("reply/manifest-in-extent", |m| {
        (m.call, m.extents) = (2, vec![extent(9, 0, 4096)]);
    });
}

#[test]
fn signals() {
    for (name, golden) in vectors("signal/") {
        let Ok(Frame::Signal(signal, 258)) = Frame::parse(&golden) else {
            panic!("{name} is not read");
        };
        assert_eq!(format!("signal/{signal:?}").to_lowercase(), name);
        assert_eq!(signal.encode(258)[..], golden);
    }
}

#[test]
fn failures_by_number_and_by_name() {
    let names = "unavailable peerLost deadlineExceeded quotaExceeded permissionDenied \
                 invalidPayload unknownOperation handlerError versionMismatch cancelled";
    let mut golden = vector("failure");
    for (number, name) in (1..).zip(names.split_whitespace()) {
        let fault = Fault::new(serde_json::from_value(name.into()).unwrap(), "né");
        golden[1] = number;
        assert_eq!(frame::encode_failure(5, &fault), golden);
        assert_eq!(Frame::parse(&golden), Ok(Frame::Failure(5, fault)));
    }
    golden[1] = u8::MAX;
    let unknown = Frame::Failure(5, Fault::new(Code::Unavailable, "né"));
    assert_eq!(Frame::parse(&golden), Ok(unknown));
}

fn read_manifest(bytes: &[u8]) -> Result<Value<Slot>, Violation> {
    manifest::decode(bytes, |part| (part < 2).then_some(4096), 8192, |slot| slot)
}

#[test]
fn manifests() {
    let slot = |part, offset, len| Slot { part, offset, len };
    let array = |kind, dtype: &str, item_size, shape: &[usize], data| {
        Value::Array(Box::new(Array {
            kind,
            dtype: dtype.into(),
            item_size,
            shape: shape.into(),
            fortran_order: kind == ArrayKind::Torch,
            data,
        }))
    };
    let scalars = vec![
        Value::None,
        Value::Bool(false),
        Value::Bool(true),
        Value::Int(-2),
        Value::BigInt(vec![0, 0, 0, 0, 0, 0, 0, 0, 1]),
        Value::Float(1.5),
        Value::Complex(1.0, -2.0),
        Value::Str("é".into()),
    ];
    let list = Value::List(vec![Value::Bytes(slot(1, 64, 300))]);
    let arrays = vec![
        array(ArrayKind::Torch, "bfloat16", 2, &[2, 3], slot(1, 0, 12)),
        array(ArrayKind::Scalar, "<i8", 8, &[], slot(0, 16, 8)),
    ];
    let arrow = vec![
        Value::Arrow(ArrowKind::Table, slot(1, 0, 128)),
        Value::Arrow(ArrowKind::RecordBatch, slot(1, 128, 64)),
    ];
    for (name, value) in [
        ("scalars", Value::Tuple(scalars)),
        ("dict", Value::Dict(vec![(Value::Str("k".into()), list)])),
        ("arrays", Value::List(arrays)),
        ("arrow", Value::List(arrow)),
    ] {
        let (golden, mut written) = (vector(&format!("manifest/{name}")), Vec::new());
        manifest::encode(&value, &mut written, |slot| *slot).unwrap();
        assert_eq!(written, golden, "{name}");
        assert_eq!(read_manifest(&golden), Ok(value), "{name}");
    }
}

#[test]
fn what_must_be_refused() {
    for (name, bytes) in vectors("bad-frame/") {
        assert!(Frame::parse(&bytes).is_err(), "{name}");
    }
    for (name, bytes) in vectors("bad-manifest/") {
        assert!(read_manifest(&bytes).is_err(), "{name}");
    }
}

fn bytes_at(file: impl std::os::fd::AsFd, offset: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    assert_eq!(rustix::io::pread(file, &mut bytes, offset), Ok(len));
    bytes
}

#[test]
fn a_rings_segment() {
    let [own, peer] = [(); 2].map(|()| {
        let len = SEGMENT_BYTES.next_multiple_of(rustix::param::page_size());
        let file = segment::create("ring", len, Pages::Ordinary).unwrap();
        Lane::map_as_writer(file.into()).unwrap()
    });
    let mut producer = Producer::new(own.clone(), peer.clone());
    assert_eq!(producer.push([&Signal::Cancel.encode(258)]), Ok(true));
    producer.show();
    Consumer::new(own.clone(), peer).arm();
    own.header().set_taken(7);
    own.header().set_load(3);
    own.header().disavow_taken();
    own.offer_streaming(&["sum".into()]);

    let words = (0..7).flat_map(|word| bytes_at(own.segment(), word * 128, 8));
    assert_eq!(Vec::from_iter(words), vector("ring/words"));
    assert_eq!(bytes_at(own.segment(), 4096, 20), vector("ring/record"));
}

#[test]
fn a_page_of_counts() {
    let (page, golden) = (Page::create().unwrap(), vector("tally"));
    let series = Series::new(Family::Errors).with(Label::Role, "client");
    page.add(page.append(&series).unwrap(), 0, 5);
    assert_eq!(bytes_at(&page, 0, golden.len()), golden);
}

/// Whether `written` says all that `golden` does. A later release may add keys.
fn covers(written: &Json, golden: &Json) -> bool {
    match golden {
        Json::Object(entries) => (entries.iter()).all(|(key, value)| covers(&written[key], value)),
        _ => written == golden,
    }
}

fn check_set_up<M: serde::Serialize + serde::de::DeserializeOwned>(lines: &str) {
    for line in lines.lines() {
        let golden: Json = serde_json::from_str(line).unwrap();
        let mut later = golden.clone();
        later["fromALaterRelease"] = true.into();
        let message: M = serde_json::from_value(later).expect(line);
        let written = serde_json::to_value(message).unwrap();
        assert!(covers(&written, &golden), "{line} became {written}");
    }
    assert!(serde_json::from_str::<M>(r#"{"type":"fromALaterRelease"}"#).is_ok());
}

#[test]
fn set_up_messages() {
    check_set_up::<ToSidecar>(include_str!("../vectors/v1-to-sidecar.jsonl"));
    check_set_up::<ToProcess>(include_str!("../vectors/v1-to-process.jsonl"));
}
