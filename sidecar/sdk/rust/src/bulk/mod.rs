//! Asynchronous operations on memory, which stays usable while they run.
//!
//! ```no_run
//! # fn main() -> memlane::Result<()> {
//! let bulk = memlane::bulk::Bulk::connect()?;
//! let source = bulk.track(vec![7u8; 120 << 20]);
//! let copy = bulk.buffer(source.len())?;
//!
//! bulk.copy(&copy, &source)?; // returns at once
//! source.write(0, &[1, 2, 3])?; // lands after the copy has passed
//! let mut last = [0];
//! copy.read(copy.len() - 1, &mut last)?; // served from the source
//! assert_eq!(last, [7]);
//! println!("{:08x}", bulk.crc32c(&copy, 0)?.wait()?); // runs after the copy
//! # Ok(())
//! # }
//! ```

mod operation;
mod region;
mod sidecar;

use std::sync::Arc;
use std::time::{Duration, Instant};

use memlane_engine::bulk::{Owner, Refused, Summary, Ticket, Tracker, overlap};
use memlane_engine::{EngineChoice, Op, Outcome, Width};

pub use self::operation::Operation;
pub use self::region::{Region, Settled};
pub use self::sidecar::OnSidecar;
use crate::process::Local;
use crate::telemetry::{Work, WorkCounter};
use crate::workspace::Workspace;
use crate::{ConnectOptions, Deadline, Element, Error, ErrorKind, Patience, Result};

/// Runs operations on the engine that the workload's policy names, in an order that gives the
/// result of program order. Clones share their regions and their order.
///
/// An operation returns at once, unless it is too small to offload or hundreds are unfinished.
#[derive(Clone)]
pub struct Bulk {
    shared: Arc<Local<Shared>>,
    engine: Option<EngineChoice>,
    cache_injection: Option<bool>,
    node: Option<u32>,
}

struct Shared {
    workspace: Arc<Workspace>,
    tracker: Tracker,
    /// Accesses that met an unfinished operation.
    redirected_reads: WorkCounter,
    deferred_writes: WorkCounter,
}

impl Bulk {
    /// Connects to the sidecar, waiting up to ten seconds for it.
    pub fn connect() -> Result<Self> {
        Self::connect_with(&ConnectOptions::new())
    }

    /// As [`connect`](Self::connect), with options.
    pub fn connect_with(options: &ConnectOptions<'_>) -> Result<Self> {
        let workspace = Workspace::open(options, drop)?;
        let tracker = Tracker::new(workspace.session.engine().clone());
        let [redirected_reads, deferred_writes] = ["read", "write"].map(|operation| {
            workspace.session.telemetry().work(&Work {
                kind: "bulk_hazard",
                operation,
                ..Work::default()
            })
        });
        Ok(Self {
            shared: Arc::new(Local::new(Shared {
                workspace,
                tracker,
                redirected_reads,
                deferred_writes,
            })),
            engine: None,
            cache_injection: None,
            node: None,
        })
    }

    /// A clone whose operations use `engine`, whatever the policy says.
    #[must_use]
    pub fn engine(&self, engine: EngineChoice) -> Self {
        Self {
            engine: Some(engine),
            ..self.clone()
        }
    }

    /// A clone whose operations write through the cache, or around it, whatever the policy says.
    #[must_use]
    pub fn cache_injection(&self, inject: bool) -> Self {
        Self {
            cache_injection: Some(inject),
            ..self.clone()
        }
    }

    /// A clone whose new buffers lie on this NUMA node, whatever the policy says.
    #[must_use]
    pub fn node(&self, node: u32) -> Self {
        Self {
            node: Some(node),
            ..self.clone()
        }
    }

    /// `len` bytes of shared memory, with every page present. It starts with whatever this `Bulk`
    /// last kept there.
    pub fn buffer(&self, len: usize) -> Result<Region> {
        self.buffer_with(len, Patience::default())
    }

