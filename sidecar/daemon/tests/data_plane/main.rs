//! The Rust SDK and the relay, against the real sidecar.

mod bulk;
mod calls;
mod hostile;
mod http;
mod memory;
mod remote;
mod replicas;
mod rig;
#[path = "../support/mod.rs"]
mod support;
mod telemetry;
mod tuning;
