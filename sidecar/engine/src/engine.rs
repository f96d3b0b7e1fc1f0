//! The engine's front: which back end takes a job, and on how many threads.

use std::sync::{Arc, OnceLock};

use crate::calibration::Tuning;
use crate::cpu::Writer;
use crate::device::{Device, DeviceError, Request};
use crate::dsa::{Dsa, DsaConfig};
use crate::gpu::Gpu;
use crate::job::{Job, Offload};
use crate::op::total_bytes;
use crate::pool::{Capacity, Pool};
use crate::wait::Wait;
use crate::{
    Calibration, CpuStatus, EngineChoice, EngineKind, EngineStatus, Error, Fallback, GpuConfig,
    Kernel, Op, Options, Path, Report, WaitInstruction, measure, usable_cpus,
};

/// A few cores saturate a socket's share of memory bandwidth; more only burn CPU.
const AUTO_THREADS: usize = 4;
/// The fence after non-temporal stores alone takes longer than a cached copy of less than this.
const ALWAYS_CACHED: usize = 4096;
/// A job that is past every threshold.
const LARGE: usize = 1 << 30;

/// The device that a job goes to.
#[derive(Clone, Copy)]
enum Target {
    Dsa,
    Gpu,
}

/// What an engine may use. The default is whatever the process has.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// How many CPUs to assume, in place of [`usable_cpus`].
    pub cpus: Option<usize>,
    /// The CPU kernel to use if the processor has it, in place of the best.
    pub kernel: Option<Kernel>,
    /// Which DSA queues to use.
    pub dsa: DsaConfig,
    /// Which GPU to use.
    pub gpu: GpuConfig,
}

impl Config {
    /// The default, with the DSA and GPU settings that the environment gives.
    pub fn from_env() -> Self {
        Self {
            dsa: DsaConfig::from_env(),
            gpu: GpuConfig::from_env(),
            ..Self::default()
        }
    }
}

/// Runs memory operations. Clones share their threads and queues.
///
/// An engine does not survive `fork`: the child must leak it and make a new one.
#[derive(Clone)]
pub struct Engine(Arc<Inner>);

struct Inner {
    streaming: Writer,
    cpus: OnceLock<usize>,
    tuning: Arc<Tuning>,
    dsa: Arc<Dsa>,
    gpu: Arc<Gpu>,
    pool: Arc<Pool>,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.pool.close();
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine")
            .field("kernel", &self.0.streaming.kernel())
            .finish_non_exhaustive()
    }
}

impl Engine {
    /// Makes an engine. Threads start and queues open on first need.
    pub fn new(config: Config) -> Self {
        Self(Arc::new(Inner {
            streaming: Writer::streaming(config.kernel),
            cpus: config
                .cpus
                .map_or_else(OnceLock::new, |cpus| cpus.max(1).into()),
            tuning: Arc::new(Tuning::new(&Calibration::default())),
            dsa: Arc::new(Dsa::new(config.dsa)),
            gpu: Arc::new(Gpu::new(config.gpu)),
            pool: Arc::default(),
        }))
    }

    /// Measures this node, in under two seconds, and a few more with a GPU. The result is not put in
    /// force: pass it to [`Self::set_calibration`].
    pub fn calibrate(&self) -> Calibration {
        measure::calibrate(self, &*self.0.dsa, &self.0.gpu, &self.0.tuning)
    }

    /// Puts a calibration in force, for this engine and its clones.
    pub fn set_calibration(&self, calibration: Calibration) {
        self.0.tuning.apply(&calibration);
    }

    /// Whether a stored calibration was made by this method, on this processor and these queues.
    pub fn is_current(&self, calibration: &Calibration) -> bool {
        calibration.version == Calibration::VERSION && calibration.fingerprint == self.fingerprint()
    }

