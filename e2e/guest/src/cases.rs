//! The cases. CPU 0 is on node 0 and CPU 1 on node 1; nodes 2 and 3 are their high-bandwidth
//! memory, and node 4 is slow memory.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use rustix::process::Signal;

use crate::machine::{Group, Runtime, reserve_hugepages};

const MIB: usize = 1 << 20;
const PAYLOAD: usize = 6 * MIB;
const PLENTY: [usize; 5] = [48; 5];
const HUGE_KIB: usize = 2048;
const ORDINARY_KIB: usize = 4;
const RUNTIMES: [Runtime; 2] = [Runtime::LimitsFaults, Runtime::LimitsReservationsToo];
const DELIVERIES: [&str; 2] = ["shared", "isolated"];

macro_rules! named {
    ($($case:ident),* $(,)?) => { &[$((stringify!($case), $case)),*] };
}

pub const ALL: &[(&str, fn())] = named![
    the_guest_enforces_a_hugetlb_limit_with_sigbus,
    peers_with_no_hugetlb_allowance_use_the_sidecars_hugepages,
    a_sidecar_past_its_hugetlb_limit_falls_back_and_names_the_remedy,
    a_sidecar_that_requires_hugepages_refuses_only_the_call_past_its_limit,
    a_sidecar_that_requires_hugepages_and_is_allowed_none_does_not_start,
    local_placement_uses_the_senders_node,
    receiver_placement_uses_the_receivers_node,
    hbm_placement_uses_the_senders_fast_memory,
    a_node_with_no_hugepages_left_is_reported_and_the_call_goes_on,
    cached_copies_lie_where_the_placement_policy_says,
    a_cpu_quota_sizes_the_copy_workers,
];

/// Without this, the cases that follow would prove nothing.
fn the_guest_enforces_a_hugetlb_limit_with_sigbus() {
    reserve_hugepages(PLENTY);
    let touch = |limit| {
        Group::with_hugetlb_limit(limit, Runtime::LimitsFaults)
            .run("memlane-guest touch")
            .status
    };
    assert!(touch(2 * MIB).success());
    assert_eq!(touch(0).signal(), Some(Signal::BUS.as_raw()));
}

fn peers_with_no_hugetlb_allowance_use_the_sidecars_hugepages() {
    reserve_hugepages(PLENTY);
    for runtime in RUNTIMES {
        for delivery in DELIVERIES {
            let (daemon, pods) = (Group::unlimited(), Group::with_hugetlb_limit(0, runtime));
            let _sidecar = daemon.sidecar("", &format!("delivery: {delivery}"));
            let _server = pods.server(1);
            let answer = pods.call(0, PAYLOAD).unwrap();
            assert_eq!(answer.page_kib(), [HUGE_KIB; 2], "{runtime:?}, {delivery}");
            // The server keeps the request, so its pages are still charged to someone.
            assert!(
                daemon.hugetlb_charge() >= PAYLOAD,
                "{runtime:?}, {delivery}"
            );
            assert_eq!(pods.hugetlb_charge(), 0);
        }
    }
}

fn a_sidecar_past_its_hugetlb_limit_falls_back_and_names_the_remedy() {
    reserve_hugepages(PLENTY);
    for runtime in RUNTIMES {
        for delivery in DELIVERIES {
            let (daemon, pods) = (
                Group::with_hugetlb_limit(4 * MIB, runtime),
                Group::with_hugetlb_limit(0, runtime),
            );
            let mut sidecar = daemon.sidecar("--hugepages auto", &format!("delivery: {delivery}"));
            let _server = pods.server(1);
            assert_eq!(pods.call(0, PAYLOAD).unwrap().page_kib(), [ORDINARY_KIB; 2]);
            let hugepages = &sidecar.status()["pool"]["hugepages"];
            assert_eq!(
                hugepages["state"], "fallback",
                "{runtime:?}, {delivery}: {hugepages}"
            );
            assert!(
                hugepages["remedy"].to_string().contains("hugetlb limit"),
                "{hugepages}"
            );
        }
    }
}

