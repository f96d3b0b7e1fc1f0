//! How a request is to be handled: its place in a chain of calls, and whether it is still arriving.
//!
//! The earlier calls whose results a request takes are listed in a trailer, so that a client can fill
//! it in last, when it knows the channel, and a server can schedule without reading the manifest.

use crate::Violation;
use crate::limits::WINDOW;

const KEEP: u8 = 0x10;
const ARGUMENTS: u8 = 0x20;
const IN_ORDER: u8 = 0x40;
const STREAMED: u8 = 0x80;
const ALL: u8 = KEEP | ARGUMENTS | IN_ORDER | STREAMED;
const NUMBER_BYTES: usize = size_of::<u64>();

/// What a request asks of its server beyond an answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Handling {
    /// Keep the result in the window, for later calls to name, until `Forget`.
    pub keep: bool,
    /// Start only once every earlier call on the channel has ended.
    pub in_order: bool,
    /// The payload is still being copied, and the last extent is its [progress mark](crate::stream).
    pub streamed: bool,
}

impl Handling {
    /// Writes this into an encoded request with its `arguments`, in place of what it said before.
    #[inline]
    pub fn write(self, frame: &mut Vec<u8>, arguments: &[u64]) {
        assert!(arguments.len() <= WINDOW);
        frame.truncate(frame.len() - trailer_len(frame));
        self.set_flags(frame);
        if !arguments.is_empty() {
            frame[1] |= ARGUMENTS;
            frame.reserve(arguments.len() * NUMBER_BYTES + 1);
            frame.extend(arguments.iter().flat_map(|call| call.to_le_bytes()));
            frame.push(arguments.len().to_le_bytes()[0]);
        }
    }

    /// As [`write`](Self::write), for a request that has no trailer and gets none.
    #[inline]
    pub(crate) fn set_flags(self, frame: &mut [u8]) {
        let flag = |set: bool, flag| if set { flag } else { 0 };
        frame[1] = frame[1] & !ALL
            | flag(self.keep, KEEP)
            | flag(self.in_order, IN_ORDER)
            | flag(self.streamed, STREAMED);
    }

    /// What a checked request or reply says.
    #[inline]
    pub fn of(frame: &[u8]) -> Self {
        Self {
            keep: frame[1] & KEEP != 0,
            in_order: frame[1] & IN_ORDER != 0,
            streamed: frame[1] & STREAMED != 0,
        }
    }
}

/// Whether a message asks for nothing but an answer.
#[inline]
pub fn is_plain(frame: &[u8]) -> bool {
    frame[1] & ALL == 0
}

/// The calls whose results a checked request takes: one for each argument in its manifest, in order.
#[inline]
pub fn arguments(frame: &[u8]) -> impl ExactSizeIterator<Item = u64> + use<'_> {
    let (numbers, _count) = frame[frame.len() - trailer_len(frame)..].as_chunks::<NUMBER_BYTES>();
    numbers.iter().copied().map(u64::from_le_bytes)
}

/// How many bytes at the end of a message claim to be its trailer.
#[inline]
pub(crate) fn trailer_len(frame: &[u8]) -> usize {
    match frame {
        [_, flags, .., count] if flags & ARGUMENTS != 0 => usize::from(*count) * NUMBER_BYTES + 1,
        _ => 0,
    }
}

/// Checks the handling of a message that is not plain. Its trailer's place is the caller's to check.
#[inline]
pub(crate) fn check(frame: &[u8], is_request: bool) -> Result<(), Violation> {
    if !is_request {
        return Err(Violation::new("a reply has the flags of a request"));
    }
    if trailer_len(frame) > WINDOW * NUMBER_BYTES + 1 {
        return Err(Violation::new("a request takes too many earlier results"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::{Direction, Envelope, Frame};

    fn message(direction: Direction) -> Vec<u8> {
        let envelope = Envelope {
            direction,
            deadline: 0,
            operation: "add",
            metadata: &[],
            manifest: Some(&[0]),
            extents: &[],
            inline_len: 5,
        };
        envelope.encode()
    }

    const KEPT: Handling = Handling {
        keep: true,
        in_order: false,
        streamed: false,
    };

    #[test]
    fn a_trailer_is_not_inline_data_and_can_be_replaced() {
        let mut frame = message(Direction::Request);
        for named in [&[7, u64::MAX, 7][..], &[9], &[]] {
            KEPT.write(&mut frame, named);
            let Ok(Frame::Message(layout)) = Frame::parse(&frame) else {
                panic!("the frame is a request");
            };
            assert_eq!(layout.inline(&frame), [0; 5]);
            assert_eq!(arguments(&frame).collect::<Vec<_>>(), named);
            assert_eq!(Handling::of(&frame), KEPT);
        }
        Handling::default().write(&mut frame, &[]);
        assert_eq!(frame, message(Direction::Request));
    }

    #[test]
    fn a_trailer_that_overlaps_its_frame_and_a_reply_with_handling_are_refused() {
        let mut request = message(Direction::Request);
        KEPT.write(&mut request, &[1]);
        for count in 2..=u8::MAX {
            *request.last_mut().unwrap() = count;
            assert!(Frame::parse(&request).is_err(), "{count}");
        }
        let mut reply = message(Direction::Reply);
        KEPT.write(&mut reply, &[]);
        assert!(Frame::parse(&reply).is_err());
    }
}
