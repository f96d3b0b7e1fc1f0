//! What only a machine of our own can show: NUMA placement, and enforced cgroup v2 limits.
//!
//! `make test-guest` runs this inside QEMU. With no argument it runs every case, and starts itself
//! again for each process that a case needs beside the real sidecar.

mod cases;
mod machine;
mod peers;

use std::process::ExitCode;
use std::time::{Duration, Instant};

fn main() -> ExitCode {
    if !std::fs::read_to_string("/proc/cmdline").is_ok_and(|line| line.contains("memlane.guest")) {
        eprintln!("This program rewrites hugepage pools and cgroups; run it by `make test-guest`.");
        return ExitCode::from(2);
    }
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["server"] => peers::serve(),
        ["client", bytes, seconds] => peers::call(
            bytes.parse().unwrap(),
            Duration::from_secs(seconds.parse().unwrap()),
        ),
        ["cache", how] => peers::cache(how),
        ["touch"] => peers::touch_unbacked_hugepage(),
        _ => return run_cases(),
    }
    ExitCode::SUCCESS
}

fn run_cases() -> ExitCode {
    let mut failed = 0;
    for (name, case) in cases::ALL {
        let started = Instant::now();
        let passed = std::panic::catch_unwind(case).is_ok();
        let verdict = if passed { "ok" } else { "FAILED" };
        println!("test {name} ... {verdict} ({:.1?})", started.elapsed());
        failed += usize::from(!passed);
    }
    println!("{} passed; {failed} failed", cases::ALL.len() - failed);
    if failed == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
