//! Seeded property tests of the allocator, the payload codec, frames and the ring.
#![cfg(not(loom))]

use std::collections::VecDeque;
use std::ops::Range;

use memlane_wire::frame::{self, Direction, Envelope, Extent, Frame, Journey, Preface};
use memlane_wire::lane::{self, Lane};
use memlane_wire::limits::{FAILURE_BYTES, INLINE_BYTES, NESTING, VALUES};
use memlane_wire::manifest::{self, Slot};
use memlane_wire::ranges::FreeRanges;
use memlane_wire::ring::{Consumer, Memory, Producer};
use memlane_wire::segment::{self, Pages};
use memlane_wire::value::{Array, ArrayKind, ArrowKind, Value};
use memlane_wire::{Code, Fault, Violation};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

type Owned = Value<Vec<u8>>;

fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(0x6d65_6d6c),
        failure_persistence: None,
        ..ProptestConfig::with_cases(512)
    }
}

fn values() -> impl Strategy<Value = Owned> {
    let bytes = || vec(any::<u8>(), 0..200);
    let array = (vec(0..4usize, 0..4), any::<bool>(), any::<u8>()).prop_map(
        |(shape, fortran_order, fill)| {
            let data = vec![fill; shape.iter().product::<usize>() * 4];
            Value::Array(Box::new(Array {
                kind: ArrayKind::Torch,
                dtype: "<f4".into(),
                item_size: 4,
                shape,
                fortran_order,
                data,
            }))
        },
    );
    let leaf = prop_oneof![
        Just(Value::None),
        any::<bool>().prop_map(Value::Bool),
        any::<i64>().prop_map(Value::Int),
        bytes().prop_map(Value::BigInt),
        any::<f64>().prop_map(Value::Float),
        any::<(f64, f64)>().prop_map(|(real, imaginary)| Value::Complex(real, imaginary)),
        any::<String>().prop_map(Value::Str),
        bytes().prop_map(Value::Bytes),
        bytes().prop_map(|data| Value::Arrow(ArrowKind::RecordBatch, data)),
        array,
    ];
    leaf.prop_recursive(4, 48, 6, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..6).prop_map(Value::List),
            vec(inner.clone(), 0..6).prop_map(Value::Tuple),
            vec((inner.clone(), inner), 0..4).prop_map(Value::Dict),
        ]
    })
}

/// The manifest, and part 0 with every buffer in it.
fn encode(value: &Owned) -> Result<(Vec<u8>, Vec<u8>), String> {
    let (mut manifest, mut part) = (Vec::new(), Vec::new());
    manifest::encode(value, &mut manifest, |data| {
        part.extend(data);
        Slot {
            part: 0,
            offset: part.len() - data.len(),
            len: data.len(),
        }
    })?;
    Ok((manifest, part))
}

/// Panics if the decoder lets a slot out of bounds through.
fn decode(manifest: &[u8], part: &[u8]) -> Result<Owned, Violation> {
    let view = |slot: Slot| [part][slot.part][slot.offset..][..slot.len].to_vec();
    manifest::decode(
        manifest,
        |index| (index == 0).then_some(part.len()),
        part.len(),
        view,
    )
}

