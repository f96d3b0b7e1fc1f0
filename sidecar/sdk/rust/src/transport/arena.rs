//! The segments that one sender writes, and the blocks in them.
//!
//! An arena never blocks. When it is out of room it asks for a segment, and its owner waits on a
//! hub, which is woken by the answer or by a peer's release, whichever comes first.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use memlane_wire::control::{Handle, NoRoom, Shortage};
use memlane_wire::frame::Extent;
use memlane_wire::ranges::FreeRanges;

use super::{Held, Parcel, RETRY, TICK};
use crate::process::{Local, lock};
use crate::{Deadline, Error, ErrorKind};

/// An unused segment is given back after this long.
const IDLE: Duration = Duration::from_secs(10);
/// Segments double in size up to this, so that many small blocks need few of them.
const GROWTH_LIMIT: usize = 64 << 20;

/// Why there is no new segment.
#[derive(Clone, Debug)]
pub enum Refusal {
    /// The sidecar said no.
    NoRoom(NoRoom),
    /// The sidecar is away, or its segment could not be mapped.
    Unavailable(Error),
}

impl Refusal {
    /// The cause and the remedy.
    pub fn message(&self) -> &str {
        match self {
            Self::NoRoom(no_room) => &no_room.message,
            Self::Unavailable(error) => &error.message,
        }
    }

    /// Whether no amount of waiting can help.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::NoRoom(no_room) if no_room.shortage == Shortage::TooLarge)
    }

    /// The error for a payload of `len` bytes that this refusal stops, ending in `advice`.
    pub fn error(&self, len: usize, advice: &str) -> Error {
        match self {
            Self::NoRoom(no_room) => {
                let message = format!(
                    "no room for a payload of {len} bytes: {}{advice}",
                    no_room.message
                );
                Error::new(ErrorKind::QuotaExceeded, message)
            }
            Self::Unavailable(error) => error.clone(),
        }
    }
}

/// Takes a new segment, mapped for writing, or the reason for none.
pub type Grant = Box<dyn FnOnce(Result<Arc<Held>, Refusal>) + Send>;

/// Where an arena's segments come from.
pub trait Supplier: Send + Sync {
    /// Asks for `wanted` bytes and at least `needed`. Unless it fails at once, `grant` runs later,
    /// on a thread that holds no lock.
    fn request(&self, needed: usize, wanted: usize, grant: Grant) -> Result<(), Refusal>;
}

/// The result of one try at reserving a block.
pub enum Room {
    /// Here it is.
    Ready(Block),
    /// A segment is on its way.
    Growing,
    /// None is to be had now. Try again after a release, or after [`RETRY`].
    Refused(Refusal),
}

impl Room {
    /// The outcome for a sender of `len` bytes that will not wait for others; `None` while growing.
    pub(crate) fn settled(self, len: usize) -> Option<Result<Block, Error>> {
        match self {
            Self::Ready(block) => Some(Ok(block)),
            Self::Growing => None,
            Self::Refused(refusal) => Some(Err(refusal.error(len, ""))),
        }
    }
}

/// Blocks of very different sizes live in different segments, so that a small, long-lived one does
/// not split or pin the room for a large one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Small,
    Medium,
    Large,
}

impl Class {
    fn of(len: usize) -> Self {
        match len {
            len if len <= 128 << 10 => Self::Small,
            len if len <= 8 << 20 => Self::Medium,
            _ => Self::Large,
        }
    }

    fn round(self, len: usize) -> usize {
        let align = if self == Self::Small { 64 } else { 4096 };
        len.max(1)
            .checked_next_multiple_of(align)
            .unwrap_or(usize::MAX)
    }
}

struct Region {
    held: Arc<Held>,
    free: FreeRanges,
    class: Class,
    retired: bool,
    /// Whether a block was taken since the last [`Arena::give_back`].
    touched: bool,
    idle_since: Deadline,
    /// Until then the sender that asked for it may not have had its turn, so it survives a trim.
    fresh_until: Option<Deadline>,
}

struct Ask {
    needed: usize,
    /// `None` while the answer is on its way; then the refusal, and when it goes stale.
    refused: Option<(Refusal, Deadline)>,
}

#[derive(Default)]
struct Regions {
    /// Smallest first.
    regions: Vec<Region>,
    asks: Vec<Ask>,
    /// Blocks that the application builds payloads in, by address.
    buffers: BTreeMap<usize, Weak<Block>>,
    closed: bool,
}

/// One sender's memory.
pub struct Arena {
    state: Mutex<Regions>,
    has_buffers: AtomicBool,
    supplier: Box<dyn Supplier>,
    wake: Box<dyn Fn() + Send + Sync>,
}