    /// As [`buffer`](Self::buffer), with a limit on the wait.
    pub fn buffer_with<'a>(&self, len: usize, patience: impl Into<Patience<'a>>) -> Result<Region> {
        let workspace = &self.shared.get()?.workspace;
        let buffer = workspace.buffer(self.node, len, patience.into())?;
        Ok(self.track(buffer))
    }

    /// Takes over memory, such as a `Vec` or a client's [`Buffer`](crate::Buffer). It is dropped
    /// when its last region and its last operation are gone.
    pub fn track<T: Element>(&self, owner: impl AsMut<[T]> + Send + Sync + 'static) -> Region {
        let mut owner = Arc::new(owner);
        let elements = Arc::get_mut(&mut owner).expect("it is new").as_mut();
        let (start, len) = (elements.as_mut_ptr().cast(), size_of_val(elements));
        // SAFETY: nothing else can reach the owner, and any bytes are elements of `T`.
        unsafe { self.track_raw(start, len, true, owner) }
    }

    /// As [`track`](Self::track), for memory that is only a source.
    pub fn track_read_only<T: Element>(
        &self,
        owner: impl AsRef<[T]> + Send + Sync + 'static,
    ) -> Region {
        let owner = Arc::new(owner);
        let elements = (*owner).as_ref();
        let (start, len) = (elements.as_ptr().cast_mut().cast(), size_of_val(elements));
        // SAFETY: the owner is never borrowed mutably, so its elements stay as they are.
        unsafe { self.track_raw(start, len, false, owner) }
    }

    /// `len` bytes from `start`. Regions that overlap are ordered like any others.
    ///
    /// # Safety
    /// The bytes stay valid until `owner` is dropped, which can happen on any thread. While an
    /// operation or a [`Settled`] view uses them, nothing but this `Bulk` does in a way that conflicts.
    pub unsafe fn track_raw(
        &self,
        start: *mut u8,
        len: usize,
        writable: bool,
        owner: Arc<dyn std::any::Any + Send + Sync>,
    ) -> Region {
        Region::new(Arc::clone(&self.shared), start, len, writable, owner)
    }

    /// Copies `source` to `destination`, which is as long and does not overlap it.
    pub fn copy(&self, destination: &Region, source: &Region) -> Result<Operation<()>> {
        apart(&[destination, source])?;
        self.start("copy", copy(destination, source), &[destination], &[source])
    }

    /// As [`copy`](Self::copy), but the two may overlap.
    pub fn move_bytes(&self, destination: &Region, source: &Region) -> Result<Operation<()>> {
        self.start("move", copy(destination, source), &[destination], &[source])
    }

    /// Copies `source` to two places, reading it once. None of the three overlaps another.
    pub fn dualcast(&self, destinations: [&Region; 2], source: &Region) -> Result<Operation<()>> {
        apart(&[destinations[0], destinations[1], source])?;
        let op = Op::Dualcast {
            dst1: destinations[0].start,
            dst2: destinations[1].start,
            src: source.start,
            len: source.len(),
        };
        self.start("dualcast", op, &destinations, &[source])
    }

    /// Copies elements of `width` bytes (2, 4, 8 or 16), reversing the bytes of each. The
    /// destination may overlap the source, or be it.
    pub fn swap_bytes(
        &self,
        destination: &Region,
        source: &Region,
        width: usize,
    ) -> Result<Operation<()>> {
        let op = Op::SwapBytes {
            dst: destination.start,
            src: source.start,
            len: source.len(),
            width: element_width(width, source.len())?,
        };
        self.start("swap_bytes", op, &[destination], &[source])
    }

    /// Repeats `pattern`, of 1, 2, 4 or 8 bytes, over `destination`.
    pub fn fill(&self, destination: &Region, pattern: &[u8]) -> Result<Operation<()>> {
        let op = Op::Fill {
            dst: destination.start,
            pattern: u64::from_le_bytes(word(pattern)?),
            len: destination.len(),
        };
        self.start("fill", op, &[destination], &[])
    }

    /// Yields the offset of the first byte that differs, or `None` if none does.
    pub fn compare(&self, a: &Region, b: &Region) -> Result<Operation<Option<usize>>> {
        let op = Op::Compare {
            a: a.start,
            b: b.start,
            len: a.len(),
        };
        Ok(self
            .start("compare", op, &[], &[a, b])?
            .yielding(difference))
    }

    /// Yields the CRC-32C of `source`. `seed` is 0, or the CRC of the bytes before.
    pub fn crc32c(&self, source: &Region, seed: u32) -> Result<Operation<u32>> {
        let op = Op::Crc {
            src: source.start,
            len: source.len(),
            seed,
        };
        let operation = self.start("crc32c", op, &[], &[source])?;
        Ok(operation.yielding(move |summary| crc(summary, seed)))
    }

    /// The same operations, done by the sidecar's engine into new buffers.
    pub fn on_sidecar(&self) -> OnSidecar<'_> {
        OnSidecar(self)
    }

    /// Waits until another operation would start without waiting. False if `patience` ran out first.
    pub fn wait_for_room<'a>(&self, patience: impl Into<Patience<'a>>) -> Result<bool> {
        let tracker = &self.shared.get()?.tracker;
        wait(patience.into(), |timeout| tracker.wait_for_room(timeout))
    }

    fn overrides(&self) -> u8 {
        crate::settings::overrides(self.engine, self.cache_injection)
    }

    /// Checks that the regions suit one operation, and returns what keeps them all.
    fn admit(&self, destinations: &[&Region], sources: &[&Region]) -> Result<Owner> {
        let regions = || destinations.iter().chain(sources);
        if regions().any(|region| !Arc::ptr_eq(&region.shared, &self.shared)) {
            return Err(invalid(
                "a region belongs to another Bulk, which this one cannot order its operations \
                 with; use the one that made it",
            ));
        }
        (destinations.iter()).try_for_each(|region| region.check_writable())?;
        let mut pairs = regions().zip(regions().skip(1));
        if let Some((a, b)) = pairs.find(|(a, b)| a.len() != b.len()) {
            return Err(invalid(format!(
                "one buffer has {} bytes and another {}; slice the longer one",
                a.len(),
                b.len()
            )));
        }
        self.wait_for_room(Patience::default())?;
        let owners: Vec<Owner> = regions().map(|region| region.owner.clone()).collect();
        Ok(Arc::new(owners))
    }

    fn start(
        &self,
        name: &'static str,
        op: Op,
        destinations: &[&Region],
        sources: &[&Region],
    ) -> Result<Operation<()>> {
        let owner = self.admit(destinations, sources)?;
        let Shared {
            workspace, tracker, ..
        } = self.shared.get()?;
        let (session, len) = (&workspace.session, op.bytes());
        let settings = session.settings().overridden(self.overrides());
        let options = settings.copy_options(session.engine(), len, true);
        let ticket = self.ticket("bulk", name, len)?;
        // SAFETY: `admit` checked the regions, whose memory only this tracker uses.
        unsafe { tracker.start(op, &options, owner, &ticket) }.map_err(refused)?;
        Ok(Operation::new(ticket))
    }

    /// A ticket that counts its operation in the workload's metrics.
    fn ticket(&self, kind: &'static str, name: &'static str, len: usize) -> Result<Ticket> {
        let session = Arc::clone(&self.shared.get()?.workspace.session);
        let started = Instant::now();
        Ok(Ticket::observed(move |result| {
            let summary = result
                .as_ref()
                .ok()
                .filter(|summary| summary.engine.is_some() || len == 0);
            let outcome = summary.map(|summary| summary.fallback.map_or("", |why| why.name()));
            let work = Work {
                kind,
                operation: name,
                engine: summary
                    .and_then(|summary| summary.engine)
                    .map_or("", |engine| engine.name()),
                outcome: outcome.unwrap_or("failed"),
                service: "",
                size: Some(len),
            };
            session
                .telemetry()
                .work(&work)
                .add(1, len as u64, started.elapsed());
        }))
    }
}

