//! What calibration learns about a GPU.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::work::VECTOR;

/// How a kernel's bytes are shared out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct WorkSize {
    /// The work items in a group.
    pub group: usize,
    /// The bytes that each work item moves.
    pub bytes_per_item: usize,
}

impl WorkSize {
    /// The sizes that calibration tries. The first serves until it has.
    pub(crate) const CANDIDATES: [Self; 8] = [
        Self::new(256, 64),
        Self::new(256, VECTOR),
        Self::new(256, 256),
        Self::new(256, 1024),
        Self::new(64, VECTOR),
        Self::new(64, 64),
        Self::new(64, 256),
        Self::new(64, 1024),
    ];

    const fn new(group: usize, bytes_per_item: usize) -> Self {
        Self {
            group,
            bytes_per_item,
        }
    }
}

/// A GPU's part of a calibration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct GpuFit {
    /// The fastest work size.
    pub work_size: WorkSize,
    /// The size from which it clearly beat the CPU, and so from which `auto` takes it. Absent if it never did.
    pub gains_from_bytes: Option<usize>,
}

/// The smallest size from which the GPU always won clearly, given each size with the GPU's time and
/// the CPU's, smallest first.
pub(crate) fn gains_from(races: &[(usize, [f64; 2])]) -> Option<usize> {
    let wins = races
        .iter()
        .rev()
        .take_while(|(_, [gpu, cpu])| gpu * 1.2 < *cpu);
    wins.last().map(|&(size, _)| size)
}

/// The lock-free copy of a [`GpuFit`].
#[derive(Debug, Default)]
pub(crate) struct GpuTuning {
    candidate: AtomicUsize,
    gains_from: AtomicUsize,
}

impl GpuTuning {
    /// The fit may come from a file, so a work size that is no candidate is passed over.
    pub fn apply(&self, fit: Option<GpuFit>) {
        let is_fitted = |size: &WorkSize| fit.is_some_and(|fit| fit.work_size == *size);
        let candidate = WorkSize::CANDIDATES.iter().position(is_fitted);
        self.candidate.store(candidate.unwrap_or(0), Relaxed);
        let gains_from = fit.and_then(|fit| fit.gains_from_bytes);
        self.gains_from
            .store(gains_from.unwrap_or(usize::MAX), Relaxed);
    }

    pub fn work_size(&self) -> WorkSize {
        WorkSize::CANDIDATES[self.candidate.load(Relaxed)]
    }

    pub fn gains_at(&self, bytes: usize) -> bool {
        bytes >= self.gains_from.load(Relaxed)
    }
}
