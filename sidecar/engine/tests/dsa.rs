//! The whole engine on the DSA model.

use std::time::Duration;

use memlane_engine::conformance::{self, CaseResult, Suite};
use memlane_engine::dsa::{DsaConfig, QueueName, QueueStatus, check};
use memlane_engine::{
    Buffer, Config, Engine, EngineChoice, EngineKind, Error, Fallback, Op, Options, Path, Report,
};

const GENEROUS: Duration = Duration::from_secs(120);

fn config(settings: &str) -> DsaConfig {
    DsaConfig {
        queues: ["wq0.0", "wq2.0"]
            .into_iter()
            .map(QueueName::parse)
            .collect(),
        timeout: GENEROUS,
        drain_timeout: GENEROUS,
        ..DsaConfig::with_model(settings.parse().unwrap())
    }
}

fn engine(dsa: DsaConfig) -> Engine {
    Engine::new(Config {
        dsa,
        ..Config::default()
    })
}

fn conform(engine: &Engine, operations: usize, allow_fallback: bool) -> Vec<CaseResult> {
    let results = conformance::run(
        engine,
        &Suite {
            engine: EngineChoice::Dsa,
            seed: 11,
            operations,
            allow_fallback,
        },
    );
    let failures: Vec<_> = results
        .iter()
        .filter(|case| case.failure.is_some())
        .collect();
    assert!(failures.is_empty(), "{failures:#?}");
    results
}

fn total(engine: &Engine, counter: fn(&QueueStatus) -> u64) -> u64 {
    engine.status().dsa.queues.iter().map(counter).sum()
}

/// Copies a mebibyte, and checks the bytes if the engine says that it did.
fn copy(engine: &Engine, choice: EngineChoice) -> Result<Report, Error> {
    let (mut source, destination) = (Buffer::new(1 << 20).unwrap(), Buffer::new(1 << 20).unwrap());
    source.fill(9);
    let op = Op::Copy {
        dst: destination.at(0),
        src: source.at(0),
        len: source.len(),
    };
    // SAFETY: both buffers outlive the call, and are leaked after a stall.
    let result = unsafe {
        engine.run(
            &[op],
            &Options {
                engine: choice,
                ..Options::default()
            },
        )
    };
    match result {
        Ok(_) => assert!(*destination == *source),
        Err(_) => std::mem::forget((source, destination)),
    }
    result
}

#[test]
fn the_conformance_suite_passes_with_no_refused_descriptor_on_every_kind_of_queue() {
    for settings in [
        "on",
        "mode=dedicated,size=2,max-transfer=65536",
        "portal=refused,batch=refused,busy=0.2",
        "portal=refused,mode=dedicated,max-batch=4,cache-control=off",
    ] {
        let engine = engine(config(settings));
        conform(&engine, 300, false);
        assert_eq!(total(&engine, |queue| queue.errors), 0, "{settings}");
    }
}

#[test]
fn ten_thousand_random_operations_under_faults_match_the_reference() {
    let faults =
        "page-faults=0.1,errors=0.02,busy=0.05,halts=0.0005,lost-records=0.0002,reset-ms=20";
    for queue in [
        "max-transfer=65536",
        "portal=refused,batch=refused,mode=dedicated,size=4",
    ] {
        let (timeout, retry) = (Duration::from_millis(200), Duration::from_micros(100));
        let engine = engine(DsaConfig {
            timeout,
            retry,
            ..config(&format!("{queue},{faults}"))
        });
        let results = conform(&engine, 10_000, true);
        let sum = |count: fn(&CaseResult) -> usize| results.iter().map(count).sum::<usize>();
        assert!(sum(|case| case.operations) >= 10_000);
        assert!(
            (1..sum(|case| case.jobs) / 2).contains(&sum(|case| case.fallbacks)),
            "{results:#?}"
        );
        assert!(total(&engine, |queue| queue.page_faults) > 100);
        assert!(total(&engine, |queue| queue.errors) > 10);
        assert!(total(&engine, |queue| queue.failures) > 0);
    }
}

