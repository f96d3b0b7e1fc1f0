//! Memory from the sidecar that is for this process alone: bulk buffers and cached copies.

use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::Duration;

use memlane_wire::control::{EndpointId, Purpose};

use crate::process::lock;
use crate::session::{Endpoint, Notice, Session, Side, Tidy, new_endpoint_id};
use crate::transport::{Arena, RETRY, Room, late_for_room};
use crate::{Buffer, ConnectOptions, Deadline, ErrorKind, Patience, Result};

/// How long a refusal must last to be an error. It lets caches and idle segments make room first.
const GRACE: Duration = Duration::from_secs(1);

/// What a workspace tells its user, on the session's thread.
pub(crate) enum Event {
    /// The sidecar has answered a request for a segment.
    Answer,
    /// Someone is short of room.
    Pressure,
    Tick,
}

pub(crate) struct Workspace {
    pub(crate) session: Arc<Session>,
    id: EndpointId,
    /// By NUMA node; `None` is wherever the policy says.
    arenas: Mutex<Vec<(Option<u32>, Arc<Arena>)>>,
    signals: Arc<Signals>,
}

struct Signals {
    turn: Mutex<()>,
    answered: Condvar,
    listener: Box<dyn Fn(Event) + Send + Sync>,
}

impl Workspace {
    /// Waits for the sidecar, so that its policy is in force from the first operation.
    pub(crate) fn open(
        options: &ConnectOptions<'_>,
        listener: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let workspace = Arc::new(Self {
            session: Session::with(&options.absolute_socket())?,
            id: new_endpoint_id()?,
            arenas: Mutex::default(),
            signals: Arc::new(Signals {
                turn: Mutex::new(()),
                answered: Condvar::new(),
                listener: Box::new(listener),
            }),
        });
        let (session, endpoint) = (&workspace.session, Arc::downgrade(&workspace));
        session.register(
            workspace.id,
            Side::Neither,
            "",
            endpoint as Weak<dyn Endpoint>,
        );
        let settled = options.patience().drive(|_| match session.presence() {
            Err(absence) if absence.code == ErrorKind::Unavailable => {
                std::thread::sleep(Duration::from_millis(1));
                None
            }
            settled => Some(settled),
        })?;
        settled.unwrap_or_else(|| session.presence())?;
        Ok(workspace)
    }

    /// Tries for `len` bytes on `node`, and never blocks.
    pub(crate) fn try_buffer(&self, node: Option<u32>, len: usize) -> Result<Buffer, Room> {
        let arena = self.arena(node);
        match arena.reserve(len) {
            Room::Ready(block) => Ok(Buffer::new(&arena, block, len)),
            not_yet => Err(not_yet),
        }
    }

    pub(crate) fn buffer(
        &self,
        node: Option<u32>,
        len: usize,
        patience: Patience<'_>,
    ) -> Result<Buffer> {
        let mut give_up = None;
        let outcome = patience.drive(|_| {
            let turn = lock(&self.signals.turn);
            match self.try_buffer(node, len) {
                Ok(buffer) => return Some(Ok(buffer)),
                Err(Room::Refused(refusal)) => {
                    let give_up = give_up.get_or_insert_with(|| Deadline::after(GRACE));
                    if refusal.is_final() || give_up.has_passed() {
                        return Some(Err(refusal.error(len, "")));
                    }
                }
                Err(_) => {}
            }
            let waited = self.signals.answered.wait_timeout(turn, RETRY);
            drop(waited.unwrap_or_else(PoisonError::into_inner));
            None
        })?;
        outcome.unwrap_or_else(|| Err(late_for_room(len, None)))
    }

    fn arena(&self, node: Option<u32>) -> Arc<Arena> {
        let mut arenas = lock(&self.arenas);
        if let Some((_, arena)) = arenas.iter().find(|(own, _)| *own == node) {
            return Arc::clone(arena);
        }
        let signals = Arc::clone(&self.signals);
        let wake = move || {
            drop(lock(&signals.turn));
            signals.answered.notify_all();
            (signals.listener)(Event::Answer);
        };
        let arena = Arena::new(self.session.supplier(Purpose::Workspace(node)), wake);
        arenas.push((node, Arc::clone(&arena)));
        arena
    }
}

impl Endpoint for Workspace {
    fn notice(&self, notice: Notice) {
        let Notice::Tick(tidy) = notice else { return };
        (self.signals.listener)(match tidy {
            Tidy::Unused => Event::Pressure,
            _ => Event::Tick,
        });
        let arenas = lock(&self.arenas).clone();
        arenas.iter().for_each(|(_, arena)| tidy.apply(arena));
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        (lock(&self.arenas).iter()).for_each(|(_, arena)| arena.close());
        self.session.leave(self.id);
    }
}
