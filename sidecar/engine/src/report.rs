//! What the engine says about a finished job.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Outcome;

/// The engine that did the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[repr(u8)]
pub enum EngineKind {
    /// The processor.
    Cpu = 1,
    /// Intel DSA hardware.
    Dsa,
    /// The software model of DSA. Its speed says nothing about the hardware's.
    DsaModel,
    /// A GPU.
    Gpu,
    /// An OpenCL device that is really the CPU. Its speed says nothing about a GPU's.
    GpuModel,
}

impl EngineKind {
    /// Every kind, in the order of its code.
    pub const ALL: [Self; 5] = [
        Self::Cpu,
        Self::Dsa,
        Self::DsaModel,
        Self::Gpu,
        Self::GpuModel,
    ];

    /// The label in status, metrics and benchmark rows.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Dsa => "dsa",
            Self::DsaModel => "dsa-model",
            Self::Gpu => "gpu",
            Self::GpuModel => "gpu-model",
        }
    }

    /// A stable number from 1, for the wire.
    pub fn code(self) -> u8 {
        self as u8
    }

    /// The inverse of [`Self::code`].
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.code() == code)
    }
}

impl fmt::Display for EngineKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Why the CPU did work that was meant for a device. `Display` gives the cause and the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[repr(u8)]
pub enum Fallback {
    /// The process has no DSA queue.
    NoDsa = 1,
    /// The process has no GPU that it can use.
    NoGpu,
    /// The job is too small to be worth a device.
    BelowThreshold,
    /// Most of the job is a strided array, which the CPU gathers faster.
    Strided,
    /// There are queues, but none passed its health check.
    DsaUnusable,
    /// Every queue stayed full.
    DsaBusy,
    /// A queue halted, timed out or reported an error during the job.
    DsaFailed,
    /// The device kept faulting on the buffers' pages.
    DsaPageFaults,
    /// The queue does not offer the operation.
    DsaUnsupported,
    /// The GPU's driver refused the job's memory, or the GPU has failed.
    GpuFailed,
}

impl Fallback {
    /// Every reason, in the order of its code.
    pub const ALL: [Self; 10] = [
        Self::NoDsa,
        Self::NoGpu,
        Self::BelowThreshold,
        Self::Strided,
        Self::DsaUnusable,
        Self::DsaBusy,
        Self::DsaFailed,
        Self::DsaPageFaults,
        Self::DsaUnsupported,
        Self::GpuFailed,
    ];

    /// The label in status and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::NoDsa => "no-dsa",
            Self::NoGpu => "no-gpu",
            Self::BelowThreshold => "below-threshold",
            Self::Strided => "strided",
            Self::DsaUnusable => "dsa-unusable",
            Self::DsaBusy => "dsa-busy",
            Self::DsaFailed => "dsa-failed",
            Self::DsaPageFaults => "dsa-page-faults",
            Self::DsaUnsupported => "dsa-unsupported",
            Self::GpuFailed => "gpu-failed",
        }
    }

    /// A stable number in `1..=15`, for the wire.
    pub fn code(self) -> u8 {
        self as u8
    }

    /// The inverse of [`Self::code`].
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|reason| reason.code() == code)
    }
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cause, remedy) = match self {
            Self::NoDsa => (
                "this process has no DSA queue",
                "run on a node with an enabled user queue, or set engine to auto",
            ),
            Self::NoGpu => (
                "this process has no GPU that shares its memory",
                "give it the GPU's device node and an OpenCL driver, or set engine to auto",
            ),
            Self::BelowThreshold => (
                "the payload is below the offload threshold",
                "lower offloadThreshold to send it to the device",
            ),
            Self::Strided => (
                "the array is strided",
                "pass a contiguous array to use the device",
            ),
            Self::DsaUnusable => (
                "no DSA queue passed its health check",
                "`memlane check dsa` gives each queue's reason",
            ),
            Self::DsaBusy => (
                "every DSA queue was full",
                "configure more or deeper queues, or raise offloadThreshold",
            ),
            Self::DsaFailed => (
                "a DSA queue failed during the copy",
                "`memlane status` gives the reason, and the queue is retried later",
            ),
            Self::DsaPageFaults => (
                "DSA kept faulting on the buffer's pages",
                "keep the buffer resident, with hugepages or mlock",
            ),
            Self::DsaUnsupported => (
                "the DSA queue does not offer this operation",
                "no queue can swap bytes; for anything else, check the queue's op_config",
            ),
            Self::GpuFailed => (
                "the GPU refused or failed the job",
                "see this process's log, or set engine to cpu",
            ),
        };
        write!(f, "{cause}, so the CPU did the work; {remedy}")
    }
}

/// How a job was done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// The engine that finished the job.
    pub engine: EngineKind,
    /// How many CPU threads were allowed to share it. 1 for a device.
    pub threads: usize,
    /// Whether the destination was written through the cache.
    pub injected: bool,
    /// Why the engine asked for, or expected on this node, was not used.
    pub fallback: Option<Fallback>,
    /// One entry for each compare and CRC of the job, in the job's order.
    pub outcomes: Vec<Outcome>,
}

impl Report {
    /// The report of a job that the calling thread did by itself.
    #[inline]
    pub(crate) fn alone(
        injected: bool,
        fallback: Option<Fallback>,
        outcomes: Vec<Outcome>,
    ) -> Self {
        Self {
            engine: EngineKind::Cpu,
            threads: 1,
            injected,
            fallback,
            outcomes,
        }
    }
}

/// A job that could not be finished. An engine that is merely missing or broken is no error: the
/// CPU does the work, and [`Report::fallback`] says so.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A device took the work and could not be drained. It may still touch the job's buffers, so
    /// the caller must never reuse, unmap or free them.
    #[error(
        "{0}; the device may still write to this call's buffers, so they are quarantined. \
         Run `memlane check dsa`, and restart the process to get the memory back"
    )]
    Stalled(String),
}
