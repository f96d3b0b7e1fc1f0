//! Records come out of a ring as they went in. Once its memory has been scribbled on, an end may
//! refuse it or read nonsense, but stays within the ring and within a batch.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memlane_wire::Violation;
use memlane_wire::ring::{Consumer, Header, Memory, Producer};

/// Small, so that a short input wraps it many times.
const CAPACITY: usize = 1024;
/// Where `docs/protocol.md` puts the indices.
const TAIL: usize = 0;
const HEAD: usize = 128;

struct Ring {
    header: Header,
    records: RefCell<[u8; CAPACITY]>,
}

impl Ring {
    fn new() -> Self {
        Self {
            header: Header::default(),
            records: RefCell::new([0; CAPACITY]),
        }
    }

    fn index(&self, offset: usize) -> &AtomicU64 {
        assert!(offset == TAIL || offset == HEAD);
        // SAFETY: the header is `repr(C)`, and has an `AtomicU64` at both of those offsets.
        unsafe { &*(&raw const self.header).byte_add(offset).cast() }
    }
}

impl Memory for &Ring {
    const CAPACITY: usize = CAPACITY;

    fn header(&self) -> &Header {
        &self.header
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.records.borrow_mut()[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn read(&self, offset: usize, into: &mut [u8]) {
        into.copy_from_slice(&self.records.borrow()[offset..][..into.len()]);
    }
}

/// Each three bytes of `steps` are an action and its two arguments.
pub fn exchange(steps: &[u8]) -> bool {
    let mut is_honest = true;
    let outcome = play(steps, &mut is_honest);
    assert!(outcome.is_ok() || !is_honest, "{outcome:?}");
    outcome.is_ok_and(|received| received > 0)
}

fn play(steps: &[u8], is_honest: &mut bool) -> Result<usize, Violation> {
    let (writer, reader) = (&Ring::new(), &Ring::new());
    let (mut producer, mut consumer) =
        (Producer::new(writer, reader), Consumer::new(reader, writer));
    let (mut sent, mut record, mut received) = (VecDeque::new(), Vec::new(), 0);
    for &[action, first, second] in steps.as_chunks().0 {
        let number = u16::from_le_bytes([first, second]);
        match action % 8 {
            0..=2 => {
                let len = usize::from(first).min(<&Ring>::LONGEST);
                let bytes = Vec::from_iter((0..=255).cycle().skip(second.into()).take(len));
                if producer.push::<2>(bytes.split_at(len / 3).into())? {
                    sent.push_back(bytes);
                } else {
                    assert!(!*is_honest || !sent.is_empty(), "an empty ring is full");
                }
            }
            3 => {
                if *is_honest {
                    let _ = producer.publish();
                }
                consumer.begin()?;
                let mut batch = 0;
                while consumer.has_next() {
                    consumer.pop(&mut record)?;
                    assert!(!*is_honest || Some(&record) == sent.pop_front().as_ref());
                    batch += size_of::<u32>() + record.len();
                    assert!(record.len() <= <&Ring>::LONGEST && batch <= CAPACITY);
                    received += 1;
                }
                let _ = consumer.end();
                assert!(!*is_honest || sent.is_empty(), "a record was lost");
            }
            4 => _ = producer.publish(),
            scribble => {
                *is_honest = false;
                let shift = u64::from(number).rotate_left(u32::from(action / 8) * 2);
                match scribble {
                    5 => _ = writer.index(TAIL).fetch_xor(shift, Relaxed),
                    6 => _ = reader.index(HEAD).fetch_xor(shift, Relaxed),
                    _ => writer.records.borrow_mut()[usize::from(number) % CAPACITY] ^= action,
                }
            }
        }
    }
    Ok(received)
}
