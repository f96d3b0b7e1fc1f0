//! One direction of an isolated channel: from a received message to its snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;

use memlane::transport::{
    Arena, Block, Loan, Lobby, MARK_ROOM, Outbound, Packed, Parcel, STREAM_FROM, Stream, stalled,
};
use memlane::{Deadline, Error};
use memlane_engine::{Engine, Op, Options, Report};
use memlane_wire::handling::Handling;
use memlane_wire::limits::EXTENTS;

use super::Sender;

/// Parts of a snapshot start on cache lines, which keeps the alignment that the sender gave them.
const ALIGN: usize = 64;
/// Handing a copy to a worker takes longer than making one of this size.
const COPY_AT_ONCE: usize = 128 << 10;
/// A flow makes way for the others after copying this much itself, or starting this many copies.
const BYTES_PER_TURN: usize = 256 << 10;
const COPIES_PER_TURN: usize = 32;

/// A message, and its copy in the relay's memory.
pub(super) struct Snapshot {
    pub(super) source: Parcel,
    pub(super) copy: Packed,
}

/// Takes a snapshot whose copy has ended, on an engine thread.
pub(super) type Copied = Box<dyn FnOnce(Snapshot, Result<Report, Error>) + Send>;

pub(super) struct Flow {
    pub(super) sender: Sender,
    pub(super) arena: Arc<Arena>,
    /// Messages that wait for a block, and whether each is to be streamed.
    pub(super) lobby: Lobby<(Parcel, bool)>,
    /// How many the engine has.
    copying: usize,
    /// By call number: the snapshot, or why there will be none.
    pub(super) finished: BTreeMap<u64, Result<Snapshot, Error>>,
}

