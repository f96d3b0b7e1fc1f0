//! More clients than a replica, or the relay, reads at every turn.

use memlane::{Client, Delivery};

use crate::rig::{Rig, bytes, each_delivery, handle, pattern};

fn crowd(rig: &Rig) -> Vec<Client> {
    (0..12).map(|_| rig.connect()).collect()
}

#[test]
fn every_client_of_a_crowd_gets_its_own_replies_and_loses_none_to_a_drain() {
    each_delivery("", |rig| {
        let serving = rig.serve();
        let clients = crowd(rig);
        let payloads = |seed| {
            [8, 200_000]
                .repeat(4)
                .into_iter()
                .map(move |len| pattern(len, seed))
        };
        std::thread::scope(|scope| {
            for (seed, client) in (0..).zip(&clients) {
                scope.spawn(move || {
                    for payload in payloads(seed) {
                        assert!(bytes(&client.call("echo", &payload[..]).unwrap()) == payload);
                    }
                });
            }
        });
        let submit =
            |(seed, client): (u8, &Client)| client.submit("echo", pattern(8, seed)).unwrap();
        let calls: Vec<_> = (0..).zip(&clients).map(submit).collect();
        serving.server.drain();
        for (seed, call) in (0..).zip(calls) {
            assert_eq!(bytes(&call.wait().unwrap()), pattern(8, seed));
        }
        serving.join();
    });
}

#[test]
fn a_client_with_many_calls_waiting_takes_one_turn_among_the_others() {
    each_delivery("", |rig| {
        // Through the relay, nothing tells when the replica has every call.
        if rig.delivery == Delivery::Isolated {
            return;
        }
        let server = rig.bind();
        let clients = crowd(rig);
        let (eager, others) = clients.split_first().unwrap();
        for client in &clients {
            let call = client.submit("echo", ()).unwrap();
            handle(server.receive().unwrap());
            call.wait().unwrap();
        }
        let _many: Vec<_> = (0..50).map(|_| eager.submit("many", ())).collect();
        let _few: Vec<_> = others.iter().map(|it| it.submit("few", ())).collect();
        // Asking makes the replica look at every channel.
        assert!(server.rejection().is_none());
        let round = (0..clients.len()).map(|_| server.receive().unwrap());
        let of_eager = round.filter(|request| request.message().operation() == "many");
        assert_eq!(of_eager.count(), 1);
    });
}

#[test]
fn a_burst_that_takes_the_relay_several_turns_arrives_whole_and_in_order() {
    each_delivery("", |rig| {
        let (server, client) = (rig.bind(), rig.connect());
        let submit = |seed| client.submit("echo", pattern(20_000, seed)).unwrap();
        let calls: Vec<_> = (0..150).map(submit).collect();
        for seed in 0..150 {
            let request = server.receive().unwrap();
            assert!(bytes(request.message()) == pattern(20_000, seed));
            handle(request);
        }
        for (seed, call) in (0..).zip(calls) {
            assert!(bytes(&call.wait().unwrap()) == pattern(20_000, seed));
        }
    });
}
