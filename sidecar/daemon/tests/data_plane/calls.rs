//! Payloads, modes, errors and cancellation.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use memlane::limits::{CALLS_IN_FLIGHT, EXTENTS, INLINE_BYTES, METADATA_BYTES};
use memlane::{
    CallOptions, Delivery, Dim, EngineChoice, EngineKind, ErrorKind, Fallback, Payload, Source,
    Value,
};

use crate::rig::{MIB, bytes, each_delivery, handle, pattern};
use crate::support::{PATIENCE, eventually};

const SIZES: [usize; 7] = [
    0,
    1,
    INLINE_BYTES,
    INLINE_BYTES + 1,
    200_001,
    3 * MIB,
    20 * MIB + 3,
];

#[test]
fn every_mode_echoes_every_size() {
    each_delivery("offloadThreshold: 64Ki", |rig| {
        let (_server, client) = (rig.serve(), rig.connect());
        let payloads = || {
            SIZES
                .into_iter()
                .zip(0..)
                .map(|(len, seed)| pattern(len, seed))
        };
        let pipeline = client.pipeline(3);
        let sync: Vec<_> = payloads()
            .map(|payload| client.call("echo", &payload))
            .collect();
        let submitted: Vec<_> = payloads()
            .map(|payload| client.submit("echo", payload).unwrap())
            .collect();
        let pipelined: Vec<_> = payloads()
            .map(|payload| pipeline.submit("echo", payload).unwrap())
            .collect();
        let waited = submitted
            .into_iter()
            .chain(pipelined)
            .map(memlane::Call::wait);
        let replies: Vec<_> = sync
            .into_iter()
            .chain(waited)
            .chain(client.map("echo", payloads()))
            .collect();

        assert_eq!(replies.len(), 4 * SIZES.len());
        for (reply, sent) in replies
            .into_iter()
            .zip(payloads().collect::<Vec<_>>().iter().cycle())
        {
            assert!(
                bytes(&reply.unwrap()) == *sent,
                "{} bytes came back changed",
                sent.len()
            );
        }
    });
}

#[test]
fn the_path_counts_the_copies_that_were_made() {
    each_delivery("", |rig| {
        let (server, extra) = (rig.bind(), u8::from(rig.delivery == Delivery::Isolated));
        let client = rig.connect();
        let path_of = |payload: Payload<'static>, options| {
            let _call = client.submit_with("any", payload, options).unwrap();
            server.receive().unwrap().message().path()
        };

        let small = path_of(vec![1u8; 64].into(), CallOptions::new());
        assert_eq!(
            (small.delivery, small.inline, small.copies),
            (rig.delivery, true, 1)
        );
        let private = path_of(vec![1u8; MIB].into(), CallOptions::new());
        assert_eq!(
            (private.engine, private.copies, private.fallback),
            (Some(EngineKind::Cpu), 1 + extra, None)
        );
        let in_place = path_of(client.buffer(MIB).unwrap().into(), CallOptions::new());
        assert_eq!(
            (in_place.engine.is_some(), in_place.copies),
            (extra == 1, extra)
        );
        let no_gpu = path_of(
            vec![1u8; MIB].into(),
            CallOptions::new().engine(EngineChoice::Gpu),
        );
        assert_eq!(
            (no_gpu.engine, no_gpu.fallback),
            (Some(EngineKind::Cpu), Some(Fallback::NoGpu))
        );
    });
}

#[test]
fn a_calls_arguments_govern_the_sidecars_copy_too() {
    each_delivery("engine: gpu\ncacheInjection: always", |rig| {
        let (server, client) = (rig.bind(), rig.connect());
        let options = CallOptions::new()
            .engine(EngineChoice::Cpu)
            .cache_injection(false);
        let call = client.submit_with("any", vec![1u8; MIB], options).unwrap();
        let request = server.receive().unwrap();
        let there = request.message().path();
        request.reply_with(vec![2u8; MIB], options);
        for path in [there, call.wait().unwrap().path()] {
            assert_eq!((path.fallback, path.cache_injection), (None, false));
        }
    });
}

