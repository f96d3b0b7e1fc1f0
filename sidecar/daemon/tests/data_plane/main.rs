//! The Rust SDK and the relay, against the real sidecar.

mod bulk;
mod calls;
mod chains;
mod crowds;
mod hostile;
mod http;
mod memory;
mod remote;
mod replicas;
mod rig;
mod streaming;
#[path = "../support/mod.rs"]
mod support;
mod telemetry;
mod tuning;
