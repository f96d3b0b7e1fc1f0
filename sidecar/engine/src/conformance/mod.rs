//! One suite that every back end must pass, callable at run time.
//!
//! It uses only the public [`Engine`], and compares every result, and the bytes around it, with a
//! plain reference. Each job takes its options, and whether to `run` or `submit`, from the seed.

mod cases;
mod harness;

use serde::Serialize;

use crate::{Engine, EngineChoice};
use harness::Harness;

/// What to check.
#[derive(Clone, Copy, Debug)]
pub struct Suite {
    /// The back end under test.
    pub engine: EngineChoice,
    /// The same seed gives the same jobs.
    pub seed: u64,
    /// How many random operations follow the fixed cases.
    pub operations: usize,
    /// Whether the CPU may finish work that the device declined, as it must when faults are
    /// injected. Strided and empty jobs, and byte swaps on DSA, go to the CPU either way.
    pub allow_fallback: bool,
}

/// The result of one case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CaseResult {
    /// The behaviour that was checked.
    pub name: &'static str,
    /// How many operations it ran.
    pub operations: usize,
    /// How many jobs those made up.
    pub jobs: usize,
    /// How many of the jobs a device declined.
    pub fallbacks: usize,
    /// What went wrong first, if anything.
    pub failure: Option<String>,
}

/// Runs every case, each on buffers of its own.
pub fn run(engine: &Engine, suite: &Suite) -> Vec<CaseResult> {
    let results = cases::ALL.iter().map(|case| {
        let (counts, result) = match Harness::new(engine, *suite, case.arena) {
            Ok(mut harness) => {
                let result = (case.body)(&mut harness);
                (harness.counts, result)
            }
            Err(failure) => (harness::Counts::default(), Err(failure)),
        };
        CaseResult {
            name: case.name,
            operations: counts.operations,
            jobs: counts.jobs,
            fallbacks: counts.fallbacks,
            failure: result.err(),
        }
    });
    results.collect()
}
