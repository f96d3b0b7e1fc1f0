//! The metrics that the sidecar knows by itself: memory, queues, and the settings in force.

use std::collections::BTreeMap;
use std::path::Path;

use memlane_engine::dsa::{DsaConfig, QueueState, QueueStatus};
use memlane_engine::{Calibration, EngineKind, EngineStatus};
use memlane_wire::control::Identity;
use rustix::time::{ClockId, clock_gettime};

use super::instruments as the;
use super::model::{Attributes, Metrics, of_workload};
use crate::api::{HugepageMode, PodStatus, PoolStatus, WorkloadStatus};
use crate::names::Qualified;
use crate::node::Node;
use crate::policy::InForce;

/// What has to be read on the event loop.
pub struct NodeState {
    pool: PoolStatus,
    pods: Vec<(PodStatus, InForce)>,
    traffic: Vec<WorkloadStatus>,
    channels: usize,
    calibration: Calibration,
}

impl NodeState {
    pub fn of(node: &mut Node) -> Self {
        let pool = node.pool_status();
        let pods = node.broker().pod_status().into_iter().map(|pod| {
            let identity = Identity::new(&pod.namespace, &pod.workload, &pod.name, "");
            (pod, node.broker().policies().in_force(&identity))
        });
        Self {
            pool,
            pods: pods.collect(),
            traffic: node.workload_status(),
            channels: node.broker().channels().count(),
            calibration: node.calibration().0.clone(),
        }
    }

    pub fn report(&self, engine: &EngineStatus, metrics: &mut Metrics) {
        self.report_pool(metrics);
        self.report_snapshots(metrics);
        let mut workloads = BTreeMap::<_, Vec<_>>::new();
        for entry @ (pod, _) in &self.pods {
            let name = Qualified::known(&pod.namespace, &pod.workload);
            workloads.entry(name).or_default().push(entry);
        }
        for (workload, pods) in &workloads {
            report_memory(workload, pods.iter().map(|(pod, _)| pod), metrics);
            let mut processes = BTreeMap::<_, usize>::new();
            for (pod, in_force) in pods {
                for setting in in_force.resolve(engine, &self.calibration) {
                    *processes.entry(setting).or_default() += pod.pids.len();
                }
            }
            for (setting, processes) in processes {
                let which = [
                    ("memlane.setting.name", setting.name),
                    ("memlane.setting.value", &*setting.value),
                    ("memlane.setting.source", setting.source),
                ];
                metrics.add(&the::SETTING, &of_workload(workload, which), processes);
            }
        }
        let queues = engine.dsa.queues.iter();
        for queue in queues.filter(|queue| queue.state != QueueState::Skipped) {
            report_queue(queue, engine.dsa.engine, metrics);
        }
        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        let cpu = cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9;
        metrics.add(&the::SIDECAR_CPU, &[].into(), cpu);
    }

    fn report_pool(&self, metrics: &mut Metrics) {
        let (pool, none) = (&self.pool, Attributes::default());
        for (state, bytes) in [("live", pool.live_bytes), ("retired", pool.retired_bytes)] {
            let state = [("memlane.pool.state", state.to_owned())].into();
            metrics.add(&the::POOL, &state, bytes);
        }
        // Each segment is a file of its own, so the pool itself does not fragment.
        let room = pool.limit_bytes.saturating_sub(pool.used_bytes);
        let largest = match pool.hugepages.mode {
            HugepageMode::Required => room.min(pool.hugepages.free_bytes),
            HugepageMode::Auto | HugepageMode::Off => room,
        };
        metrics.add(&the::POOL_LIMIT, &none, pool.limit_bytes);
        metrics.add(&the::POOL_FREE_BLOCK, &none, largest);
        metrics.add(&the::HUGEPAGES, &none, pool.hugepages.free_bytes);
        metrics.add(&the::HUGEPAGE_FALLBACKS, &none, pool.hugepages.fallbacks);
        metrics.add(&the::CHANNELS, &none, self.channels);
    }

    fn report_snapshots(&self, metrics: &mut Metrics) {
        let mut totals = BTreeMap::<_, (u64, u64)>::new();
        for calls in &self.traffic {
            let flows = [&calls.traffic.requests, &calls.traffic.replies];
            let copies = flows.into_iter().flat_map(|flow| &flow.snapshots);
            for copies in copies.filter(|copies| copies.path != "inline") {
                let caller = Qualified::known(&calls.namespace, &calls.workload);
                let total = (totals.entry((caller, &calls.service, &copies.path))).or_default();
                *total = (total.0 + copies.messages, total.1 + copies.bytes);
            }
        }
        for ((caller, service, engine), (copies, bytes)) in totals {
            let which = [
                ("memlane.service", &**service),
                ("memlane.engine", &**engine),
            ];
            let attributes = of_workload(&caller, which);
            metrics.add(&the::SNAPSHOTS, &attributes, copies);
            metrics.add(&the::SNAPSHOT_SIZE, &attributes, bytes);
        }
    }
}

fn report_memory<'a>(
    workload: &Qualified,
    pods: impl Iterator<Item = &'a PodStatus>,
    metrics: &mut Metrics,
) {
    let (mut processes, mut used, mut quota, mut fullest) = (0, 0, 0, 0.0_f64);
    for pod in pods {
        processes += pod.pids.len();
        used += pod.live_bytes + pod.retired_bytes;
        quota = pod.quota_bytes.max(quota);
        for account in &pod.accounts {
            let bytes = account.live_bytes + account.retired_bytes;
            fullest = fullest.max(bytes as f64 / pod.quota_bytes as f64);
        }
    }
    let attributes = of_workload(workload, []);
    metrics.add(&the::PROCESSES, &attributes, processes);
    metrics.add(&the::MEMORY, &attributes, used);
    metrics.add(&the::QUOTA, &attributes, quota);
    metrics.add(&the::QUOTA_USED, &attributes, fullest);
}

fn report_queue(queue: &QueueStatus, kind: EngineKind, metrics: &mut Metrics) {
    let name = [("memlane.dsa.queue", queue.name.clone())].into();
    let healthy = u64::from(queue.state == QueueState::Healthy);
    metrics.add(&the::DSA_HEALTHY, &name, healthy);
    metrics.add(&the::DSA_DESCRIPTORS, &name, queue.descriptors);
    metrics.add(&the::DSA_FULL, &name, queue.queue_full);
    metrics.add(&the::DSA_ERRORS, &name, queue.errors);
    if let Some(limits) = &queue.limits {
        metrics.add(&the::DSA_CAPACITY, &name, u64::from(limits.depth));
    }
    if kind == EngineKind::Dsa {
        let sysfs = DsaConfig::from_env().sysfs.unwrap_or_else(|| "/sys".into());
        if let Some(descriptors) = occupancy(&sysfs, &queue.name) {
            metrics.add(&the::DSA_OCCUPANCY, &name, descriptors);
        }
    }
}

/// What every process together has in a queue, if the device reports that.
fn occupancy(sysfs: &Path, queue: &str) -> Option<u64> {
    let file = sysfs.join("bus/dsa/devices").join(queue).join("occupancy");
    std::fs::read_to_string(file).ok()?.trim().parse().ok()
}
