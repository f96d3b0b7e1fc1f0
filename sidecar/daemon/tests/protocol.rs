//! The real sidecar, spoken to in the set-up protocol: who gets in, and what memory they get.

mod support;

use std::fs;
use std::io::{BufRead, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;

use memlane_wire::control::{
    self, NoRoom, Purpose, Shortage, ToProcess, ToSidecar, VERSIONS, Versions,
};
use memlane_wire::fork::LocalFd;
use memlane_wire::limits::CONTROL_BYTES;
use memlane_wire::segment::{self, HUGE_PAGE, Pages, Segment};
use memlane_wire::{Code, socket};
use rustix::event::{PollFd, PollFlags, poll};
use serde_json::{Value, json};
use support::{PATIENCE, Sidecar, cannot_run};

const MIB: u64 = 1 << 20;

struct Connection(LocalFd);

impl Connection {
    fn greet(sidecar: &Sidecar, workload: &str, versions: Versions) -> Self {
        let connection = Self(socket::connect(&sidecar.socket).unwrap());
        connection.send(&ToSidecar::Hello {
            versions,
            release: "test".into(),
            workload: workload.into(),
        });
        connection
    }

    fn join(sidecar: &Sidecar, workload: &str) -> Self {
        let connection = Self::greet(sidecar, workload, VERSIONS);
        assert_eq!(connection.verdict(), Ok(()));
        connection.send(&ToSidecar::Presented);
        connection
    }

    fn wait(&self, event: PollFlags) {
        let ready = poll(
            &mut [PollFd::new(&self.0, event)],
            Some(&PATIENCE.try_into().unwrap()),
        );
        assert_eq!(ready, Ok(1), "the sidecar did not answer");
    }

    fn send(&self, message: &ToSidecar) {
        control::send(&self.0, message, &[]).unwrap();
    }

    fn receive(&self) -> Option<(ToProcess, Vec<LocalFd>)> {
        self.wait(PollFlags::IN);
        control::receive(&self.0, &mut vec![0; CONTROL_BYTES]).unwrap()
    }

    fn verdict(&self) -> Result<(), Code> {
        match self.receive().unwrap().0 {
            ToProcess::Welcome { .. } => Ok(()),
            ToProcess::Refused { fault } => Err(fault.code),
            other => panic!("{other:?}"),
        }
    }

    fn allocate(&self, handle: u64, bytes: u64) -> Result<Segment, NoRoom> {
        self.send(&ToSidecar::Allocate {
            handle,
            purpose: Purpose::Requests(1),
            needed: bytes,
            wanted: bytes,
        });
        loop {
            match self.receive().unwrap() {
                (ToProcess::Segment { .. }, mut fds) => {
                    return Ok(Segment::map_as_writer(fds.remove(0)).unwrap());
                }
                (ToProcess::NoRoom { no_room, .. }, _) => return Err(no_room),
                _ => {}
            }
        }
    }
}

/// Runs `act` on a thread whose uid alone is changed.
fn as_user<T: Send>(uid: u32, act: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(uid)).unwrap();
            act()
        });
        thread.join().unwrap()
    })
}

#[test]
fn other_users_are_refused_even_when_file_modes_let_them_in() {
    if !rustix::process::geteuid().is_root() {
        return cannot_run("acting as another user needs root");
    }
    let sidecar = Sidecar::start(&["--allow-uid", "1234"]);
    for path in [sidecar.directory.path(), &sidecar.admin.0] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o777)).unwrap();
    }
    let verdict = || Connection::greet(&sidecar, "guest", VERSIONS).verdict();
    assert_eq!(as_user(1234, verdict), Ok(()));
    assert_eq!(as_user(1235, verdict), Err(Code::PermissionDenied));
    assert_eq!(
        as_user(1234, || sidecar.admin.request("GET", "/v1/status", "").0),
        403
    );
}

#[test]
fn an_sdk_with_no_version_in_common_is_told_so() {
    let sidecar = Sidecar::start(&[]);
    let future = Versions {
        oldest: 100,
        newest: 101,
    };
    assert_eq!(
        Connection::greet(&sidecar, "new", future).verdict(),
        Err(Code::VersionMismatch)
    );
}

#[test]
fn a_process_waits_for_a_late_agent_and_gets_its_verdict() {
    let sidecar = Sidecar::start(&["--identity", "agent"]);
    let early = Connection::greet(&sidecar, "claimed", VERSIONS);
    assert_eq!(sidecar.status()["agentConnected"], false);
    let mut questions = sidecar.admin.open("GET", "/v1/identities", "").1.lines();
    let mut next_path = || {
        let question: Value = serde_json::from_str(&questions.next().unwrap().unwrap()).unwrap();
        assert_eq!(question["pid"], std::process::id());
        format!("/v1/identities/{}", question["id"].as_str().unwrap())
    };
    let answer = |path: &str, body: Value| sidecar.admin.request("PUT", path, &body.to_string()).0;
    let pod = |namespace| json!({"identity": {"namespace": namespace, "pod": "p", "podUid": "u", "workload": "w", "serviceAccount": "s"}});

    let path = next_path();
    assert_eq!(
        [pod("a/b"), pod("a"), pod("a")].map(|body| answer(&path, body)),
        [400, 204, 404]
    );
    assert_eq!(early.verdict(), Ok(()));
    let status = sidecar.status();
    assert_eq!(
        (&status["pods"][0]["workload"], &status["agentConnected"]),
        (&json!("w"), &json!(true))
    );

    let stranger = Connection::greet(&sidecar, "stranger", VERSIONS);
    answer(&next_path(), json!({"refusal": "it is in no pod"}));
    assert_eq!(stranger.verdict(), Err(Code::PermissionDenied));
}

