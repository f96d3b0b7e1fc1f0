//! The per-node daemon that owns memlane's memory and brokers its channels.
//!
//! Decisions are made by the `broker`, a state machine without descriptors. The `node` carries them
//! out, and is fed by each process's `connection` and by the `admin` API, all on one thread. Only
//! allocating pages, calibrating, the `relay` and the `bridge` run elsewhere.

mod admin;
mod api;
mod bridge;
mod broker;
mod calibration;
mod check_dsa;
mod connection;
mod door;
mod flags;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod identity;
mod limits;
mod listen;
mod names;
mod node;
mod notice;
mod policy;
mod pool;
mod privileges;
mod probes;
mod quantity;
mod relay;
mod self_test;
mod serve;
mod telemetry;
mod tenants;

use std::ffi::OsString;
use std::io::Write;

use clap::Parser;
use memlane_engine::{Config, Engine};

use crate::flags::{Command, Flags};

const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// Runs the sidecar until it is told to stop, and returns its exit status. `args` starts with the
/// program's name. It takes over SIGTERM and SIGINT, so give it a process of its own.
pub fn main(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let flags = match Flags::try_parse_from(args) {
        Ok(flags) => flags,
        Err(usage) => {
            let _ = usage.print();
            return if usage.use_stderr() { 2 } else { 0 };
        }
    };
    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false);
    // This fails only if the host program has a logger already, which then gets the lines.
    let _ = log
        .with_max_level(flags.log)
        .log_internal_errors(false)
        .try_init();

    let outcome = match flags.command {
        None => serve::run(&flags.serve),
        Some(Command::CheckDsa(check)) => match check.run() {
            Ok(passed) => return u8::from(!passed),
            Err(error) => Err(error.to_string()),
        },
        Some(Command::Ping(sockets)) => probes::ping(&sockets.admin_socket()),
        Some(Command::SelfTest) => self_test::run(),
        Some(Command::ProbeDsa) => probes::dsa().map_err(|error| error.to_string()),
        Some(Command::Calibrate(state)) => {
            let engine = Engine::new(Config::from_env());
            let calibration = calibration::measure(&engine, state.directory().as_deref());
            serde_json::to_writer(std::io::stdout(), &calibration)
                .map_err(Into::into)
                .and_then(|()| writeln!(std::io::stdout()))
                .map_err(|error| error.to_string())
        }
    };
    match outcome {
        Ok(()) => 0,
        Err(problem) => {
            let _ = writeln!(std::io::stderr(), "memlane-sidecar: {problem}");
            1
        }
    }
}
