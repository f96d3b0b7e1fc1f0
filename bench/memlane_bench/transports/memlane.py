"""memlane, with a sidecar of its own and default settings unless a case gives a policy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import memlane

from .base import Array, Connection, Endpoint, Handler, Host, Transport

SERVICE = "bench"
OPERATION = "call"


class Memlane(Transport):
    name = package = "memlane"

    def __init__(self, policy: dict[str, Any] | None = None) -> None:
        self._policy = policy

    @contextmanager
    def host(self, endpoint: Endpoint) -> Iterator[Host]:
        with memlane.local(policy=self._policy) as node:
            yield Host((node.pid,), {"MEMLANE_SOCKET": str(node.socket)})

    def serve(self, endpoint: Endpoint, handler: Handler, ready: Callable[[], None]) -> None:
        server = memlane.Server(SERVICE)
        server.handler(OPERATION)(lambda request: handler(request.data))
        server.handler("path")(_describe_path)
        ready()  # `connect` waits for a replica.
        server.serve()

    def connect(self, endpoint: Endpoint) -> "MemlaneConnection":
        return MemlaneConnection()


class MemlaneConnection(Connection):
    def __init__(self) -> None:
        self.client = memlane.connect(SERVICE, timeout=60)

    def call(self, request: Array) -> memoryview:
        return self.client.call(OPERATION, request).data

    def path(self, request: Array) -> dict[str, Any]:
        return dict(self.client.call("path", request).value)


def _describe_path(request: memlane.Message) -> dict[str, Any]:
    keys = ("delivery", "engine", "copies", "page_size")
    return {key: getattr(request.path, key) for key in keys}
