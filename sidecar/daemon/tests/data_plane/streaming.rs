//! Handlers that start on a request while it is being copied.

use memlane::{Dim, ErrorKind, Payload, Server, Source, Value, limits};

use crate::rig::{MIB, Rig, SERVICE, bytes, each_delivery, each_delivery_with, pattern};
use crate::support::PATIENCE;
use crate::support::metrics::{SCRAPED, Scrape};

const LEN: usize = 24 * MIB + 13;

fn bind(rig: &Rig) -> Server {
    Server::bind_with(SERVICE, &rig.options().streaming(["early"])).unwrap()
}

#[test]
fn chunks_are_whole_as_they_are_yielded_in_every_mode() {
    each_delivery_with(&SCRAPED, "copyThreads: 1", |rig| {
        let (server, client) = (bind(rig), rig.connect());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                client.call("early", pattern(LEN, 0)).unwrap();
                client
                    .submit("early", pattern(LEN, 1))
                    .unwrap()
                    .wait()
                    .unwrap();
                let pipeline = client.pipeline(2);
                let calls =
                    [2, 3].map(|seed| pipeline.submit("early", pattern(LEN, seed)).unwrap());
                calls
                    .into_iter()
                    .for_each(|call| drop(call.wait().unwrap()));
            });
            for seed in 0..4 {
                let (expected, request) = (pattern(LEN, seed), server.receive().unwrap());
                let chunks = request.message().data().unwrap().chunks(MIB / 3);
                let copies: Vec<Vec<u8>> = chunks.map(|chunk| chunk.unwrap().to_vec()).collect();
                assert!(copies.concat() == expected);
                assert!(request.message().path().streamed);
                request.reply(());
            }
        });
        Scrape::awaiting(&rig.sidecar, "work_total", "kind=stream", 4);
    });
}

#[test]
fn each_buffer_of_a_mixed_payload_is_whole_once_it_is_waited_for() {
    each_delivery("", |rig| {
        let (server, client) = (bind(rig), rig.connect());
        let (rows, row) = (4096, 2048);
        let source = pattern(2 * rows * row, 5);
        let expected: Vec<u8> = source.chunks(row).step_by(2).flatten().copied().collect();
        let dims = [(rows, 2 * row), (row, 1)].map(|(len, stride)| Dim {
            len,
            stride: stride.cast_signed(),
        });
        // SAFETY: every other row lies in the vector, which the source owns.
        let strided = unsafe { Source::strided(source.as_ptr(), 1, dims.into(), source) };
        let mut in_place = client.buffer(MIB + 1).unwrap();
        in_place.fill(9);
        let parts = [strided.into(), in_place.into(), pattern(5 * MIB, 6).into()];
        let _call = client.submit("early", Payload::list(parts)).unwrap();

        let request = server.receive().unwrap();
        let Value::List(parts) = request.message().value() else {
            panic!("{request:?} is not a list");
        };
        for (part, expected) in parts
            .iter()
            .zip([expected, vec![9; MIB + 1], pattern(5 * MIB, 6)])
        {
            let view = part.buffer().unwrap();
            assert_eq!(view.wait_for(usize::MAX).unwrap(), expected.len());
            assert!(view.to_vec::<u8>() == expected);
        }
        assert!(request.message().path().streamed);
    });
}

#[test]
fn waiting_for_a_whole_message_waits_for_its_last_buffer() {
    each_delivery("", |rig| {
        let (server, client) = (bind(rig), rig.connect());
        let parts = [
            ("first", pattern(MIB, 1).into()),
            ("last", pattern(LEN, 2).into()),
        ];
        let _call = client.submit("early", Payload::dict(parts)).unwrap();
        let request = server.receive().unwrap();
        let message = request.message();
        message.wait_complete().unwrap();
        let last = message.value().get("last").and_then(Value::buffer);
        assert!(last.unwrap().to_vec::<u8>() == pattern(LEN, 2));
        assert!(message.path().streamed);
    });
}

#[test]
fn other_operations_and_small_requests_arrive_whole() {
    each_delivery("", |rig| {
        let (server, client) = (bind(rig), rig.connect());
        for (operation, len) in [("late", LEN), ("early", MIB)] {
            let _call = client.submit(operation, pattern(len, 7)).unwrap();
            let request = server.receive().unwrap();
            assert!(bytes(request.message()) == pattern(len, 7));
            assert!(!request.message().path().streamed);
        }
    });
}

#[test]
fn an_answer_before_the_copy_ends_frees_neither_its_source_nor_its_block() {
    each_delivery("copyThreads: 1", |rig| {
        let (server, client) = (bind(rig), rig.connect());
        for seed in 0..4 {
            let hasty = client.submit("early", pattern(LEN, 100)).unwrap();
            server.receive().unwrap().reply(());
            assert!(hasty.wait_done(PATIENCE).unwrap());
            let _next = client.submit("late", pattern(LEN, seed)).unwrap();
            assert!(bytes(server.receive().unwrap().message()) == pattern(LEN, seed));
            assert!(hasty.wait_consumed(PATIENCE).unwrap());
        }
    });
}

#[test]
fn a_server_streams_only_so_many_operations() {
    let names = (0..=limits::STREAMED_OPERATIONS).map(|number| number.to_string());
    let options = memlane::ConnectOptions::new().streaming(names);
    let error = Server::bind_with(SERVICE, &options).unwrap_err();
    assert_eq!(error.code, ErrorKind::InvalidPayload);
}