    /// Describes what a calibration depends on.
    pub fn fingerprint(&self) -> String {
        let (kernel, threads) = (self.0.streaming.kernel().name(), self.threads(None));
        let cpu = format!("{}; {kernel}; {threads} threads", measure::processor());
        let mut parts = vec![cpu, self.0.dsa.fingerprint(), self.0.gpu.fingerprint()];
        parts.retain(|part| !part.is_empty());
        parts.join("; ")
    }

    /// Whether a job of this size is worth [`Self::submit`]. If not, or if the process cannot
    /// start a thread, the calling thread should [`Self::run`] it.
    pub fn offloads(&self, bytes: usize, options: &Options) -> bool {
        (self.above_threshold(Path::Workers, bytes, options) || self.route(bytes, options).is_ok())
            && self.0.pool.ensure_started().is_ok()
    }

    /// Whether a payload of this size is copied and then read faster through the cache than around it.
    #[inline]
    pub fn fits_cache(&self, bytes: usize) -> bool {
        bytes <= self.0.tuning.cache_crossover()
    }

    /// How long the calibration says that a copy of `bytes` takes, if it goes as `report` did.
    pub fn predict(&self, bytes: usize, report: &Report) -> Option<std::time::Duration> {
        let path = match report.engine {
            EngineKind::Cpu if report.injected && report.threads == 1 => Path::Cached,
            EngineKind::Cpu if report.threads == 1 => Path::Streaming,
            EngineKind::Cpu => Path::Workers,
            EngineKind::Dsa | EngineKind::DsaModel => self.0.dsa.ready().ok()?,
            EngineKind::Gpu | EngineKind::GpuModel => Path::Opencl,
        };
        Some(self.0.tuning.predict(path, bytes))
    }

    /// Runs a job and returns when it is done. The calling thread is one of those that copy.
    ///
    /// # Safety
    /// Until this returns, every source is readable and every destination writable over its whole
    /// length, and nothing else uses a destination. After [`Error::Stalled`] that holds for ever.
    #[inline]
    pub unsafe fn run(&self, ops: &[Op], options: &Options) -> Result<Report, Error> {
        if let &[Op::Copy { dst, src, len }] = ops
            && len < ALWAYS_CACHED
            && matches!(options.engine, EngineChoice::Auto | EngineChoice::Cpu)
            && options.threshold.is_none_or(|threshold| len < threshold)
        {
            // SAFETY: the caller's promise.
            unsafe { dst.copy_from_nonoverlapping(src, len) };
            return Ok(Report::alone(true, None, Vec::new()));
        }
        // SAFETY: the caller's promise.
        unsafe { self.dispatch(ops, options) }
    }

    /// Queues a job and returns at once. `done` always runs on an engine thread, with no engine
    /// lock held, and may submit again. One tenant's jobs complete in the order they came, so
    /// `done` must not wait for a later one.
    ///
    /// # Safety
    /// As [`Self::run`], until `done` is called.
    ///
    /// # Panics
    /// If the engine has no thread and cannot start one, which [`Self::offloads`] rules out.
    pub unsafe fn submit(
        &self,
        ops: Vec<Op>,
        options: &Options,
        done: Box<dyn FnOnce(Result<Report, Error>) + Send>,
    ) {
        if let Err(error) = self.0.pool.ensure_started() {
            panic!("cannot start a copy thread: {error}; raise the process's limit on threads");
        }
        let bytes = total_bytes(&ops);
        let route = self
            .route(bytes, options)
            .map(|to| self.offload(to, options));
        let job = Job::new(
            &ops,
            self.writer(bytes, options),
            self.cpu_threads(bytes, options),
            route,
        );
        let capacity = self.capacity(&job);
        // SAFETY: the caller's promise.
        unsafe { self.0.pool.submit(options.tenant, job, done, capacity) };
    }

