use memlane_wire::Code;
use memlane_wire::control::Delivery;

use super::super::channels::{BACKOFF, DRAIN_LIMIT};
use super::*;
use crate::limits::{ENDPOINTS_PER_POD, RINGS_PER_POD};

const ALLOW_GUEST: &str = "allow: [{namespace: away, serviceAccount: guest}]";

fn last_fault(rig: &mut Rig) -> Option<Code> {
    match rig.sent().pop() {
        Some((
            _,
            ToProcess::Rejected { fault, .. }
            | ToProcess::Obstacle {
                fault: Some(fault), ..
            },
        )) => Some(fault.code),
        _ => None,
    }
}

#[test]
fn each_client_gets_one_channel_to_each_replica_in_any_order() {
    let mut rig = Rig::new();
    rig.client("home/a");
    rig.server("home/x");
    rig.server("home/y");
    rig.client("home/b");
    rig.broker.tick(rig.now);
    let pairs: Vec<_> = rig
        .opened()
        .into_iter()
        .map(|c| c.caller.pod + &c.server.pod)
        .collect();
    assert_eq!(pairs, ["ax", "ay", "bx", "by"]);
}

#[test]
fn a_draining_replica_gets_no_new_clients() {
    let mut rig = Rig::new();
    let server = rig.server("home/server");
    rig.broker.drain(server, REPLICA, rig.now);
    rig.client("home/client");
    assert_eq!(rig.opened(), []);
}

#[test]
fn a_pod_serves_only_its_own_names_in_its_own_namespace() {
    let mut rig = Rig::new();
    let process = rig.join("home/server");
    for (name, fault) in [
        ("other", Some(Code::PermissionDenied)),
        ("away/svc", Some(Code::PermissionDenied)),
        ("a b", Some(Code::InvalidPayload)),
        ("home/svc", None),
    ] {
        rig.broker.serve(process, REPLICA, name, rig.now);
        assert_eq!(last_fault(&mut rig), fault, "{name}");
    }
}

#[test]
fn only_the_listed_caller_of_another_namespace_is_let_in() {
    let mut rig = Rig::new();
    rig.server("home/server");
    rig.set_policy("home/server", ALLOW_GUEST);
    // A caller's own `allow` grants it nothing.
    rig.set_policy("away/stranger", "allow: [{namespace: away}]");
    for pod in ["away/stranger", "elsewhere/guest"] {
        rig.client(pod);
        assert_eq!(last_fault(&mut rig), Some(Code::PermissionDenied), "{pod}");
    }
    assert_eq!(rig.broker.channels().count(), 0);
    rig.client("away/guest");
    assert_eq!(rig.opened().len(), 1);
}

#[test]
fn either_side_can_demand_isolation_and_sharing_abroad_takes_both() {
    for (client, asks, offers, expected) in [
        ("home/guest", "auto", "auto", Delivery::Shared),
        ("home/guest", "isolated", "shared", Delivery::Isolated),
        ("home/guest", "shared", "isolated", Delivery::Isolated),
        ("away/guest", "auto", "auto", Delivery::Isolated),
        ("away/guest", "shared", "auto", Delivery::Isolated),
        ("away/guest", "auto", "shared", Delivery::Isolated),
        ("away/guest", "shared", "shared", Delivery::Shared),
    ] {
        let mut rig = Rig::new();
        rig.set_policy(client, &format!("delivery: {asks}"));
        rig.set_policy(
            "home/server",
            &format!("delivery: {offers}\nallow: [{{namespace: away}}]"),
        );
        assert_eq!(
            rig.pair(client).channel.delivery,
            expected,
            "{client} {asks} {offers}"
        );
    }
}

#[test]
fn withdrawn_access_is_revoked_at_both_ends_and_can_be_given_back() {
    let mut rig = Rig::new();
    rig.set_policy("home/server", ALLOW_GUEST);
    let Pair { client, server, .. } = rig.pair("away/guest");
    rig.set_policy("home/server", "{}");
    let sent = rig.sent();
    let revoked = sent
        .iter()
        .filter(|(_, message)| matches!(message, ToProcess::Revoke { .. }));
    assert_eq!(
        revoked.map(|(to, _)| *to).collect::<Vec<_>>(),
        [client, server, ProcessId::RELAY]
    );
    assert_eq!(rig.broker.channels().count(), 0);

    rig.set_policy("home/server", ALLOW_GUEST);
    assert_eq!(
        rig.sent(),
        [(
            client,
            ToProcess::Obstacle {
                endpoint: CLIENT,
                fault: None
            }
        )]
    );
    assert_eq!(rig.broker.channels().count(), 1);
}

