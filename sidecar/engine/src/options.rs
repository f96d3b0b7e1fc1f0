//! What a caller may ask of the engine.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The engine that a policy or a call asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum EngineChoice {
    /// A healthy DSA queue above the threshold, else a GPU that calibration found faster, else the CPU.
    #[default]
    Auto,
    /// The CPU, even where there is a device.
    Cpu,
    /// Intel DSA. Without one the CPU copies, and the report says why.
    Dsa,
    /// A GPU. Without one the CPU copies, and the report says why.
    Gpu,
}

impl EngineChoice {
    /// The spelling that policies and flags use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Dsa => "dsa",
            Self::Gpu => "gpu",
        }
    }
}

impl fmt::Display for EngineChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that is not an [`EngineChoice`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown engine {0:?}: use auto, cpu, dsa or gpu")]
pub struct UnknownEngine(String);

impl FromStr for EngineChoice {
    type Err = UnknownEngine;

    fn from_str(name: &str) -> Result<Self, UnknownEngine> {
        [Self::Auto, Self::Cpu, Self::Dsa, Self::Gpu]
            .into_iter()
            .find(|choice| choice.name() == name)
            .ok_or_else(|| UnknownEngine(name.to_owned()))
    }
}

/// How a thread waits for work that runs elsewhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    /// Sleep for most of the predicted time, poll briefly, then block.
    #[default]
    Hybrid,
    /// Poll until done: the lowest latency, at the price of a core.
    Spin,
    /// Never poll.
    Block,
}

impl Strategy {
    /// The spelling that policies and flags use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hybrid => "hybrid",
            Self::Spin => "spin",
            Self::Block => "block",
        }
    }
}

/// A waiting strategy and its tuning. `None` takes the engine's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Polling {
    /// How to wait.
    pub strategy: Strategy,
    /// How long a hybrid wait polls before it blocks.
    pub spin_budget: Option<Duration>,
    /// The share of the predicted time, from 0 to 1, that a hybrid wait sleeps through.
    pub defer_fraction: Option<f64>,
}

/// How to run one job. `None` takes the calibrated value.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Options {
    /// The engine to use.
    pub engine: EngineChoice,
    /// The most CPU threads that copy at once. Never more than the process may use.
    pub threads: Option<usize>,
    /// Jobs of fewer bytes stay on one CPU thread.
    pub threshold: Option<usize>,
    /// Leave the destination in the cache, for a reader that follows at once.
    pub inject: bool,
    /// Whose work this is. Tenants with submitted jobs get equal shares of the engine's bytes.
    pub tenant: u64,
    /// How to wait for workers or a device.
    pub polling: Polling,
}