    /// What the engine has to work with. Opens the DSA queues if nothing has yet.
    pub fn status(&self) -> EngineStatus {
        let Inner {
            streaming,
            dsa,
            gpu,
            pool,
            ..
        } = &*self.0;
        EngineStatus {
            auto: match dsa.ready() {
                Ok(_) => dsa.kind(),
                Err(_) if self.gpu_gains(LARGE) && gpu.status().problem.is_none() => gpu.kind(),
                Err(_) => EngineKind::Cpu,
            },
            cpu: CpuStatus {
                kernel: streaming.kernel(),
                usable_cpus: self.cpus(),
                workers: self.threads(None),
                started_workers: pool.started(),
            },
            wait_instruction: WaitInstruction::detect(),
            dsa: dsa.status(),
            gpu: gpu.status(),
        }
    }

    /// Everything but one tiny copy, kept out of line so that [`Self::run`] inlines.
    unsafe fn dispatch(&self, ops: &[Op], options: &Options) -> Result<Report, Error> {
        let bytes = total_bytes(ops);
        // SAFETY: the caller's promise.
        unsafe {
            match self.route(bytes, options) {
                Ok(to) => self.run_on_device(to, ops, bytes, options),
                Err(fallback) => self.run_on_cpu(ops, bytes, options, fallback),
            }
        }
    }

    /// Makes sure that [`Self::submit`] has a thread to work on.
    pub fn ensure_thread(&self) -> std::io::Result<()> {
        self.0.pool.ensure_started()
    }

    #[cfg(test)]
    pub(crate) fn gpu(&self) -> &Gpu {
        &self.0.gpu
    }

    /// Whether a job still holds the DSA queues, which then outlive the engine.
    pub(crate) fn shares_device(&self) -> bool {
        Arc::strong_count(&self.0.dsa) > 1
    }

    /// `Ok` for the device. Otherwise the CPU, with the reason if that is a fallback.
    fn route(&self, bytes: usize, options: &Options) -> Result<Target, Option<Fallback>> {
        match options.engine {
            EngineChoice::Cpu => Err(None),
            EngineChoice::Gpu => self.admit(Target::Gpu, bytes, options).map_err(Some),
            EngineChoice::Auto if bytes < options.threshold.unwrap_or(Tuning::MIN_THRESHOLD) => {
                Err(None)
            }
            EngineChoice::Auto => {
                let admitted = match self.admit(Target::Dsa, bytes, options) {
                    Err(Fallback::NoDsa) if self.gpu_gains(bytes) => {
                        self.admit(Target::Gpu, bytes, options)
                    }
                    other => other,
                };
                let expected = [Fallback::NoDsa, Fallback::NoGpu, Fallback::BelowThreshold];
                admitted.map_err(|fallback| Some(fallback).filter(|why| !expected.contains(why)))
            }
            EngineChoice::Dsa => self.admit(Target::Dsa, bytes, options).map_err(Some),
        }
    }

    /// Whether calibration found a real GPU faster than the CPU at this size.
    fn gpu_gains(&self, bytes: usize) -> bool {
        self.0.tuning.gpu.gains_at(bytes) && self.0.gpu.kind() == EngineKind::Gpu
    }

    fn device(&self, target: Target) -> &dyn Device {
        match target {
            Target::Dsa => &*self.0.dsa,
            Target::Gpu => &*self.0.gpu,
        }
    }

    fn admit(&self, target: Target, bytes: usize, options: &Options) -> Result<Target, Fallback> {
        let path = self.device(target).ready()?;
        if bytes > 0 && self.above_threshold(path, bytes, options) {
            Ok(target)
        } else {
            Err(Fallback::BelowThreshold)
        }
    }

    fn above_threshold(&self, path: Path, bytes: usize, options: &Options) -> bool {
        bytes
            >= options
                .threshold
                .unwrap_or_else(|| self.0.tuning.threshold(path))
    }

    fn cpus(&self) -> usize {
        *self.0.cpus.get_or_init(usable_cpus)
    }

