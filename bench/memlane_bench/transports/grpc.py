"""gRPC over a Unix socket: as installed, and tuned for large messages."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from memlane.demo import grpc_peer

from .base import Array, Connection, Endpoint, Handler, Host, Transport

SOCKET = "grpc.sock"


class Grpc(Transport):
    package = "grpcio"

    def __init__(self, tuned: bool) -> None:
        self.name = "grpc-tuned" if tuned else "grpc"
        self._tuned = tuned

    @contextmanager
    def host(self, endpoint: Endpoint) -> Iterator[Host]:
        yield Host(environment=grpc_peer.TUNED_ENVIRONMENT if self._tuned else {})

    def serve(self, endpoint: Endpoint, handler: Handler, ready: Callable[[], None]) -> None:
        socket = endpoint.directory / SOCKET
        grpc_peer.serve(socket, self._tuned, lambda request: handler(memoryview(request)), ready)

    def connect(self, endpoint: Endpoint) -> Connection:
        return GrpcConnection(grpc_peer.connect(endpoint.directory / SOCKET, self._tuned))


class GrpcConnection(Connection):
    def __init__(self, method: Callable[[bytes], bytes]) -> None:
        self._method = method

    def call(self, request: Array) -> bytes:
        # grpcio takes `bytes` and no other buffer.
        return self._method(request.tobytes())
