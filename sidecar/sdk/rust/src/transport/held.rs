//! A mapped payload segment, and the sidecar's record that this process has it.

use std::sync::Arc;

use memlane_wire::control::Handle;
use memlane_wire::segment::Segment;

use crate::process::Local;

/// Whoever accounts for the segments of this process. What is not overridden goes unrecorded.
pub trait Ledger: Send + Sync {
    /// Records that a peer's segment is mapped here, under a new handle.
    fn hold(&self, _segment: &Arc<Segment>) -> Handle {
        0
    }

    /// Records that nothing new will be written to a segment.
    fn retire(&self, _handle: Handle) {}

    /// Records that a segment is no longer mapped here.
    fn release(&self, _handle: Handle) {}
}

/// A segment that is on the ledger for as long as it is mapped.
pub struct Held {
    segment: Arc<Segment>,
    // Dropped after the segment, so the mapping is gone before the ledger hears so.
    entry: Entry,
}

struct Entry {
    handle: Handle,
    ledger: Local<Arc<dyn Ledger>>,
}

impl Held {
    /// A segment that `ledger` knows as `handle`.
    pub fn new(segment: Arc<Segment>, handle: Handle, ledger: Arc<dyn Ledger>) -> Arc<Self> {
        Arc::new(Self {
            segment,
            entry: Entry {
                handle,
                ledger: Local::new(ledger),
            },
        })
    }

    /// The mapping.
    #[inline]
    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    /// The segment's number on the ledger and, for its writer, on every channel.
    #[inline]
    pub fn handle(&self) -> Handle {
        self.entry.handle
    }

    pub(super) fn report_retired(&self) {
        if let Ok(ledger) = self.entry.ledger.get() {
            ledger.retire(self.entry.handle);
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
