//! An accepted frame is within the protocol's limits, and means the same once it is encoded again.

use memlane_wire::frame::{self, Envelope, Extent, Frame, Layout};
use memlane_wire::handling::{self, Handling};
use memlane_wire::limits::FAILURE_BYTES;

pub fn frame(bytes: &[u8]) -> bool {
    let Ok(parsed) = Frame::parse(bytes) else {
        return false;
    };
    let again = match &parsed {
        Frame::Signal(signal, number) => signal.encode(*number).to_vec(),
        Frame::Failure(call, fault) => {
            let again = frame::encode_failure(*call, fault);
            if fault.message.len() > FAILURE_BYTES {
                let Ok(Frame::Failure(_, shortened)) = Frame::parse(&again) else {
                    panic!("a shortened failure does not parse");
                };
                assert!(shortened.message.len() <= FAILURE_BYTES);
                return true;
            }
            again
        }
        Frame::Message(layout) => return message(bytes, layout),
    };
    assert_eq!(Frame::parse(&again), Ok(parsed));
    true
}

/// Encoding asserts each limit, and is what the relay and the bridge do with a peer's frame.
fn message(bytes: &[u8], layout: &Layout) -> bool {
    let pairs = frame::decode_metadata(layout.metadata(bytes)).map(Result::unwrap);
    let metadata = frame::encode_metadata(pairs).unwrap();
    assert_eq!(metadata, layout.metadata(bytes));
    assert_eq!(layout.operation(bytes).as_bytes(), frame::operation(bytes));

    let extents: Vec<Extent> = layout.extents(bytes).collect();
    for extent in &extents {
        const SEGMENT: usize = 2 << 20;
        let fits = u128::from(extent.offset) + u128::from(extent.len) <= SEGMENT as u128;
        let len = extent.within(SEGMENT).ok().map(|range| range.len() as u64);
        assert_eq!(len, fits.then_some(extent.len));
    }
    assert!(layout.manifest(bytes).is_some() || !extents.is_empty());

    let inline = layout.inline(bytes);
    let envelope = Envelope {
        direction: layout.direction,
        deadline: layout.deadline,
        operation: layout.operation(bytes),
        metadata: &metadata,
        manifest: layout.manifest(bytes),
        extents: &extents,
        inline_len: inline.len(),
    };
    let mut again = envelope.encode();
    let start = again.len() - inline.len();
    again[start..].copy_from_slice(inline);
    frame::set_number(&mut again, layout.call);
    frame::set_journey(&mut again, layout.journey);
    Handling::of(bytes).write(&mut again, &Vec::from_iter(handling::arguments(bytes)));
    assert!(again.len() <= bytes.len());

    let Ok(Frame::Message(second)) = Frame::parse(&again) else {
        panic!("an accepted message does not parse once it is encoded again");
    };
    assert_eq!(meaning(&again, &second), meaning(bytes, layout));
    true
}

fn meaning<'a>(bytes: &'a [u8], layout: &Layout) -> impl PartialEq + std::fmt::Debug + use<'a> {
    (
        (layout.direction, layout.call, layout.deadline),
        (layout.journey, Handling::of(bytes)),
        (layout.operation(bytes), layout.metadata(bytes)),
        (layout.manifest(bytes), layout.inline(bytes)),
        Vec::from_iter(layout.extents(bytes)),
        Vec::from_iter(handling::arguments(bytes)),
    )
}
