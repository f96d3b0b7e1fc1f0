use memlane_wire::control::Shortage;
use memlane_wire::frame::Direction;

use super::*;

const REQUESTS: Purpose = Purpose::Requests(CLIENT);

#[test]
fn a_payload_over_the_quota_or_the_pool_is_refused_naming_both_sizes() {
    let mut rig = Rig::new();
    let client = rig.client("home/client");
    let over_quota = rig.allocate(client, REQUESTS, 41).unwrap_err();
    rig.set_policy("home/client", "memory: {quota: 1Gi}");
    let over_pool = rig.allocate(client, REQUESTS, 101).unwrap_err();
    for (refusal, sizes) in [
        (over_quota, ["41Mi", "40Mi"]),
        (over_pool, ["101Mi", "100Mi"]),
    ] {
        assert_eq!(refusal.shortage, Shortage::TooLarge);
        assert!(
            sizes.iter().all(|size| refusal.message.contains(size)),
            "{}",
            refusal.message
        );
    }
}

#[test]
fn a_grant_is_whole_hugepages_and_as_much_as_fits() {
    for (needed, wanted, expected) in [
        (0, 0, Some(2)),
        (3 * MIB, 1, Some(4)),
        (1, 9 * MIB, Some(10)),
        (1, u64::MAX, Some(40)),
        (u64::MAX, u64::MAX, None),
    ] {
        let mut rig = Rig::new();
        rig.set_policy("home/client", "memory: {quota: 41Mi}");
        let client = rig.join("home/client");
        rig.broker.allocate(client, 1, REQUESTS, needed, wanted);
        let granted = match rig.broker.next_effect() {
            Some(Effect::Allocate(order)) => Some(order.bytes / MIB),
            _ => None,
        };
        assert_eq!(granted, expected, "{needed} {wanted}");
    }
}

#[test]
fn a_pods_processes_share_one_quota_and_are_asked_to_trim() {
    let mut rig = Rig::new();
    let [first, second, other] = ["home/pod", "home/pod", "home/other"].map(|pod| rig.join(pod));
    rig.allocate(first, REQUESTS, 30).unwrap();
    rig.allocate(other, REQUESTS, 30).unwrap();
    let refusal = rig.allocate(second, REQUESTS, 20).unwrap_err();
    assert_eq!(
        (refusal.shortage, refusal.own_fault),
        (Shortage::Quota, false)
    );
    assert_eq!(rig.sent(), [(first, ToProcess::Trim)]);
    assert!(rig.allocate(first, REQUESTS, 20).unwrap_err().own_fault);
}

#[test]
fn a_full_pool_asks_every_writer_to_trim() {
    let mut rig = Rig::new();
    let [a, b, c] = ["home/a", "home/b", "home/c"].map(|pod| rig.join(pod));
    let (_, first) = rig.allocate(a, REQUESTS, 40).unwrap();
    rig.allocate(b, REQUESTS, 40).unwrap();
    assert_eq!(
        rig.allocate(c, REQUESTS, 40).unwrap_err().shortage,
        Shortage::Pool
    );
    assert_eq!(rig.sent(), [(a, ToProcess::Trim), (b, ToProcess::Trim)]);
    rig.broker.freed(first, rig.now);
    assert!(rig.allocate(c, REQUESTS, 40).is_ok());
}

#[test]
fn the_client_pays_for_replies_and_snapshots_in_accounts_of_their_own() {
    let mut rig = Rig::new();
    let Pair {
        client,
        server,
        channel,
    } = rig.pair("home/client");
    rig.allocate(client, REQUESTS, 40).unwrap();
    rig.allocate(server, Purpose::Replies(channel.id), 40)
        .unwrap();
    rig.broker
        .allocate_snapshots(1, channel.id, Direction::Request, 4 * MIB, 0);
    rig.broker
        .allocate_snapshots(2, channel.id, Direction::Reply, 6 * MIB, 0);
    let expected = [
        "requests 40",
        "replies 40",
        "request-snapshots 4",
        "reply-snapshots 6",
    ];
    assert_eq!(
        rig.charges(),
        expected.map(|charge| format!("client {charge}+0"))
    );
}

#[test]
fn only_a_channels_replica_can_spend_on_its_replies() {
    let mut rig = Rig::new();
    let Pair {
        client, channel, ..
    } = rig.pair("home/client");
    for process in [client, rig.join("home/stranger")] {
        assert!(
            rig.allocate(process, Purpose::Replies(channel.id), 2)
                .is_err()
        );
    }
}

#[test]
fn a_retired_segment_counts_against_whoever_holds_it() {
    let mut rig = Rig::new();
    let Pair { client, server, .. } = rig.pair("home/client");
    let (handle, id) = rig.allocate(client, REQUESTS, 10).unwrap();
    rig.broker.hold(server, 7, id);
    rig.broker.retire(server, 7);
    assert_eq!(rig.charges(), ["client requests 10+0"]);
    rig.broker.retire(client, handle);
    assert_eq!(
        rig.charges(),
        ["client requests 0+10", "server requests 0+10"]
    );
    rig.broker.release(client, handle);
    assert_eq!(rig.charges(), ["server requests 0+10"]);
    assert_eq!(rig.broker.ledger.used(), 10 * MIB);
}

#[test]
fn denying_a_segment_moves_its_charge_but_only_the_kernel_ends_it() {
    let mut rig = Rig::new();
    let client = rig.client("home/client");
    let (handle, id) = rig.allocate(client, REQUESTS, 10).unwrap();
    let server = rig.server("home/server");
    rig.join("home/bystander");

    rig.broker.release(client, handle);
    assert_eq!(rig.charges(), ["client requests 0+10"]);
    rig.broker.disconnect(client, rig.now);
    assert_eq!(rig.charges(), ["server requests 0+10"]);
    rig.broker.disconnect(server, rig.now);
    assert_eq!(
        (rig.charges().len(), rig.broker.ledger.used()),
        (0, 10 * MIB)
    );
    rig.join("home/client");
    assert_eq!(rig.charges(), ["client requests 0+10"]);
    rig.broker.freed(id, rig.now);
    assert_eq!((rig.charges().len(), rig.broker.ledger.used()), (0, 0));
}

#[test]
fn a_server_that_keeps_the_replies_of_a_closed_channel_pays_for_them() {
    let mut rig = Rig::new();
    let Pair {
        client,
        server,
        channel,
    } = rig.pair("home/client");
    rig.allocate(server, Purpose::Replies(channel.id), 40)
        .unwrap();
    rig.broker.closed(client, channel.id, rig.now);
    assert_eq!(rig.charges(), ["server replies 0+40"]);
}

#[test]
fn an_order_that_fails_gives_its_room_back() {
    let mut rig = Rig::new();
    let client = rig.join("home/client");
    rig.broker.allocate(client, 1, REQUESTS, 40 * MIB, 0);
    let Some(Effect::Allocate(order)) = rig.broker.next_effect() else {
        panic!("no order")
    };
    rig.broker.not_made(&order, "no pages".to_owned());
    assert!(matches!(
        rig.sent()[..],
        [(_, ToProcess::NoRoom { handle: 1, .. })]
    ));
    assert!(rig.allocate(client, REQUESTS, 40).is_ok());
}
