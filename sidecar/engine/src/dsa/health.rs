//! A queue's life: opened and probed, retired and drained, and later tried again.
//!
//! No timer runs. A retry is started by the first job or status request after it is due, so an
//! idle process does nothing.

use std::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{AcqRel, Acquire, Relaxed, Release},
};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::burst::{Burst, Trouble};
use super::descriptor::{Descriptor, Status};
use super::pages::{Pages, Tag};
use super::problem::Problem;
use super::queue::{Link, Queue, Route, Session};
use super::sysfs::{self, Limits, Mode};
use crate::Path;

const NEVER: u64 = u64::MAX;
/// The delay between retries doubles this many times.
const MAX_DOUBLINGS: u32 = 7;
/// A queue that worked for this many of the shortest delays starts again from the shortest.
const FORGIVEN_AFTER: u32 = 20;

pub(super) struct Health {
    born: Instant,
    /// The epoch of the link that takes work, or 0.
    live: AtomicU64,
    /// Microseconds from `born`.
    retry_at: AtomicU64,
    /// Whether the queue is meant for this process, working or not.
    expected: AtomicBool,
    history: Mutex<History>,
    drained: Condvar,
}

#[derive(Clone, Default)]
pub(super) struct History {
    opened: u64,
    /// The latest epoch whose close has returned.
    drained: u64,
    setbacks: u32,
    pub healthy_since: Option<Instant>,
    pub draining_since: Option<Instant>,
    /// Why the queue is not in use now.
    pub problem: Option<Problem>,
    /// Why it was last retired, which outlasts its recovery.
    pub last_failure: Option<Problem>,
    pub failures: u64,
    pub limits: Option<Limits>,
    pub routes: Vec<Route>,
    pub portal_refused: Option<String>,
}

impl Health {
    pub fn new() -> Self {
        Self {
            born: Instant::now(),
            live: AtomicU64::new(0),
            retry_at: AtomicU64::new(NEVER),
            expected: AtomicBool::new(false),
            history: Mutex::default(),
            drained: Condvar::new(),
        }
    }

    pub fn is_live(&self, epoch: u64) -> bool {
        self.live.load(Acquire) == epoch
    }

    pub fn is_expected(&self) -> bool {
        self.expected.load(Relaxed)
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// # Panics
    /// If the queue was never retired.
    pub fn last_failure(&self) -> Problem {
        self.history()
            .last_failure
            .clone()
            .expect("a retired queue has a cause")
    }

    fn micros(&self, at: Instant) -> u64 {
        (at - self.born).as_micros().try_into().unwrap_or(NEVER)
    }

    /// True for exactly one caller once a retry is due, who must then call [`Queue::start`].
    pub fn claim_retry(&self) -> bool {
        let due = self.retry_at.load(Acquire);
        due != NEVER
            && due <= self.micros(Instant::now())
            && self
                .retry_at
                .compare_exchange(due, NEVER, AcqRel, Relaxed)
                .is_ok()
    }

    fn schedule_retry(&self, history: &mut History, shortest: Duration) {
        let delay = shortest * (1 << history.setbacks.min(MAX_DOUBLINGS));
        history.setbacks = history.setbacks.saturating_add(1);
        self.retry_at
            .store(self.micros(Instant::now() + delay), Release);
    }
}

impl Queue {
    /// Opens the queue and proves it with a no-op: sysfs can show a perfect queue that cannot work.
    pub fn start(self: &Arc<Self>) {
        match self.open() {
            Err(problem) => self.set_aside(problem),
            Ok((epoch, limits, paths)) => match self.probe(epoch, limits, &paths) {
                Err(problem) => self.retire(epoch, problem),
                Ok(routes) => {
                    let mut history = self.health.history();
                    (history.problem, history.healthy_since) = (None, Some(Instant::now()));
                    history.routes.clone_from(&routes);
                    if let Some(link) = self.link.enter() {
                        link.routes.get_or_init(|| routes);
                    }
                }
            },
        }
    }

    /// Records why a closed queue stays closed for now.
    pub fn set_aside(&self, problem: Problem) {
        if self.config.queues.is_some() || !problem.is_absence() {
            self.health.expected.store(true, Relaxed);
        }
        let mut history = self.health.history();
        history.problem = Some(problem);
        self.health.schedule_retry(&mut history, self.config.retry);
    }

