//! The DSA back end as the engine sees it: a process's devices, and the choice among them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::burst::{BACK_OFF, Burst};
use super::config::DsaConfig;
use super::fork::Origin;
use super::host::Host;
use super::kernel::Kernel;
use super::model::Model;
use super::problem::Problem;
use super::queue::Queue;
use super::routing::{self, Candidate, MAX_LANES, SPLIT_BYTES};
use super::status::{self, DsaStatus, QueueStatus};
use super::{sysfs, transfer};
use crate::device::{Device, DeviceError, Request};
use crate::op::total_bytes;
use crate::{EngineKind, Fallback, Op, Outcome, Path, numa};

/// One DSA device.
struct Accelerator {
    node: Option<u32>,
    /// Pairs of a NUMA node and the distance to it.
    distances: Vec<(u32, u32)>,
    queues: Vec<Arc<Queue>>,
    /// Counts jobs, to rotate through the queues.
    turn: AtomicUsize,
}

impl Accelerator {
    fn distance(&self, node: Option<u32>) -> u32 {
        let known = self
            .distances
            .iter()
            .find(|&&(other, _)| Some(other) == node);
        known.map_or(
            if node == self.node { 0 } else { u32::MAX },
            |&(_, distance)| distance,
        )
    }

    fn burst(&self, path: Option<Path>) -> Option<Burst<'_>> {
        let healthy = self
            .queues
            .iter()
            .filter_map(|queue| Some((queue, queue.session(path)?)));
        let count = healthy.clone().count();
        let first = self.turn.fetch_add(1, Relaxed) % count.max(1);
        healthy
            .cycle()
            .skip(first)
            .take(count)
            .find_map(|(queue, session)| Burst::new(queue, session))
    }
}

pub(crate) struct Dsa {
    config: Arc<DsaConfig>,
    host: Arc<dyn Host>,
    origin: Origin,
    /// Found on first use, so that a process that never copies much never opens a queue.
    accelerators: OnceLock<Result<Vec<Accelerator>, Problem>>,
    /// Found by a status request, after the first look had found no driver or no device.
    latecomers: OnceLock<Result<Vec<Accelerator>, Problem>>,
    /// Counts jobs, to rotate through the devices.
    turn: AtomicUsize,
}

impl Dsa {
    pub(crate) fn new(config: DsaConfig) -> Self {
        let kernel = Kernel {
            sysfs: config.sysfs.clone().unwrap_or_else(|| "/sys".into()),
            dev: config.dev.clone().unwrap_or_else(|| "/dev".into()),
        };
        let host: Arc<dyn Host> = match &config.model {
            Some(settings) => Arc::new(Model::new(
                settings.clone(),
                config.sysfs.is_some().then_some(kernel),
            )),
            None => Arc::new(kernel),
        };
        Self::on(host, config)
    }

    pub(super) fn on(host: Arc<dyn Host>, config: DsaConfig) -> Self {
        Self {
            config: Arc::new(config),
            host,
            origin: Origin::here(),
            accelerators: OnceLock::new(),
            latecomers: OnceLock::new(),
            turn: AtomicUsize::new(0),
        }
    }

    fn discover(&self) -> Result<Vec<Accelerator>, Problem> {
        if let Some(problem) = &self.config.invalid {
            return Err(problem.clone());
        }
        let mut names = match &self.config.queues {
            Some(names) if names.is_empty() => return Err(Problem::switched_off()),
            Some(names) => names.clone(),
            None => sysfs::queues(&*self.host)?,
        };
        names.sort();
        names.dedup();
        let accelerators = names.chunk_by(|a, b| a.device == b.device).map(|names| {
            let node = sysfs::numa_node(&*self.host, names[0]);
            let queue = |&name| {
                Arc::new(Queue::new(
                    name,
                    Arc::clone(&self.host),
                    Arc::clone(&self.config),
                ))
            };
            Accelerator {
                node,
                distances: node
                    .map(|node| sysfs::distances(&*self.host, node))
                    .unwrap_or_default(),
                queues: names.iter().map(queue).collect(),
                turn: AtomicUsize::new(0),
            }
        });
        let accelerators: Vec<_> = accelerators.collect();
        // Devices are probed side by side, so that dead ones cost one timeout and not one each.
        std::thread::scope(|scope| {
            for accelerator in &accelerators {
                let start = || accelerator.queues.iter().for_each(Queue::start);
                if std::thread::Builder::new()
                    .spawn_scoped(scope, start)
                    .is_err()
                {
                    start();
                }
            }
        });
        Ok(accelerators)
    }

