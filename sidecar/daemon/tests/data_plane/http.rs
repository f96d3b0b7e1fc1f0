//! What an HTTP client can do to the bridge's memory, and who it is taken for. The forms of
//! payloads, and gRPC, are tested from Python with the real libraries.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use memlane::{Delivery, Identity};

use crate::remote::Nodes;
use crate::rig::{MIB, Rig, pattern};
use crate::support::{PATIENCE, Sidecar, eventually};

const STRANGER: &str =
    "x-memlane-caller-namespace: away\r\nx-memlane-caller-service-account: loader\r\n";

fn rig(policy: &str) -> Rig {
    let sidecar = Sidecar::start(&["--hugepages", "off"]);
    sidecar.put("/v1/policies/default", policy);
    let delivery = Delivery::Remote;
    Rig { sidecar, delivery }
}

/// A request whose head has been sent.
struct Post(BufReader<UnixStream>);

impl Post {
    fn begin(rig: &Rig, headers: &str) -> Self {
        let mut stream =
            UnixStream::connect(rig.sidecar.socket.with_file_name("http.sock")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let head = format!("POST /v1/default/echo/echo HTTP/1.1\r\nhost: x\r\n{headers}\r\n");
        stream.write_all(head.as_bytes()).unwrap();
        Self(BufReader::new(stream))
    }

    fn announce(rig: &Rig, len: usize, headers: &str) -> Self {
        Self::begin(rig, &format!("content-length: {len}\r\n{headers}"))
    }

    fn send(mut self, bytes: &[u8]) -> Self {
        self.0.get_mut().write_all(bytes).unwrap();
        self
    }

    /// The next status, which may be `100`, and its body.
    fn answer(&mut self) -> (u16, Vec<u8>) {
        let lines = self.0.by_ref().lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let len = (head.iter()).find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; len.map_or(0, |len| len.parse().unwrap())];
        self.0.read_exact(&mut body).unwrap();
        (head[0].split(' ').nth(1).unwrap().parse().unwrap(), body)
    }

    #[track_caller]
    fn expect(mut self, status: u16, text: &str) {
        let (answered, body) = self.answer();
        let body = String::from_utf8_lossy(&body);
        assert!(
            answered == status && body.contains(text),
            "{answered} {body}"
        );
    }
}

#[test]
fn a_body_over_the_quota_is_refused_before_it_is_invited() {
    let rig = rig("memory: {quota: 4Mi}");
    let _server = rig.serve();
    for form in ["application/octet-stream", "application/x-npy"] {
        let headers = format!("expect: 100-continue\r\ncontent-type: {form}\r\n");
        Post::announce(&rig, 5 * MIB, &headers).expect(413, "memory.quota");
    }
    assert_eq!(rig.pool("segmentsAllocated"), 0);
    // A client that writes everything before it reads gets the answer too.
    (Post::announce(&rig, 5 * MIB, "").send(&pattern(5 * MIB, 0))).expect(413, "quotaExceeded");

    let mut post = Post::announce(&rig, 3 * MIB, "expect: 100-continue\r\n");
    assert_eq!(post.answer().0, 100);
    assert!(post.send(&pattern(3 * MIB, 1)).answer() == (200, pattern(3 * MIB, 1)));
}

#[test]
fn an_upload_that_is_aborted_or_stalls_frees_its_memory_for_the_next() {
    let rig = rig("memory: {quota: 8Mi}");
    let _server = rig.serve();
    let half_sent = || Post::announce(&rig, 6 * MIB, "").send(&pattern(3 * MIB, 0));
    let aborted = half_sent();
    assert_eq!(rig.pool("usedBytes"), 6 << 20);
    drop(aborted);
    rig.sidecar.await_status("/pool/usedBytes", 0);

    let stalled = half_sent();
    Post::announce(&rig, 6 * MIB, "x-memlane-timeout: 2s\r\n").expect(429, "quota");
    let mut next = Post::announce(&rig, 6 * MIB, "expect: 100-continue\r\n");
    stalled.expect(408, "stalled");
    assert_eq!(next.answer().0, 100);
    assert!(next.send(&pattern(6 * MIB, 1)).answer() == (200, pattern(6 * MIB, 1)));
}

#[test]
fn a_body_of_unknown_length_grows_until_the_quota_stops_it() {
    let rig = rig("memory: {quota: 16Mi}");
    let _server = rig.serve();
    let chunked = |len| {
        let mut post = Post::begin(&rig, "transfer-encoding: chunked\r\n");
        for chunk in pattern(len, 4).chunks(100_000) {
            let size = format!("{:x}\r\n", chunk.len());
            post = post.send(&[size.as_bytes(), chunk, b"\r\n"].concat());
        }
        post.send(b"0\r\n\r\n")
    };
    for len in [0, 5, 128 << 10, 3 * MIB + 1] {
        assert!(chunked(len).answer() == (200, pattern(len, 4)), "{len}");
    }
    chunked(17 * MIB).expect(413, "Content-Length");
}

#[test]
fn the_servers_policy_decides_on_a_caller_whichever_node_it_comes_in_by() {
    let nodes = Nodes::start();
    let server = nodes.there.bind();
    let call = |rig| Post::announce(rig, 0, STRANGER);
    let rigs = [&nodes.there, &nodes.here];
    for rig in rigs {
        call(rig).expect(403, "serviceAccount: loader");
    }

    let allow = "allow: [{namespace: away, serviceAccount: loader}]";
    nodes.there.sidecar.put("/v1/policies/default", allow);
    for rig in rigs {
        let (post, request) = (call(rig), server.receive().unwrap());
        let caller = Identity::new("away", "loader", "loader", "loader");
        assert_eq!(*request.message().caller(), caller);
        request.reply("welcome");
        post.expect(200, "welcome");
    }

    let (post, _request) = (call(&nodes.here), server.receive().unwrap());
    nodes.there.sidecar.put("/v1/policies/default", "{}");
    post.expect(403, "permissionDenied");
    call(&nodes.here).expect(403, "permissionDenied");
}

#[test]
fn in_a_cluster_a_call_needs_exactly_one_identity() {
    let sidecar = Sidecar::start(&["--identity", "agent", "--http-socket", "http.sock"]);
    let delivery = Delivery::Remote;
    let rig = Rig { sidecar, delivery };
    let call = |headers: &str| Post::announce(&rig, 0, headers);
    call("").expect(401, "unauthenticated");
    call("x-memlane-caller-namespace: away\r\n").expect(401, "unauthenticated");
    call(&STRANGER.repeat(2)).expect(400, "once");
    call(&STRANGER.replace("away", "a b")).expect(400, "not a valid name");
    call(STRANGER).expect(503, "no replica of default/echo");
}

#[test]
fn hanging_up_cancels_the_call() {
    let rig = rig("{}");
    let server = rig.bind();
    let (post, request) = (Post::announce(&rig, 0, ""), server.receive().unwrap());
    assert!(!request.responder().is_cancelled());
    drop(post);
    eventually("the handler hears", || request.responder().is_cancelled());
}

#[test]
fn a_reply_waits_for_the_room_that_a_slow_download_holds() {
    let rig = rig("memory: {quota: 8Mi}");
    let server = rig.bind();
    let posts = [1, 2].map(|seed| {
        let post = Post::announce(&rig, 0, "");
        server.receive().unwrap().reply(pattern(6 * MIB, seed));
        (post, seed)
    });
    // An SDK's client that is blocked on such a call is told to give up within this time.
    std::thread::sleep(std::time::Duration::from_secs(1));
    for (mut post, seed) in posts {
        assert!(post.answer() == (200, pattern(6 * MIB, seed)));
    }
}