fn ring() -> Lane {
    let len = lane::SEGMENT_BYTES.next_multiple_of(rustix::param::page_size());
    Lane::map_as_writer(
        segment::create("ring", len, Pages::Ordinary)
            .unwrap()
            .into(),
    )
    .unwrap()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_allocator_gives_the_lowest_free_range_and_loses_none(steps in vec((1..40usize, any::<Option<Index>>()), 0..200)) {
        const SIZE: usize = 256;
        let (mut ranges, mut used) = (FreeRanges::new(SIZE), [false; SIZE]);
        let mut live: Vec<Range<usize>> = Vec::new();
        for (len, release) in steps {
            if let Some(index) = release.filter(|_| !live.is_empty()) {
                let range = live.swap_remove(index.index(live.len()));
                used[range.clone()].fill(false);
                ranges.release(range);
            } else {
                let lowest = used.windows(len).position(|window| !window.contains(&true)).map(|start| start..start + len);
                prop_assert_eq!(&ranges.allocate(len), &lowest);
                lowest.iter().for_each(|range| used[range.clone()].fill(true));
                live.extend(lowest);
            }
            prop_assert_eq!(ranges.is_unused(), live.is_empty());
        }
        live.into_iter().for_each(|range| ranges.release(range));
        prop_assert_eq!(ranges.allocate(SIZE), Some(0..SIZE));
    }

    #[test]
    fn a_payload_decodes_to_itself(value in values()) {
        let (manifest, part) = encode(&value).unwrap();
        prop_assert_eq!(decode(&manifest, &part).unwrap(), value);
    }

    #[test]
    fn a_truncated_manifest_is_refused(value in values(), cut in any::<Index>()) {
        let (manifest, part) = encode(&value).unwrap();
        prop_assert!(decode(&manifest[..cut.index(manifest.len())], &part).is_err());
    }

    #[test]
    fn a_damaged_manifest_is_refused_or_still_a_sound_payload(value in values(), damage in vec(any::<(Index, u8)>(), 1..4)) {
        let (mut manifest, part) = encode(&value).unwrap();
        for (at, byte) in damage {
            *at.get_mut(&mut manifest) = byte;
        }
        if let Ok(decoded) = decode(&manifest, &part) {
            prop_assert!(encode(&decoded).unwrap().1.len() <= part.len());
        }
    }

    #[test]
    fn a_frame_parses_to_what_was_encoded(
        operation in "\\PC{0,60}",
        pairs in vec(any::<(String, String)>(), 0..4),
        manifest in vec(any::<u8>(), 0..300),
        extents in vec(any::<(u64, u64, u64)>(), 0..5),
        inline_len in 0..=INLINE_BYTES,
        (call, deadline, engine, injected) in any::<(u64, u64, u8, bool)>(),
    ) {
        let pairs: Vec<_> = pairs.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        let metadata = frame::encode_metadata(pairs.iter().copied()).unwrap();
        let extents: Vec<_> = extents.into_iter().map(|(segment, offset, len)| Extent { segment, offset, len }).collect();
        let journey = Journey { engine, copies: 2, fallback: 3, injected, overrides: 9 };
        let mut bytes = Envelope { direction: Direction::Request, deadline, operation: &operation, metadata: &metadata, manifest: Some(&manifest), extents: &extents, inline_len }.encode();
        frame::set_number(&mut bytes, call);
        frame::set_journey(&mut bytes, journey);

        let Frame::Message(layout) = Frame::parse(&bytes).unwrap() else { panic!("not a message") };
        prop_assert_eq!((layout.call, layout.deadline, layout.journey), (call, deadline, journey));
        prop_assert_eq!(layout.operation(&bytes), operation);
        prop_assert_eq!(frame::decode_metadata(layout.metadata(&bytes)).flatten().collect::<Vec<_>>(), pairs);
        prop_assert_eq!(layout.manifest(&bytes), Some(manifest.as_slice()));
        prop_assert_eq!(layout.extents(&bytes).collect::<Vec<_>>(), extents);
        prop_assert_eq!(layout.inline(&bytes).len(), inline_len);
    }

    #[test]
    fn the_short_cut_for_a_few_bytes_agrees_with_the_general_codec(operation in "[a-z]{0,40}", data in vec(any::<u8>(), 0..=INLINE_BYTES), deadline in any::<u64>()) {
        let (manifest, _) = encode(&Value::Bytes(data.clone())).unwrap();
        prop_assert_eq!(manifest::inline_bytes_len(&manifest), Some(data.len()));
        let journey = Journey { engine: 1, copies: 1, fallback: 0, injected: true, overrides: 0 };
        let mut general = Envelope { direction: Direction::Reply, deadline, operation: &operation, metadata: &[], manifest: Some(&manifest), extents: &[], inline_len: data.len() }.encode();
        frame::set_journey(&mut general, journey);
        match Preface::new(Direction::Reply, deadline, journey, &operation, data.len()) {
            Some(preface) => prop_assert_eq!(preface.bytes(), &general[..general.len() - data.len()]),
            None => prop_assert!(operation.len() > Preface::OPERATION_BYTES),
        }
    }

    #[test]
    fn the_sections_of_any_accepted_frame_lie_within_it(mut bytes in vec(0..4u8, 36..400)) {
        (bytes[0], bytes[25], bytes[27]) = (1, 0, 0);
        if let Ok(Frame::Message(layout)) = Frame::parse(&bytes) {
            let sections = layout.operation(&bytes).len() + layout.metadata(&bytes).len() + layout.manifest(&bytes).map_or(0, <[u8]>::len);
            prop_assert!(36 + sections + layout.extents(&bytes).len() * 24 + layout.inline(&bytes).len() <= bytes.len());
        }
    }

    #[test]
    fn records_come_out_in_order_however_the_ring_wraps(bursts in vec(vec(0..=Lane::LONGEST, 1..8), 1..8)) {
        let (writer, reader) = (ring(), ring());
        let (mut producer, mut consumer) = (Producer::new(writer.clone(), reader.clone()), Consumer::new(reader, writer));
        let noise: Vec<u8> = (0..251).cycle().take(2 * Lane::LONGEST).collect();
        for burst in bursts {
            let records = burst.into_iter().map(|len| &noise[len..2 * len]);
            let mut sent: VecDeque<_> = records.take_while(|record| producer.push::<2>(record.split_at(record.len() / 3).into()).unwrap()).collect();
            prop_assert!(!sent.is_empty() && !producer.publish() && consumer.begin().unwrap());
            let mut record = Vec::new();
            while consumer.has_next() {
                consumer.pop(&mut record).unwrap();
                prop_assert_eq!(Some(record.as_slice()), sent.pop_front());
            }
            prop_assert!(sent.is_empty() && !consumer.end());
        }
    }
}