impl std::fmt::Debug for Bulk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Bulk").finish_non_exhaustive()
    }
}

fn copy(destination: &Region, source: &Region) -> Op {
    Op::Copy {
        dst: destination.start,
        src: source.start,
        len: source.len(),
    }
}

fn apart(regions: &[&Region]) -> Result<()> {
    let clash = regions.iter().enumerate().any(|(at, region)| {
        (regions[..at].iter()).any(|other| overlap(&other.addresses(), &region.addresses()))
    });
    match clash {
        true => Err(invalid(
            "a destination overlaps another buffer of the operation; only a move and a byte swap allow that",
        )),
        false => Ok(()),
    }
}

fn element_width(width: usize, len: usize) -> Result<Width> {
    let valid = Width::of(width).filter(|_| len.is_multiple_of(width));
    valid.ok_or_else(|| {
        invalid(format!(
            "{len} bytes cannot be swapped in elements of {width}; give a width of 2, 4, 8 or 16 \
             that divides the size"
        ))
    })
}

fn word(pattern: &[u8]) -> Result<[u8; 8]> {
    match pattern.len() {
        len @ (1 | 2 | 4 | 8) => Ok(std::array::from_fn(|at| pattern[at % len])),
        len => Err(invalid(format!(
            "a fill pattern of {len} bytes cannot be repeated; give 1, 2, 4 or 8"
        ))),
    }
}

fn difference(summary: Summary) -> Option<usize> {
    match summary.outcome {
        Some(Outcome::DiffersAt(at)) => Some(at),
        _ => None,
    }
}

fn crc(summary: Summary, seed: u32) -> u32 {
    match summary.outcome {
        Some(Outcome::Crc(crc)) => crc,
        _ => seed,
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidPayload, message)
}

fn refused(refused: Refused) -> Error {
    let kind = match refused {
        Refused::Lent => ErrorKind::InvalidPayload,
        Refused::NoThread(_) | Refused::Stalled(_) => ErrorKind::Unavailable,
    };
    Error::new(kind, refused.to_string())
}

/// The time left of one slice of a wait.
pub(crate) fn timeout(until: Deadline) -> Duration {
    until.remaining().unwrap_or(Duration::MAX)
}

/// Repeats one of the tracker's waits for as long as `patience` allows.
fn wait(patience: Patience<'_>, wait: impl Fn(Duration) -> Result<bool, Refused>) -> Result<bool> {
    let outcome = patience.drive(|until| {
        let outcome = wait(timeout(until));
        (outcome != Ok(false)).then_some(outcome)
    })?;
    outcome.unwrap_or(Ok(false)).map_err(refused)
}
