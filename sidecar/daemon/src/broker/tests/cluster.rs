//! What only an agent tells the broker: pods' own policies, and replicas on other nodes.

use memlane_wire::Code;
use memlane_wire::control::Delivery;

use super::*;

impl Rig {
    fn set_remote(&mut self, nodes: usize) {
        let nodes = (1..=nodes).map(|n| format!("node{n}")).collect();
        let service = Qualified::new("home", "svc").unwrap();
        self.broker
            .set_remote_replicas([(service, nodes)].into(), self.now);
    }

    fn obstacles(&mut self) -> Vec<Option<(Code, String)>> {
        let obstacle = |(_, message)| match message {
            ToProcess::Obstacle { fault, .. } => Some(fault.map(|f| (f.code, f.to_string()))),
            _ => None,
        };
        self.sent().into_iter().filter_map(obstacle).collect()
    }
}

#[test]
fn a_client_with_no_replica_here_is_told_where_there_are_some() {
    let mut rig = Rig::new();
    rig.client("home/client");
    for (nodes, expected) in [(2, "only on node1, node2;"), (500, "node8 and 492 more;")] {
        rig.set_remote(nodes);
        let (code, message) = rig.obstacles().pop().flatten().unwrap();
        assert!(
            code == Code::Unavailable && message.contains(expected),
            "{message}"
        );
    }
    rig.server("home/server");
    assert_eq!(rig.obstacles(), [None]);
}

#[test]
fn a_denial_is_not_hidden_by_replicas_elsewhere() {
    let mut rig = Rig::new();
    rig.set_remote(1);
    rig.server("home/server");
    rig.client("away/client");
    assert_eq!(
        rig.obstacles().pop().flatten().unwrap().0,
        Code::PermissionDenied
    );
}

#[test]
fn a_pods_own_policy_overrides_its_workloads() {
    let mut rig = Rig::new();
    rig.set_policy("home/server", "delivery: shared");
    let pod = Qualified::new("home", "server").unwrap();
    let own = policy::parse(b"delivery: isolated").unwrap();
    rig.broker
        .edit_policies(rig.now, |policies| policies.pods.insert(pod, own));
    assert_eq!(rig.pair("home/client").channel.delivery, Delivery::Isolated);
}

#[test]
fn a_replica_is_worth_waiting_for_as_soon_as_it_is_registered() {
    let mut rig = Rig::new();
    let service = Qualified::new("home", "svc").unwrap();
    let caller = Identity::new("home", "http", "http", "");
    let origin = crate::broker::Origin::Gateway;
    assert!(rig.broker.prospect(&service, &caller, origin).is_err());
    let presenting = rig.arrive("home/server");
    rig.broker.serve(presenting, REPLICA, "svc", rig.now);
    assert_eq!(rig.broker.prospect(&service, &caller, origin), Ok(()));
}