    /// Returns the new link's epoch and limits, and the paths worth probing.
    fn open(&self) -> Result<(u64, Limits, Vec<Path>), Problem> {
        let limits = sysfs::inspect(&*self.host, self.name)?;
        self.health.history().limits = Some(limits);
        if limits.mode == Mode::Dedicated && self.config.queues.is_none() {
            return Err(Problem::dedicated_unasked());
        }
        let mut file = self
            .host
            .open(&self.name.to_string())
            .map_err(|error| Problem::open_failed(&error))?;
        match self.pages.get() {
            Some(pages) => pages.reclaim(),
            None => {
                let pages = Pages::new().map_err(|error| Problem::out_of_resources(&error))?;
                self.pages.get_or_init(|| pages);
            }
        }
        let mapping = self.config.portal.then(|| file.map_portal(limits.mode));
        let paths = match (&mapping, limits.mode) {
            (Some(Ok(())), Mode::Shared) => vec![Path::Enqcmd, Path::Write],
            (Some(Ok(())), Mode::Dedicated) => vec![Path::Movdir64b, Path::Write],
            _ => vec![Path::Write],
        };
        let mut history = self.health.history();
        history.portal_refused = mapping.and_then(Result::err).map(|error| error.to_string());
        history.opened += 1;
        let epoch = history.opened;
        self.link.open(Link {
            epoch,
            file,
            limits,
            routes: OnceLock::new(),
        });
        self.health.expected.store(true, Relaxed);
        self.health.live.store(epoch, Release);
        Ok((epoch, limits, paths))
    }

    /// Finds by trying which paths work, and which take batches. The kernel's own answers mislead:
    /// it hides the batch capability from all when only `write()` refuses batches.
    fn probe(
        self: &Arc<Self>,
        epoch: u64,
        limits: Limits,
        paths: &[Path],
    ) -> Result<Vec<Route>, Problem> {
        let mut routes = Vec::new();
        for &path in paths {
            let no_ops = |count| {
                self.no_ops(
                    Session {
                        epoch,
                        limits,
                        route: Route {
                            path,
                            batches: true,
                        },
                    },
                    count,
                )
            };
            match no_ops(1) {
                Ok(()) => {}
                // Kernels before 6.10 have no `write()`, and let anyone map the portal.
                Err(Trouble::Refused(_)) if !routes.is_empty() => continue,
                Err(trouble) => return Err(trouble.into_problem()),
            }
            let batches = limits.max_batch > 1
                && match no_ops(2) {
                    Ok(()) => true,
                    Err(Trouble::Refused(_)) => false,
                    Err(trouble) => return Err(trouble.into_problem()),
                };
            routes.push(Route { path, batches });
        }
        Ok(routes)
    }

    fn no_ops(self: &Arc<Self>, session: Session, count: usize) -> Result<(), Trouble> {
        let mut burst = Burst::new(self, session).ok_or(Trouble::Full)?;
        for _ in 0..count {
            // SAFETY: a no-op has no buffers.
            unsafe { burst.push(Descriptor::no_op(), Tag::default()) };
        }
        let failed = burst
            .run()?
            .into_iter()
            .find(|done| done.status != Status::SUCCESS);
        failed.map_or(Ok(()), |done| {
            Err(Trouble::Refused(Problem::failing(done.status)))
        })
    }

    /// Retires a healthy queue whose device has stopped. Another process's work may have halted it.
    pub fn look_for_outage(self: &Arc<Self>) {
        if let Some(session) = self.session(None)
            && let Some(outage) = sysfs::outage(&*self.host, self.name)
        {
            self.retire(session.epoch, outage);
        }
    }

    /// Stops new work at once, and closes the link on a thread of its own, because closing blocks
    /// for as long as the device takes. Does nothing if the link is already retired.
    pub fn retire(self: &Arc<Self>, epoch: u64, cause: Problem) {
        let mut history = self.health.history();
        if self
            .health
            .live
            .compare_exchange(epoch, 0, AcqRel, Acquire)
            .is_err()
        {
            return;
        }
        tracing::warn!(queue = %self.name, "closing a DSA queue: {cause}");
        let forgiven = |since: Instant| since.elapsed() > self.config.retry * FORGIVEN_AFTER;
        if history.healthy_since.take().is_some_and(forgiven) {
            history.setbacks = 0;
        }
        history.failures += 1;
        history.draining_since = Some(Instant::now());
        (history.problem, history.last_failure) = (Some(cause.clone()), Some(cause));
        drop(history);

        let queue = Arc::clone(self);
        let close = move || {
            drop(queue.link.close());
            let mut history = queue.health.history();
            (history.drained, history.draining_since) = (epoch, None);
            queue
                .health
                .schedule_retry(&mut history, queue.config.retry);
            queue.health.drained.notify_all();
        };
        // Without the thread the link never drains, which is safe: its jobs count as stalled.
        if let Err(error) = std::thread::Builder::new()
            .name("dsa-drain".into())
            .spawn(close)
        {
            tracing::error!(queue = %self.name, "cannot start a thread to close a DSA queue: {error}");
        }
    }

    /// Waits for a retired link's close to return, and says whether it did in time.
    pub fn await_drain(&self, epoch: u64) -> bool {
        let draining = |history: &mut History| history.drained < epoch;
        let waited = self.health.drained.wait_timeout_while(
            self.health.history(),
            self.config.drain_timeout,
            draining,
        );
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}
