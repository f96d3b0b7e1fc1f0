//! What the sidecar does as a container of the node's DaemonSet.

mod support;

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;

use rustix::process::{Pid, Signal};
use serde_json::json;
use support::{Admin, Sidecar, cannot_run, command, eventually};

const USER: u32 = 47011;
/// SYS_NICE and SYS_RAWIO.
const KEPT: u64 = 1 << 23 | 1 << 17;

fn is_root() -> bool {
    let root = rustix::process::geteuid().is_root();
    if !root {
        cannot_run("only root can change its user");
    }
    root
}

fn complaint(directory: &Path, flags: &[&str]) -> String {
    let output = command(directory, flags).output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn it_leaves_root_for_good_and_still_removes_its_sockets() {
    if !is_root() {
        return;
    }
    let host = tempfile::tempdir().unwrap();
    fs::set_permissions(host.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let [socket, admin, state] = ["app/memlane.sock", "admin/admin.sock", "state"]
        .map(|path| host.path().join(path).display().to_string());
    let mut sidecar = Sidecar::start(&[
        "--identity=agent",
        &format!("--user={USER}"),
        &format!("--socket={socket}"),
        &format!("--admin-socket={admin}"),
        &format!("--state-dir={state}"),
    ]);
    // The second start finds directories that are no longer root's, and stale sockets.
    sidecar.restart();
    assert_eq!(
        Admin(admin.clone().into())
            .request("GET", "/v1/status", "")
            .0,
        200
    );

    for task in fs::read_dir(format!("/proc/{}/task", sidecar.process.id())).unwrap() {
        let status = fs::read_to_string(task.unwrap().path().join("status")).unwrap();
        let field = |name| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(name))
                .unwrap()
                .trim()
        };
        for ids in ["Uid:", "Gid:"] {
            assert!(
                field(ids).split('\t').all(|id| id == USER.to_string()),
                "{status}"
            );
        }
        assert_eq!([field("Groups:"), field("NoNewPrivs:")], ["", "1"]);
        let held = rustix::thread::capabilities(None).unwrap().permitted.bits();
        for set in ["CapEff:", "CapPrm:", "CapBnd:"] {
            assert_eq!(
                u64::from_str_radix(field(set), 16),
                Ok(KEPT & held),
                "{set}"
            );
        }
    }
    let mode = |path| fs::metadata(host.path().join(path)).unwrap().mode() & 0o777;
    assert_eq!(
        ["app", "app/memlane.sock", "admin"].map(mode),
        [0o755, 0o666, 0o750]
    );

    rustix::process::kill_process(Pid::from_child(&sidecar.process), Signal::TERM).unwrap();
    assert!(sidecar.process.wait().unwrap().success());
    assert!(!Path::new(&socket).exists() && !Path::new(&admin).exists());
}

#[test]
fn it_takes_over_no_directory_that_others_use() {
    if !is_root() {
        return;
    }
    let [shared, admin] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    fs::write(shared.path().join("utmp"), "").unwrap();
    let admin = format!("--admin-socket={}/admin.sock", admin.path().display());
    assert!(complaint(shared.path(), &["--user=47011", &admin]).contains("\"utmp\" of uid 0"));
    assert_eq!(fs::metadata(shared.path()).unwrap().uid(), 0);
}

#[test]
fn the_admin_socket_may_not_be_where_pods_see_it() {
    let directory = tempfile::tempdir().unwrap();
    assert!(complaint(directory.path(), &["--user=47011"]).contains("a directory outside"));
}

#[test]
fn ping_succeeds_only_while_a_sidecar_answers() {
    let mut sidecar = Sidecar::start(&[]);
    let mut ping = std::process::Command::new(env!("CARGO_BIN_EXE_memlane-sidecar"));
    ping.arg("ping")
        .env("MEMLANE_ADMIN_SOCKET", &sidecar.admin.0);
    assert!(ping.output().unwrap().status.success());
    sidecar.kill();
    assert!(!ping.output().unwrap().status.success());
}

#[test]
fn a_refused_pod_policy_leaves_the_old_one_and_holds_up_no_other() {
    let sidecar = Sidecar::start(&[]);
    let put = |entries: &[(&str, &str)]| {
        let entry = |(pod, delivery): &(_, _)| json!({"namespace": "a", "pod": pod, "policy": {"delivery": delivery}});
        let body = json!(Vec::from_iter(entries.iter().map(entry))).to_string();
        sidecar.admin.request("PUT", "/v1/policies/pods", &body).1
    };
    assert_eq!(put(&[("gone", "shared"), ("one", "isolated")]), json!([]));
    assert_eq!(
        put(&[("one", "isolate"), ("two", "shared")])[0]["pod"],
        "one"
    );
    let listed = sidecar.admin.request("GET", "/v1/policies", "").1;
    let pods = listed["pods"].as_array().unwrap().iter();
    let pods = Vec::from_iter(pods.map(|pod| [&pod["pod"], &pod["policy"]["delivery"]]));
    assert_eq!(json!(pods), json!([["one", "isolated"], ["two", "shared"]]));
}