impl Arena {
    /// An empty arena. `wake` runs, with no lock held, after each answer from `supplier`.
    pub fn new(
        supplier: impl Supplier + 'static,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            has_buffers: AtomicBool::new(false),
            supplier: Box::new(supplier),
            wake: Box::new(wake),
        })
    }

    /// Tries to take a block of `len` bytes, aligned to a cache line at least.
    pub fn reserve(self: &Arc<Self>, len: usize) -> Room {
        let class = Class::of(len);
        let needed = class.round(len);
        let mut state = lock(&self.state);
        if let Some(block) = self.carve(&mut state, needed, Some(class)) {
            return Room::Ready(block);
        }
        if state.closed {
            return Room::Refused(Refusal::Unavailable(Error::new(
                ErrorKind::Cancelled,
                "the channel has closed",
            )));
        }
        state.asks.retain(|ask| {
            ask.refused
                .as_ref()
                .is_none_or(|(_, stale)| !stale.has_passed())
        });
        let refusal = match state.asks.iter().find(|ask| ask.needed == needed) {
            Some(Ask { refused: None, .. }) => return Room::Growing,
            Some(Ask {
                refused: Some((refusal, _)),
                ..
            }) => refusal.clone(),
            None => match self.grow(&mut state, class, needed) {
                Ok(()) => return Room::Growing,
                Err(refusal) => refusal,
            },
        };
        // It ends the call that asked. The next one asks afresh, as the quota may have been raised.
        if refusal.is_final() {
            state.asks.retain(|ask| ask.needed != needed);
        }
        // Mixing classes is better than waiting.
        self.carve(&mut state, needed, None)
            .map_or(Room::Refused(refusal), Room::Ready)
    }

    fn carve(
        self: &Arc<Self>,
        state: &mut Regions,
        len: usize,
        class: Option<Class>,
    ) -> Option<Block> {
        let suits = |region: &&mut Region| {
            !region.retired && class.is_none_or(|class| class == region.class)
        };
        state.regions.iter_mut().filter(suits).find_map(|region| {
            let range = region.free.allocate(len)?;
            (region.touched, region.fresh_until) = (true, None);
            Some(Block {
                held: Arc::clone(&region.held),
                range,
                arena: Local::new(Arc::clone(self)),
                lender: None,
            })
        })
    }

    fn grow(
        self: &Arc<Self>,
        state: &mut Regions,
        class: Class,
        needed: usize,
    ) -> Result<(), Refusal> {
        let peers = state
            .regions
            .iter()
            .filter(|region| region.class == class && !region.retired);
        let wanted = peers
            .map(|region| region.held.segment().size())
            .sum::<usize>()
            .min(GROWTH_LIMIT)
            .max(needed);
        let (arena, asked) = (Arc::downgrade(self), Instant::now());
        let grant = move |answer| {
            if let Some(arena) = arena.upgrade() {
                lock(&arena.state).answered(class, needed, answer, asked.elapsed());
                (arena.wake)();
            }
        };
        self.supplier.request(needed, wanted, Box::new(grant))?;
        state.asks.push(Ask {
            needed,
            refused: None,
        });
        Ok(())
    }

    /// Makes `block` one that [`find`](Self::find) knows, because the application will write in it.
    pub(crate) fn expose(&self, block: Block) -> Arc<Block> {
        let block = Arc::new(block);
        let mut state = lock(&self.state);
        state
            .buffers
            .insert(block.start().addr(), Arc::downgrade(&block));
        self.has_buffers.store(true, Relaxed);
        block
    }

    /// The exposed block that holds all of these addresses.
    #[inline]
    pub(crate) fn find(&self, addresses: &Range<usize>) -> Option<Arc<Block>> {
        if !self.has_buffers.load(Relaxed) {
            return None;
        }
        let block = lock(&self.state)
            .buffers
            .range(..=addresses.start)
            .next_back()?
            .1
            .upgrade()?;
        (addresses.end <= block.addresses().end).then_some(block)
    }

    /// The largest block that needs no new segment.
    pub(crate) fn largest_free_block(&self) -> usize {
        let state = lock(&self.state);
        let usable = state.regions.iter().filter(|region| !region.retired);
        usable
            .map(|region| region.free.largest())
            .max()
            .unwrap_or(0)
    }

    /// Writes nothing new in these segments, because a peer that left can still read them.
    pub fn retire(&self, handles: &[Handle]) {
        lock(&self.state).retire(|handle| handles.contains(&handle));
    }

    /// Retires every segment, and any that is still on its way.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        state.retire(|_| true);
    }

    /// Gives back the segments that have been idle for a while or, if `urgent`, all unused ones.
    pub fn give_back(&self, urgent: bool) {
        lock(&self.state).give_back(urgent);
    }
}