#[test]
fn a_new_delivery_opens_before_the_old_channel_drains_and_draining_has_an_end() {
    let mut rig = Rig::new();
    let Pair {
        client,
        channel: old,
        ..
    } = rig.pair("home/client");
    rig.set_policy("home/server", "delivery: isolated");
    let [Effect::Open { channel: new, .. }, drain] = &rig.effects()[..] else {
        panic!("no replacement")
    };
    assert_eq!(
        *drain,
        Effect::Send(client, ToProcess::Drain { channel: old.id })
    );

    assert_eq!(rig.broker.next_deadline(), Some(rig.now + DRAIN_LIMIT));
    rig.broker.tick(rig.now + DRAIN_LIMIT);
    assert_eq!(rig.broker.channels().collect::<Vec<_>>(), [new]);
    assert_eq!(new.delivery, Delivery::Isolated);
}

#[test]
fn new_settings_go_only_to_the_workload_they_change() {
    let mut rig = Rig::new();
    let Pair { client, .. } = rig.pair("home/client");
    rig.set_policy("home/client", "copyThreads: 3");
    let [(to, ToProcess::Settings { settings })] = &rig.sent()[..] else {
        panic!("not one message")
    };
    assert_eq!((*to, &settings["copyThreads"]), (client, &3.into()));
}

#[test]
fn a_broken_channel_is_remade_after_a_pause_and_only_its_ends_can_break_it() {
    let mut rig = Rig::new();
    let Pair {
        server, channel, ..
    } = rig.pair("home/client");
    let stranger = rig.join("home/stranger");
    assert_eq!(rig.broker.closed(stranger, channel.id, rig.now), None);
    assert_eq!(rig.broker.channels().count(), 1);

    rig.broker.closed(server, channel.id, rig.now);
    rig.broker.tick(rig.now + BACKOFF / 2);
    assert_eq!(rig.effects(), [Effect::End(channel)]);
    rig.broker.tick(rig.now + BACKOFF);
    assert_eq!(rig.opened().len(), 1);
    assert_eq!(rig.broker.next_deadline(), None);
}

#[test]
fn nothing_is_left_when_every_process_has_gone() {
    let mut rig = Rig::new();
    let Pair { client, server, .. } = rig.pair("home/client");
    rig.broker.disconnect(client, rig.now);
    rig.broker.disconnect(server, rig.now);
    let broker = &rig.broker;
    assert_eq!(
        (
            broker.channels.len(),
            broker.endpoints.len(),
            broker.pods.len()
        ),
        (0, 0, 0)
    );
}

#[test]
fn a_pod_cannot_register_endpoints_without_limit() {
    let mut rig = Rig::new();
    let processes = [rig.join("home/greedy"), rig.join("home/greedy")];
    for id in 0..=ENDPOINTS_PER_POD {
        rig.broker
            .connect(processes[id % 2], id as u64, &format!("svc{id}"), rig.now);
        assert_eq!(last_fault(&mut rig).is_some(), id == ENDPOINTS_PER_POD);
    }
}

#[test]
fn rings_count_until_the_kernel_frees_them() {
    let mut rig = Rig::new();
    let server = rig.server("home/server");
    let hoarder = rig.join("home/hoarder");
    let mut kept = Vec::new();
    for _ in 0..RINGS_PER_POD / 2 {
        rig.broker.connect(hoarder, CLIENT, "svc", rig.now);
        let Some(Effect::Open { channel, rings, .. }) = rig.effects().pop() else {
            panic!("no channel")
        };
        rig.broker.leave(hoarder, CLIENT, rig.now);
        rig.broker.closed(server, channel.id, rig.now);
        rig.broker.tick(rig.now + BACKOFF);
        kept = rings;
    }
    rig.broker.connect(hoarder, CLIENT, "svc", rig.now);
    assert_eq!(last_fault(&mut rig), Some(Code::QuotaExceeded));
    rig.client("home/bystander");
    assert_eq!(rig.opened().len(), 1);

    kept.into_iter()
        .for_each(|ring| rig.broker.freed(ring, rig.now));
    assert_eq!(rig.broker.next_deadline(), Some(rig.now));
    rig.broker.tick(rig.now);
    assert_eq!(rig.opened().len(), 1);
}
