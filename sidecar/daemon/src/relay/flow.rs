//! One direction of an isolated channel: from a received message to its snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;

use memlane::transport::{Arena, Block, Loan, Lobby, Outbound, Packed, Parcel, stalled};
use memlane::{Deadline, Error};
use memlane_engine::{Engine, Op, Report};

use super::Sender;

/// Parts of a snapshot start on cache lines, which keeps the alignment that the sender gave them.
const ALIGN: usize = 64;
/// Handing a copy to a worker takes longer than making one of this size.
const COPY_AT_ONCE: usize = 128 << 10;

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
    /// Messages that wait for a block.
    pub(super) lobby: Lobby<Parcel>,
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

    pub(super) fn accept(&mut self, source: Parcel) {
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
            let len = extents(&source)
                .last()
                .map_or(0, |(offset, part)| offset + part.len());
            self.lobby
                .push(source.call(), len, source.deadline(), source);
        }
    }

    /// Starts a copy for each message that can have a block. `client` is told of replies that stall.
    pub(super) fn advance(
        &mut self,
        engine: &Engine,
        client: Option<&Outbound>,
        read_next: bool,
        copied: impl Fn() -> Copied,
    ) {
        while let Some((source, room)) = self.lobby.next(&self.arena, client) {
            let block = match room {
                Ok(block) => block,
                Err(error) => {
                    self.finished.insert(source.call(), Err(error));
                    continue;
                }
            };
            let (snapshot, ops) = plan(source, block);
            let bytes = snapshot.copy.bytes;
            let settings = (self.sender.schedule.at(Deadline::now()).settings)
                .overridden(snapshot.copy.journey.overrides);
            let mut options = settings.copy_options(engine, bytes, read_next);
            options.tenant = self.sender.tenant;
            self.copying += 1;
            if bytes <= COPY_AT_ONCE && !engine.offloads(bytes, &options) {
                // SAFETY: the snapshot keeps the source's segments mapped, and owns the block.
                let report = unsafe { engine.run(&ops, &options) };
                self.copied(snapshot, report.map_err(stalled));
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

fn plan(source: Parcel, block: Block) -> (Snapshot, Vec<Op>) {
    let (ops, placed): (Vec<_>, Vec<_>) = extents(&source)
        .map(|(offset, part)| {
            let copy = Op::Copy {
                dst: block.start().wrapping_add(offset),
                src: part.cast(),
                len: part.len(),
            };
            (copy, block.extent(offset, part.len()))
        })
        .unzip();
    let loan = Loan {
        blocks: vec![Arc::new(block)],
        in_flight: None,
    };
    let copy = Packed {
        frame: source.reframe(&placed),
        loan,
        journey: source.journey(),
        bytes: source.bytes(),
        ..Packed::default()
    };
    (Snapshot { source, copy }, ops)
}