impl Regions {
    /// True if any segment went.
    fn give_back(&mut self, urgent: bool) -> bool {
        let (now, before) = (Deadline::now(), self.regions.len());
        self.regions.retain_mut(|region| {
            let unused = region.free.is_unused();
            if std::mem::take(&mut region.touched) || !unused {
                region.idle_since = now;
            }
            let fresh = region.fresh_until.is_some_and(|until| now < until);
            !unused || fresh || !(urgent || region.idle_since.plus(IDLE) <= now)
        });
        self.regions.len() < before
    }

    fn answered(
        &mut self,
        class: Class,
        needed: usize,
        answer: Result<Arc<Held>, Refusal>,
        took: Duration,
    ) {
        self.asks.retain(|ask| ask.needed != needed);
        match answer {
            Ok(_) if self.closed => {}
            Ok(held) => {
                let (size, now) = (held.segment().size(), Deadline::now());
                let at = self
                    .regions
                    .partition_point(|region| region.held.segment().size() <= size);
                let region = Region {
                    held,
                    free: FreeRanges::new(size),
                    class,
                    retired: false,
                    touched: false,
                    idle_since: now,
                    fresh_until: Some(now.plus(TICK)),
                };
                self.regions.insert(at, region);
            }
            Err(refusal) => {
                // A full quota is quickly seen and may soon pass. Any other refusal can have cost
                // the sidecar a failed allocation, so asking again takes a tenth of its time at most.
                let is_quota = matches!(&refusal, Refusal::NoRoom(no_room) if no_room.shortage == Shortage::Quota);
                let pause = if is_quota {
                    RETRY
                } else {
                    (10 * took).clamp(RETRY, 5 * TICK)
                };
                // A refusal that this arena's own unused segments explain is no answer yet.
                if !(is_quota && self.give_back(true)) {
                    self.asks.push(Ask {
                        needed,
                        refused: Some((refusal, Deadline::after(pause))),
                    });
                }
            }
        }
    }

    fn retire(&mut self, chosen: impl Fn(Handle) -> bool) {
        self.regions.retain_mut(|region| {
            if region.retired || !chosen(region.held.handle()) {
                return true;
            }
            region.retired = true;
            let in_use = !region.free.is_unused();
            if in_use {
                region.held.report_retired();
            }
            in_use
        });
    }
}

/// Contiguous bytes of a segment, which return to their arena when this is dropped.
pub struct Block {
    held: Arc<Held>,
    range: Range<usize>,
    arena: Local<Arc<Arena>>,
    /// If it is not the arena's own: the message that it is part of, and its channel's count of such.
    lender: Option<(Parcel, Arc<()>)>,
}

impl Block {
    /// Part of a received message, which a sender with `arena` can name but not write.
    pub(super) fn borrowed(
        arena: &Arc<Arena>,
        held: &Held,
        range: Range<usize>,
        lender: (Parcel, Arc<()>),
    ) -> Self {
        Self {
            held: Arc::clone(held.alias()),
            range,
            arena: Local::new(Arc::clone(arena)),
            lender: Some(lender),
        }
    }

    /// Whether it lies in a peer's segment.
    #[inline]
    pub(crate) fn is_borrowed(&self) -> bool {
        self.lender.is_some()
    }

    /// The bytes that `extent` names, if they are in this block's segment.
    pub(crate) fn bytes(&self, extent: Extent) -> Option<*const [u8]> {
        let segment = self.held.segment();
        let range = extent
            .within(segment.size())
            .ok()
            .filter(|_| extent.segment == self.held.handle())?;
        let start = segment.start().as_ptr().wrapping_add(range.start);
        Some(std::ptr::slice_from_raw_parts(start, range.len()))
    }

    /// The first byte.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.held
            .segment()
            .start()
            .as_ptr()
            .wrapping_add(self.range.start)
    }

    /// The segment that it lies in.
    pub fn held(&self) -> &Arc<Held> {
        &self.held
    }

    /// Names `len` bytes at `offset` in the block, for a peer.
    pub fn extent(&self, offset: usize, len: usize) -> Extent {
        debug_assert!(offset + len <= self.range.len());
        Extent {
            segment: self.held.handle(),
            offset: (self.range.start + offset) as u64,
            len: len as u64,
        }
    }

    pub(crate) fn addresses(&self) -> Range<usize> {
        self.start().addr()..self.start().addr() + self.range.len()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let Ok(arena) = self.arena.get() else { return };
        let mut state = lock(&arena.state);
        if state.buffers.remove(&self.start().addr()).is_some() && state.buffers.is_empty() {
            arena.has_buffers.store(false, Relaxed);
        }
        if let Some(at) = state
            .regions
            .iter()
            .position(|region| Arc::ptr_eq(&region.held, &self.held))
        {
            let region = &mut state.regions[at];
            region.free.release(self.range.clone());
            if region.retired && region.free.is_unused() {
                state.regions.remove(at);
            }
        }
    }
}