#[test]
fn default_settings_offload_and_every_label_says_that_it_is_the_model() {
    let engine = engine(config("on"));
    assert_eq!(
        copy(&engine, EngineChoice::Auto).unwrap().engine,
        EngineKind::DsaModel
    );
    let status = serde_json::to_value(engine.status()).unwrap();
    assert!(status["auto"] == "dsa-model" && status["dsa"]["engine"] == "dsa-model");
}

#[test]
fn each_submission_path_is_calibrated_apart() {
    let engine = engine(config("on"));
    // Calibration stops at its time budget, which a crowded machine can use up.
    let fitted = (0..20).any(|_| {
        let calibration = engine.calibrate();
        let fits =
            [Path::Enqcmd, Path::Write].map(|path| calibration.fit(path).map(|fit| fit.engine));
        assert!(
            calibration
                .paths
                .iter()
                .all(|fit| fit.engine != EngineKind::Dsa)
        );
        fits == [Some(EngineKind::DsaModel); 2]
    });
    assert!(fitted);
}

#[test]
fn asking_for_dsa_on_a_node_without_it_copies_on_the_cpu_and_says_so() {
    let empty = tempfile::tempdir().unwrap();
    let engine = engine(DsaConfig {
        sysfs: Some(empty.path().into()),
        ..DsaConfig::default()
    });
    let report = copy(&engine, EngineChoice::Dsa).unwrap();
    assert_eq!(
        (report.engine, report.fallback),
        (EngineKind::Cpu, Some(Fallback::NoDsa))
    );
    assert_eq!(copy(&engine, EngineChoice::Auto).unwrap().fallback, None);
}

#[test]
fn the_cpu_finishes_a_copy_that_a_halt_cut_short() {
    let engine = engine(DsaConfig {
        timeout: Duration::from_secs(10),
        ..config("halt-after=1,reset-ms=never")
    });
    let report = copy(&engine, EngineChoice::Auto).unwrap();
    assert_eq!(
        (report.engine, report.fallback),
        (EngineKind::Cpu, Some(Fallback::DsaFailed))
    );
    assert_eq!(
        copy(&engine, EngineChoice::Auto).unwrap().fallback,
        Some(Fallback::DsaUnusable)
    );
}

#[test]
fn a_stalled_drain_fails_the_call_and_later_calls_use_the_cpu() {
    let (timeout, drain_timeout) = (Duration::from_secs(2), Duration::from_millis(50));
    let engine = engine(DsaConfig {
        timeout,
        drain_timeout,
        ..config("hang-after=1,reset-ms=never")
    });
    assert!(
        copy(&engine, EngineChoice::Auto)
            .unwrap_err()
            .to_string()
            .contains("quarantined")
    );
    assert_eq!(
        copy(&engine, EngineChoice::Auto).unwrap().engine,
        EngineKind::Cpu
    );
}

#[test]
fn the_check_passes_on_a_sound_model_by_both_paths() {
    let report = check::run(&config("mode=dedicated"), 1, 50);
    assert!(
        report.passed && report.engine == EngineKind::DsaModel,
        "{report:#?}"
    );
    for portal in [true, false] {
        for queue in [Some("wq0.0"), Some("wq2.0"), None] {
            assert!(
                report
                    .checks
                    .iter()
                    .any(|check| check.portal == portal && check.queue.as_deref() == queue)
            );
        }
    }
}

#[test]
fn the_check_fails_with_the_raw_status_on_a_broken_device_and_fails_without_a_queue() {
    let report = check::run(&config("errors=1,portal=refused"), 1, 10);
    assert!(!report.passed && report.checks[0].failure.as_ref().unwrap().contains("0x20"));
    let report = check::run(&config("sva=off"), 1, 10);
    assert!(!report.passed && report.checks.is_empty());
}
