//! One work queue, and the lock-free path by which descriptors reach it.

use std::io;
use std::sync::atomic::{
    AtomicU8, AtomicU32, AtomicU64, AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};
use std::sync::{Arc, OnceLock};

use super::config::DsaConfig;
use super::descriptor::Descriptor;
use super::gate::Gate;
use super::health::Health;
use super::host::{Host, PORTAL_BYTES, QueueFile};
use super::pages::Pages;
use super::sysfs::{Limits, Mode, QueueName};
use crate::Path;

/// A way to submit that has completed a no-op.
#[derive(Clone, Copy, Debug)]
pub(super) struct Route {
    pub path: Path,
    /// Whether it also completed a batch.
    pub batches: bool,
}

/// One open of a queue.
pub(super) struct Link {
    /// Counts the queue's opens, from 1.
    pub epoch: u64,
    pub file: Box<dyn QueueFile>,
    pub limits: Limits,
    /// The best first. Unset until the queue has passed its probe.
    pub routes: OnceLock<Vec<Route>>,
}

/// What a job knows of a link. It stays meaningful after the link is closed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Session {
    pub epoch: u64,
    pub limits: Limits,
    pub route: Route,
}

#[derive(Debug, Default)]
pub(super) struct Counters {
    pub descriptors: AtomicU64,
    pub batches: AtomicU64,
    pub bytes: AtomicU64,
    pub page_faults: AtomicU64,
    pub full: AtomicU64,
    pub errors: AtomicU64,
    /// The raw status of the latest error, or 0.
    pub last_error: AtomicU8,
}

pub(super) struct Queue {
    pub name: QueueName,
    pub host: Arc<dyn Host>,
    pub config: Arc<DsaConfig>,
    /// Declared before `pages`, so that it has drained before they are unmapped.
    pub link: Gate<Link>,
    pub pages: OnceLock<Pages>,
    pub health: Health,
    pub counters: Counters,
    /// Entries of a dedicated queue that jobs hold.
    occupied: AtomicU32,
    /// Rotating through the portal's slots lets stores overlap.
    next_slot: AtomicUsize,
}

/// Why a queue takes nothing, full or not.
#[derive(Debug)]
pub(super) enum Refusal {
    Retired,
    Kernel(io::Error),
}

impl Queue {
    pub fn new(name: QueueName, host: Arc<dyn Host>, config: Arc<DsaConfig>) -> Self {
        Self {
            name,
            host,
            config,
            link: Gate::closed(),
            pages: OnceLock::new(),
            health: Health::new(),
            counters: Counters::default(),
            occupied: AtomicU32::new(0),
            next_slot: AtomicUsize::new(0),
        }
    }

    /// A session by `path`, or by the best path, if the queue is healthy.
    pub fn session(&self, path: Option<Path>) -> Option<Session> {
        let link = self
            .link
            .enter()
            .filter(|link| self.health.is_live(link.epoch))?;
        let mut routes = link.routes.get()?.iter();
        let route = *routes.find(|route| path.is_none_or(|path| path == route.path))?;
        Some(Session {
            epoch: link.epoch,
            limits: link.limits,
            route,
        })
    }

    /// Submits as many of `descriptors` as there is room for, in order, and returns how many.
    /// Each holds an entry until [`Self::vacate`].
    ///
    /// # Safety
    /// As for [`QueueFile`].
    pub unsafe fn submit(
        &self,
        session: &Session,
        descriptors: &[Descriptor],
    ) -> Result<usize, Refusal> {
        let link = self
            .link
            .enter()
            .filter(|_| self.health.is_live(session.epoch));
        let link = link.ok_or(Refusal::Retired)?;
        let admitted = &descriptors[..self.occupy(session, descriptors.len())];
        let slot = || self.next_slot.fetch_add(size_of::<Descriptor>(), Relaxed) % PORTAL_BYTES;
        // SAFETY: the caller lends the memory, and a route's portal was mapped before its probe.
        let taken = unsafe {
            match session.route.path {
                Path::Enqcmd => Ok(admitted
                    .iter()
                    .take_while(|d| link.file.enqcmd(slot(), d))
                    .count()),
                Path::Movdir64b => {
                    admitted.iter().for_each(|d| link.file.movdir64b(slot(), d));
                    Ok(admitted.len())
                }
                _ => write(&*link.file, admitted),
            }
        };
        let count = *taken.as_ref().unwrap_or(&0);
        self.vacate(session, admitted.len() - count);
        if count < descriptors.len() && taken.is_ok() {
            self.counters.full.fetch_add(1, Relaxed);
        }
        taken.map_err(Refusal::Kernel)
    }

    /// A full dedicated queue drops descriptors and reports success, by either path, so its
    /// entries are counted here. A shared queue refuses for itself.
    fn occupy(&self, session: &Session, wanted: usize) -> usize {
        let Limits {
            mode: Mode::Dedicated,
            depth,
            ..
        } = session.limits
        else {
            return wanted;
        };
        let wanted = u32::try_from(wanted).unwrap_or(u32::MAX);
        let granted = |held: u32| wanted.min(depth.saturating_sub(held));
        let update = self
            .occupied
            .fetch_update(Acquire, Relaxed, |held| Some(held + granted(held)));
        update.map_or(0, granted) as usize
    }

    /// Gives back the entries of submissions that have completed or been drained.
    pub fn vacate(&self, session: &Session, count: usize) {
        if session.limits.mode == Mode::Dedicated && count > 0 {
            self.occupied
                .fetch_sub(u32::try_from(count).expect("they were granted"), Release);
        }
    }
}

/// A short write and EAGAIN both mean a full shared queue. Whatever else stopped a short write
/// comes back as an error from the next one.
unsafe fn write(file: &dyn QueueFile, descriptors: &[Descriptor]) -> io::Result<usize> {
    if descriptors.is_empty() {
        return Ok(0);
    }
    // SAFETY: the caller lends the memory.
    match unsafe { file.write(Descriptor::as_bytes(descriptors)) } {
        Ok(bytes) => Ok(bytes / size_of::<Descriptor>()),
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
            ) =>
        {
            Ok(0)
        }
        Err(error) => Err(error),
    }
}
