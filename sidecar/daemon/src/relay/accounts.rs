//! The relay's side of the pool: asking for snapshot segments, and giving them back.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use memlane::transport::{Grant, Held, Ledger, Refusal, Supplier};
use memlane::{Error, ErrorKind};
use memlane_wire::control::{ChannelId, Handle, NoRoom};
use memlane_wire::frame::Direction;
use memlane_wire::segment::Segment;

use super::Event;

pub struct Accounts {
    events: Box<dyn Fn(Event) + Send + Sync>,
    awaited: Mutex<HashMap<Handle, Grant>>,
    last_handle: AtomicU64,
}

impl Accounts {
    pub(super) fn new(events: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self {
            events: Box::new(events),
            awaited: Mutex::default(),
            last_handle: AtomicU64::new(0),
        }
    }

    pub fn report(&self, event: Event) {
        (self.events)(event);
    }

    /// Maps the segment that `handle` asked for, and hands it to its arena.
    pub(super) fn answer(self: &Arc<Self>, handle: Handle, segment: Result<OwnedFd, NoRoom>) {
        let Some(grant) = self.awaited().remove(&handle) else {
            return;
        };
        grant(segment.map_err(Refusal::NoRoom).and_then(|fd| {
            match Segment::map_as_writer(fd.into()) {
                Ok(segment) => Ok(Held::new(Arc::new(segment), handle, Arc::clone(self) as _)),
                Err(error) => {
                    self.release(handle);
                    let message = format!(
                        "the sidecar could not map a segment: {error}; check its limits (ulimit -a)"
                    );
                    Err(Refusal::Unavailable(Error::new(
                        ErrorKind::Unavailable,
                        message,
                    )))
                }
            }
        }));
    }

    fn awaited(&self) -> MutexGuard<'_, HashMap<Handle, Grant>> {
        self.awaited.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Ledger for Accounts {
    fn retire(&self, handle: Handle) {
        self.report(Event::Retire { handle });
    }

    fn release(&self, handle: Handle) {
        self.report(Event::Release { handle });
    }
}

/// The ledger for peers' segments. The relay keeps no view of them, so it is never their holder.
pub struct Unrecorded;

impl Ledger for Unrecorded {}

/// Snapshot segments for one direction of one channel.
pub struct Account {
    pub accounts: Arc<Accounts>,
    pub channel: ChannelId,
    pub direction: Direction,
}

impl Supplier for Account {
    fn request(&self, needed: usize, wanted: usize, grant: Grant) -> Result<(), Refusal> {
        let Self {
            accounts,
            channel,
            direction,
        } = self;
        let handle = accounts.last_handle.fetch_add(1, Relaxed) + 1;
        accounts.awaited().insert(handle, grant);
        accounts.report(Event::Allocate {
            handle,
            channel: *channel,
            direction: *direction,
            needed: needed as u64,
            wanted: wanted as u64,
        });
        Ok(())
    }
}
