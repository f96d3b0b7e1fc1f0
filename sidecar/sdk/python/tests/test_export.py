"""The sidecar's metrics reach the user's collector, and one that is down shows in status."""

import signal
import socket

import pytest
from collector import Collector, attributes, http_server
from rig import MIB, eventually

CALLER = f"""
    import os, signal
    client = memlane.connect("replica")
    for size in [64] * 300 + [{MIB}] * 3:
        client.call("echo", bytes(size))
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(scope="module")
def collector(tmp_path_factory):
    with Collector(tmp_path_factory.mktemp("collector")).running() as collector:
        yield collector


def start(rig, interval_ms=50, **settings):
    """Starts a sidecar with these OTEL_EXPORTER_OTLP_ settings. `rig.socket` names its metrics."""
    rig.env = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in settings.items()} | {
        "OTEL_METRIC_EXPORT_INTERVAL": str(interval_ms),
        "OTEL_RESOURCE_ATTRIBUTES": f"test={rig.socket}",
    }
    rig.start_sidecar()


def export(rig):
    return rig.node.status()["telemetry"]["export"]


def counted(collector, rig):
    """The calls that the collector has heard of, by role and size class."""
    metric = collector.metrics(rig.socket).get("memlane.calls", {"sum": {"dataPoints": []}})
    return {
        (labels["memlane.role"], labels["memlane.size_class"]): int(point["asInt"])
        for point in metric["sum"]["dataPoints"]
        if (labels := attributes(point))["memlane.operation"] == "echo"
    }


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_collector_gets_the_calls_of_a_process_that_was_killed(
    collector, shared_rig, protocol, scheme
):
    extra = {"COMPRESSION": "gzip", **collector.client_tls} if scheme == "https" else {}
    endpoint = f"{scheme}://127.0.0.1:{collector.ports[protocol, scheme]}"
    start(shared_rig, ENDPOINT=endpoint, PROTOCOL=protocol, **extra)
    shared_rig.start_replica()
    assert shared_rig.start(CALLER).wait() == -signal.SIGKILL

    sizes = {"1Ki": 300, "1Mi": 3}
    made = {(role, size): calls for role in ("client", "server") for size, calls in sizes.items()}
    eventually(lambda: counted(collector, shared_rig) == made, "the counts to equal the calls")
    eventually(lambda: export(shared_rig)["state"] == "working", "status to say so")

    metrics = collector.metrics(shared_rig.socket)
    assert metrics["memlane.calls"]["sum"]["isMonotonic"]
    assert metrics["memlane.pool.limit"]["gauge"]["dataPoints"][0]["asInt"] == str(1 << 30)
    duration = metrics["memlane.call.duration"]
    assert (duration["unit"], duration["histogram"]["aggregationTemporality"]) == ("s", 2)
    for point in duration["histogram"]["dataPoints"]:
        assert point["explicitBounds"][:3] == [1e-6, 2e-6, 3e-6]
        assert len(point["bucketCounts"]) == len(point["explicitBounds"]) + 1
        assert sum(map(int, point["bucketCounts"])) == int(point["count"]) > 0
        assert int(point["startTimeUnixNano"]) < int(point["timeUnixNano"])


def test_a_sidecar_that_stops_exports_once_more(collector, shared_rig):
    port = collector.ports["grpc", "http"]
    start(shared_rig, 3_600_000, ENDPOINT=f"127.0.0.1:{port}", PROTOCOL="grpc", INSECURE="true")
    shared_rig.start_replica()
    shared_rig.connect().call("echo")
    assert export(shared_rig)["state"] == "waiting"
    shared_rig.node.close()
    eventually(
        lambda: counted(collector, shared_rig).get(("client", "1Ki")) == 1, "the last export"
    )


def test_a_collector_whose_certificate_is_not_trusted_gets_nothing(collector, shared_rig):
    tls = {name: path for name, path in collector.client_tls.items() if name != "CERTIFICATE"}
    start(
        shared_rig, ENDPOINT=f"https://127.0.0.1:{collector.ports['http/protobuf', 'https']}", **tls
    )
    assert "UnknownIssuer" in eventually(lambda: export(shared_rig).get("problem"))
    assert collector.metrics(shared_rig.socket) == {}


def test_headers_are_sent_and_a_refusal_shows_until_it_ends(shared_rig):
    accepted = []
    with http_server(
        lambda headers, _: 200 if headers["authorization"] in accepted else 401
    ) as url:
        start(shared_rig, ENDPOINT=url, HEADERS="Authorization=Bearer%20secret")
        assert "401 Unauthorized" in eventually(lambda: export(shared_rig).get("problem"))
        accepted.append("Bearer secret")
        eventually(lambda: export(shared_rig)["state"] == "working", "the export to recover")
        assert "problem" not in export(shared_rig)
        assert "secret" not in str(shared_rig.node.status())


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_collector_that_never_answers_costs_no_call_and_no_descriptor(shared_rig, protocol):
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        start(shared_rig, 1, ENDPOINT=endpoint, PROTOCOL=protocol, TIMEOUT="20")
        shared_rig.start_replica()
        assert shared_rig.connect().call("echo", "text").value == "text"
        eventually(lambda: export(shared_rig)["failures"] >= 3, "exports to fail")
        assert "did not answer in 20ms" in export(shared_rig)["problem"]

        for _ in range(3):
            with silent.accept()[0] as abandoned:
                while abandoned.recv(MIB):
                    pass


def test_a_setting_that_cannot_be_followed_shows_in_status(shared_rig):
    start(shared_rig, ENDPOINT="http://127.0.0.1:1", PROTOCOL="http/json")
    telemetry = shared_rig.node.status()["telemetry"]
    assert "export" not in telemetry
    assert "write http/protobuf or grpc" in telemetry["warnings"][0]
