"""memlane with its telemetry off, exported to a collector, and exported to one that is dead."""

import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import memlane

from ..transports.base import Endpoint, Host
from ..transports.memlane import Memlane


class Exporting(Memlane):
    """With no `collector`, the processes count nothing. `node` is its sidecar, while that runs."""

    node: memlane.Node

    def __init__(self, collector: str | None, interval_ms: int = 100) -> None:
        # Waits that never sleep leave the least noise to hide a cost in.
        super().__init__({"polling": {"strategy": "spin"}})
        self._counts = collector is not None
        self._variables = {
            "OTEL_SDK_DISABLED": str(collector is None),
            "OTEL_METRICS_EXPORTER": "otlp",
            "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": collector or "",
            "OTEL_EXPORTER_OTLP_METRICS_PROTOCOL": "http/protobuf",
            "OTEL_EXPORTER_OTLP_METRICS_TIMEOUT": str(interval_ms),
            "OTEL_METRIC_EXPORT_INTERVAL": str(interval_ms),
        }

    @contextmanager
    def host(self, endpoint: Endpoint) -> Iterator[Host]:
        with memlane.local(policy=self._policy, env=self._variables) as self.node:
            switch = "on" if self._counts else "off"
            variables = {"MEMLANE_SOCKET": self.node.socket, "MEMLANE_TELEMETRY": switch}
            yield Host((self.node.pid,), variables)

    def export(self) -> Mapping[str, Any]:
        status: Mapping[str, Any] = self.node.status()["telemetry"]["export"]
        return status


class _Sink(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def live_collector() -> Iterator[str]:
    """The URL of a server that takes every export."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Sink) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1/metrics"
        finally:
            server.shutdown()


@contextmanager
def dead_collector() -> Iterator[str]:
    """The URL of a port that takes connections and never reads them, so each export times out."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as silent:
        yield f"http://127.0.0.1:{silent.getsockname()[1]}/v1/metrics"
