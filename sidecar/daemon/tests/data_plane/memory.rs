//! Quotas, and how long blocks and segments live.

use std::time::Duration;

use memlane::limits::CALLS_IN_FLIGHT;
use memlane::{CallOptions, Delivery, ErrorKind, Payload};

use crate::rig::{MIB, bytes, each_delivery, each_delivery_with, handle, pattern, size};
use crate::support::{PATIENCE, eventually};

const SMALL_QUOTA: &str = "memory: {quota: 32Mi}";
const BRIEFLY: Duration = Duration::from_millis(50);

fn patiently() -> CallOptions<'static> {
    CallOptions::new().timeout(PATIENCE)
}

#[test]
fn a_steady_stream_of_calls_allocates_no_more_segments() {
    each_delivery("", |rig| {
        let (server, client) = (rig.bind(), rig.connect());
        let round = || {
            let call = client.submit("any", vec![1u8; 12 * MIB]).unwrap();
            server.receive().unwrap().reply(());
            call.wait().unwrap();
        };
        round();
        let allocated = rig.pool("segmentsAllocated");
        (0..20).for_each(|_| round());
        assert_eq!(rig.pool("segmentsAllocated"), allocated);
    });
}

#[test]
fn a_payload_or_reply_over_the_quota_is_refused_with_both_sizes() {
    each_delivery(SMALL_QUOTA, |rig| {
        let (_server, client) = (rig.serve(), rig.connect());
        for outcome in [
            client.call("echo", vec![0u8; 40 * MIB]),
            client.call("make", size(40 * MIB)),
        ] {
            let error = outcome.unwrap_err();
            assert_eq!(error.code, ErrorKind::QuotaExceeded);
            assert!(
                error.message.contains(&(40 * MIB).to_string()) && error.message.contains("32"),
                "{error}"
            );
        }
        assert_eq!(rig.pool("segmentsAllocated"), 0);
    });
}

#[test]
fn a_payload_of_the_whole_quota_fits_in_both_directions_after_smaller_ones() {
    each_delivery(SMALL_QUOTA, |rig| {
        let (_server, client) = (rig.serve(), rig.connect());
        for len in [5000, MIB, 32 * MIB, 5000, 32 * MIB] {
            let payload = pattern(len, 5);
            assert!(bytes(&client.call_with("echo", &payload, patiently()).unwrap()) == payload);
        }
    });
}

#[test]
fn a_sender_waits_for_a_receivers_views_but_not_for_its_own() {
    each_delivery(SMALL_QUOTA, |rig| {
        let (server, client) = (rig.bind(), rig.connect());
        let own = client.buffer(20 * MIB).unwrap();
        assert_eq!(
            client.buffer(20 * MIB).unwrap_err().code,
            ErrorKind::QuotaExceeded
        );
        drop(own);

        let _call = client.submit("any", vec![0u8; 20 * MIB]).unwrap();
        let kept = server.receive().unwrap().into_parts().0;
        let late = client.call_with(
            "any",
            vec![0u8; 20 * MIB],
            CallOptions::new().timeout(10 * BRIEFLY),
        );
        assert_eq!(late.unwrap_err().code, ErrorKind::DeadlineExceeded);

        std::thread::scope(|scope| {
            let waiting =
                scope.spawn(|| client.call_with("echo", pattern(20 * MIB, 2), patiently()));
            drop(kept);
            handle(server.receive().unwrap());
            assert!(bytes(&waiting.join().unwrap().unwrap()) == pattern(20 * MIB, 2));
        });
    });
}

#[test]
fn replies_wait_for_a_caller_that_collects_in_order() {
    each_delivery(SMALL_QUOTA, |rig| {
        let (_server, client) = (rig.serve(), rig.connect());
        let expected = pattern(20 * MIB, 1);
        let intact = client
            .map("make", [size(20 * MIB); 6])
            .filter(|reply| bytes(reply.as_ref().unwrap()) == expected);
        assert_eq!(intact.count(), 6);
    });
}

#[test]
fn a_caller_blocked_behind_its_own_results_is_told_and_delays_nobody() {
    each_delivery(SMALL_QUOTA, |rig| {
        let (_server, client) = (rig.serve(), rig.connect());
        let [uncollected, stalled] =
            [(); 2].map(|()| client.submit("make", size(20 * MIB)).unwrap());
        assert_eq!(
            client
                .call_with("echo", "small", patiently())
                .unwrap()
                .text(),
            Some("small")
        );

        let error = stalled.wait().unwrap_err();
        assert_eq!(error.code, ErrorKind::QuotaExceeded);
        assert!(error.message.contains("uncollected results"), "{error}");
        drop(uncollected);
        assert!(
            client
                .call_with("make", size(20 * MIB), patiently())
                .is_ok()
        );
    });
}

