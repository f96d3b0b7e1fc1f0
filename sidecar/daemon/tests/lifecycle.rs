//! Starting, stopping and configuring the real sidecar.

mod support;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use support::Sidecar;

/// What a sidecar that must not start says.
fn refusal(directory: &Path, flags: &[&str]) -> String {
    let output = support::command(directory, flags).output().unwrap();
    assert!(!output.status.success(), "it started with {flags:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_second_sidecar_refuses_a_live_socket_and_leaves_the_first_alone() {
    let first = Sidecar::start(&[]);
    for flags in [&[][..], &["--socket", "other.sock"]] {
        let complaint = refusal(first.directory.path(), flags);
        assert!(
            complaint.contains("another sidecar is already listening"),
            "{complaint}"
        );
    }
    assert_eq!(first.status()["pid"], first.process.id());
    assert!(first.socket.exists());
    assert!(!first.directory.path().join("other.sock").exists());
}

#[test]
fn the_sockets_of_a_killed_sidecar_are_replaced() {
    let mut sidecar = Sidecar::start(&[]);
    sidecar.restart();
    assert_eq!(sidecar.status()["pid"], sidecar.process.id());
}

#[test]
fn a_signal_or_the_end_of_input_stops_it_cleanly() {
    for signal in [Some(Signal::TERM), Some(Signal::INT), None] {
        let mut sidecar = Sidecar::start(&[]);
        let input = sidecar.process.stdin.take();
        match signal {
            Some(signal) => kill_process(Pid::from_child(&sidecar.process), signal).unwrap(),
            None => drop(input),
        }
        assert!(sidecar.process.wait().unwrap().success(), "{signal:?}");
        assert_eq!(fs::read_dir(sidecar.directory.path()).unwrap().count(), 0);
    }
}

#[test]
fn bad_settings_are_refused_with_the_cause_and_nothing_is_lost() {
    let directory = tempfile::tempdir().unwrap();
    let policy = directory.path().join("policy.yaml");
    fs::write(&policy, "mode: sync\ndelivry: shared\n").unwrap();
    for (flags, expected) in [
        (
            &["--policy", "policy.yaml"][..],
            "line 2 column 1 (did you mean `delivery`?)",
        ),
        (
            &["--policy", "absent.yaml"],
            "policy absent.yaml: No such file",
        ),
        (&["--socket", "policy.yaml"], "exists and is not a socket"),
        (
            &["--socket", &"x".repeat(200)],
            "too long for a Unix socket",
        ),
        (&["--socket", "admin.sock"], "the same path"),
        (&["--memory", "8"], "write 2Mi or more"),
        (
            &["--identity", "agent", "--allow-uid", "7"],
            "leave out --allow-uid",
        ),
    ] {
        let complaint = refusal(directory.path(), flags);
        assert!(complaint.contains(expected), "{flags:?}: {complaint}");
    }
    assert!(policy.is_file());
}

#[test]
fn only_the_application_socket_is_ever_open_to_other_users() {
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    for (flags, expected) in [
        (&[][..], 0o600),
        (&["--allow-uid", "7"], 0o666),
        (&["--identity", "agent"], 0o666),
    ] {
        let sidecar = Sidecar::start(flags);
        assert_eq!(
            (mode(&sidecar.socket), mode(&sidecar.admin.0)),
            (expected, 0o600)
        );
    }
}

#[test]
fn a_calibration_is_reused_only_while_it_describes_the_node() {
    let mut sidecar = Sidecar::start(&["--calibration", "auto"]);
    let first = sidecar.status();
    assert_eq!(first["calibrationSource"], "measured");
    sidecar.restart();
    let second = sidecar.status();
    assert_eq!(second["calibrationSource"], "stored");
    assert_eq!(
        second["calibration"]["elapsedMs"],
        first["calibration"]["elapsedMs"]
    );

    let file = sidecar.directory.path().join("memlane/calibration.json");
    let mut foreign = first["calibration"].clone();
    foreign["fingerprint"] = "another machine".into();
    for content in [foreign.to_string(), "{\"version\":".to_owned()] {
        fs::write(&file, content).unwrap();
        sidecar.restart();
        assert_eq!(sidecar.status()["calibrationSource"], "measured");
    }
}

#[test]
fn policies_are_set_listed_and_removed() {
    let sidecar = Sidecar::start(&[
        "--policy",
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/policy.yaml"),
    ]);
    let request = |method, path, body| sidecar.admin.request(method, path, body);
    let (default, own) = (
        "/v1/policies/default",
        "/v1/policies/workloads/vision/detector",
    );
    sidecar.put(default, r#"{"mode": "sync"}"#);
    sidecar.put(own, "memory: {quota: 64Mi}");
    let all = request("GET", "/v1/policies", "").1;
    assert_eq!(all["default"]["mode"], "sync");
    assert_eq!(
        all["workloads"],
        json!([{"namespace": "vision", "workload": "detector", "policy": request("GET", own, "").1}])
    );

    for (body, expected) in [
        ("memory: {quota: lots}", "`lots` is not a size"),
        ("", "the body is empty"),
    ] {
        let (code, answer) = request("PUT", own, body);
        assert_eq!(code, 400);
        assert!(
            answer["error"].as_str().unwrap().contains(expected),
            "{answer}"
        );
    }
    assert_eq!(request("GET", own, "").1["memory"]["quota"], 64 << 20);

    assert_eq!(
        (
            request("DELETE", own, "").0,
            request("DELETE", default, "").0
        ),
        (204, 204)
    );
    assert_eq!(request("GET", own, "").0, 404);
    assert_eq!(request("GET", default, "").1["mode"], "pipelined");
}

#[test]
fn a_wrong_request_is_answered_in_json() {
    let sidecar = Sidecar::start(&[]);
    for (method, path, expected) in [
        ("GET", "/status", 404),
        ("GET", "/v1/calibrate", 405),
        ("GET", "/v1/identities", 409),
        ("GET", "/v1/policies/workloads/a%0Ab/c", 400),
        ("PUT", "/v1/identities/1", 400),
    ] {
        let (code, answer) = sidecar.admin.request(method, path, "{}");
        assert_eq!(
            (code, answer["error"].is_string()),
            (expected, true),
            "{method} {path}"
        );
    }
}
