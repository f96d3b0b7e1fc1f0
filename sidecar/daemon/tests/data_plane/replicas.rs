//! Choosing among replicas, and losing one or the sidecar.

use std::time::Duration;

use memlane::{CallOptions, Client, Delivery, ErrorKind};

use crate::rig::{MIB, SERVICE, bytes, each_delivery, pattern};
use crate::support::{PATIENCE, eventually};

#[test]
fn a_call_with_no_replica_says_so() {
    each_delivery("", |rig| {
        let error = Client::connect_with(SERVICE, &rig.options().timeout(Duration::from_secs(1)))
            .unwrap_err();
        assert_eq!(error.code, ErrorKind::Unavailable);
        assert!(error.message.contains(SERVICE), "{error}");
    });
}

#[test]
fn calls_go_to_the_replica_with_the_least_work() {
    each_delivery("", |rig| {
        let (busy, client) = (rig.bind(), rig.connect());
        let _stuck = (client.submit("any", ()).unwrap(), busy.receive().unwrap());
        let _free = rig.serve();
        let briefly = || CallOptions::new().timeout(Duration::from_millis(200));
        eventually("the new replica gets traffic", || {
            client.call_with("echo", (), briefly()).is_ok()
        });
        for _ in 0..20 {
            client
                .call_with("echo", (), CallOptions::new().timeout(PATIENCE))
                .unwrap();
        }
    });
}

#[test]
fn only_calls_that_a_lost_replica_never_took_are_sent_elsewhere() {
    each_delivery("", |rig| {
        let (doomed, client) = (rig.bind(), rig.connect());
        let payloads = [pattern(MIB, 1), pattern(MIB, 2), pattern(8, 3)];
        let [taken, large, small] = payloads
            .clone()
            .map(|payload| client.submit("echo", payload).unwrap());
        let _request = doomed.receive().unwrap();
        let _survivor = rig.serve();
        let briefly = || CallOptions::new().timeout(Duration::from_millis(200));
        eventually("the survivor gets traffic", || {
            client.call_with("echo", (), briefly()).is_ok()
        });
        doomed.stop();

        assert_eq!(taken.wait().unwrap_err().code, ErrorKind::PeerLost);
        assert!([large, small].map(|call| bytes(&call.wait().unwrap())) == payloads[1..]);
    });
}

#[test]
fn the_last_replica_drains_every_call_already_made() {
    each_delivery("offloadThreshold: 64Ki", |rig| {
        let (serving, client) = (rig.serve(), rig.connect());
        let calls: Vec<_> = (0..8)
            .map(|seed| (seed, client.submit("echo", pattern(8 * MIB, seed)).unwrap()))
            .collect();
        serving.server.drain();
        for (seed, call) in calls {
            assert!(bytes(&call.wait().unwrap()) == pattern(8 * MIB, seed));
        }
        serving.join();
    });
}

#[test]
fn a_shared_channel_outlives_the_sidecar_and_an_isolated_one_is_remade() {
    each_delivery("", |rig| {
        let (_server, client) = (rig.serve(), rig.connect());
        let echo = |timeout| {
            client.call_with("echo", pattern(MIB, 4), CallOptions::new().timeout(timeout))
        };
        let view = echo(PATIENCE).unwrap();
        rig.sidecar.kill();
        drop(view);

        if rig.delivery == Delivery::Shared {
            assert!(bytes(&echo(PATIENCE).unwrap()) == pattern(MIB, 4));
        } else {
            let kind = echo(Duration::from_secs(1)).unwrap_err().code;
            assert!(
                matches!(kind, ErrorKind::PeerLost | ErrorKind::Unavailable),
                "{kind:?}"
            );
        }
        rig.sidecar.restart();
        assert!(bytes(&echo(PATIENCE).unwrap()) == pattern(MIB, 4));
        rig.sidecar.await_status("/pool/liveBytes", 4 << 20);
    });
}
