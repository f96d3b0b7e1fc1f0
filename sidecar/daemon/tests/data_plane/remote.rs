//! Calls between two sidecars, each joined straight to the other's peer socket.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use memlane::{CallOptions, Client, Delivery, Error, ErrorKind, Payload, Value};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::TempDir;

use crate::rig::{MIB, Rig, SERVICE, bytes, pattern, size};
use crate::support::metrics::SCRAPED;
use crate::support::{PATIENCE, Sidecar, eventually};

/// Two nodes, of which `here` believes that `there` has a replica.
pub struct Nodes {
    pub here: Rig,
    pub there: Rig,
    sockets: TempDir,
}

impl Nodes {
    pub fn start() -> Self {
        let sockets = tempfile::tempdir().unwrap();
        let [here, there] = ["here", "there"].map(|name| sockets.path().join(name));
        let nodes = Self {
            here: node(&here, &there),
            there: node(&there, &here),
            sockets,
        };
        tell(&nodes.here, &["there"]);
        nodes
    }

    /// Ends `there`, and frees its socket for a stand-in.
    fn vacate(&mut self) -> PathBuf {
        self.there.sidecar.kill();
        let socket = self.sockets.path().join("there");
        std::fs::remove_file(&socket).unwrap();
        socket
    }
}

fn node(peer: &Path, egress: &Path) -> Rig {
    let [peer, egress] = [peer, egress].map(|path| path.to_str().unwrap());
    let sockets = ["--peer-socket", peer, "--egress-socket", egress];
    Rig {
        sidecar: Sidecar::start(&[&sockets[..], &SCRAPED, &["--hugepages", "off"]].concat()),
        delivery: Delivery::Remote,
    }
}

/// Does the agent's part: says which other nodes have a replica.
fn tell(rig: &Rig, nodes: &[&str]) {
    let service = json!({"namespace": "default", "name": SERVICE, "nodes": nodes});
    let body = json!({ "services": [service] }).to_string();
    rig.sidecar.put("/v1/remote-services", &body);
}

fn await_retry(rig: &Rig) {
    let retries = || rig.sidecar.status()["bridge"]["retries"].as_u64().unwrap();
    let before = retries();
    eventually("a call is sent again", || retries() > before);
}

fn patiently() -> CallOptions<'static> {
    CallOptions::new().timeout(PATIENCE)
}

#[test]
fn every_size_and_shape_of_payload_crosses_and_says_remote() {
    let nodes = Nodes::start();
    let (_server, client) = (nodes.there.serve(), nodes.here.connect());
    for len in [0, 1, 2048, 2049, MIB + 1, 9 * MIB] {
        let reply = client.call("echo", pattern(len, 5)).unwrap();
        assert_eq!(reply.path().delivery, Delivery::Remote);
        assert!(reply.data().unwrap().frozen() == Some(&pattern(len, 5)));
    }

    // Many extents at odd addresses, and a manifest too long for the ring.
    let mut shared = client.buffer(1000).unwrap();
    shared.copy_from_slice(&pattern(1000, 3));
    let text = "é".repeat(50_000);
    let payload = Payload::dict([
        ("grid", Payload::array::<u16>(&[2, 2], vec![1u16, 2, 3, 4])),
        ("pieces", Payload::list(shared.chunks(7).map(Payload::from))),
        ("text", text.as_str().into()),
    ]);
    let reply = client.call("echo", payload).unwrap().into_value();
    assert!(matches!(reply.get("text"), Some(Value::Str(echoed)) if *echoed == text));
    assert!(matches!(reply.get("grid"), Some(Value::Array(grid))
        if grid.shape == [2, 2] && grid.data.to_vec::<u16>() == [1, 2, 3, 4]));
    let mut pieces = Vec::new();
    (reply.get("pieces").unwrap()).for_each_buffer(&mut |view| pieces.extend(view.to_vec::<u8>()));
    assert_eq!(pieces, *shared);

    for rig in [&nodes.here, &nodes.there] {
        rig.sidecar.await_status("/channels/0/delivery", "remote");
        rig.sidecar.await_status("/channels/0/state", "open");
        rig.sidecar
            .await_status("/workloads/0/traffic/requests/messages", 7);
    }
}

#[test]
fn the_caller_the_deadline_metadata_and_errors_carry_over() {
    let nodes = Nodes::start();
    let (server, client) = (nodes.there.bind(), nodes.here.connect());
    let metadata = [("traceparent", "00-1-2-01"), ("Note", "π\r\n")];
    let call = client.submit_with("lo ok/π", vec![0u8; MIB], patiently().metadata(&metadata));
    let request = server.receive().unwrap();
    let message = request.message();
    assert_eq!(message.operation(), "lo ok/π");
    assert_eq!(message.path().delivery, Delivery::Remote);
    assert_eq!(message.metadata().collect::<Vec<_>>(), metadata);
    assert_eq!(
        message.caller().pod,
        nodes.here.sidecar.status()["pods"][0]["name"]
    );
    let left = message.deadline().remaining().unwrap();
    assert!(!left.is_zero() && left < PATIENCE, "{left:?}");
    request.reply_with("seen", CallOptions::new().metadata(&metadata));
    let reply = call.unwrap().wait().unwrap();
    assert_eq!(reply.metadata().collect::<Vec<_>>(), metadata);

    // A handler's `Unavailable` is no proof that the call did not run, so it is not sent again.
    for kind in [ErrorKind::HandlerError, ErrorKind::Unavailable] {
        let (call, error) = (client.submit("fail", "").unwrap(), Error::new(kind, "é\n"));
        server.receive().unwrap().fail(&error);
        assert_eq!(call.wait().unwrap_err(), error);
    }
    assert_eq!(nodes.here.sidecar.status()["bridge"]["retries"], 0);
}

