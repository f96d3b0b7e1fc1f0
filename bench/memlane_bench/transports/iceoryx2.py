"""iceoryx2's request-response, by the fastest route through its public Python interface.

Both sides spin. Payload types have a fixed size, which spares the checks that slices make in
Python, and each loan is reached through a view that is made once for its address.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from .base import REPLY_BYTES, Array, Connection, Endpoint, Handler, Host, Transport
from .dev_shm import DEV_SHM


class Iceoryx2(Transport):
    name = package = "iceoryx2"

    @contextmanager
    def host(self, endpoint: Endpoint) -> Iterator[Host]:
        with removing_segments(endpoint.directory):
            yield Host()

    def serve(self, endpoint: Endpoint, handler: Handler, ready: Callable[[], None]) -> None:
        _node, service = _open(endpoint)
        server = service.server_builder().create()
        request_at, reply_at = _views(endpoint.size), _views(REPLY_BYTES)
        receive = server.receive
        ready()
        while True:
            if (request := receive()) is not None:
                reply = request.loan_uninit()
                reply_at(reply.payload_ptr)[:] = handler(request_at(request.payload_ptr))
                reply.assume_init().send()
                request.delete()

    def connect(self, endpoint: Endpoint) -> Connection:
        return Iceoryx2Connection(endpoint)


class Iceoryx2Connection(Connection):
    def __init__(self, endpoint: Endpoint) -> None:
        self._node, self._service = _open(endpoint)
        self._client = self._service.client_builder().create()
        self._request_at, self._reply_at = _views(endpoint.size), _views(REPLY_BYTES)

    def call(self, request: Array) -> bytes:
        loan = self._client.loan_uninit()
        self._request_at(loan.payload_ptr)[:] = request.data
        receive = loan.assume_init().send().receive
        while (reply := receive()) is None:
            pass
        return self._reply_at(reply.payload_ptr).tobytes()


def _views(size: int) -> Callable[[int], memoryview]:
    return cache(lambda address: memoryview((ctypes.c_char * size).from_address(address)).cast("B"))


def _payload_type(name: str, size: int) -> type:
    return type(name, (ctypes.Structure,), {"_fields_": [("data", ctypes.c_uint8 * size)]})


def _open(endpoint: Endpoint) -> tuple[Any, Any]:
    node = create_node(endpoint.directory)
    return node, open_service(node, "bench", endpoint.size, REPLY_BYTES, depth=1)


@contextmanager
def removing_segments(directory: Path) -> Iterator[None]:
    """Removes what the nodes of `directory` leave in /dev/shm when they are killed."""
    try:
        yield
    finally:
        for segment in DEV_SHM.glob(f"{directory.name}*"):
            segment.unlink()


def create_node(directory: Path) -> Any:
    import iceoryx2 as iox

    iox.set_log_level(iox.LogLevel.Error)
    config = iox.config.default()
    config.global_cfg.root_path = iox.Path.new(str(directory))
    config.global_cfg.prefix = iox.FileName.new(directory.name)
    return (
        iox.NodeBuilder.new()
        .config(config)
        .signal_handling_mode(iox.SignalHandlingMode.Disabled)
        .create(iox.ServiceType.Ipc)
    )


def open_service(node: Any, name: str, request_bytes: int, reply_bytes: int, depth: int) -> Any:
    """For one server, and one client with at most `depth` calls unanswered."""
    import iceoryx2 as iox

    return (
        node.service_builder(iox.ServiceName.new(name))
        .request_response(
            _payload_type("Request", request_bytes), _payload_type("Reply", reply_bytes)
        )
        .request_payload_alignment(iox.Alignment.new(64))
        .response_payload_alignment(iox.Alignment.new(min(reply_bytes, 64)))
        # The smallest limits leave it the fewest connections to scan.
        .max_clients(1)
        .max_servers(1)
        .max_active_requests_per_client(depth)
        .max_loaned_requests(1)
        .max_response_buffer_size(1)
        .open_or_create()
    )