fn a_sidecar_that_requires_hugepages_refuses_only_the_call_past_its_limit() {
    reserve_hugepages(PLENTY);
    for runtime in RUNTIMES {
        let (daemon, pods) = (
            Group::with_hugetlb_limit(32 * MIB, runtime),
            Group::with_hugetlb_limit(0, runtime),
        );
        let _sidecar = daemon.sidecar("--hugepages required", "delivery: shared");
        let _server = pods.server(1);
        // A sender waits for room until its deadline.
        let refusal = pods
            .call_within(Duration::from_secs(10), 0, 34 * MIB)
            .unwrap_err();
        assert!(refusal.contains("hugetlb limit"), "{runtime:?}: {refusal}");
        assert_eq!(pods.call(0, PAYLOAD).unwrap().page_kib(), [HUGE_KIB; 2]);
    }
}

fn a_sidecar_that_requires_hugepages_and_is_allowed_none_does_not_start() {
    reserve_hugepages(PLENTY);
    for runtime in RUNTIMES {
        let daemon = Group::with_hugetlb_limit(0, runtime);
        let output = daemon.run("memlane-sidecar --hugepages required --calibration off");
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        assert!(
            String::from_utf8_lossy(&output.stderr).contains("hugetlb limit"),
            "{output:?}"
        );
    }
}

/// Checks that every page which a receiver reads is on `node(sender, receiver)`.
fn assert_placement(placement: &str, node: fn(u32, u32) -> u32) {
    reserve_hugepages(PLENTY);
    for (hugepages, page_kib) in [("required", HUGE_KIB), ("off", ORDINARY_KIB)] {
        for (delivery, client, server) in [("shared", 0, 1), ("isolated", 1, 0)] {
            let (group, setting) = (
                Group::unlimited(),
                format!("{delivery}, hugepages {hugepages}"),
            );
            let policy = format!("{{delivery: {delivery}, memory: {{placement: {placement}}}}}");
            let mut sidecar = group.sidecar(&format!("--hugepages {hugepages}"), &policy);
            let _server = group.server(server);
            let answer = group.call(client, PAYLOAD).unwrap();
            assert_eq!(
                answer.request.nodes,
                [node(client, server)],
                "the request; {setting}"
            );
            assert_eq!(
                answer.reply.nodes,
                [node(server, client)],
                "the reply; {setting}"
            );
            assert_eq!(answer.page_kib(), [page_kib; 2], "{setting}");
            assert_eq!(
                sidecar.status()["pool"].get("placementProblem"),
                None,
                "{setting}"
            );
        }
    }
}

fn local_placement_uses_the_senders_node() {
    assert_placement("local", |sender, _| sender);
}

fn receiver_placement_uses_the_receivers_node() {
    assert_placement("receiver", |_, receiver| receiver);
}

fn hbm_placement_uses_the_senders_fast_memory() {
    assert_placement("hbm", |sender, _| sender + 2);
}

fn a_node_with_no_hugepages_left_is_reported_and_the_call_goes_on() {
    reserve_hugepages([48, 48, 0, 48, 0]);
    let group = Group::unlimited();
    let mut sidecar = group.sidecar("", "memory: {placement: hbm}");
    let _server = group.server(1);
    assert_eq!(group.call(0, PAYLOAD).unwrap().request.nodes, [0]);
    let pool = &sidecar.status()["pool"];
    assert!(
        pool["placementProblem"].to_string().contains("node 2"),
        "{pool}"
    );
}

fn cached_copies_lie_where_the_placement_policy_says() {
    reserve_hugepages(PLENTY);
    for hugepages in ["required", "off"] {
        let pods = Group::with_hugetlb_limit(0, Runtime::LimitsFaults);
        let daemon = Group::unlimited();
        let _sidecar = daemon.sidecar(&format!("--hugepages {hugepages}"), "{}");
        for (cpu, how, nodes) in [
            (0, "default", "[2]"),
            (1, "default", "[3]"),
            (0, "node-4", "[4]"),
            (1, "sidecar", "[3]"),
        ] {
            let output = pods.run(&format!("taskset -c {cpu} memlane-guest cache {how}"));
            assert_eq!(
                output.stdout,
                nodes.as_bytes(),
                "{how}, hugepages {hugepages}: {output:?}"
            );
        }
    }
}

fn a_cpu_quota_sizes_the_copy_workers() {
    for (quota, workers) in [("max", 2), ("150000", 1)] {
        let group = Group::unlimited();
        group.set("cpu.max", &format!("{quota} 100000"));
        assert_eq!(
            group.sidecar("", "{}").status()["engine"]["cpu"]["workers"],
            workers
        );
    }
}