#[test]
fn automatic_injection_follows_the_mode_and_the_servers_load() {
    each_delivery("offloadThreshold: 64Ki", |rig| {
        if rig.delivery == Delivery::Isolated {
            return;
        }
        let (server, client, other) = (rig.bind(), rig.connect(), rig.connect());
        let injected = |call: memlane::Call| {
            let request = server.receive().unwrap();
            let injected = request.message().path().cache_injection;
            request.reply(());
            call.wait().map(|_| injected).unwrap()
        };
        let payload = || vec![0u8; 256 << 10];

        assert!(
            injected(client.submit("any", payload()).unwrap()),
            "async and alone"
        );
        assert!(
            !injected(client.pipeline(2).submit("any", payload()).unwrap()),
            "pipelined"
        );
        assert!(
            !injected(client.submit("any", vec![0u8; 256 * MIB]).unwrap()),
            "too large for the cache"
        );
        let never = CallOptions::new().cache_injection(false);
        assert!(
            !injected(client.submit_with("any", payload(), never).unwrap()),
            "overridden"
        );

        let _busy = (other.submit("any", ()).unwrap(), server.receive().unwrap());
        assert!(
            !injected(client.submit("any", payload()).unwrap()),
            "async beside another client"
        );
    });
}

#[test]
fn a_nested_payload_mixes_private_strided_and_in_place_buffers() {
    each_delivery("", |rig| {
        let (_server, client) = (rig.serve(), rig.connect());
        let mut shared = client.buffer(4 * EXTENTS).unwrap();
        shared.copy_from_slice(&pattern(4 * EXTENTS, 3));
        let grid = [1u16, 2, 3, 4, 5, 6];
        let dims = vec![Dim { len: 3, stride: 2 }, Dim { len: 2, stride: 6 }];
        // SAFETY: the dimensions stay within `grid`, which outlives the call.
        let transposed = unsafe { Source::strided(grid.as_ptr().cast(), 2, dims, ()) };
        let text = "é".repeat(5000);
        let payload = Payload::dict([
            ("transposed", Payload::array::<u16>(&[3, 2], transposed)),
            (
                "joined",
                Source::join(vec![b"ab".into(), b"cd".into()]).into(),
            ),
            ("pieces", Payload::list(shared.chunks(2).map(Payload::from))),
            ("text", text.as_str().into()),
        ]);

        let reply = client.call("echo", payload).unwrap().into_value();
        let buffer = |key| reply.get(key).and_then(Value::buffer).unwrap();
        assert_eq!(buffer("transposed").to_vec::<u16>(), [1, 4, 2, 5, 3, 6]);
        assert_eq!(buffer("joined").to_vec::<u8>(), b"abcd");
        assert!(matches!(reply.get("text"), Some(Value::Str(echoed)) if *echoed == text));
        let mut pieces = Vec::new();
        reply
            .get("pieces")
            .unwrap()
            .for_each_buffer(&mut |view| pieces.extend(view.to_vec::<u8>()));
        assert_eq!(pieces, *shared);
    });
}

#[test]
fn metadata_the_deadline_and_the_caller_reach_the_handler() {
    each_delivery("", |rig| {
        let (server, client) = (rig.bind(), rig.connect());
        let options = CallOptions::new()
            .timeout(PATIENCE)
            .metadata(&[("trace", "π")]);
        let call = client.submit_with("look", vec![0u8; MIB], options).unwrap();
        let request = server.receive().unwrap();
        assert_eq!(
            request.message().metadata().collect::<Vec<_>>(),
            [("trace", "π")]
        );
        assert!(
            request
                .message()
                .deadline()
                .remaining()
                .is_some_and(|left| left <= PATIENCE)
        );
        assert!(
            request
                .message()
                .caller()
                .pod
                .ends_with(&std::process::id().to_string())
        );
        request.reply_with((), CallOptions::new().metadata(&[("cost", "3")]));
        assert_eq!(
            call.wait().unwrap().metadata().collect::<Vec<_>>(),
            [("cost", "3")]
        );
    });
}

#[test]
fn a_failed_call_has_its_own_kind_and_spoils_no_other() {
    each_delivery("", |rig| {
        let (_server, client) = (rig.serve(), rig.connect());
        let long = "x".repeat(METADATA_BYTES);
        let kinds = [
            client.call("panic", ()),
            client.call("missing", ()),
            client.call("", ()),
            client.call("echo", Payload::array::<f32>(&[3], &[0f32; 2])),
            client.call_with("echo", (), CallOptions::new().metadata(&[("key", &long)])),
        ];
        let kinds = kinds.map(|outcome| outcome.unwrap_err().code);
        assert_eq!(
            kinds[..2],
            [ErrorKind::HandlerError, ErrorKind::UnknownOperation]
        );
        assert_eq!(kinds[2..], [ErrorKind::InvalidPayload; 3]);
        assert_eq!(
            client.call("echo", "still here").unwrap().text(),
            Some("still here")
        );
    });
}