impl Flow {
    pub(super) fn new(sender: Sender, arena: Arc<Arena>) -> Self {
        Self {
            sender,
            arena,
            lobby: Lobby::default(),
            copying: 0,
            finished: BTreeMap::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lobby.is_empty() && self.copying == 0 && self.finished.is_empty()
    }

    /// Takes a message for `receiver`.
    pub(super) fn accept(&mut self, source: Parcel, receiver: Option<&Outbound>) {
        if source.parts() == 1 {
            let copy = Packed {
                frame: source.reframe(&[]),
                loan: Loan::default(),
                journey: source.journey(),
                bytes: source.bytes(),
                ..Packed::default()
            };
            self.finished
                .insert(source.call(), Ok(Snapshot { source, copy }));
        } else {
            let streams = source.bytes() >= STREAM_FROM
                && source.can_stream()
                && source.parts() <= EXTENTS
                && receiver
                    .is_some_and(|receiver| receiver.is_streamed(source.operation().as_bytes()));
            let len = span(&source) + if streams { MARK_ROOM } else { 0 };
            self.lobby
                .push(source.call(), len, source.deadline(), (source, streams));
        }
    }

    /// Starts a copy for each message that can have a block. `client` is told of replies that stall.
    /// True if it stopped at the end of its turn, and wants another.
    pub(super) fn advance(
        &mut self,
        engine: &Engine,
        client: Option<&Outbound>,
        read_next: bool,
        copied: impl Fn() -> Copied,
    ) -> bool {
        let (mut copies, mut copied_here) = (0, 0);
        while copies < COPIES_PER_TURN && copied_here < BYTES_PER_TURN {
            let Some(((source, streams), room)) = self.lobby.next(&self.arena, client) else {
                return false;
            };
            copies += 1;
            let block = match room {
                Ok(block) => block,
                Err(error) => {
                    self.finished.insert(source.call(), Err(error));
                    continue;
                }
            };
            let (snapshot, ops) = plan(source, block, streams);
            let bytes = snapshot.copy.bytes;
            let settings = (self.sender.schedule.at(Deadline::now()).settings)
                .overridden(snapshot.copy.journey.overrides);
            let mut options = settings.copy_options(engine, bytes, read_next);
            options.tenant = self.sender.tenant;
            self.copying += 1;
            if streams {
                stream(snapshot, &ops, engine, options, copied());
            } else if bytes <= COPY_AT_ONCE && !engine.offloads(bytes, &options) {
                // SAFETY: the snapshot keeps the source's segments mapped, and owns the block.
                let report = unsafe { engine.run(&ops, &options) };
                self.copied(snapshot, report.map_err(stalled));
                copied_here += bytes;
            } else {
                let copied = copied();
                // SAFETY: as above, and the callback owns the snapshot until the engine is done.
                unsafe {
                    engine.submit(
                        ops,
                        &options,
                        Box::new(|report| finish(snapshot, report.map_err(stalled), copied)),
                    )
                };
            }
        }
        !self.lobby.is_empty()
    }

    pub(super) fn copied(&mut self, mut snapshot: Snapshot, report: Result<Report, Error>) {
        self.copying -= 1;
        let (call, outcome) = (
            snapshot.source.call(),
            snapshot.copy.copied(report.as_ref()),
        );
        self.finished.insert(call, outcome.map(|()| snapshot));
    }
}

/// Quarantines the block of a stalled copy here, where the channel need not exist any more.
fn finish(mut snapshot: Snapshot, report: Result<Report, Error>, copied: Copied) {
    if let Err(error) = &report {
        let _ = snapshot.copy.copied(Err(error));
    }
    copied(snapshot, report);
}

/// Copies in steps, and gives the snapshot up after the first, for the replica to follow the rest.
fn stream(snapshot: Snapshot, ops: &[Op], engine: &Engine, options: Options, copied: Copied) {
    let source = snapshot.source.clone();
    let position = |end: usize| {
        let before =
            |(offset, part): (usize, *const [u8])| end.saturating_sub(offset).min(part.len());
        extents(&source).map(before).sum()
    };
    let block = Arc::clone(&snapshot.copy.loan.blocks[0]);
    let stream = Stream::new(block, span(&source), ops, position, engine, options);
    let started = Box::new(|report| finish(snapshot, report, copied));
    // SAFETY: the last callback keeps the source's segments mapped.
    unsafe { stream.submit(engine, Some(started), Box::new(|_| drop(source))) };
}

/// How many bytes the snapshot of `source` spans.
fn span(source: &Parcel) -> usize {
    extents(source)
        .last()
        .map_or(0, |(offset, part)| offset + part.len())
}

/// Each extent of `source`, with its offset in a snapshot.
fn extents(source: &Parcel) -> impl Iterator<Item = (usize, *const [u8])> {
    (1..source.parts())
        .filter_map(|index| source.part(index))
        .scan(0usize, |end, part| {
            let offset = end.next_multiple_of(ALIGN);
            *end = offset + part.len();
            Some((offset, part))
        })
}

fn plan(source: Parcel, block: Block, streamed: bool) -> (Snapshot, Vec<Op>) {
    let (ops, mut placed): (Vec<_>, Vec<_>) = extents(&source)
        .map(|(offset, part)| {
            let copy = Op::Copy {
                dst: block.start().wrapping_add(offset),
                src: part.cast(),
                len: part.len(),
            };
            (copy, block.extent(offset, part.len()))
        })
        .unzip();
    placed.extend(streamed.then(|| Stream::mark_extent(&block, span(&source))));
    let mut frame = source.reframe(&placed);
    if streamed {
        let arguments: Vec<_> = source.arguments().collect();
        Handling {
            streamed,
            ..source.handling()
        }
        .write(&mut frame, &arguments);
    }
    let loan = Loan {
        blocks: vec![Arc::new(block)],
        in_flight: None,
    };
    let copy = Packed {
        frame,
        loan,
        journey: source.journey(),
        bytes: source.bytes(),
        ..Packed::default()
    };
    (Snapshot { source, copy }, ops)
}
