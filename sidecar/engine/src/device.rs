//! The contract between the engine and an offload device.
//!
//! The engine chooses the back end, shares it between tenants and redoes on the CPU whatever a
//! device declines. A device only has to run one batch and wait for it.

use std::time::Duration;

use crate::calibration::{Path, Tuning};
use crate::wait::Wait;
use crate::{EngineKind, Fallback, Op, Outcome, Polling};

/// An offload back end. Many threads call it at once.
pub(crate) trait Device: Send + Sync {
    /// The label for reports.
    fn kind(&self) -> EngineKind;

    /// The submission path that [`Self::execute`] would take now, or why there is none. Called
    /// for every large job: after the first probe it should cost a few atomic loads.
    fn ready(&self) -> Result<Path, Fallback>;

    /// Every path that this process can submit by. Each is calibrated apart.
    fn paths(&self) -> Vec<Path>;

    /// Describes the hardware and its queues, so that a calibration of others is not reused.
    fn fingerprint(&self) -> String;

    /// Runs `ops` as one batch and waits for it. None is a gather, and none is empty. Pushes one
    /// outcome for each compare and CRC, in order. Returns whether writes went to the cache.
    ///
    /// # Safety
    /// As [`crate::Engine::run`].
    unsafe fn execute(
        &self,
        ops: &[Op],
        request: &Request<'_>,
        outcomes: &mut Vec<Outcome>,
    ) -> Result<bool, DeviceError>;
}

/// Why a device did not finish a batch.
#[derive(Debug)]
pub(crate) enum DeviceError {
    /// The device no longer touches the buffers. The engine redoes the batch on the CPU.
    Declined(Fallback),
    /// The device may still touch the buffers. The text names the queue and the cause.
    Stalled(String),
}

/// How to run one batch.
pub(crate) struct Request<'a> {
    /// Steer writes to the cache.
    pub inject: bool,
    /// Set by calibration: submit by this path or decline.
    pub path: Option<Path>,
    pub polling: Polling,
    pub tuning: &'a Tuning,
}

impl Request<'_> {
    /// How long one device needs for `bytes` by `path`.
    pub fn predict(&self, path: Path, bytes: usize) -> Duration {
        self.tuning.predict(path, bytes)
    }

    /// Starts the wait for `bytes` that were just submitted to one device.
    pub fn wait(&self, path: Path, bytes: usize) -> Wait {
        Wait::begin(
            &self.polling,
            self.predict(path, bytes),
            self.tuning.sleep_overshoot(),
        )
    }
}