    pub(crate) fn threads(&self, wanted: Option<usize>) -> usize {
        wanted.unwrap_or(AUTO_THREADS).clamp(1, self.cpus())
    }

    fn cpu_threads(&self, bytes: usize, options: &Options) -> usize {
        if self.above_threshold(Path::Workers, bytes, options) {
            self.threads(options.threads)
        } else {
            1
        }
    }

    fn capacity(&self, job: &Job) -> Capacity {
        // A thread that waits for a device mostly sleeps, so it needs no CPU of its own.
        let workers = if job.on_device() {
            AUTO_THREADS
        } else {
            job.threads().max(self.threads(None))
        };
        Capacity {
            workers,
            cpus: self.cpus(),
        }
    }

    fn writer(&self, bytes: usize, options: &Options) -> Writer {
        if options.inject || bytes < ALWAYS_CACHED {
            Writer::CACHED
        } else {
            self.0.streaming
        }
    }

    fn offload(&self, target: Target, options: &Options) -> Offload {
        Offload {
            device: match target {
                Target::Dsa => self.0.dsa.clone(),
                Target::Gpu => self.0.gpu.clone(),
            },
            tuning: self.0.tuning.clone(),
            inject: options.inject,
            polling: options.polling,
        }
    }

    unsafe fn run_on_cpu(
        &self,
        ops: &[Op],
        bytes: usize,
        options: &Options,
        fallback: Option<Fallback>,
    ) -> Result<Report, Error> {
        if self.cpu_threads(bytes, options) > 1 {
            // SAFETY: the caller's promise.
            return unsafe { self.run_job(ops, bytes, options, Err(fallback)) };
        }
        let writer = self.writer(bytes, options);
        // SAFETY: the caller's promise.
        let outcomes = ops
            .iter()
            .filter_map(|op| unsafe { writer.execute(op) })
            .collect();
        writer.fence();
        Ok(Report::alone(writer.injects(), fallback, outcomes))
    }

    unsafe fn run_on_device(
        &self,
        target: Target,
        ops: &[Op],
        bytes: usize,
        options: &Options,
    ) -> Result<Report, Error> {
        if ops
            .iter()
            .any(|op| matches!(op, Op::Gather { .. }) || op.bytes() == 0)
        {
            // SAFETY: the caller's promise. A job sorts out what a device cannot take.
            return unsafe { self.run_job(ops, bytes, options, Ok(self.offload(target, options))) };
        }
        let (device, tuning) = (self.device(target), &self.0.tuning);
        let request = Request {
            inject: options.inject,
            path: None,
            polling: options.polling,
            tuning,
        };
        let mut outcomes = Vec::new();
        // SAFETY: the caller's promise.
        match unsafe { device.execute(ops, &request, &mut outcomes) } {
            Ok(injected) => Ok(Report {
                engine: device.kind(),
                threads: 1,
                injected,
                fallback: None,
                outcomes,
            }),
            // SAFETY: the caller's promise, and the device has let go of the buffers.
            Err(DeviceError::Declined(why)) => unsafe {
                self.run_on_cpu(ops, bytes, options, Some(why))
            },
            Err(DeviceError::Stalled(cause)) => Err(Error::Stalled(cause)),
        }
    }

    unsafe fn run_job(
        &self,
        ops: &[Op],
        bytes: usize,
        options: &Options,
        route: Result<Offload, Option<Fallback>>,
    ) -> Result<Report, Error> {
        let Inner { pool, tuning, .. } = &*self.0;
        let job = Arc::new(Job::new(
            ops,
            self.writer(bytes, options),
            self.cpu_threads(bytes, options),
            route,
        ));
        let wait = |span| {
            Wait::begin(
                &options.polling,
                tuning.predict(Path::Streaming, span),
                tuning.sleep_overshoot(),
            )
        };
        // SAFETY: the caller's promise.
        unsafe { pool.run(&job, self.capacity(&job), wait) };
        job.finish()
    }
}