#[test]
fn a_handler_on_another_node_sees_its_call_cancelled() {
    let nodes = Nodes::start();
    let server = nodes.there.bind();
    let endings: [fn(&Client, &memlane::Call); 2] =
        [|_, call| assert!(call.cancel()), |client, _| client.close()];
    for end in endings {
        let client = nodes.here.connect();
        let call = client.submit("wait", vec![1u8; MIB]).unwrap();
        let request = server.receive().unwrap();
        assert!(!request.responder().is_cancelled());
        end(&client, &call);
        eventually("the handler hears", || request.responder().is_cancelled());
    }
}

#[test]
fn a_server_moves_away_and_back_under_load_and_each_call_runs_once() {
    static RAN: Mutex<Vec<i64>> = Mutex::new(Vec::new());
    static SEEN: Mutex<Vec<Delivery>> = Mutex::new(Vec::new());
    static NEXT: AtomicI64 = AtomicI64::new(0);
    static STOP: AtomicBool = AtomicBool::new(false);
    // Starts a replica, and returns what drains it.
    let serve = |rig: &Rig| {
        let server = rig.bind();
        let worker = server.clone();
        let thread = std::thread::spawn(move || {
            worker.serve(2, |request| {
                let number = request.message().data().unwrap().to_vec::<i64>()[0];
                RAN.lock().unwrap().push(number);
                request.reply(vec![number]);
            });
        });
        move || {
            server.drain();
            thread.join().unwrap();
        }
    };
    let await_calls = |delivery| {
        SEEN.lock().unwrap().clear();
        let count = || {
            SEEN.lock()
                .unwrap()
                .iter()
                .filter(|it| **it == delivery)
                .count()
        };
        eventually("calls take the new way", || count() >= 20);
    };

    let nodes = Nodes::start();
    tell(&nodes.here, &[]);
    let (drain, client) = (serve(&nodes.here), nodes.here.connect());
    let callers = [1, 1000, 100_000].map(|len| {
        let client = client.clone();
        std::thread::spawn(move || {
            while !STOP.load(Relaxed) {
                let number = NEXT.fetch_add(1, Relaxed);
                let reply = client
                    .call_with("run", vec![number; len], patiently())
                    .unwrap();
                assert_eq!(reply.data().unwrap().to_vec::<i64>(), [number]);
                SEEN.lock().unwrap().push(reply.path().delivery);
                std::thread::sleep(Duration::from_millis(1));
            }
        })
    });
    await_calls(Delivery::Shared);

    // Gone from here, and announced there before it has started.
    drain();
    tell(&nodes.here, &["there"]);
    await_retry(&nodes.here);
    let drain = serve(&nodes.there);
    await_calls(Delivery::Remote);

    // Gone from there, while each node believes that the other has it.
    tell(&nodes.there, &["here"]);
    drain();
    await_retry(&nodes.here);
    let drain = serve(&nodes.here);
    await_calls(Delivery::Shared);

    // Both at once, as in a rolling update.
    let drain_there = serve(&nodes.there);
    drain();
    await_calls(Delivery::Remote);
    let drain = serve(&nodes.here);
    await_calls(Delivery::Shared);
    drain_there();

    STOP.store(true, Relaxed);
    callers.into_iter().for_each(|it| it.join().unwrap());
    drain();
    let mut ran = RAN.lock().unwrap();
    ran.sort_unstable();
    assert!(ran.iter().copied().eq(0..NEXT.load(Relaxed)));
}

#[test]
fn remote_never_fails_at_once_and_names_the_nodes() {
    let nodes = Nodes::start();
    let (_server, client) = (nodes.there.serve(), nodes.here.connect());
    client.call("echo", "").unwrap();
    (nodes.here.sidecar).put("/v1/policies/default", "remote: never");
    // With no limit on the wait, only a refusal can end it.
    let for_ever = nodes.here.options().timeout(Duration::MAX);
    let error = Client::connect_with(SERVICE, &for_ever).unwrap_err();
    assert_eq!(error.code, ErrorKind::Unavailable);
    assert!(error.message.contains("only on there"), "{error}");
    assert_eq!(client.call("echo", "").unwrap_err(), error);

    let _local = nodes.here.serve();
    eventually("the local replica is used", || {
        client.call("echo", "").is_ok()
    });
}

