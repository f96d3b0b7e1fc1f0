//! What calibration learns about a node, and the lock-free copy of it that jobs read.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::gpu::GpuTuning;
use crate::{EngineKind, GpuFit};

/// A way to get bytes copied. Each has its own cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Path {
    /// The calling thread, through the cache.
    Cached,
    /// The calling thread, with non-temporal stores.
    Streaming,
    /// The calling thread and the engine's workers, with non-temporal stores.
    Workers,
    /// A shared DSA queue, through its portal.
    Enqcmd,
    /// A dedicated DSA queue, through its portal.
    Movdir64b,
    /// A DSA queue, through `write()` on its device node.
    Write,
    /// An OpenCL kernel.
    Opencl,
}

impl Path {
    const ALL: [Self; 7] = [
        Self::Cached,
        Self::Streaming,
        Self::Workers,
        Self::Enqcmd,
        Self::Movdir64b,
        Self::Write,
        Self::Opencl,
    ];

    /// Cautious figures for an engine that has no calibration: ns, ns per byte, and threshold.
    fn assumed(self) -> (f64, f64, usize) {
        match self {
            Self::Cached => (10.0, 0.03, 0),
            Self::Streaming => (200.0, 0.05, 0),
            Self::Workers => (20_000.0, 0.03, 4 << 20),
            Self::Enqcmd | Self::Movdir64b => (1_000.0, 0.03, 64 << 10),
            Self::Write => (3_000.0, 0.03, 128 << 10),
            Self::Opencl => (50_000.0, 0.03, 1 << 20),
        }
    }
}

/// The cost of one path: time = fixed cost + bytes × cost per byte.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct PathFit {
    /// The engine that was measured. A `dsa-model` fit says nothing about hardware.
    pub engine: EngineKind,
    /// The submission path.
    pub path: Path,
    /// The fixed cost, in nanoseconds.
    pub fixed_ns: f64,
    /// The cost of each byte, in nanoseconds.
    pub ns_per_byte: f64,
    /// The root mean square of the fit's relative error over the samples: 0.05 is 5%.
    pub fit_error: f64,
    /// Smaller jobs stay on the calling thread. 0 for the calling thread's own paths.
    pub threshold_bytes: usize,
    /// The measurements behind the fit.
    pub samples: Vec<Sample>,
}

/// The typical time of one copy.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    /// The size of the copy.
    pub bytes: usize,
    /// Its time in nanoseconds.
    pub ns: f64,
}

/// A node's measured costs and crossovers. The default holds the figures assumed before any
/// measurement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Calibration {
    /// The version of this format and of the method behind it.
    pub version: u32,
    /// The processor and queues that were measured. Empty if nothing was.
    pub fingerprint: String,
    /// One fit for each submission path.
    pub paths: Vec<PathFit>,
    /// What was learnt about the GPU, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuFit>,
    /// The largest payload that is copied and then read faster through the cache than around it.
    pub cache_crossover_bytes: usize,
    /// How much longer than asked a short sleep lasts, in nanoseconds.
    pub sleep_overshoot_ns: u64,
    /// How long the calibration took, in milliseconds.
    pub elapsed_ms: u64,
}

impl Calibration {
    /// The current value of [`Self::version`].
    pub const VERSION: u32 = 1;

    /// The fit for `path`, if it was measured.
    pub fn fit(&self, path: Path) -> Option<&PathFit> {
        self.paths.iter().find(|fit| fit.path == path)
    }

    /// The size from which `path` takes a job, when the job names no threshold of its own.
    pub fn threshold(&self, path: Path) -> usize {
        Tuning::new(self).threshold(path)
    }
}

impl Default for Calibration {
    fn default() -> Self {
        Self {
            version: Self::VERSION,
            fingerprint: String::new(),
            paths: Vec::new(),
            gpu: None,
            cache_crossover_bytes: 8 << 20,
            sleep_overshoot_ns: 60_000,
            elapsed_ms: 0,
        }
    }
}

/// The figures in force. A job that races an update may mix old and new ones, which is harmless.
#[derive(Debug, Default)]
pub(crate) struct Tuning {
    paths: [PathTuning; Path::ALL.len()],
    cache_crossover: AtomicUsize,
    sleep_overshoot_ns: AtomicU64,
    pub gpu: GpuTuning,
}

#[derive(Debug, Default)]
struct PathTuning {
    fixed_ns: AtomicU64,
    ns_per_byte: AtomicU64,
    threshold: AtomicUsize,
}

impl Tuning {
    /// No calibrated threshold is lower, so smaller jobs skip every other decision.
    pub const MIN_THRESHOLD: usize = 16 << 10;

    pub fn new(calibration: &Calibration) -> Self {
        let tuning = Self::default();
        tuning.apply(calibration);
        tuning
    }

    /// Takes the calibration's figures. It may come from a file, so a fit that no machine could
    /// have produced is passed over: it would turn into a long sleep.
    pub fn apply(&self, calibration: &Calibration) {
        for (path, tuning) in Path::ALL.into_iter().zip(&self.paths) {
            let (fixed_ns, ns_per_byte, threshold) = calibration
                .fit(path)
                .filter(|fit| {
                    (0.0..1e7).contains(&fit.fixed_ns) && (0.0..10.0).contains(&fit.ns_per_byte)
                })
                .map_or(path.assumed(), |fit| {
                    (fit.fixed_ns, fit.ns_per_byte, fit.threshold_bytes)
                });
            tuning.fixed_ns.store(fixed_ns.to_bits(), Relaxed);
            tuning.ns_per_byte.store(ns_per_byte.to_bits(), Relaxed);
            tuning
                .threshold
                .store(threshold.max(Self::MIN_THRESHOLD), Relaxed);
        }
        self.gpu.apply(calibration.gpu);
        self.cache_crossover
            .store(calibration.cache_crossover_bytes, Relaxed);
        self.sleep_overshoot_ns
            .store(calibration.sleep_overshoot_ns, Relaxed);
    }

    pub fn predict(&self, path: Path, bytes: usize) -> Duration {
        let tuning = &self.paths[path as usize];
        let fixed_ns = f64::from_bits(tuning.fixed_ns.load(Relaxed));
        let ns_per_byte = f64::from_bits(tuning.ns_per_byte.load(Relaxed));
        Duration::from_secs_f64((fixed_ns + ns_per_byte * bytes as f64) / 1e9)
    }

    pub fn threshold(&self, path: Path) -> usize {
        self.paths[path as usize].threshold.load(Relaxed)
    }

    #[inline]
    pub fn cache_crossover(&self) -> usize {
        self.cache_crossover.load(Relaxed)
    }

    pub fn sleep_overshoot(&self) -> Duration {
        Duration::from_nanos(self.sleep_overshoot_ns.load(Relaxed))
    }
}
