//! The sidecar as a program of its own.

use std::process::ExitCode;

fn main() -> ExitCode {
    memlane_sidecar::main(std::env::args_os()).into()
}