#[test]
fn a_partition_ends_a_call_at_its_deadline_or_after_a_silence_but_a_slow_handler_does_not() {
    let (cut, whole) = (Nodes::start(), Nodes::start());
    let [slow, lost] = [&whole, &cut].map(|nodes| {
        let (server, client) = (nodes.there.bind(), nodes.here.connect());
        let call = client.submit("wait", "").unwrap();
        (call, server.receive().unwrap(), server, client)
    });
    // Let the slow call get a heartbeat ahead, so that it has the longer wait of the two.
    std::thread::sleep(Duration::from_millis(500));
    kill_process(Pid::from_child(&cut.there.sidecar.process), Signal::STOP).unwrap();

    let soon = CallOptions::new().timeout(Duration::from_millis(200));
    let late = lost.3.call_with("wait", vec![0u8; 8 * MIB], soon);
    assert_eq!(late.unwrap_err().code, ErrorKind::DeadlineExceeded);
    let error = lost.0.wait().unwrap_err();
    assert_eq!(error.code, ErrorKind::PeerLost);
    assert!(error.message.contains("node there"), "{error}");

    assert!(!slow.0.is_done());
    slow.1.reply("at last");
    assert_eq!(slow.0.wait().unwrap().text(), Some("at last"));
}

#[test]
fn a_started_call_is_lost_with_its_node_and_a_later_one_waits_for_its_return() {
    let mut nodes = Nodes::start();
    let (server, client) = (nodes.there.bind(), nodes.here.connect());
    let started = client.submit("first", "").unwrap();
    let _request = server.receive().unwrap();
    nodes.there.sidecar.kill();
    assert_eq!(started.wait().unwrap_err().code, ErrorKind::PeerLost);

    let later = client.submit("second", "").unwrap();
    await_retry(&nodes.here);
    nodes.there.sidecar.restart();
    let request = server.receive().unwrap();
    assert_eq!(request.message().operation(), "second");
    request.reply("");
    later.wait().unwrap();
}

#[test]
fn only_a_gateway_that_says_it_passed_nothing_on_is_asked_again() {
    let mut nodes = Nodes::start();
    let gateway = UnixListener::bind(nodes.vacate()).unwrap();
    let call = nodes.here.connect().submit("echo", "the end").unwrap();
    for flags in ["UF", "UH,NR", "UF,UC"] {
        let (mut stream, mut request) = (gateway.accept().unwrap().0, Vec::new());
        while !request.windows(7).any(|bytes| bytes == b"the end") {
            let mut piece = [0; 4096];
            let len = stream.read(&mut piece).unwrap();
            request.extend(&piece[..len]);
        }
        assert!(String::from_utf8_lossy(&request).contains("x-memlane-node: there\r\n"));
        let head = format!("x-memlane-envoy-flags: {flags}\r\ncontent-length: 0");
        write!(stream, "HTTP/1.1 503 Unavailable\r\n{head}\r\n\r\n").unwrap();
    }
    assert_eq!(call.wait().unwrap_err().code, ErrorKind::PeerLost);
    assert_eq!(nodes.here.sidecar.status()["bridge"]["retries"], 2);
}

#[test]
fn the_callers_quota_holds_on_both_nodes() {
    let nodes = Nodes::start();
    (nodes.here.sidecar).put("/v1/policies/default", "memory: {quota: 8Mi}");
    (nodes.there.sidecar).put("/v1/policies/default", "memory: {quota: 2Mi}");
    let (server, client) = (nodes.there.serve(), nodes.here.connect());
    let kept = client.call("echo", pattern(6 * MIB, 2)).unwrap();
    for len in [6 * MIB, 9 * MIB] {
        let error = client.call("make", size(len)).unwrap_err();
        assert_eq!(error.code, ErrorKind::QuotaExceeded, "{error}");
    }
    assert!(bytes(&kept) == pattern(6 * MIB, 2));

    drop((kept, client, server));
    nodes.here.sidecar.await_status("/pool/usedBytes", 0);
}

#[test]
fn a_call_that_a_node_cannot_read_is_refused_with_the_reason() {
    let nodes = Nodes::start();
    let record =
        |bytes: &[u8]| [&u32::try_from(bytes.len()).unwrap().to_le_bytes(), bytes].concat();
    let preamble = |protocol, pod| {
        let caller = json!({"namespace": "default", "workload": "w", "pod": pod});
        let all = json!({"protocol": protocol, "service": "default/echo", "caller": caller, "quotaBytes": 1});
        record(all.to_string().as_bytes())
    };
    for (body, reason) in [
        (preamble(99, "p"), "protocol 99"),
        (preamble(1, "\n"), "not a valid name"),
        (record(b"?"), "could not read"),
        (
            [preamble(1, "p"), record(&[1; 20])].concat(),
            "middle of a field",
        ),
        (preamble(1, "p"), "ended before"),
    ] {
        let mut stream = UnixStream::connect(nodes.sockets.path().join("there")).unwrap();
        let head = format!(
            "POST /peer/v1/call HTTP/1.0\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        stream
            .write_all(&[head.as_bytes(), &body].concat())
            .unwrap();
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).unwrap();
        let answer = String::from_utf8_lossy(&answer);
        assert!(answer.contains(reason), "{answer}");
    }
}