/// One shared queue, as the driver and the model read it.
fn load_driver(root: &Path) {
    let device = root.join("draft/dsa/devices/dsa0");
    fs::create_dir_all(device.join("wq0.0")).unwrap();
    let attributes = "state=enabled pasid_enabled=1 gen_cap=0x107 op_cap=0003023f wq0.0/state=enabled \
        wq0.0/type=user wq0.0/mode=shared wq0.0/threshold=16 wq0.0/max_transfer_size=2097152";
    for (name, value) in attributes.split(' ').filter_map(|a| a.split_once('=')) {
        fs::write(device.join(name), value).unwrap();
    }
    fs::create_dir(root.join("dsa")).unwrap();
    symlink("/dev/null", root.join("dsa/wq0.0")).unwrap();
    fs::rename(root.join("draft"), root.join("bus")).unwrap();
}

#[test]
fn a_queue_that_appears_later_is_used_and_calibrated() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path();
    let mut process = command(root, &["--identity", "agent", "--calibration", "auto"])
        .env("MEMLANE_DSA_MODEL", "on")
        .envs([("MEMLANE_DSA_SYSFS", root), ("MEMLANE_DSA_DEV", root)])
        .stdin(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let admin = Admin(root.join("admin.sock"));
    eventually("it has calibrated", || {
        root.join("memlane/calibration.json").exists()
    });
    let status = || admin.request("GET", "/v1/status", "").1;
    assert_eq!(status()["engine"]["dsa"]["problem"]["code"], "no-driver");

    load_driver(root);
    let stored = || fs::read_to_string(root.join("memlane/calibration.json")).unwrap();
    eventually("it has calibrated again, unasked", || {
        stored().contains("dsa-model")
    });
    eventually("that is in force", || {
        status()["calibration"]["fingerprint"]
            .to_string()
            .contains("dsa-model")
    });
    assert_eq!(status()["engine"]["auto"], "dsa-model");
    drop(process.stdin.take());
    process.wait().unwrap();
}

#[test]
fn a_nodes_policies_are_taken_however_large_they_are() {
    let sidecar = Sidecar::start(&[]);
    let allow = vec![json!({"namespace": "n".repeat(60), "serviceAccount": "s".repeat(200)}); 100];
    let entry =
        |pod| json!({"namespace": "a", "pod": format!("p{pod}"), "policy": {"allow": allow}});
    let body = json!(Vec::from_iter((0..100).map(entry))).to_string();
    assert!(body.len() > 2 << 20);
    assert_eq!(
        sidecar.admin.request("PUT", "/v1/policies/pods", &body),
        (200, json!([]))
    );
}

#[test]
fn only_the_gateways_user_reaches_the_bridge() {
    if !is_root() {
        return;
    }
    let host = tempfile::tempdir().unwrap();
    fs::set_permissions(host.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let [socket, admin, state, http, peer] = [
        "app/memlane.sock",
        "admin/admin.sock",
        "state",
        "bridge/http.sock",
        "bridge/peer.sock",
    ]
    .map(|path| host.path().join(path).display().to_string());
    let _sidecar = Sidecar::start(&[
        &format!("--user={USER}"),
        &format!("--gateway-uid={}", USER + 1),
        &format!("--socket={socket}"),
        &format!("--admin-socket={admin}"),
        &format!("--state-dir={state}"),
        &format!("--http-socket={http}"),
        &format!("--peer-socket={peer}"),
    ]);
    let status = |uid: u32, socket: &str, path: &str| {
        let mut curl = std::process::Command::new("curl");
        curl.args(["-qs", "-o/dev/null", "-w%{http_code}", "--noproxy", "*"]);
        curl.args(["--unix-socket", socket, &format!("http://bridge{path}")]);
        curl.args((path != "/healthz").then_some("-XPOST"));
        String::from_utf8(curl.uid(uid).output().unwrap().stdout).unwrap()
    };
    for socket in [&http, &peer] {
        let answers = [USER + 1, USER + 2, 0].map(|uid| status(uid, socket, "/healthz"));
        assert_eq!(answers, ["204", "000", "000"]);
    }
    // Even with local identity, the gateway must say whom it calls for, and cannot call as a node.
    assert_eq!(status(USER + 1, &http, "/v1/default/a/b"), "401");
    assert_eq!(status(USER + 1, &http, "/peer/v1/call"), "404");
}