#[test]
fn both_ends_draw_the_limits_in_the_same_place() {
    let nested = |depth| (0..depth).fold(Value::None, |inner, _| Value::List(vec![inner]));
    let long = |values| Value::List(vec![Value::None; values - 1]);
    for (largest, too_large, remedy) in [
        (nested(NESTING), nested(NESTING + 1), "flatten"),
        (long(VALUES), long(VALUES + 1), "arrays"),
    ] {
        let (manifest, _) = encode(&largest).unwrap();
        assert!(decode(&manifest, &[]).unwrap() == largest);
        assert!(encode(&too_large).unwrap_err().contains(remedy));
        let wrapped = [
            &encode(&Value::List(vec![Value::None])).unwrap().0[..2],
            &manifest,
        ]
        .concat();
        assert!(decode(&wrapped, &[]).is_err());
    }
}

#[test]
fn of_two_entries_with_one_key_the_later_counts() {
    let entry = |number| (Value::Str("key".into()), Value::Int(number));
    let dict: Owned = Value::Dict(vec![entry(1), entry(2)]);
    assert_eq!(dict.get("key"), Some(&Value::Int(2)));
}

#[test]
fn an_array_must_match_its_bytes() {
    let check = |dtype: &str, item_size, shape: &[usize], len| {
        Array {
            kind: ArrayKind::NumPy,
            dtype: dtype.into(),
            item_size,
            shape: shape.into(),
            fortran_order: false,
            data: (),
        }
        .check(len)
    };
    assert_eq!(check("<f4", 4, &[2, 3], 24), Ok(()));
    assert_eq!(check("<f4", 4, &[], 4), Ok(()));
    assert_eq!(check("<U2", 8, &[0, 5], 0), Ok(()));
    assert!(check("<f4", 4, &[2, 3], 20).is_err());
    assert!(check("<f8", 4, &[2, 3], 24).is_err());
    assert!(check("|O", 8, &[3], 24).is_err());
    assert!(check("|u1", 1, &[1 << 32, 1 << 32], 0).is_err());
    assert!(check("|u1", 1, &[0, 1 << 62, 4], 0).is_err());
}

#[test]
fn a_long_failure_keeps_both_ends_and_whole_characters() {
    let text = format!("first{}last", "é".repeat(FAILURE_BYTES));
    let Frame::Failure(7, fault) = Frame::parse(&frame::encode_failure(
        7,
        &Fault::new(Code::HandlerError, text),
    ))
    .unwrap() else {
        panic!("not a failure")
    };
    assert_eq!(fault.code, Code::HandlerError);
    assert!(
        fault.message.starts_with("first")
            && fault.message.ends_with("last")
            && fault.message.len() <= FAILURE_BYTES
    );
}
