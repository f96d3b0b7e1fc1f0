//! What calls leave in the metrics.

use std::time::Duration;

use memlane::{CallOptions, EngineChoice, ErrorKind};
use opentelemetry::trace::{TraceContextExt, Tracer, TracerProvider};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;

use crate::remote::Nodes;
use crate::rig::{MIB, Rig, each_delivery_with, pattern, size};
use crate::support::metrics::{SCRAPED, Scrape};
use crate::support::{Admin, eventually};

fn scraped(test: impl Fn(&mut Rig)) {
    each_delivery_with(&SCRAPED, "", test);
}

#[test]
fn every_call_is_counted_at_both_ends_however_few_are_timed() {
    scraped(|rig| {
        let (_serving, client) = (rig.serve(), rig.connect());
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| (0..500).for_each(|_| drop(client.call("echo", &[7u8; 64]))));
            }
        });
        let pipeline = client.pipeline(2);
        for _ in 0..3 {
            client.call("make", size(MIB)).unwrap();
            let call = pipeline.submit("echo", pattern(5 * MIB, 0));
            call.unwrap().wait().unwrap();
        }
        let call = client.submit("echo", client.buffer(MIB).unwrap());
        call.unwrap().wait().unwrap();

        let scrape = Scrape::awaiting(&rig.sidecar, "calls_total", "", 2 * 1007);
        let common = format!(
            "service=default/echo path={} peer_namespace=default",
            rig.delivery.name()
        );
        for (labels, calls, sent, received) in [
            (
                "role=client operation=echo size_class=1Ki engine=inline mode=sync",
                1000,
                64,
                64,
            ),
            (
                "role=server operation=echo size_class=1Ki engine=inline",
                1000,
                64,
                64,
            ),
            ("role=client operation=make size_class=1Ki", 3, 0, MIB),
            (
                "role=server operation=make size_class=1Mi engine=cpu",
                3,
                MIB,
                0,
            ),
            (
                "role=client size_class=16Mi engine=cpu mode=pipelined",
                3,
                5 * MIB,
                5 * MIB,
            ),
            ("role=client engine=in-place mode=async", 1, MIB, MIB),
        ] {
            let sum = |name| scrape.sum(name, &format!("{common} {labels}"));
            let names = [
                "calls_total",
                "call_sent_bytes_total",
                "call_received_bytes_total",
            ];
            let expected = [calls, calls * sent, calls * received].map(|it| it as f64);
            assert_eq!(names.map(sum), expected, "{labels}");
        }
        let timed = |labels| scrape.sum("call_duration_seconds_count", labels);
        assert_eq!(timed("size_class=16Mi"), 6.0);
        assert!((timed("") / 2014.0 - 1.0).abs() < 0.25, "{}", timed(""));
        for name in ["copy_measured", "copy_predicted", "copy_prediction_error"] {
            assert!(scrape.sum(&format!("{name}_seconds_total"), "size_class=16Mi") > 0.0);
        }
        let snapshots = if rig.delivery.name() == "isolated" {
            11.0
        } else {
            0.0
        };
        assert_eq!(scrape.sum("snapshots_total", "engine=cpu"), snapshots);
    });
}

#[test]
fn time_is_charged_to_the_phase_in_which_it_was_spent() {
    const PAUSE: Duration = Duration::from_millis(30);
    scraped(|rig| {
        let (server, client) = (rig.bind(), rig.connect());
        let call = client.submit("echo", pattern(MIB, 0)).unwrap();
        Scrape::awaiting(&rig.sidecar, "calls_queued", "role=server", 1);
        std::thread::sleep(PAUSE);
        let request = server.receive().unwrap();
        std::thread::sleep(PAUSE);
        let scrape = Scrape::awaiting(&rig.sidecar, "calls_active", "", 2);
        assert!(scrape.sum("memory_largest_free_block_bytes", "role=client") > 0.0);
        assert!(scrape.sum("pool_usage_bytes", "state=live") >= MIB as f64);
        request.reply(pattern(MIB, 0));
        call.wait().unwrap();

        let scrape = Scrape::awaiting(&rig.sidecar, "calls_active", "", 0);
        let phase = |labels| scrape.sum("call_phase_duration_seconds_sum", labels);
        let pause = PAUSE.as_secs_f64();
        assert!(phase("role=server phase=queue") >= pause);
        assert!(phase("role=server phase=handler") >= pause);
        assert!(phase("role=client phase=wait") >= 2.0 * pause);
        assert!(phase("role=client phase=copy").min(phase("role=server phase=copy")) > 0.0);
        for role in ["role=client", "role=server"] {
            assert!((phase(role) - scrape.sum("call_duration_seconds_sum", role)).abs() < 1e-8);
            assert_eq!(scrape.sum("call_concurrency_sum", role), 1.0);
        }
        assert!(scrape.sum("cpu_time_seconds_total", "") > 0.0);
    });
}

