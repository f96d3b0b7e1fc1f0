//! Calibrating a running sidecar again: at `/v1/calibrate`, and when a DSA queue appears.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use memlane_engine::Calibration;
use memlane_engine::dsa::QueueState;

use super::{Admin, Answer, Context, off_loop};
use crate::calibration;

const QUEUE_WATCH: Duration = Duration::from_secs(2);

impl Admin {
    /// Runs for ever. A queue that fails changes nothing: pods may still be using theirs.
    pub async fn calibrate_new_queues(self: Arc<Self>) {
        let mut seen = BTreeSet::new();
        loop {
            let engine = self.engine.clone();
            let in_force = self.node.with(|node| node.calibration().0.clone());
            // Asking also makes the engine try its closed queues again.
            let look = move || (engine.status().dsa.queues, engine.is_current(&in_force));
            if let Ok((queues, is_current)) = off_loop(look).await {
                let known = seen.len();
                let healthy = queues
                    .into_iter()
                    .filter(|q| q.state == QueueState::Healthy);
                seen.extend(healthy.map(|queue| queue.name));
                if seen.len() > known && !is_current {
                    tracing::info!("a DSA queue has appeared; calibrating again");
                    let _ = calibrate(State(Arc::clone(&self))).await;
                }
            }
            tokio::time::sleep(QUEUE_WATCH).await;
        }
    }
}

pub(super) async fn calibrate(State(admin): Context) -> Answer<Json<Calibration>> {
    // All of it runs to the end even if the caller hangs up, so what is stored is what is in force.
    let measured = off_loop(move || {
        let _alone = admin.calibrating.blocking_lock();
        let measured = calibration::measure(&admin.engine, admin.state_dir.as_deref());
        admin
            .node
            .with(|node| node.set_calibration(measured.clone()));
        measured
    });
    measured.await.map(Json)
}
