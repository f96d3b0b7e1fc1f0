//! What one pod, and one namespace, must leave for the others.

use memlane_wire::Code;
use memlane_wire::control::Shortage;
use memlane_wire::frame::Direction;

use super::*;
use crate::limits::{CONNECTIONS, PROCESSES_PER_POD, RINGS_PER_NODE, SHARE_PERCENT};

const REQUESTS: Purpose = Purpose::Requests(CLIENT);

fn cluster() -> Rig {
    Rig::sharing(Share {
        percent: SHARE_PERCENT,
    })
}

impl Rig {
    /// A pod that raises its own quota and takes all that it can. Returns it, and how many MiB.
    fn hoard(&mut self, pod: &str) -> (ProcessId, u64) {
        self.set_policy(pod, "memory: {quota: 1Ti}");
        let process = self.join(pod);
        let segments = std::iter::from_fn(|| self.allocate(process, REQUESTS, 2).ok());
        (process, 2 * segments.count() as u64)
    }
}

#[test]
fn a_pod_leaves_room_for_its_namespace_and_a_namespace_for_the_others() {
    let mut rig = cluster();
    let taken = ["bad/a", "bad/b", "bad/c", "bad/d", "good/a"].map(|pod| rig.hoard(pod).1);
    assert_eq!(taken, [64, 12, 2, 0, 14]);
}

#[test]
fn the_default_pool_holds_a_large_isolated_call_beside_a_pod_that_takes_all_it_can() {
    let mut rig = cluster();
    rig.broker.pool_limit = 8 << 30;
    rig.set_policy("bad/a", "memory: {quota: 1Ti}");
    let hoarder = rig.join("bad/a");
    rig.broker.allocate(hoarder, 1, REQUESTS, 1, u64::MAX);
    assert!(rig.broker.ledger.used() > 5 << 30);
    let (request, reply) = (354_000_000, 320_000_000);
    assert!(rig.hoard("good/a").1 * MIB > 2 * (request + reply));
}

#[test]
fn a_namespace_pays_for_the_pods_that_left_with_their_memory() {
    let mut rig = cluster();
    let (process, _) = rig.hoard("bad/a");
    rig.broker.disconnect(process, rig.now);
    assert_eq!(rig.hoard("bad/b").1, 12);
}

#[test]
fn a_pod_at_its_share_is_told_at_once_and_disturbs_no_one() {
    let mut rig = cluster();
    let bystander = rig.join("good/a");
    rig.allocate(bystander, REQUESTS, 4).unwrap();
    let (hoarder, _) = rig.hoard("bad/a");
    assert_eq!(rig.sent(), [(hoarder, ToProcess::Trim)]);

    let refusal = rig.allocate(hoarder, REQUESTS, 40).unwrap_err();
    assert!(refusal.own_fault);
    assert_eq!(rig.sent(), [(hoarder, ToProcess::Trim)]);
    let refusal = rig.allocate(hoarder, REQUESTS, 66).unwrap_err();
    assert_eq!(refusal.shortage, Shortage::TooLarge);
    assert!(refusal.message.contains("64Mi"), "{}", refusal.message);
}

#[test]
fn a_full_account_asks_a_server_and_the_relay_only_for_that_pods_channels() {
    let mut rig = Rig::new();
    let Pair {
        server, channel, ..
    } = rig.pair("home/hoarder");
    rig.client("home/bystander");
    let other = rig.opened().pop().unwrap();
    let trim = || ToProcess::TrimChannels {
        channels: [channel.id].into(),
    };
    for id in [other.id, channel.id] {
        rig.allocate(server, Purpose::Replies(id), 22).unwrap();
        (rig.broker).allocate_snapshots(id, id, Direction::Reply, 22 * MIB, 0);
    }
    (rig.allocate(server, Purpose::Replies(channel.id), 22)).unwrap_err();
    assert_eq!(rig.sent(), [(server, trim())]);
    (rig.broker).allocate_snapshots(1, channel.id, Direction::Reply, 22 * MIB, 0);
    assert_eq!(rig.sent()[1..], [(ProcessId::RELAY, trim())]);
}

#[test]
fn neither_a_pod_nor_a_namespace_can_take_every_connection() {
    let mut rig = cluster();
    let mut fill = |pod: &str| std::iter::from_fn(|| rig.knock(pod).ok()).count();
    let taken: Vec<_> = (0..20).map(|pod| fill(&format!("bad/{pod}"))).collect();
    assert_eq!(taken[0], PROCESSES_PER_POD);
    assert_eq!(taken.iter().sum::<usize>(), CONNECTIONS * 4 / 5);
    assert_eq!(fill("good/a"), PROCESSES_PER_POD);
    for pod in ["good/a", "bad/new"] {
        assert_eq!(rig.knock(pod).unwrap_err().code, Code::QuotaExceeded);
    }
}

#[test]
fn a_namespace_cannot_take_every_ring() {
    let mut rig = cluster();
    let service = Qualified::parse("home/svc", "").unwrap();
    let mut fill = |namespace, pod: usize| {
        let pod = PodKey::new(namespace, &pod.to_string());
        std::iter::from_fn(|| rig.broker.take_rings(&service, &pod, 1).ok()).count()
    };
    let taken: usize = (0..5).map(|pod| fill("bad", pod)).sum();
    assert_eq!(taken, RINGS_PER_NODE * 4 / 5);
    assert!(fill("good", 0) > 1000);
}
