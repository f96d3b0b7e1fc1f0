//! A mapped payload segment, and the sidecar's record that this process has it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use memlane_wire::control::Handle;
use memlane_wire::segment::Segment;

use crate::process::Local;

/// Whoever accounts for the segments of this process. What is not overridden goes unrecorded.
pub trait Ledger: Send + Sync {
    /// Records, under a new handle, that views keep a peer's segment mapped here.
    fn hold(&self, _segment: &Arc<Segment>) -> Handle {
        0
    }

    /// Records that nothing new will be written to a segment.
    fn retire(&self, _handle: Handle) {}

    /// Records that a segment is no longer mapped here.
    fn release(&self, _handle: Handle) {}
}

/// A mapped segment. Once it is on a ledger, it stays there until it is unmapped.
pub struct Held {
    segment: Arc<Segment>,
    handle: Handle,
    alias: OnceLock<Arc<Self>>,
    // Dropped after the segment, so the mapping is gone before the ledger hears so.
    entry: OnceLock<Entry>,
}

struct Entry {
    handle: Handle,
    ledger: Local<Arc<dyn Ledger>>,
}

impl Held {
    /// A segment that this process writes, and that `ledger` knows as `handle`.
    pub fn new(segment: Arc<Segment>, handle: Handle, ledger: Arc<dyn Ledger>) -> Arc<Self> {
        let entry = OnceLock::from(Entry {
            handle,
            ledger: Local::new(ledger),
        });
        Arc::new(Self {
            segment,
            handle,
            alias: OnceLock::new(),
            entry,
        })
    }

    /// A segment that a peer attached as `handle`. It is the peer's to account for.
    pub(super) fn attached(segment: Segment, handle: Handle) -> Arc<Self> {
        Arc::new(Self {
            segment: Arc::new(segment),
            handle,
            alias: OnceLock::new(),
            entry: OnceLock::new(),
        })
    }

    /// An attached segment under a number of this process's, for attaching it to the sidecar's relay.
    pub(super) fn alias(&self) -> &Arc<Self> {
        // Far above the numbers that a session gives its own segments.
        static NEXT: AtomicU64 = AtomicU64::new(1 << 63);
        self.alias.get_or_init(|| {
            Arc::new(Self {
                segment: Arc::clone(&self.segment),
                handle: NEXT.fetch_add(1, Relaxed),
                alias: OnceLock::new(),
                entry: OnceLock::new(),
            })
        })
    }

    /// Lets go of an attached segment. If views keep it mapped, it is this process's charge from now
    /// on. Owning up no sooner means that a peer cannot fill this process's quota by attaching.
    pub(super) fn detach(self: Arc<Self>, ledger: &Arc<dyn Ledger>) {
        if Arc::strong_count(&self) > 1 {
            self.entry.get_or_init(|| Entry {
                handle: ledger.hold(&self.segment),
                ledger: Local::new(Arc::clone(ledger)),
            });
        }
    }

    /// The mapping.
    #[inline]
    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    /// The number that its writer gave it, on every channel.
    #[inline]
    pub fn handle(&self) -> Handle {
        self.handle
    }

    pub(super) fn report_retired(&self) {
        if let Some(Ok(ledger)) = self.entry.get().map(|entry| entry.ledger.get()) {
            ledger.retire(self.handle);
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Ok(ledger) = self.ledger.get() {
            ledger.release(self.handle);
        }
    }
}
