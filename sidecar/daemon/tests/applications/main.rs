//! The real sidecar, with real SDK processes.

mod agent;
mod app;
#[path = "../support/mod.rs"]
mod support;

use agent::Agent;
use app::App;
use serde_json::{Value, json};
use support::{Sidecar, eventually};

const MIB: u64 = 1 << 20;
const DETECTOR_POLICY: &str = "/v1/policies/workloads/vision/detector";
const LOADER_POLICY: &str = "/v1/policies/workloads/ingest/loader";
const ALLOW_LOADER: &str = "allow: [{namespace: ingest, serviceAccount: loader}]";

/// A sidecar, a server of `echo`, and a client of it.
fn local() -> (Sidecar, App, App) {
    let sidecar = Sidecar::start(&["--hugepages", "off"]);
    let [mut server, mut client] = ["server", "client"].map(|name| App::start(&sidecar, name));
    server.tell("serve echo");
    client.tell("connect echo");
    (sidecar, server, client)
}

/// A sidecar, its agent, and a server of `vision/detector`.
fn cluster() -> (Sidecar, Agent, App) {
    let sidecar = Sidecar::start(&["--hugepages", "off", "--identity", "agent"]);
    let agent = Agent::default();
    agent.watch(&sidecar);
    let mut server = agent.start(&sidecar, "vision/detector");
    server.tell("serve detector");
    (sidecar, agent, server)
}

/// A loader that shares memory with the detector from another namespace.
fn sharing_loader(sidecar: &Sidecar, agent: &Agent) -> App {
    sidecar.put(
        DETECTOR_POLICY,
        &format!("{ALLOW_LOADER}\ndelivery: shared"),
    );
    sidecar.put(LOADER_POLICY, "delivery: shared");
    let mut loader = agent.start(sidecar, "ingest/loader");
    loader.tell("connect vision/detector");
    assert_eq!(loader.ask("echo 4"), "shared");
    loader
}

fn pod(sidecar: &Sidecar, workload: &str) -> Value {
    let status = sidecar.status();
    let found = status["pods"]
        .as_array()
        .unwrap()
        .iter()
        .find(|pod| pod["workload"] == workload);
    found.cloned().unwrap_or_default()
}

fn maps_memlane(app: &App) -> bool {
    std::fs::read_to_string(format!("/proc/{}/maps", app.pid()))
        .unwrap()
        .lines()
        // The page that it counts in is its own.
        .any(|line| line.contains("memfd:memlane") && !line.contains("memlane-tally"))
}

#[test]
fn status_counts_calls_and_keeps_the_totals_of_closed_channels() {
    let (sidecar, _server, mut client) = local();
    for command in ["echo 4", "echo 4", "whoami"] {
        client.ask(command);
    }
    let expected = json!([
        {"path": "inline", "messages": 1, "bytes": 0},
        {"path": "cpu", "messages": 2, "bytes": 8 * MIB},
    ]);
    sidecar.await_status("/channels/0/traffic/requests/paths", expected.clone());
    sidecar.await_status("/channels/0/traffic/replies/messages", 3);

    drop(client);
    sidecar.await_status("/channels", json!([]));
    sidecar.await_status("/pool/usedBytes", 0);
    sidecar.await_status("/pool/ringBytes", 0);
    assert_eq!(
        sidecar.status()["workloads"][0]["traffic"]["requests"]["paths"],
        expected
    );
}

#[test]
fn a_missing_engine_shows_in_status() {
    let (sidecar, _server, mut client) = local();
    sidecar.put(
        "/v1/policies/workloads/default/client",
        "{engine: gpu, pipelineDepth: 9}",
    );
    eventually("the client has the policy", || client.ask("depth") == "9");
    client.ask("echo 16");
    sidecar.await_status("/workloads/0/traffic/requests/fallbacks/0/reason", "no-gpu");
}

#[test]
fn a_new_quota_applies_to_a_running_process() {
    let (sidecar, _server, mut client) = local();
    sidecar.put("/v1/policies/default", "memory: {quota: 4Mi}");
    assert_eq!(client.ask("echo 8"), "QuotaExceeded");
    sidecar.put("/v1/policies/default", "memory: {quota: 64Mi}");
    assert_eq!(client.ask("echo 8"), "shared");
}

#[test]
fn a_change_of_delivery_loses_no_call() {
    let (sidecar, _server, mut client) = local();
    for delivery in ["isolated", "shared", "isolated"] {
        sidecar.put(
            "/v1/policies/workloads/default/server",
            &format!("delivery: {delivery}"),
        );
        eventually("calls take the new delivery", || {
            let answer = client.ask("echo 4");
            assert!(answer == "shared" || answer == "isolated", "{answer}");
            answer == delivery
        });
        eventually("the old channel closes", || {
            sidecar.status()["channels"].as_array().unwrap().len() == 1
        });
    }
    let accounts = pod(&sidecar, "client")["accounts"].to_string();
    assert!(
        accounts.contains("request-snapshots") && accounts.contains("reply-snapshots"),
        "{accounts}"
    );
}

#[test]
fn a_dead_clients_memory_is_charged_to_the_server_that_keeps_it() {
    let (sidecar, mut server, mut client) = local();
    client.tell("give 8");
    let bytes = pod(&sidecar, "client")["liveBytes"].clone();
    assert!(bytes.as_u64().unwrap() >= 8 * MIB);
    drop(client);
    eventually("the server pays", || {
        pod(&sidecar, "server")["retiredBytes"] == bytes
    });
    server.tell("forget");
    sidecar.await_status("/pool/usedBytes", 0);
}