#[test]
fn a_call_given_up_before_its_turn_never_runs() {
    each_delivery("", |rig| {
        let (server, client) = (rig.bind(), rig.connect());
        let (running, request) = (
            client.submit("running", ()).unwrap(),
            server.receive().unwrap(),
        );
        let cancelled = client.submit("cancelled", vec![0u8; MIB]).unwrap();
        let late = client.call_with(
            "late",
            (),
            CallOptions::new().timeout(Duration::from_millis(20)),
        );
        assert_eq!(late.unwrap_err().code, ErrorKind::DeadlineExceeded);
        assert!(!request.responder().is_cancelled());

        assert!(cancelled.cancel() && running.cancel() && !running.cancel());
        assert_eq!(cancelled.wait().unwrap_err().code, ErrorKind::Cancelled);
        eventually("the handler hears", || request.responder().is_cancelled());
        let _next = client.submit("next", ()).unwrap();
        assert_eq!(server.receive().unwrap().message().operation(), "next");
    });
}

#[test]
fn a_batch_takes_the_waiting_requests_of_one_operation() {
    each_delivery("", |rig| {
        let (server, client) = (rig.bind(), rig.connect());
        let (held, first) = (
            client.submit("first", ()).unwrap(),
            server.receive().unwrap(),
        );
        let _calls =
            ["a", "b", "a", "a", "a"].map(|operation| client.submit(operation, ()).unwrap());
        // The cancellation travels behind the requests, so by then they are all waiting.
        held.cancel();
        eventually("all have arrived", || first.responder().is_cancelled());

        let batches = [(); 3].map(|()| {
            server
                .receive_batch(|_| 3)
                .iter()
                .map(|request| request.message().operation())
                .collect::<String>()
        });
        assert_eq!(batches, ["aaa", "b", "a"]);
    });
}

#[test]
fn a_pipeline_holds_back_calls_beyond_its_depth() {
    each_delivery("", |rig| {
        let (server, client) = (rig.bind(), rig.connect());
        let pipeline = client.pipeline(2);
        let _calls = [1, 2].map(|number: i64| pipeline.submit("echo", number).unwrap());
        let briefly = CallOptions::new().timeout(Duration::from_millis(20));
        assert_eq!(
            pipeline.submit_with("echo", (), briefly).unwrap_err().code,
            ErrorKind::DeadlineExceeded
        );
        handle(server.receive().unwrap());
        assert!(
            pipeline
                .submit_with("echo", (), CallOptions::new().timeout(PATIENCE))
                .is_ok()
        );
    });
}

#[test]
fn more_calls_than_a_channel_holds_all_arrive_in_order_with_nobody_waiting() {
    each_delivery("polling: {strategy: block}", |rig| {
        let (server, client) = (rig.bind(), rig.connect());
        let payload = |number: usize| number.to_le_bytes().repeat(INLINE_BYTES / 8);
        let calls: Vec<_> = (0..3 * CALLS_IN_FLIGHT)
            .map(|number| client.submit("echo", payload(number)).unwrap())
            .collect();
        for number in 0..calls.len() {
            let request = server.receive().unwrap();
            assert!(bytes(request.message()) == payload(number));
            handle(request);
        }
        let _flusher = thread::spawn(move || server.receive());
        for (number, call) in calls.into_iter().enumerate() {
            assert!(bytes(&call.wait().unwrap()) == payload(number));
        }
    });
}

#[test]
fn threads_share_a_client_and_a_server_under_every_strategy() {
    for strategy in ["hybrid", "spin", "block"] {
        each_delivery(&format!("polling: {{strategy: {strategy}}}"), |rig| {
            let (server, client) = (rig.bind(), rig.connect());
            let caller = |seed: u8| {
                (0..100).all(|round| {
                    let payload = pattern(round * 97, seed);
                    bytes(
                        &client
                            .call_with("echo", &payload, CallOptions::new().timeout(PATIENCE))
                            .unwrap(),
                    ) == payload
                })
            };
            thread::scope(|scope| {
                scope.spawn(|| server.serve(3, handle));
                let callers = [1, 2, 3, 4].map(|seed| scope.spawn(move || caller(seed)));
                let echoed = callers.map(|caller| caller.join().ok());
                server.stop();
                assert_eq!(echoed, [Some(true); 4]);
            });
        });
    }
}

#[test]
fn a_call_is_a_future_that_wakes_its_task() {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    each_delivery("", |rig| {
        let (server, client) = (rig.bind(), rig.connect());
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut call = pin!(client.submit("echo", "later").unwrap());
        assert!(
            call.as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
        );
        handle(server.receive().unwrap());
        let reply = loop {
            thread::park();
            if let Poll::Ready(reply) = call.as_mut().poll(&mut Context::from_waker(&waker)) {
                break reply;
            }
        };
        assert_eq!(reply.unwrap().text(), Some("later"));
    });
}
