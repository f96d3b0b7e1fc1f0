//! The GPU back end: OpenCL kernels that work directly on the host's memory.
//!
//! It suits a GPU that shares that memory, after Lee, Shi and Gil. Nothing is loaded until a job or a
//! calibration needs it, and then only where a GPU has a device node.

mod api;
mod choice;
mod config;
mod queue;
#[cfg(test)]
mod tests;
mod tuning;
mod work;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub use config::{GpuConfig, GpuUse};
use queue::{Queue, Trouble};
use serde::{Deserialize, Serialize};
pub use tuning::{GpuFit, WorkSize};
pub(crate) use tuning::{GpuTuning, gains_from};
use work::Work;

use crate::device::{Device, DeviceError, Request};
use crate::{EngineKind, Fallback, Op, Outcome, Path};

/// The state of the GPU back end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct GpuStatus {
    /// The OpenCL device, once a job or a calibration has opened it.
    pub device: Option<String>,
    /// Why there is no GPU to use, and what to do about it.
    pub problem: Option<String>,
}

pub(crate) struct Gpu {
    config: GpuConfig,
    prospect: OnceLock<Result<String, String>>,
    queue: OnceLock<Result<Queue, String>>,
    /// Why a device that had opened is no longer used.
    failure: OnceLock<String>,
}

impl Gpu {
    pub fn new(config: GpuConfig) -> Self {
        Self {
            config,
            prospect: OnceLock::new(),
            queue: OnceLock::new(),
            failure: OnceLock::new(),
        }
    }

    fn prospect(&self) -> &Result<String, String> {
        self.prospect.get_or_init(|| self.config.prospect())
    }

    fn queue(&self) -> Result<&Queue, Fallback> {
        /// The process that loaded OpenCL, or 0.
        static LOADED_BY: AtomicU32 = AtomicU32::new(0);
        self.prospect().as_ref().map_err(|_| Fallback::NoGpu)?;
        let opened = self.queue.get_or_init(|| {
            let process = std::process::id();
            match LOADED_BY.compare_exchange(0, process, Relaxed, Relaxed) {
                Err(loader) if loader != process => {
                    Err("OpenCL does not survive fork; start this process by spawning it".into())
                }
                _ => Queue::open(&self.config),
            }
        });
        match (opened, self.failure.get()) {
            (Ok(queue), None) => Ok(queue),
            (Ok(_), Some(_)) => Err(Fallback::GpuFailed),
            (Err(_), _) => Err(Fallback::NoGpu),
        }
    }

    /// It loads nothing.
    pub fn status(&self) -> GpuStatus {
        let opened = self.queue.get().map(Result::as_ref);
        let problem = (self.prospect().as_ref().err())
            .or(opened.and_then(Result::err))
            .or(self.failure.get());
        GpuStatus {
            device: opened.and_then(Result::ok).map(|queue| queue.name.clone()),
            problem: problem.cloned(),
        }
    }

    fn give_up(&self, cause: &dyn std::fmt::Display) {
        self.failure.get_or_init(|| {
            tracing::warn!("no longer using the GPU: {cause}");
            format!(
                "{cause}; look for the driver's lines in the kernel log, and restart this process"
            )
        });
    }

    /// [`Device::execute`] with a work size of the caller's.
    ///
    /// # Safety
    /// As [`Device::execute`].
    pub unsafe fn execute_sized(
        &self,
        ops: &[Op],
        request: &Request<'_>,
        size: WorkSize,
        outcomes: &mut Vec<Outcome>,
    ) -> Result<bool, DeviceError> {
        let queue = self.queue().map_err(DeviceError::Declined)?;
        let work = Work {
            queue,
            request,
            size,
        };
        for op in ops {
            // SAFETY: the caller's promise.
            match unsafe { work.run(op) } {
                Ok(outcome) => outcomes.extend(outcome),
                Err(Trouble::Refused(refusal)) => {
                    tracing::debug!("the GPU declined a job: {refusal}");
                    return Err(DeviceError::Declined(Fallback::GpuFailed));
                }
                Err(Trouble::Failed(refusal)) => {
                    self.give_up(&refusal);
                    return Err(DeviceError::Declined(Fallback::GpuFailed));
                }
                Err(Trouble::Stalled(cause)) => {
                    self.give_up(&cause);
                    return Err(DeviceError::Stalled(cause));
                }
            }
        }
        // OpenCL has no say in which cache a write reaches.
        Ok(false)
    }
}

impl Device for Gpu {
    fn kind(&self) -> EngineKind {
        match self.config.usage {
            #[cfg(test)]
            GpuUse::Model if self.config.poses_as_gpu => EngineKind::Gpu,
            GpuUse::Model => EngineKind::GpuModel,
            _ => EngineKind::Gpu,
        }
    }

    fn ready(&self) -> Result<Path, Fallback> {
        self.queue().map(|_| Path::Opencl)
    }

    fn paths(&self) -> Vec<Path> {
        self.ready().into_iter().collect()
    }

    /// It loads nothing, so a sidecar with a stored calibration starts without the driver.
    fn fingerprint(&self) -> String {
        self.prospect().clone().unwrap_or_default()
    }

    unsafe fn execute(
        &self,
        ops: &[Op],
        request: &Request<'_>,
        outcomes: &mut Vec<Outcome>,
    ) -> Result<bool, DeviceError> {
        // SAFETY: the caller's promise.
        unsafe { self.execute_sized(ops, request, request.tuning.gpu.work_size(), outcomes) }
    }
}