    /// `None` in a child of `fork`, which has neither the portals nor the threads.
    fn discovered(&self) -> Option<&Result<Vec<Accelerator>, Problem>> {
        let first = || self.accelerators.get_or_init(|| self.discover());
        (!self.origin.is_inherited()).then(|| self.latecomers.get().unwrap_or_else(first))
    }

    fn look_for_latecomers(&self) {
        if self.config.queues.is_none()
            && matches!(self.discovered(), Some(Err(problem)) if problem.is_absence())
            && sysfs::queues(&*self.host).is_ok()
        {
            self.latecomers.get_or_init(|| self.discover());
        }
    }

    fn accelerators(&self) -> &[Accelerator] {
        self.discovered()
            .and_then(|found| found.as_deref().ok())
            .unwrap_or_default()
    }

    pub(super) fn queues(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.accelerators()
            .iter()
            .flat_map(|accelerator| &accelerator.queues)
    }

    /// Starts the retries that are due, on another thread: no job waits for a sick queue.
    fn retry_due_queues(&self) {
        let due: Vec<_> = self
            .queues()
            .filter(|queue| queue.health.claim_retry())
            .cloned()
            .collect();
        if due.is_empty() {
            return;
        }
        let queues = due.clone();
        let retry = move || queues.iter().for_each(Queue::start);
        if let Err(error) = std::thread::Builder::new()
            .name("dsa-retry".into())
            .spawn(retry)
        {
            due.iter()
                .for_each(|queue| queue.set_aside(Problem::out_of_resources(&error)));
        }
    }

    fn is_expected(&self) -> bool {
        match self.discovered() {
            Some(Ok(_)) => self.queues().any(|queue| queue.health.is_expected()),
            Some(Err(problem)) => !problem.is_absence(),
            None => false,
        }
    }

    pub(crate) fn status(&self) -> DsaStatus {
        self.look_for_latecomers();
        self.queues().for_each(Queue::look_for_outage);
        self.retry_due_queues();
        let queues: Vec<_> = (self.accelerators().iter())
            .flat_map(|device| {
                device
                    .queues
                    .iter()
                    .map(|queue| QueueStatus::of(queue, device.node))
            })
            .collect();
        let problem = match self.discovered() {
            Some(Ok(_)) => status::summary(&queues),
            Some(Err(problem)) => Some(problem.clone()),
            None => Some(Problem::forked()),
        };
        DsaStatus {
            engine: self.kind(),
            expected: self.is_expected(),
            split: self.config.split,
            problem,
            queues,
        }
    }

    /// The NUMA nodes of the source and the destination of the job's largest operation.
    fn ends(&self, ops: &[Op]) -> [Option<u32>; 2] {
        let devices = self.accelerators();
        if devices.iter().all(|device| device.node == devices[0].node) {
            return [None; 2];
        }
        let ends = match ops.iter().max_by_key(|op| op.bytes()) {
            Some(
                &(Op::Copy { dst, src, .. }
                | Op::CopyCrc { dst, src, .. }
                | Op::Dualcast { dst1: dst, src, .. }),
            ) => [src, dst.cast_const()],
            Some(&Op::Compare { a, b, .. }) => [a, b],
            Some(&Op::Fill { dst, .. }) => [dst.cast_const(); 2],
            Some(&Op::Crc { src, .. }) => [src; 2],
            Some(Op::Gather { .. } | Op::SwapBytes { .. }) | None => return [None; 2],
        };
        // Containers' seccomp profiles often forbid the question; the thread's node is the guess.
        ends.map(|address| numa::node_of_address(address).or_else(numa::current_node))
    }

