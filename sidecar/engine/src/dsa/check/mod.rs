//! `memlane check dsa`: proves each queue, then runs the engine's conformance suite on them all.

mod cases;
mod text;

use std::time::{Duration, Instant};

use serde::Serialize;

use super::{Dsa, DsaConfig, DsaStatus, QueueName, QueueState, Split, instructions};
use crate::conformance::{self, Suite};
use crate::{Config, Engine, EngineChoice, EngineKind, Path, WaitInstruction, measure};

/// All that a bug report needs.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckReport {
    /// The version of this format.
    pub version: u32,
    /// memlane's release.
    pub release: &'static str,
    /// `dsa`, or `dsa-model`.
    pub engine: EngineKind,
    /// The kernel's release.
    pub kernel: String,
    /// The processor's model.
    pub processor: String,
    /// Which of `enqcmd` and `movdir64b` the processor has.
    pub instructions: Vec<Path>,
    /// The instruction that polling uses.
    pub wait_instruction: WaitInstruction,
    /// The seed of the random operations.
    pub seed: u64,
    /// The queues, as found before the checks.
    pub dsa: DsaStatus,
    /// Every check that ran.
    pub checks: Vec<Check>,
    /// Whether a queue is usable, none has failed, and every check passed.
    pub passed: bool,
}

/// One behaviour, on one queue or on all.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    /// The queue. Absent for the conformance suite, which uses them all.
    pub queue: Option<String>,
    /// Whether the portal was used where it could be, rather than `write()` throughout.
    pub portal: bool,
    /// The behaviour.
    pub name: &'static str,
    /// What went wrong, if anything.
    pub failure: Option<String>,
}

/// Checks the queues that `config` allows, with `operations` random operations from `seed` for
/// each way of submitting.
pub fn run(config: &DsaConfig, seed: u64, operations: usize) -> CheckReport {
    let dsa = Dsa::new(config.clone()).status();
    let healthy = || {
        dsa.queues
            .iter()
            .filter(|queue| queue.state == QueueState::Healthy)
    };
    let mut checks = Vec::new();
    for portal in [true, false] {
        let mut names = Vec::new();
        for queue in healthy().filter(|queue| !portal || queue.path != Some(Path::Write)) {
            let name = QueueName::parse(&queue.name).expect("the driver named it");
            let alone = Dsa::new(DsaConfig {
                queues: Some(vec![name]),
                portal,
                ..config.clone()
            });
            // A kernel that has no write() leaves only the portal.
            if !portal && queue.path != Some(Path::Write) && cases::lacks_write(&alone) {
                continue;
            }
            names.push(name);
            checks.extend(cases::run(&alone).map(|(name, failure)| Check {
                queue: Some(queue.name.clone()),
                portal,
                name,
                failure,
            }));
        }
        if !names.is_empty() {
            let together = DsaConfig {
                queues: Some(names),
                portal,
                split: Split::All,
                ..config.clone()
            };
            let suite = Suite {
                engine: EngineChoice::Dsa,
                seed,
                operations,
                allow_fallback: false,
            };
            let results = conform(together, &suite).into_iter();
            checks.extend(results.map(|case| Check {
                queue: None,
                portal,
                name: case.name,
                failure: case.failure,
            }));
        }
    }
    let instructions = [
        (Path::Enqcmd, instructions::has_enqcmd()),
        (Path::Movdir64b, instructions::has_movdir64b()),
    ];
    let broken = |state| matches!(state, QueueState::Failed | QueueState::Stalled);
    CheckReport {
        version: 1,
        release: env!("CARGO_PKG_VERSION"),
        engine: dsa.engine,
        kernel: std::fs::read_to_string("/proc/sys/kernel/osrelease")
            .unwrap_or_default()
            .trim()
            .into(),
        processor: measure::processor(),
        instructions: instructions
            .into_iter()
            .filter_map(|(path, has)| has.then_some(path))
            .collect(),
        wait_instruction: WaitInstruction::detect(),
        seed,
        passed: dsa.problem.is_none()
            && !dsa.queues.iter().any(|queue| broken(queue.state))
            && checks.iter().all(|check| check.failure.is_none()),
        dsa,
        checks,
    }
}

/// Returns once the engine has closed its queues, so that a dedicated one can be opened again.
fn conform(dsa: DsaConfig, suite: &Suite) -> Vec<conformance::CaseResult> {
    let deadline = dsa.drain_timeout;
    let engine = Engine::new(Config {
        dsa,
        ..Config::default()
    });
    let results = conformance::run(&engine, suite);
    // A worker may still hold the last job, and through it the queues.
    let started = Instant::now();
    while engine.shares_device() && started.elapsed() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    results
}