#[test]
fn errors_and_fallbacks_are_counted_by_their_cause() {
    each_delivery_with(&SCRAPED, "memory: {quota: 8Mi}", |rig| {
        let (_serving, client) = (rig.serve(), rig.connect());
        client.call("\"}\\\n<b>", ()).unwrap_err();
        let error = client.call("echo", pattern(9 * MIB, 0)).unwrap_err();
        assert_eq!(error.code, ErrorKind::QuotaExceeded);
        let on_dsa = CallOptions::new().engine(EngineChoice::Dsa);
        client.call_with("echo", pattern(5000, 0), on_dsa).unwrap();

        let scrape = Scrape::awaiting(&rig.sidecar, "calls_total", "", 5);
        let errors = |labels| scrape.sum("call_errors_total", labels);
        let unknown = r#"type=UnknownOperation operation=\"}\\_<b>"#;
        assert_eq!(scrape.values("call_errors_total", unknown), [1.0, 1.0]);
        assert_eq!(errors("role=client operation=echo type=QuotaExceeded"), 1.0);
        assert_eq!(errors(""), 3.0);
        let fallbacks = scrape.values("copy_fallbacks_total", "role=client operation=echo");
        assert_eq!(fallbacks, [1.0]);
    });
}

#[test]
fn a_remote_call_is_counted_once_on_each_node() {
    let nodes = Nodes::start();
    let (_serving, client) = (nodes.there.serve(), nodes.here.connect());
    client.call("echo", pattern(MIB, 0)).unwrap();

    let common = "service=default/echo operation=echo path=remote size_class=1Mi engine=cpu";
    let workload = &nodes.here.sidecar.status()["pods"][0]["workload"];
    let workload = workload.as_str().unwrap();
    for (rig, role, peer) in [
        (&nodes.here, "client", "echo"),
        (&nodes.there, "server", workload),
    ] {
        let labels = format!("{common} role={role} peer_workload={peer}");
        let scrape = Scrape::awaiting(&rig.sidecar, "calls_total", &labels, 1);
        assert_eq!(scrape.sum("calls_total", ""), 1.0);
    }
}

#[test]
fn a_call_with_no_sdk_is_counted_as_the_gateways_on_the_node_that_it_came_in_by() {
    let nodes = Nodes::start();
    let _serving = nodes.there.serve();
    for rig in [&nodes.here, &nodes.there] {
        let http = Admin(rig.sidecar.socket.with_file_name("http.sock"));
        assert_eq!(
            http.request("POST", "/v1/default/echo/echo", "7"),
            (200, 7.into())
        );
        let labels = "memlane_workload=http role=client path=gateway service=default/echo";
        Scrape::awaiting(&rig.sidecar, "calls_total", labels, 1);
    }

    let served = "role=server path=remote peer_namespace=default peer_workload=http";
    let there = Scrape::awaiting(&nodes.there.sidecar, "calls_total", served, 2);
    assert_eq!(there.sum("calls_total", ""), 3.0);
    assert_eq!(
        there.values("cpu_time_seconds_total", "memlane_workload=http"),
        [0.0; 0]
    );
    assert_eq!(Scrape::of(&nodes.here.sidecar).sum("calls_total", ""), 1.0);
}

#[test]
fn endless_operation_names_overflow_and_the_total_stays_exact() {
    scraped(|rig| {
        let (_serving, client) = (rig.serve(), rig.connect());
        (0..300).for_each(|name| drop(client.call(&name.to_string(), ())));

        let scrape = Scrape::awaiting(&rig.sidecar, "calls_total", "", 600);
        assert!(scrape.values("calls_total", "").len() < 400);
        assert!(scrape.sum("calls_total", "otel_metric_overflow=true") > 0.0);
        assert_eq!(scrape.sum("call_errors_total", "role=client"), 300.0);
        let status = rig.sidecar.status();
        assert_eq!(
            status["telemetry"]["overflowing"].as_array().unwrap().len(),
            1
        );
    });
}

#[test]
fn a_new_sidecar_reports_the_calls_made_without_one_and_none_twice() {
    scraped(|rig| {
        let (_serving, client) = (rig.serve(), rig.connect());
        let call = |count| (0..count).for_each(|_| drop(client.call("echo", ()).unwrap()));
        call(5);
        Scrape::awaiting(&rig.sidecar, "calls_total", "", 10);
        rig.sidecar.kill();
        eventually("the process has noticed", || {
            let refusal = client.try_buffer(MIB).err();
            refusal.is_some_and(|error| error.message.contains("refused"))
        });
        if rig.delivery.name() == "shared" {
            call(3);
            rig.sidecar.restart();
        } else {
            rig.sidecar.restart();
            call(3);
        }
        Scrape::awaiting(&rig.sidecar, "calls_total", "", 6);
    });
}

#[test]
fn a_servers_span_joins_its_callers_trace() {
    opentelemetry::global::set_text_map_propagator(TraceContextPropagator::new());
    let tracer = SdkTracerProvider::builder().build().tracer("test");
    scraped(|rig| {
        let (server, client) = (rig.bind(), rig.connect());
        tracer.in_span("client", |context| {
            let options = CallOptions::new().metadata(&[("own", "kept")]);
            let _call = client.submit_with("echo", (), options.trace_context(&context));
            let request = server.receive().unwrap();
            let parent = request.message().trace_context();
            let child = parent.with_span(tracer.start_with_context("server", &parent));

            let [sent, parent, child] =
                [&context, &parent, &child].map(|it| it.span().span_context().clone());
            assert!(sent.is_valid() && parent.is_remote());
            assert_eq!(parent.span_id(), sent.span_id());
            assert_eq!(child.trace_id(), sent.trace_id());
            assert!(request.message().metadata().any(|it| it == ("own", "kept")));
        });
    });
}