#[test]
fn a_caller_that_has_filled_the_pool_by_itself_is_told() {
    each_delivery_with(&["--memory", "48Mi"], "", |rig| {
        let (_server, client) = (rig.serve(), rig.connect());
        let own = client.buffer(40 * MIB).unwrap();
        assert_eq!(
            client.buffer(20 * MIB).unwrap_err().code,
            ErrorKind::QuotaExceeded
        );
        assert_eq!(
            client.call("make", size(20 * MIB)).unwrap_err().code,
            ErrorKind::QuotaExceeded
        );

        let isolated = rig.delivery == Delivery::Isolated;
        let expected = if isolated {
            ErrorKind::QuotaExceeded
        } else {
            ErrorKind::UnknownOperation
        };
        assert_eq!(client.call("missing", &own).unwrap_err().code, expected);
    });
}

#[test]
fn any_number_of_views_can_be_dropped_at_once() {
    each_delivery("", |rig| {
        let (server, client) = (rig.bind(), rig.connect());
        let uncollected: Vec<_> = (0..12 * CALLS_IN_FLIGHT)
            .map(|_| client.submit("echo", vec![0u8; 4096]).unwrap())
            .collect();
        for _ in 0..12 * CALLS_IN_FLIGHT {
            handle(server.receive().unwrap());
        }
        let (running, request) = (
            client.submit("echo", "last").unwrap(),
            server.receive().unwrap(),
        );
        drop(uncollected);
        handle(request);
        assert_eq!(running.wait().unwrap().text(), Some("last"));
    });
}

#[test]
fn a_buffer_is_not_reusable_just_because_its_channel_drains() {
    each_delivery("", |rig| {
        let (server, client) = (rig.bind(), rig.connect());
        let buffer = client.buffer(MIB).unwrap();
        let addresses = Payload::from(&buffer).addresses();
        let call = client.submit("any", buffer).unwrap();
        let (kept, responder) = server.receive().unwrap().into_parts();
        responder.reply(());
        call.wait().unwrap();
        server.drain();

        if rig.delivery == Delivery::Shared {
            assert!(!client.wait_reusable(&addresses, BRIEFLY).unwrap());
        }
        drop(kept);
        assert!(client.wait_reusable(&addresses, PATIENCE).unwrap());
    });
}

#[test]
fn a_buffer_is_reusable_once_nobody_reads_it() {
    each_delivery("", |rig| {
        let (server, client) = (rig.bind(), rig.connect());
        let mut buffer = client.buffer(MIB).unwrap();
        buffer.fill(1);
        let addresses = Payload::from(&buffer).addresses();
        let view = std::thread::scope(|scope| {
            scope.spawn(|| client.call("any", &buffer).unwrap());
            let request = server.receive().unwrap();
            let view = request.message().data().unwrap().clone();
            request.reply(());
            view
        });

        if rig.delivery == Delivery::Shared {
            assert!(view.frozen().is_none() && !client.wait_reusable(&addresses, BRIEFLY).unwrap());
            drop(view);
            assert!(client.wait_reusable(&addresses, PATIENCE).unwrap());
        } else {
            assert!(client.wait_reusable(&addresses, PATIENCE).unwrap());
            buffer.fill(2);
            assert!(view.frozen().unwrap() == vec![1; MIB]);
        }
    });
}

#[test]
fn a_view_outlives_both_peers_and_its_memory_returns_with_it() {
    each_delivery("", |rig| {
        let (server, client) = (rig.serve(), rig.connect());
        let view = client
            .call("echo", pattern(3 * MIB, 9))
            .unwrap()
            .data()
            .unwrap()
            .clone();
        drop((server, client));

        eventually("only the viewed segment is left", || {
            (rig.pool("liveBytes"), rig.pool("retiredBytes")) == (0, 4 << 20)
        });
        assert!(view.to_vec::<u8>() == pattern(3 * MIB, 9));
        drop(view);
        rig.sidecar.await_status("/pool/usedBytes", 0);
    });
}

#[test]
fn nothing_new_is_written_where_a_departed_replica_can_read() {
    each_delivery("", |rig| {
        let (first, client) = (rig.bind(), rig.connect());
        let call = client.submit("any", pattern(MIB, 1)).unwrap();
        let (kept, responder) = first.receive().unwrap().into_parts();
        first.stop();
        drop(responder);
        assert_eq!(call.wait().unwrap_err().code, ErrorKind::PeerLost);

        let _second = rig.serve();
        for seed in 2..6 {
            client
                .call_with("echo", pattern(MIB, seed), patiently())
                .unwrap();
        }
        assert!(bytes(&kept) == pattern(MIB, 1));
    });
}

#[test]
fn idle_segments_are_given_back() {
    each_delivery("", |rig| {
        let (_server, client) = (rig.serve(), rig.connect());
        client.call("echo", pattern(MIB, 1)).unwrap();
        assert_ne!(rig.pool("usedBytes"), 0);
        rig.sidecar.await_status("/pool/usedBytes", 0);
        assert!(bytes(&client.call("echo", pattern(MIB, 2)).unwrap()) == pattern(MIB, 2));
    });
}