#[test]
fn a_restart_restores_the_accounts_and_keeps_the_channel() {
    let (mut sidecar, mut server, mut client) = local();
    // Kept views stop these segments from being given back as idle meanwhile.
    let mut departed = App::start(&sidecar, "departed");
    departed.tell("connect echo");
    departed.tell("give 4");
    drop(departed);
    client.tell("give 8");
    eventually("the server pays", || {
        pod(&sidecar, "server")["retiredBytes"] != 0
    });
    eventually("one channel is left", || {
        sidecar.status()["channels"].as_array().unwrap().len() == 1
    });
    let before = sidecar.status();

    sidecar.kill();
    assert_eq!(client.ask("whoami"), "default/client");
    sidecar.restart();
    sidecar.await_status("/pods", before["pods"].clone());
    sidecar.await_status("/channels/0/state", "open");
    let after = sidecar.status();
    assert_eq!(after["channels"][0]["id"], before["channels"][0]["id"]);
    assert_eq!(after["pool"]["usedBytes"], before["pool"]["usedBytes"]);
    assert_eq!(after["pool"]["segmentsAllocated"], 0);

    assert_eq!(client.ask("echo 4"), "shared");
    drop(client);
    server.tell("forget");
    sidecar.await_status("/pool/usedBytes", 0);
}

#[test]
fn the_agent_decides_who_a_process_is_and_what_it_may_serve() {
    let (sidecar, agent, _server) = cluster();
    let mut camera = agent.start(&sidecar, "vision/camera");
    camera.tell("connect detector");
    assert_eq!(camera.ask("whoami"), "vision/camera");
    assert_eq!(camera.ask("serve detector"), "PermissionDenied");
    assert_eq!(
        App::start(&sidecar, "camera").ask("connect vision/detector"),
        "PermissionDenied"
    );
}

#[test]
fn another_namespace_gets_nothing_until_it_is_allowed_and_then_gets_snapshots() {
    let (sidecar, agent, _server) = cluster();
    let mut loader = agent.start(&sidecar, "ingest/loader");
    assert_eq!(loader.ask("connect vision/detector"), "PermissionDenied");
    assert_eq!(sidecar.status()["pool"]["ringBytes"], 0);

    sidecar.put(DETECTOR_POLICY, ALLOW_LOADER);
    loader.tell("connect vision/detector");
    assert_eq!(loader.ask("echo 4"), "isolated");

    sidecar.put(DETECTOR_POLICY, "{}");
    eventually("calls are refused", || {
        loader.ask("echo 4") == "PermissionDenied"
    });
    sidecar.await_status("/pool/ringBytes", 0);
}

#[test]
fn withdrawing_access_closes_a_shared_channel_and_frees_its_segments() {
    let (sidecar, agent, server) = cluster();
    let mut loader = sharing_loader(&sidecar, &agent);
    assert!(maps_memlane(&server));

    sidecar.put(DETECTOR_POLICY, "{}");
    eventually("calls are refused", || {
        loader.ask("whoami") == "PermissionDenied"
    });
    eventually("the server maps nothing", || !maps_memlane(&server));
    sidecar.await_status("/pool/usedBytes", 0);
}

/// The closed channel and the sidecar's reason race, so each delivery gets several tries.
#[test]
fn a_call_in_flight_fails_with_the_reason_why_its_channel_was_closed() {
    let (sidecar, agent, mut server) = cluster();
    sidecar.put(LOADER_POLICY, "delivery: shared");
    let mut loader = agent.start(&sidecar, "ingest/loader");
    for delivery in ["shared", "isolated"].repeat(15) {
        let policy = format!("{ALLOW_LOADER}\ndelivery: {delivery}");
        sidecar.put(DETECTOR_POLICY, &policy);
        loader.tell("connect vision/detector");
        std::thread::scope(|scope| {
            let call = scope.spawn(|| loader.ask("hang"));
            server.tell("await-hung");
            sidecar.put(DETECTOR_POLICY, "{}");
            assert_eq!(call.join().unwrap(), "PermissionDenied", "{delivery}");
        });
    }
}

#[test]
fn a_channel_that_outlived_the_sidecar_is_checked_against_the_new_policies() {
    let (mut sidecar, agent, _server) = cluster();
    let mut loader = sharing_loader(&sidecar, &agent);
    let channel = sidecar.status()["channels"][0]["id"].clone();

    sidecar.restart();
    sidecar.put(
        DETECTOR_POLICY,
        &format!("{ALLOW_LOADER}\ndelivery: shared"),
    );
    sidecar.put(LOADER_POLICY, "delivery: shared");
    agent.watch(&sidecar);
    sidecar.await_status("/channels/0/state", "open");
    assert_eq!(sidecar.status()["channels"][0]["id"], channel);

    sidecar.restart();
    agent.watch(&sidecar);
    eventually("calls are refused", || {
        loader.ask("whoami") == "PermissionDenied"
    });
}

#[test]
fn a_pods_processes_share_its_quota() {
    let (sidecar, agent, _server) = cluster();
    let mut twins = [(); 2].map(|()| agent.start(&sidecar, "vision/camera"));
    for twin in &mut twins {
        twin.tell("connect detector");
        twin.tell("give 4");
    }
    let camera = pod(&sidecar, "camera");
    assert_eq!(camera["pids"], json!(twins.each_ref().map(App::pid)));
    assert_eq!(camera["liveBytes"], sidecar.status()["pool"]["usedBytes"]);
}
