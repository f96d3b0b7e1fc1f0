//! `memlane-sidecar check-dsa`, as a user runs it.

use std::process::Command;

/// Returns whether the check passed, and its report.
fn check(flags: &[&str], variables: &[(&str, &str)]) -> (bool, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_memlane-sidecar"))
        .args(["check-dsa", "--operations=20"])
        .args(flags)
        .env_clear()
        .env("MEMLANE_DSA_TIMEOUT_MS", "120000")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    (
        output.status.success(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

#[track_caller]
fn assert_says(report: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(
            report.contains(phrase),
            "{phrase:?} is missing from:\n{report}"
        );
    }
}

#[test]
fn the_model_passes_and_the_report_says_that_no_hardware_was_tested() {
    let (passed, report) = check(
        &["--model"],
        &[("MEMLANE_DSA_MODEL", "portal=refused,batch=refused")],
    );
    assert_says(
        &report,
        &[
            "no hardware was tested",
            "submits by write, without batch",
            "PASSED",
        ],
    );
    assert!(passed && !report.contains("through the portal"));
}

#[test]
fn a_node_without_dsa_fails_with_the_reason_and_the_remedy() {
    let empty = tempfile::tempdir().unwrap();
    let (passed, report) = check(
        &[],
        &[("MEMLANE_DSA_SYSFS", empty.path().to_str().unwrap())],
    );
    assert_says(
        &report,
        &["FAILED: this node has no DSA device", "modprobe idxd"],
    );
    assert!(!passed);
}

#[test]
fn a_broken_device_fails_with_its_raw_status() {
    let (passed, report) = check(&["--model"], &[("MEMLANE_DSA_MODEL", "devices=1,errors=1")]);
    assert_says(
        &report,
        &["FAIL  CRCs", "0x20 (hardware error)", "FAILED: "],
    );
    assert!(!passed);
}

#[test]
fn a_named_queue_that_is_missing_fails_the_check_although_the_other_passes() {
    let variables = [
        ("MEMLANE_DSA_QUEUES", "wq0.0,wq8.0"),
        ("MEMLANE_DSA_SUBMIT", "write"),
    ];
    let (passed, report) = check(&["--model", "--json"], &variables);
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!(
        report["dsa"]["queues"][1]["problem"]["code"],
        "no-such-queue"
    );
    assert!(
        report["checks"]
            .as_array()
            .unwrap()
            .iter()
            .all(|check| check["failure"].is_null())
    );
    assert!(!passed && report["passed"] == false && report["engine"] == "dsa-model");
}
