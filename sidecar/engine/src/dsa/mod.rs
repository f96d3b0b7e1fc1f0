//! Intel's Data Streaming Accelerator, driven from user space, and a model of it.
//!
//! This driver has run against the model only, never on hardware.
//!
//! A job is routed to one or more devices (`driver`, `routing`) and cut into descriptors
//! (`cutter`), which go to each device's queue a page at a time (`transfer`, `burst`, `queue`).
//! Records become outcomes or resumed work (`results`). A queue that fails is closed, drained and
//! tried again (`health`). All that touches the machine is behind `host`.

mod burst;
pub mod check;
mod config;
mod cost;
mod cutter;
mod descriptor;
mod driver;
mod fork;
mod gate;
mod health;
mod host;
mod instructions;
mod kernel;
mod model;
mod pages;
mod problem;
mod queue;
mod results;
mod routing;
mod status;
mod sysfs;
#[cfg(test)]
mod tests;
mod transfer;

pub use config::{DsaConfig, Split};
pub use cost::{SubmissionCost, submission_costs};
pub(crate) use driver::Dsa;
pub use model::ModelSettings;
pub use problem::Problem;
pub use status::{DsaStatus, QueueState, QueueStatus};
pub use sysfs::{Limits, Mode, QueueName};
