//! Tuned settings and trials, from the admin API to a running client.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::rig::{Rig, each_delivery_with, pattern};
use crate::support::eventually;
use crate::support::metrics::{SCRAPED, Scrape};

/// Tunes this process's workload, and returns what was refused.
fn tune(rig: &Rig, tuned: &Value, trial: &Value) -> Value {
    let workload = &rig.sidecar.status()["pods"][0]["workload"];
    let entry =
        json!({"namespace": "default", "workload": workload, "tuned": tuned, "trial": trial});
    let body = json!({"workloads": [entry]}).to_string();
    let (code, refused) = rig.sidecar.admin.request("PUT", "/v1/tuning", &body);
    assert_eq!(code, 200, "{refused}");
    refused
}

fn trial(candidate: &Value, lasting: Duration) -> Value {
    let expiry = humantime::format_rfc3339(SystemTime::now() + lasting).to_string();
    json!({"id": "t-1", "candidate": candidate, "share": 0.5, "sliceMs": 20, "expiresAt": expiry})
}

#[test]
fn tuned_values_fill_what_the_policy_leaves_on_auto_and_show_their_source() {
    each_delivery_with(&SCRAPED, "copyThreads: 1", |rig| {
        let (_serving, client) = (rig.serve(), rig.connect());
        let tuned = json!({"copyThreads": 2, "offloadThreshold": "1Mi"});
        assert_eq!(tune(rig, &tuned, &Value::Null), json!([]));
        eventually("it is tuned", || {
            client.settings().offload_threshold == Some(1 << 20)
        });
        assert_eq!(client.settings().copy_threads, Some(1));

        let refused = tune(rig, &json!({"copyThreads": 999}), &Value::Null);
        assert!(
            refused[0]["error"]
                .as_str()
                .unwrap()
                .contains("tuned.copyThreads")
        );
        let scrape = Scrape::of(&rig.sidecar);
        for labels in [
            "name=copyThreads value=1 source=policy",
            "name=offloadThreshold value=1048576 source=tuner",
            "name=polling.spinBudget value=200us source=default",
        ] {
            assert_eq!(scrape.values("setting", labels), [1.0], "{labels}");
        }

        rig.sidecar.put("/v1/tuning", r#"{"workloads": []}"#);
        eventually("it is untuned", || {
            client.settings().offload_threshold.is_none()
        });
    });
}

#[test]
fn a_running_map_follows_a_trial_and_each_arm_has_its_own_counts() {
    each_delivery_with(&SCRAPED, "", |rig| {
        let (_serving, client) = (rig.serve(), rig.connect());
        let goes_on = Cell::new(true);
        let payloads = std::iter::from_fn(|| goes_on.get().then(|| pattern(5000, 0)));
        let mut replies = client
            .map("echo", payloads)
            .map(|reply| reply.map(|_| 1).unwrap());
        let trial = trial(&json!({"mode": "async"}), Duration::from_secs(600));
        tune(rig, &json!({"mode": "sync"}), &trial);
        eventually("the trial has begun", || client.settings().mode.is_some());

        let mut calls: u32 = 0;
        eventually("both arms have had calls and CPU time", || {
            calls += replies.by_ref().take(20).sum::<u32>();
            let scrape = Scrape::of(&rig.sidecar);
            let names = [
                "trial_calls_total",
                "trial_duration_seconds_sum",
                "trial_cpu_time_seconds_total",
                "trial_wall_time_seconds_total",
            ];
            let has_all = |arm| names.iter().all(|name| scrape.sum(name, arm) > 0.0);
            has_all("arm=control") && has_all("arm=candidate")
        });
        goes_on.set(false);
        calls += replies.sum::<u32>();

        let scrape = Scrape::awaiting(&rig.sidecar, "trial_calls_total", "id=t-1", 2 * calls);
        assert_eq!(scrape.sum("map_calls_total", ""), f64::from(calls));
        assert_eq!(
            scrape.sum("trial_size_bytes_total", ""),
            f64::from(calls) * 20_000.0
        );
        // A switch can fall between the choice of a call's mode and its start.
        let of_candidate = scrape.sum("trial_calls_total", "role=client arm=candidate");
        let asynchronous = scrape.sum("calls_total", "mode=async");
        assert!((of_candidate - asynchronous).abs() <= f64::from(calls) / 5.0);
        assert!(scrape.sum("calls_total", "mode=sync") > 0.0 && asynchronous > 0.0);
    });
}

#[test]
fn a_trial_that_nobody_ends_expires() {
    each_delivery_with(&SCRAPED, "", |rig| {
        let (_serving, client) = (rig.serve(), rig.connect());
        let lasting = Duration::from_millis(300);
        eventually("the trial has begun", || {
            let trial = trial(&json!({"copyThreads": 3}), lasting);
            tune(rig, &json!({"copyThreads": 2}), &trial);
            (0..40).any(|_| {
                std::thread::sleep(Duration::from_millis(5));
                client.settings().copy_threads == Some(3)
            })
        });
        std::thread::sleep(lasting);

        // Ten slices in a row cannot all be the control's while the trial runs.
        eventually("only the tuned value is left", || {
            (0..40).all(|_| {
                std::thread::sleep(Duration::from_millis(5));
                client.settings().copy_threads == Some(2)
            })
        });
    });
}
