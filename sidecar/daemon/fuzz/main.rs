//! libFuzzer's entry to every target, so that one build serves them all. `e2e/fuzz/run` builds it.
#![no_main]

use std::sync::LazyLock;

use memlane_sidecar::fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    match TARGETS.iter().find(|(name, _)| *name == wanted) {
        Some((_, target)) => *target,
        None => panic!("set FUZZ_TARGET to one of {:?}", TARGETS.map(|it| it.0)),
    }
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    TARGET(input);
});