#[test]
fn without_an_agent_the_wait_has_an_end() {
    let sidecar = Sidecar::start(&["--identity", "agent"]);
    assert_eq!(
        Connection::greet(&sidecar, "alone", VERSIONS).verdict(),
        Err(Code::Unavailable)
    );
}

#[test]
fn a_segment_counts_until_it_is_unmapped_whatever_its_process_says() {
    let sidecar = Sidecar::start(&["--hugepages", "off"]);
    sidecar.put("/v1/policies/default", "memory: {quota: 8Mi}");
    let liar = Connection::join(&sidecar, "liar");
    let segment = liar.allocate(1, 8 * MIB).unwrap();
    assert!(segment.page_size() < HUGE_PAGE);
    liar.send(&ToSidecar::Release { handle: 1 });
    assert_eq!(liar.allocate(2, MIB).unwrap_err().shortage, Shortage::Quota);

    drop(liar);
    sidecar.await_status("/pool/unclaimedBytes", 8 * MIB);
    drop(segment);
    sidecar.await_status("/pool/usedBytes", 0);
    assert_eq!(sidecar.status()["pool"]["segmentsAllocated"], 1);
}

#[test]
fn an_unknown_segment_is_accepted_only_while_presenting() {
    let sidecar = Sidecar::start(&["--hugepages", "off"]);
    let process = Connection::greet(&sidecar, "returning", VERSIONS);
    let _kept = [1, 2].map(|handle| {
        let segment = segment::create("memlane-requests", 2 * HUGE_PAGE, Pages::Ordinary).unwrap();
        let segment = Segment::map_as_writer(segment.into()).unwrap();
        let own = ToSidecar::Own {
            handle,
            purpose: Purpose::Requests(1),
            retired: false,
        };
        control::send(&process.0, &own, &[segment.as_fd()]).unwrap();
        process.send(&ToSidecar::Presented);
        segment
    });
    let _new = process.allocate(3, 2 * MIB).unwrap();
    assert_eq!(sidecar.status()["pods"][0]["liveBytes"], 6 * MIB);
}

#[test]
fn another_users_memory_cannot_be_presented_to_fill_the_pool() {
    if !rustix::process::geteuid().is_root() {
        return cannot_run("acting as another user needs root");
    }
    let sidecar = Sidecar::start(&["--hugepages", "off", "--memory", "4Mi"]);
    let forged = as_user(1234, || {
        segment::create("memlane-requests", 2 * HUGE_PAGE, Pages::Ordinary)
    });
    let forged = Segment::map_as_writer(forged.unwrap().into()).unwrap();
    let process = Connection::greet(&sidecar, "forger", VERSIONS);
    control::send(
        &process.0,
        &ToSidecar::Hold { handle: 1 },
        &[forged.as_fd()],
    )
    .unwrap();
    assert!(process.allocate(2, 4 * MIB).is_ok());
}

#[test]
fn segments_get_hugepages_where_the_node_has_them() {
    let sidecar = Sidecar::start(&[]);
    if sidecar.status()["pool"]["hugepages"]["state"] != "active" {
        return cannot_run("the node has no free hugepages");
    }
    let process = Connection::join(&sidecar, "writer");
    let segment = process.allocate(1, MIB).unwrap();
    assert_eq!(segment.page_size(), HUGE_PAGE);
    assert_eq!(sidecar.status()["pool"]["hugepageBytes"], HUGE_PAGE);
}

#[test]
fn a_process_that_never_reads_is_dropped_and_others_go_on() {
    let sidecar = Sidecar::start(&["--hugepages", "off"]);
    let (deaf, bystander) = (
        Connection::join(&sidecar, "deaf"),
        Connection::join(&sidecar, "bystander"),
    );
    let request = ToSidecar::Connect {
        endpoint: 1,
        service: String::new(),
    };
    let dropped = (0..1_000_000).any(|_| {
        deaf.wait(PollFlags::OUT);
        control::send(&deaf.0, &request, &[])
            .is_err_and(|error| error.kind() != ErrorKind::WouldBlock)
    });
    assert!(dropped);
    assert!(bystander.allocate(1, MIB).is_ok());
}

#[test]
fn silent_connections_are_capped_and_the_next_one_hears_why() {
    for flags in [&[][..], &["--identity", "agent"]] {
        let sidecar = Sidecar::start(flags);
        let mut silent = Vec::new();
        // On a slow machine the first ones time out, and more are needed.
        support::eventually("a connection is refused", || {
            silent.extend((0..32).filter_map(|_| socket::connect(&sidecar.socket).ok()));
            let Ok(probe) = socket::connect(&sidecar.socket).map(Connection) else {
                return false;
            };
            // The answer is a refusal in any case, and takes no agent.
            let _ = control::send(&probe.0, &ToSidecar::Presented, &[]);
            let Some((ToProcess::Refused { fault }, _)) = probe.receive() else {
                panic!("no refusal")
            };
            fault.code == Code::Unavailable && fault.message.contains("256 connections that wait")
        });
        assert!(silent.len() >= 256);
    }
}

#[test]
fn a_message_from_a_later_release_is_ignored_but_nonsense_ends_the_connection() {
    let sidecar = Sidecar::start(&["--hugepages", "off"]);
    let process = Connection::join(&sidecar, "odd");
    control::send(&process.0, &json!({"type": "teleport"}), &[]).unwrap();
    assert!(process.allocate(1, MIB).is_ok());
    socket::send(&process.0, b"\xff{", &[]).unwrap();
    assert!(process.receive().is_none());
    sidecar.await_status("/pods", json!([]));
}
