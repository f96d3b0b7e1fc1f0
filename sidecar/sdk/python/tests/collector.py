"""A real OpenTelemetry Collector, which passes what it receives on to the test as JSON."""

import contextlib
import json
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import trustme
from rig import eventually

# `make test-python` builds it from e2e/collector.
PROGRAM = Path(__file__).parents[4] / ".tools/collector"


@contextlib.contextmanager
def http_server(receive):
    """Yields its URL. `receive` takes each POST's headers and body, and returns the status."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            self.send_response(receive(self.headers, body))
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Collector:
    """`ports` has its port by protocol and scheme. With TLS it asks for a client's certificate."""

    def __init__(self, directory):
        self.ports = {}
        self.client_tls = {}
        self._directory = directory
        self._latest = {}

    @contextlib.contextmanager
    def running(self):
        receivers = self._receivers()
        with http_server(self._receive) as sink:
            exporter = {"endpoint": sink, "encoding": "json", "compression": "none"}
            pipeline = {"receivers": list(receivers), "exporters": ["otlp_http"]}
            config = {
                "receivers": receivers,
                "exporters": {"otlp_http": exporter | {"sending_queue": {"enabled": False}}},
                "service": {"pipelines": {"metrics": pipeline}},
            }
            with subprocess.Popen([PROGRAM, f"--config=yaml:{json.dumps(config)}"]) as process:
                try:
                    eventually(lambda: process.poll() is not None or self._listens(), "it to start")
                    assert process.poll() is None
                    yield self
                finally:
                    process.kill()

    def metrics(self, test):
        """The latest metrics whose resource has this value for the attribute `test`, by name."""
        return self._latest.get(test, {})

    def _receive(self, _, body):
        for report in json.loads(body)["resourceMetrics"]:
            metrics = report["scopeMetrics"][0]["metrics"]
            self._latest[attributes(report["resource"])["test"]] = {m["name"]: m for m in metrics}
        return 200

    def _listens(self):
        for port in self.ports.values():
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)):
                    return False
        return True

    def _receivers(self):
        authority = trustme.CA()
        ca, leaf = str(self._directory / "ca.pem"), str(self._directory / "leaf.pem")
        authority.cert_pem.write_to_path(ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(leaf)
        self.client_tls = {"CERTIFICATE": ca, "CLIENT_CERTIFICATE": leaf, "CLIENT_KEY": leaf}
        tls = {"tls": {"cert_file": leaf, "key_file": leaf, "client_ca_file": ca}}

        receivers = {}
        with contextlib.ExitStack() as held:
            for scheme, extra in (("http", {}), ("https", tls)):
                protocols = {}
                for protocol in ("http/protobuf", "grpc"):
                    free = held.enter_context(socket.create_server(("127.0.0.1", 0)))
                    port = self.ports[protocol, scheme] = free.getsockname()[1]
                    protocols[protocol.partition("/")[0]] = {
                        "endpoint": f"127.0.0.1:{port}",
                        **extra,
                    }
                receivers[f"otlp/{scheme}"] = {"protocols": protocols}
        return receivers


def attributes(owner):
    return {it["key"]: next(iter(it["value"].values())) for it in owner.get("attributes", [])}
