"""iceoryx2's request-response, by the fastest route through its public Python interface.

Both sides spin. Payload types have a fixed size, which spares the checks that slices make in
Python, and each loan is reached through a view that is made once for its address.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from .base import REPLY_BYTES, Array, Connection, Endpoint, Handler, Host, Transport
from .dev_shm import DEV_SHM


class Iceoryx2(Transport):
    name = package = "iceoryx2"

    @contextmanager
    def host(self, endpoint: Endpoint) -> Iterator[Host]:
        try:
            yield Host()
        finally:
            for segment in DEV_SHM.glob(f"{endpoint.directory.name}*"):
                segment.unlink()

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
    import iceoryx2 as iox

    iox.set_log_level(iox.LogLevel.Error)
    config = iox.config.default()
    config.global_cfg.root_path = iox.Path.new(str(endpoint.directory))
    config.global_cfg.prefix = iox.FileName.new(endpoint.directory.name)
    node = (
        iox.NodeBuilder.new()
        .config(config)
        .signal_handling_mode(iox.SignalHandlingMode.Disabled)
        .create(iox.ServiceType.Ipc)
    )
    service = (
        node.service_builder(iox.ServiceName.new("bench"))
        .request_response(
            _payload_type("Request", endpoint.size), _payload_type("Reply", REPLY_BYTES)
        )
        .request_payload_alignment(iox.Alignment.new(64))
        # The smallest limits leave it the fewest connections to scan.
        .max_clients(1)
        .max_servers(1)
        .max_active_requests_per_client(1)
        .max_loaned_requests(1)
        .max_response_buffer_size(1)
        .open_or_create()
    )
    return node, service