    /// Fills the first of `lanes` with a burst on each chosen device, and returns how many.
    fn route<'a>(
        &'a self,
        ops: &[Op],
        path: Option<Path>,
        lanes: &mut [Option<Burst<'a>>],
    ) -> Result<usize, Fallback> {
        let devices = self.accelerators();
        let [source, destination] = self.ends(ops);
        let candidates = (devices.iter().enumerate())
            .filter(|(_, device)| {
                device
                    .queues
                    .iter()
                    .any(|queue| queue.session(path).is_some())
            })
            .map(|(at, device)| Candidate {
                device: at,
                to_source: device.distance(source),
                to_destination: device.distance(destination),
            });
        // Calibration, which names a path, measures one device.
        let large = path.is_none() && total_bytes(ops) >= SPLIT_BYTES;
        let most = lanes.len().min(self.config.max_devices.max(1));
        let mut crowded_since = None;
        loop {
            let mut count = 0;
            let turn = self.turn.fetch_add(1, Relaxed);
            routing::choose(
                self.config.split,
                candidates.clone(),
                large,
                turn,
                |device| {
                    if count < most
                        && let Some(burst) = devices[device].burst(path)
                    {
                        lanes[count] = Some(burst);
                        count += 1;
                    }
                },
            );
            if count > 0 {
                return Ok(count);
            } else if candidates.clone().next().is_none() {
                return Err(Fallback::DsaUnusable);
            } else if crowded_since.get_or_insert_with(Instant::now).elapsed()
                > self.config.patience()
            {
                return Err(Fallback::DsaBusy);
            }
            std::thread::sleep(BACK_OFF);
        }
    }
}

impl Device for Dsa {
    fn kind(&self) -> EngineKind {
        if self.config.model.is_some() {
            EngineKind::DsaModel
        } else {
            EngineKind::Dsa
        }
    }

    fn ready(&self) -> Result<Path, Fallback> {
        self.retry_due_queues();
        let session = self.queues().find_map(|queue| queue.session(None));
        let why_not = || {
            if self.is_expected() {
                Fallback::DsaUnusable
            } else {
                Fallback::NoDsa
            }
        };
        session
            .map(|session| session.route.path)
            .ok_or_else(why_not)
    }

    fn paths(&self) -> Vec<Path> {
        let usable = |&path: &Path| {
            self.queues()
                .any(|queue| queue.session(Some(path)).is_some())
        };
        [Path::Enqcmd, Path::Movdir64b, Path::Write]
            .into_iter()
            .filter(usable)
            .collect()
    }

    fn fingerprint(&self) -> String {
        let describe = |queue: &Arc<Queue>| {
            let session = queue.session(None)?;
            let (limits, path) = (session.limits, session.route.path);
            Some(format!(
                "{} {} {:#x} {path:?} {}",
                self.kind(),
                queue.name,
                limits.version,
                limits.max_transfer
            ))
        };
        self.queues()
            .filter_map(describe)
            .collect::<Vec<_>>()
            .join(", ")
    }

    unsafe fn execute(
        &self,
        ops: &[Op],
        request: &Request<'_>,
        outcomes: &mut Vec<Outcome>,
    ) -> Result<bool, DeviceError> {
        if ops.iter().any(|op| matches!(op, Op::SwapBytes { .. })) {
            return Err(DeviceError::Declined(Fallback::DsaUnsupported));
        }
        let mut lanes = [const { None }; MAX_LANES];
        let count = self
            .route(ops, request.path, &mut lanes)
            .map_err(DeviceError::Declined)?;
        // SAFETY: the caller's promise is the one that `run` asks for.
        unsafe { transfer::run(ops, &mut lanes[..count], request, outcomes) }
    }
}
