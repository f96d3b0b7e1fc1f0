//! Calls that take the results of other calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use memlane::{
    Call, CallOptions, Chaining, Client, Delivery, Error, ErrorKind, Forwarding, Message, Payload,
    Request, Server, Value, View, limits,
};

use crate::remote::Nodes;
use crate::rig::{
    MIB, Rig, SERVICE, bytes, each_delivery, each_delivery_with, handle, pattern, size,
};
use crate::support::metrics::{SCRAPED, Scrape};
use crate::support::{PATIENCE, eventually};

const OTHER: &str = "other";

fn connect(rig: &Rig, service: &str, chaining: Chaining) -> Client {
    Client::connect_with(service, &rig.options().chaining(chaining)).unwrap()
}

fn window(window: usize) -> Chaining {
    Chaining {
        window,
        ..Chaining::default()
    }
}

struct Replica(Server);

impl Replica {
    fn start(
        rig: &Rig,
        service: &str,
        threads: usize,
        handler: impl Fn(Request) + Send + Sync + 'static,
    ) -> Self {
        let server = Server::bind_with(service, &rig.options()).unwrap();
        let worker = server.clone();
        std::thread::spawn(move || worker.serve(threads, handler));
        Self(server)
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// Takes the next request once the replica has all that `client` has sent, by sending one more.
fn receive_after_all(server: &Server, client: &Client) -> Request {
    let marker = client.submit("marker", ()).unwrap();
    let first = server.receive().unwrap();
    let last = server.receive().unwrap();
    assert_eq!(last.message().operation(), "marker");
    last.reply(());
    marker.wait().unwrap();
    first
}

#[test]
fn a_result_is_forwarded_inside_containers_and_never_reaches_the_client() {
    each_delivery("", |rig| {
        let (server, client) = (rig.bind(), rig.connect());
        let made = client.submit("make", size(3 * MIB)).unwrap();
        let nested =
            Payload::dict([("in", Payload::list([(&made).into(), 7.into(), made.into()]))]);
        let outer = client.submit("inspect", nested).unwrap();
        handle(receive_after_all(&server, &client));

        let request = server.receive().unwrap();
        let Some(Value::List(items)) = request.message().value().get("in") else {
            panic!("{request:?} has lost its shape");
        };
        let [Value::Bytes(first), Value::Int(7), Value::Bytes(second)] = &items[..] else {
            panic!("{items:?} are not what was sent");
        };
        assert!(first.to_vec::<u8>() == pattern(3 * MIB, 1));
        assert_eq!(first.as_ptr(), second.as_ptr());
        assert_eq!(first.frozen().is_some(), rig.delivery == Delivery::Isolated);
        request.reply("seen");

        assert!(outer.wait_done(PATIENCE).unwrap());
        assert_eq!(outer.forwarding(), Some(Forwarding::Server));
        assert_eq!(outer.wait().unwrap().text(), Some("seen"));
        let counts = client.chain_counts();
        assert_eq!(
            (counts.arguments(Forwarding::Server), counts.unfetched),
            (2, 1)
        );
    });
}

#[test]
fn a_withheld_result_is_fetched_when_it_is_used_and_outlasts_its_deadline() {
    each_delivery("", |rig| {
        let (server, client) = (rig.bind(), rig.connect());
        client.buffer(MIB).unwrap();
        let timeout = Duration::from_secs(3);
        let options = CallOptions::new().timeout(timeout);
        let inner = client.submit_with("echo", "kept", options).unwrap();
        let outer = client.submit("echo", &inner).unwrap();
        handle(receive_after_all(&server, &client));
        handle(server.receive().unwrap());
        assert_eq!(outer.wait().unwrap().text(), Some("kept"));
        assert!(!inner.cancel(), "it has run");
        if rig.delivery == Delivery::Shared {
            std::thread::sleep(timeout);
        }
        assert_eq!(inner.wait().unwrap().text(), Some("kept"));
    });
}

#[test]
fn independent_calls_overtake_one_that_waits_unless_order_is_asked_for() {
    each_delivery("", |rig| {
        let server = rig.bind();
        let in_order = Chaining {
            out_of_order: false,
            ..Chaining::default()
        };
        for (chaining, expected) in [(Chaining::default(), "free"), (in_order, "dependent")] {
            let client = connect(rig, SERVICE, chaining);
            let slow = client.submit("slow", ()).unwrap();
            let _calls = [client.submit("dependent", &slow), client.submit("free", ())];
            let slow = server.receive().unwrap();
            std::thread::scope(|scope| {
                let next =
                    scope.spawn(|| server.receive().unwrap().message().operation().to_owned());
                if chaining.out_of_order {
                    eventually("a call overtakes", || next.is_finished());
                } else {
                    std::thread::sleep(Duration::from_millis(50));
                }
                slow.reply(());
                assert_eq!(next.join().unwrap(), expected);
            });
            server.receive().unwrap().reply(());
        }
    });
}

#[test]
fn a_chain_runs_and_shares_doorbells_though_nobody_waits_for_it() {
    each_delivery("", |rig| {
        let (server, client) = (rig.bind(), rig.connect());
        let first = client.submit("echo", 1).unwrap();
        let _last = (0..9).fold(first, |call, _| client.submit("echo", call).unwrap());
        (0..10).for_each(|_| handle(server.receive().unwrap()));
        assert_eq!(client.chain_counts().packed, 9);
    });
}

#[test]
fn an_evicted_result_goes_through_the_client_and_says_so() {
    each_delivery_with(&SCRAPED, "", |rig| {
        let (_server, client) = (rig.serve(), connect(rig, SERVICE, window(2)));
        let [old, _, new] = [MIB, 2, 3].map(|len| client.submit("make", size(len)).unwrap());
        for (call, len, way) in [
            (new, 3, Forwarding::Server),
            (old, MIB, Forwarding::Evicted),
        ] {
            let echo = client.submit("echo", &call).unwrap();
            assert!(echo.wait_done(PATIENCE).unwrap());
            assert_eq!(echo.forwarding(), Some(way));
            assert!(bytes(&echo.wait().unwrap()) == pattern(len, 1));
            assert!(bytes(&call.wait().unwrap()) == pattern(len, 1));
            let labels = format!("kind=forward service=default/echo outcome={}", way.name());
            Scrape::awaiting(&rig.sidecar, "work_total", &labels, 1);
        }
    });
}

#[test]
fn a_failure_or_a_cancellation_reaches_every_dependent_call_and_none_runs() {
    each_delivery("", |rig| {
        let (server, other) = (
            rig.bind(),
            Server::bind_with(OTHER, &rig.options()).unwrap(),
        );
        let (client, elsewhere) = (rig.connect(), connect(rig, OTHER, Chaining::default()));
        let failure = Error::new(ErrorKind::HandlerError, "no such frame");
        for cancel in [false, true] {
            let root = client.submit("root", ()).unwrap();
            let mut calls = vec![client.submit("next", &root).unwrap()];
            for _ in 0..200 {
                calls.push(client.submit("next", calls.last().unwrap()).unwrap());
            }
            calls.push(elsewhere.submit("next", calls.last().unwrap()).unwrap());
            let request = server.receive().unwrap();
            if cancel {
                assert!(root.cancel());
            } else {
                request.fail(&failure);
            }
            assert!(root.wait_done(PATIENCE).unwrap());
            calls.push(client.submit("late", &root).unwrap());
            let expected = root.wait().unwrap_err();
            assert_eq!(expected == failure, !cancel);
            for call in calls.into_iter().rev() {
                assert_eq!(call.wait().unwrap_err(), expected);
            }
        }
        for (client, server) in [(client, server), (elsewhere, other)] {
            let _after = client.submit("after", ()).unwrap();
            assert_eq!(server.receive().unwrap().message().operation(), "after");
        }
    });
}

#[test]
fn a_lost_replica_fails_the_chain_that_it_began_and_no_call_runs_twice() {
    each_delivery("", |rig| {
        let (doomed, client) = (rig.bind(), rig.connect());
        let first = client.submit("echo", 1).unwrap();
        let second = client.submit("echo", &first).unwrap();
        let third = client.submit("echo", &second).unwrap();
        handle(receive_after_all(&doomed, &client));
        let _running = doomed.receive().unwrap();
        let untouched = client.submit("echo", pattern(MIB, 2)).unwrap();
        let untouched = client.submit("echo", untouched).unwrap();
        let runs = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&runs);
        let _survivor = Replica::start(rig, SERVICE, 1, move |request| {
            counted.fetch_add(usize::from(request.message().operation() == "echo"), SeqCst);
            handle(request);
        });
        let briefly = || CallOptions::new().timeout(Duration::from_millis(200));
        eventually("the survivor gets traffic", || {
            client.call_with("make", 1, briefly()).is_ok()
        });
        doomed.stop();

        for call in [third, second, first] {
            assert_eq!(call.wait().unwrap_err().code, ErrorKind::PeerLost);
        }
        assert!(bytes(&untouched.wait().unwrap()) == pattern(MIB, 2));
        assert_eq!(runs.load(SeqCst), 2);
    });
}

#[test]
fn a_draining_replica_gives_up_its_results_and_the_chain_goes_on_elsewhere() {
    each_delivery("", |rig| {
        let (leaving, client) = (rig.bind(), rig.connect());
        let inner = client.submit("make", size(MIB)).unwrap();
        let outer = client.submit("echo", &inner).unwrap();
        handle(receive_after_all(&leaving, &client));
        leaving.drain();
        let _successor = rig.serve();
        std::thread::scope(|scope| {
            scope.spawn(|| leaving.serve(1, handle));
            assert!(bytes(&outer.wait().unwrap()) == pattern(MIB, 1));
        });
        assert!(bytes(&client.call("echo", &inner).unwrap()) == pattern(MIB, 1));
    });
}

#[test]
fn a_result_reaches_another_service_as_the_sidecars_copy() {
    each_delivery("", |rig| {
        let (_maker, other) = (
            rig.serve(),
            Server::bind_with(OTHER, &rig.options()).unwrap(),
        );
        let (client, elsewhere) = (rig.connect(), connect(rig, OTHER, Chaining::default()));
        for _ in 0..3 {
            let made = client.submit("make", size(5 * MIB)).unwrap();
            let call = elsewhere.submit("use", made).unwrap();
            let request = other.receive().unwrap();
            // Only a snapshot is frozen, so this replica maps nothing of the first one's.
            assert!(request.message().data().unwrap().frozen().unwrap() == pattern(5 * MIB, 1));
            assert_eq!(call.forwarding(), Some(Forwarding::Sidecar));
            request.reply(());
            call.wait().unwrap();
        }
        let status = rig.sidecar.status().to_string();
        let has = |account: &str| status.contains(&format!(r#""account":"{account}""#));
        assert!(has("request-snapshots") && !has("requests"), "{status}");

        let _ordinary = elsewhere.submit("use", pattern(MIB, 1)).unwrap();
        assert_eq!(
            other.receive().unwrap().message().path().delivery,
            rig.delivery
        );
    });
}

#[test]
fn without_a_sidecar_the_client_copies_between_services_and_says_so() {
    each_delivery("", |rig| {
        if rig.delivery != Delivery::Shared {
            return;
        }
        let _replicas = (rig.serve(), Replica::start(rig, OTHER, 1, handle));
        let (client, elsewhere) = (rig.connect(), connect(rig, OTHER, Chaining::default()));
        elsewhere.call("echo", pattern(MIB, 2)).unwrap();
        let made = client.submit("make", size(MIB)).unwrap();
        assert!(made.wait_done(PATIENCE).unwrap());
        rig.sidecar.kill();
        let call = elsewhere.submit("echo", made).unwrap();
        assert!(call.wait_done(PATIENCE).unwrap());
        assert_eq!(call.forwarding(), Some(Forwarding::NoSidecar));
        assert!(bytes(&call.wait().unwrap()) == pattern(MIB, 1));
    });
}

#[test]
fn kept_results_count_against_the_quota_and_a_long_chain_stays_within_it() {
    each_delivery("memory: {quota: 32Mi}", |rig| {
        let (_server, client) = (rig.serve(), rig.connect());
        let make = || client.submit("make", size(10 * MIB)).unwrap();
        let last = (0..12).fold(make(), |call, _| client.submit("echo", call).unwrap());
        assert!(bytes(&last.wait().unwrap()) == pattern(10 * MIB, 1));

        let all = Payload::list((0..8).map(|_| make().into()));
        let error = client.call("echo", all).unwrap_err();
        assert_eq!(error.code, ErrorKind::QuotaExceeded, "{error}");
        assert!(bytes(&make().wait().unwrap()) == pattern(10 * MIB, 1));
    });
}

#[test]
fn a_service_that_runs_ahead_of_the_one_that_it_feeds_waits_for_room() {
    each_delivery("memory: {quota: 10Mi}", |rig| {
        let (_maker, other) = (
            rig.serve(),
            Server::bind_with(OTHER, &rig.options()).unwrap(),
        );
        let (client, elsewhere) = (rig.connect(), connect(rig, OTHER, Chaining::default()));
        let feed = |_| {
            elsewhere
                .submit("use", client.submit("make", size(9 * MIB)).unwrap())
                .unwrap()
        };
        let calls: Vec<_> = (0..5).map(feed).collect();
        // Longer than a caller that is in its own way is given.
        std::thread::sleep(Duration::from_secs(1));
        std::thread::scope(|scope| {
            scope.spawn(|| other.serve(1, |request| request.reply(())));
            let outcomes: Vec<_> = calls.into_iter().map(|call| call.wait().err()).collect();
            other.stop();
            assert_eq!(outcomes, vec![None; 5]);
        });
    });
}

#[test]
fn the_limits_of_a_payload_hold_with_its_results_in_place() {
    each_delivery("", |rig| {
        let _server = rig.serve();
        for chaining in [Chaining::default(), window(0)] {
            let client = connect(rig, SERVICE, chaining);
            let wrap = |call: Call, _| client.submit("echo", Payload::list([call.into()])).unwrap();
            let deepest = (0..limits::NESTING).fold(client.submit("echo", ()).unwrap(), wrap);
            let too_deep = client.call("echo", Payload::list([(&deepest).into()]));
            assert_eq!(too_deep.unwrap_err().code, ErrorKind::InvalidPayload);
            deepest.wait().unwrap();

            let one = client.submit("echo", 1).unwrap();
            let many = client.call("echo", Payload::list((0..300).map(|_| (&one).into())));
            assert!(matches!(many.unwrap().value(), Value::List(ones) if ones.len() == 300));

            assert!(one.wait_done(PATIENCE).unwrap() && one.take().is_some());
            let taken = client.call("echo", &one).unwrap_err();
            assert_eq!(taken.code, ErrorKind::InvalidPayload, "{taken}");
        }
    });
}

/// SplitMix64.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        usize::try_from((mixed ^ (mixed >> 31)) % bound as u64).unwrap()
    }
}

/// A digest of all of a payload: its shape, its order and its bytes.
fn digest(value: &Value<View>) -> u32 {
    let mix = |digest: u32, next: u32| digest.rotate_left(5).wrapping_mul(31) ^ next;
    match value {
        Value::Bytes(data) => data.to_vec::<u32>().into_iter().fold(1, mix),
        Value::Int(number) => u32::try_from(*number).unwrap(),
        Value::List(values) => values.iter().map(digest).fold(2, mix),
        Value::Dict(entries) => entries.iter().map(|(_, value)| digest(value)).fold(3, mix),
        other => panic!("no call sends or returns {other:?}"),
    }
}

/// Answers with a value, of a kind that the digest picks, which depends on all of the request.
fn mix(request: Request) {
    let digest = digest(request.message().value());
    let words = |count| vec![digest; count];
    match digest % 41 {
        0 => request.fail(&Error::new(ErrorKind::HandlerError, "unlucky")),
        1..6 => request.reply(words(1500)),
        6..12 => request.reply(Payload::dict([
            ("a", words(300).into()),
            ("b", words(3).into()),
        ])),
        _ => request.reply(i64::from(digest)),
    }
}

/// One call of a graph.
struct Step {
    service: usize,
    /// The length of an operand of its own, in words.
    operand: usize,
    arguments: Vec<usize>,
    nested: bool,
    /// Whether the program looks at its result, and whether it does so at once.
    used: Option<bool>,
}

impl Step {
    fn payload(&self, at: usize, argument: impl Fn(usize) -> Payload<'static>) -> Payload<'static> {
        let own = Payload::from(vec![u32::try_from(at).unwrap(); self.operand]);
        let arguments = self.arguments.iter().map(|earlier| argument(*earlier));
        if self.nested {
            Payload::dict([("in", Payload::list(arguments)), ("own", own)])
        } else {
            Payload::list(arguments.chain([own]))
        }
    }
}

fn graph(seed: u64) -> Vec<Step> {
    let mut dice = Dice(seed);
    let step = |at: usize| Step {
        service: usize::from(dice.below(8) == 0),
        operand: [1, 1, 16, 500, 2000][dice.below(5)],
        arguments: (0..dice.below(4).min(at))
            .map(|_| {
                let reach = [2, 2, 8, 100][dice.below(4)].min(at);
                at - 1 - dice.below(reach)
            })
            .collect(),
        nested: dice.below(2) == 0,
        used: (dice.below(3) == 0).then(|| dice.below(10) == 0),
    };
    (0..80).map(step).collect()
}

type Outcome = Result<u32, ErrorKind>;

fn summary(outcome: &Result<Message, Error>) -> Outcome {
    outcome
        .as_ref()
        .map(|reply| digest(reply.value()))
        .map_err(|error| error.code)
}

fn one_by_one(graph: &[Step], clients: &[Client; 2]) -> Vec<Outcome> {
    let mut results: Vec<Result<Message, Error>> = Vec::new();
    for (at, step) in graph.iter().enumerate() {
        let failed = step
            .arguments
            .iter()
            .find_map(|earlier| results[*earlier].clone().err());
        let value = |earlier: usize| results[earlier].clone().unwrap().into_value().into();
        let result = failed.map_or_else(
            || clients[step.service].call("mix", step.payload(at, value)),
            Err,
        );
        results.push(result);
    }
    results.iter().map(summary).collect()
}

fn chained(graph: &[Step], clients: &[Client; 2], expected: &[Outcome], context: &str) {
    let mut calls: Vec<Option<Call>> = Vec::new();
    let check = |at: usize, call: &Call| {
        assert!(
            call.wait_done(PATIENCE).unwrap(),
            "call {at} hangs: {context}"
        );
        assert_eq!(
            summary(&call.peek().unwrap()),
            expected[at],
            "call {at}: {context}"
        );
    };
    for (at, step) in graph.iter().enumerate() {
        let payload = step.payload(at, |earlier| calls[earlier].as_ref().unwrap().into());
        let call = clients[step.service].submit("mix", payload).unwrap();
        if step.used == Some(true) {
            check(at, &call);
        }
        calls.push(Some(call));
        // As a program would, let go of each result after its last use.
        for earlier in step.arguments.iter().copied().chain([at]) {
            let is_needed = graph[at + 1..]
                .iter()
                .any(|later| later.arguments.contains(&earlier));
            calls[earlier].take_if(|_| !is_needed && graph[earlier].used.is_none());
        }
    }
    for (at, call) in calls.iter().enumerate() {
        call.iter().for_each(|call| check(at, call));
    }
}

#[test]
fn random_graphs_give_what_calls_made_one_by_one_give_at_every_window() {
    each_delivery("", |rig| {
        let mut replicas = vec![Replica::start(rig, OTHER, 1, mix)];
        for count in 1..=2 {
            replicas.push(Replica::start(rig, SERVICE, 2, mix));
            let plain = [SERVICE, OTHER].map(|service| connect(rig, service, window(0)));
            // The four set-ups take the windows in turn.
            let turn = 2 * (count - 1) + usize::from(rig.delivery == Delivery::Isolated);
            for size in (turn..=limits::WINDOW).step_by(4) {
                let seed = (1000 * count + size) as u64;
                let switch = |number| size % 7 != number;
                let chaining = Chaining {
                    window: size,
                    forwarding: switch(3),
                    out_of_order: switch(4),
                    packing: switch(5),
                    lazy_fetch: switch(6),
                };
                let clients = [SERVICE, OTHER].map(|service| connect(rig, service, chaining));
                let (graph, context) = (graph(seed), format!("seed {seed}, {chaining:?}"));
                chained(&graph, &clients, &one_by_one(&graph, &plain), &context);
                let forwarded = clients[0].chain_counts().arguments(Forwarding::Server);
                assert_eq!(forwarded > 0, size > 0 && chaining.forwarding, "{context}");
            }
        }
    });
}

#[test]
fn random_graphs_give_the_same_when_one_service_is_on_another_node() {
    let nodes = Nodes::start();
    let _replicas = [(&nodes.there, SERVICE), (&nodes.here, OTHER)]
        .map(|(rig, service)| Replica::start(rig, service, 2, mix));
    let clients =
        [SERVICE, OTHER].map(|service| connect(&nodes.here, service, Chaining::default()));
    for seed in 0..3 {
        let graph = graph(seed);
        chained(
            &graph,
            &clients,
            &one_by_one(&graph, &clients),
            &format!("seed {seed}"),
        );
    }
    let counts = clients[0].chain_counts();
    assert_eq!(counts.arguments(Forwarding::Server), 0);
    assert!(counts.arguments(Forwarding::Remote) > 0);
}
