//! The node's metrics: read from each process's page, summed by workload, and given out as OTLP and
//! in Prometheus's format.
//!
//! Everything is cumulative, so nothing is ever queued: a reader that misses a turn loses only detail.

mod books;
mod gauges;
mod instruments;
mod model;
pub mod otlp;
pub mod prometheus;
pub mod push;
pub mod variables;

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use memlane_engine::Engine;
use memlane_wire::control::Identity;
use memlane_wire::tally::Page;

use self::books::Books;
pub use self::model::Metrics;
use crate::api::{ExportStatus, TelemetryStatus};
use crate::broker::ProcessId;
use crate::names::Qualified;
use crate::node::SharedNode;
use crate::policy::Tunings;

/// What the node's processes have counted. Clones share it, on any thread.
#[derive(Clone, Default)]
pub struct Telemetry(Arc<Mutex<Books>>);

impl Telemetry {
    fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads `page` from now on. A process has one page, so any further one is ignored.
    pub fn attach(&self, process: ProcessId, owner: &Identity, page: BorrowedFd) -> io::Result<()> {
        let workload = Qualified::known(&owner.namespace, &owner.workload);
        let page = Page::open(page)?;
        self.books().attach(process, workload, page);
        Ok(())
    }

    /// Takes the last counts of a process that has gone.
    pub fn detach(&self, process: ProcessId) {
        self.books().detach(process, Instant::now());
    }

    /// Learns which trials the processes are about to be told of.
    pub fn follow(&self, tunings: &Tunings) {
        self.books().follow(tunings, Instant::now());
    }
}

/// Puts together all of the node's metrics.
pub struct Reporter {
    node: SharedNode,
    engine: Engine,
    resource: Vec<(String, String)>,
    /// What is known of the ways out, which their tasks keep up to date.
    status: Mutex<TelemetryStatus>,
    /// One report at a time, so that readers cannot take every thread that allocates memory.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Reporter {
    pub fn new(node: SharedNode, engine: Engine, variables: &variables::Variables) -> Arc<Self> {
        for warning in &variables.warnings {
            tracing::warn!("{warning}");
        }
        let status = TelemetryStatus {
            export: variables.export.as_ref().map(ExportStatus::from),
            warnings: variables.warnings.clone(),
            ..TelemetryStatus::default()
        };
        Arc::new(Self {
            node,
            engine,
            resource: variables.resource.clone(),
            status: Mutex::new(status),
            turn: Arc::default(),
        })
    }

    fn noted(&self) -> MutexGuard<'_, TelemetryStatus> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn status(&self) -> TelemetryStatus {
        let telemetry = self.node.with(|node| node.telemetry().clone());
        let overflowing = telemetry.books().overflowing();
        TelemetryStatus {
            overflowing,
            ..self.noted().clone()
        }
    }

    /// Gathers the metrics, and runs `encode` on them away from the event loop.
    pub async fn report<T: Send + 'static>(
        self: Arc<Self>,
        encode: impl FnOnce(&Metrics) -> T + Send + 'static,
    ) -> io::Result<T> {
        let turn = Arc::clone(&self.turn).lock_owned().await;
        let (telemetry, state) =
            (self.node).with(|node| (node.telemetry().clone(), gauges::NodeState::of(node)));
        let work = move || {
            let _turn = turn;
            let totals = telemetry.books().read(Instant::now());
            let mut metrics = Metrics::new(self.resource.clone(), totals.started);
            totals.report(&mut metrics);
            state.report(&self.engine.status(), &mut metrics);
            let failures = self.noted().export.as_ref().map(|export| export.failures);
            if let Some(failures) = failures {
                metrics.add(&instruments::EXPORT_FAILURES, &[].into(), failures);
            }
            encode(&metrics)
        };
        Ok(tokio::task::spawn_blocking(work).await?)
    }
}
