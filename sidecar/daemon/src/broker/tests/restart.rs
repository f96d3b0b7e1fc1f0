use super::super::Found;
use super::*;
use crate::api::Account;

/// A channel made by one broker, and a new broker with no policies.
fn restarted(client_pod: &str) -> (Rig, ChannelInfo) {
    let mut rig = Rig::new();
    rig.set_policy(
        "home/server",
        "delivery: shared\nallow: [{namespace: away}]",
    );
    rig.set_policy(client_pod, "delivery: shared");
    (Rig::new(), rig.pair(client_pod).channel)
}

impl Rig {
    fn return_as_client(&mut self, pod: &str, channel: &ChannelInfo) -> ProcessId {
        let process = self.arrive(pod);
        self.broker.connect(process, CLIENT, "home/svc", self.now);
        self.broker.resume(process, CLIENT, channel.clone());
        process
    }

    fn return_as_server(&mut self, channel: &ChannelInfo) -> ProcessId {
        let process = self.arrive("home/server");
        self.broker.serve(process, REPLICA, "svc", self.now);
        self.broker.resume(process, REPLICA, channel.clone());
        process
    }

    fn revoked(&mut self) -> Vec<ProcessId> {
        let sent = self.sent().into_iter();
        sent.filter(|(_, message)| matches!(message, ToProcess::Revoke { .. }))
            .map(|(to, _)| to)
            .collect()
    }
}

fn found(account: Account) -> Found {
    Found {
        bytes: 8 * MIB,
        huge: false,
        account,
    }
}

#[test]
fn a_presented_channel_is_kept_and_no_second_one_is_made() {
    let (mut rig, channel) = restarted("home/client");
    let client = rig.return_as_client("home/client", &channel);
    rig.broker.presented(client, rig.now);
    let server = rig.return_as_server(&channel);
    rig.broker.presented(server, rig.now);
    assert_eq!(rig.opened(), []);
    assert_eq!(rig.broker.channels().collect::<Vec<_>>(), [&channel]);
}

#[test]
fn a_caller_cannot_keep_access_by_staying_away() {
    let (mut rig, channel) = restarted("away/guest");
    let server = rig.return_as_server(&channel);
    rig.broker.presented(server, rig.now);
    assert_eq!(rig.revoked(), [server]);
}

#[test]
fn a_caller_cannot_gain_access_by_presenting_another_identity() {
    let (mut rig, channel) = restarted("home/client");
    let impostor = rig.return_as_client("away/impostor", &channel);
    rig.broker.presented(impostor, rig.now);
    assert_eq!(rig.revoked(), [impostor]);
}

#[test]
fn an_end_that_is_presented_cannot_be_taken_by_another_pod() {
    let (mut rig, channel) = restarted("home/client");
    rig.return_as_client("home/client", &channel);
    let thief = rig.return_as_client("home/thief", &channel);
    assert_eq!(rig.revoked(), [thief]);
    assert_eq!(rig.broker.channels().collect::<Vec<_>>(), [&channel]);
}

#[test]
fn replies_are_charged_to_the_client_only_once_it_presents_the_channel() {
    let (mut rig, channel) = restarted("home/client");
    rig.join("home/client");
    let server = rig.return_as_server(&channel);
    let id = rig.broker.adopt(server, found(Account::Replies)).unwrap();
    rig.broker
        .own(server, 1, id, Purpose::Replies(channel.id), false);
    assert_eq!(rig.charges(), ["server replies 8+0"]);
    rig.return_as_client("home/client", &channel);
    assert_eq!(rig.charges(), ["client replies 8+0"]);
}

#[test]
fn a_segment_that_its_reader_presents_first_goes_back_to_its_writer() {
    let (mut rig, channel) = restarted("home/client");
    let server = rig.return_as_server(&channel);
    let id = rig.broker.adopt(server, found(Account::Requests)).unwrap();
    rig.broker.hold(server, 1, id);
    assert_eq!(rig.charges(), ["server requests 0+8"]);

    let client = rig.return_as_client("home/client", &channel);
    rig.broker
        .own(client, 1, id, Purpose::Requests(CLIENT), false);
    rig.broker
        .own(server, 2, id, Purpose::Requests(REPLICA), false);
    assert_eq!(rig.charges(), ["client requests 8+0"]);
}

#[test]
fn nothing_can_be_presented_later() {
    let (mut rig, channel) = restarted("home/client");
    let client = rig.client("home/client");
    assert_eq!(rig.broker.adopt(client, found(Account::Requests)), None);
    assert_eq!(rig.broker.resume(client, CLIENT, channel), None);
}
