//! The Intel DSA back end.

use serde::{Deserialize, Serialize};

use crate::device::{Device, DeviceError, Request};
use crate::{EngineKind, Fallback, Op, Outcome, Path};

/// Where to look for queues.
#[derive(Clone, Debug, Default)]
pub struct DsaConfig {}

impl DsaConfig {
    /// The settings that the environment gives.
    pub fn from_env() -> Self {
        Self {}
    }
}

/// The queues that were found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct DsaStatus {}

pub(crate) struct Dsa;

impl Dsa {
    pub fn new(_: DsaConfig) -> Self {
        Self
    }

    pub fn status(&self) -> DsaStatus {
        DsaStatus {}
    }
}

impl Device for Dsa {
    fn kind(&self) -> EngineKind {
        EngineKind::Dsa
    }

    fn ready(&self) -> Result<Path, Fallback> {
        Err(Fallback::NoDsa)
    }

    fn paths(&self) -> Vec<Path> {
        Vec::new()
    }

    fn fingerprint(&self) -> String {
        String::new()
    }

    unsafe fn execute(
        &self,
        _: &[Op],
        _: &Request<'_>,
        _: &mut Vec<Outcome>,
    ) -> Result<bool, DeviceError> {
        Err(DeviceError::Declined(Fallback::NoDsa))
    }
}
