"""Zenoh's query and reply between two peers, with the request in its shared memory.

Its Python interface gives no view of a buffer, so the server has to copy each request out. Both
ends get tuned gRPC's heap, which makes that copy as cheap as it can be.
"""

import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from memlane.demo import grpc_peer
from memlane.demo.processes import PATIENCE_SECONDS

from .base import Array, Connection, Endpoint, Handler, Host, Transport
from .dev_shm import DEV_SHM

KEY = "bench"
# Under this size Zenoh itself prefers its socket to shared memory.
SHARED_FROM = 3072


class Zenoh(Transport):
    name, package = "zenoh", "eclipse-zenoh"

    @contextmanager
    def host(self, endpoint: Endpoint) -> Iterator[Host]:
        try:
            yield Host(environment=grpc_peer.TUNED_ENVIRONMENT)
        finally:
            for record in endpoint.directory.glob("*.zenoh"):
                (DEV_SHM / record.name).unlink(missing_ok=True)

    def serve(self, endpoint: Endpoint, handler: Handler, ready: Callable[[], None]) -> None:
        import zenoh

        def answer(query: Any) -> None:
            with query:
                payload = query.payload
                if len(payload) >= SHARED_FROM and payload.as_shm() is None:
                    query.reply_err("the request did not come through shared memory")
                else:
                    query.reply(KEY, handler(memoryview(payload.to_bytes())))

        with _open(endpoint, "listen") as session:
            session.declare_queryable(KEY, zenoh.handlers.Callback(answer, indirect=False))
            _record_segments(endpoint)
            ready()
            threading.Event().wait()

    def connect(self, endpoint: Endpoint) -> Connection:
        return ZenohConnection(endpoint)


class ZenohConnection(Connection):
    def __init__(self, endpoint: Endpoint) -> None:
        import zenoh
        from zenoh import shm

        self._session = _open(endpoint, "connect")
        self._querier = self._session.declare_querier(
            KEY, consolidation=zenoh.ConsolidationMode.NONE, express=True, timeout=PATIENCE_SECONDS
        )
        self._memory = shm.ShmProvider.default_backend(endpoint.size + (1 << 20))
        self._policy = shm.BlockOn(shm.GarbageCollect())
        _record_segments(endpoint)
        if not self._querier.matching_status.matching:
            self._querier.declare_matching_listener().recv()

    def private(self, contents: Array) -> Array:
        # Zenoh takes `bytes` and `bytearray`, and no other buffer.
        return np.ndarray(contents.shape, contents.dtype, bytearray(contents.data))

    def call(self, request: Array) -> bytes:
        source: Any = request.base
        payload = source
        if request.nbytes >= SHARED_FROM:
            payload = self._memory.alloc(request.nbytes, self._policy)
            payload[:] = source
        reply = self._querier.get(payload=payload).recv()
        if reply.err:
            raise ConnectionError(reply.err.payload.to_string())
        return bytes(reply.ok.payload)


def _record_segments(endpoint: Endpoint) -> None:
    """Zenoh gives its segments random names, and leaves them behind when it is killed."""
    for name in re.findall(rf"{DEV_SHM}/(\d+\.zenoh)", Path("/proc/self/maps").read_text()):
        (endpoint.directory / name).touch()


def _open(endpoint: Endpoint, role: str) -> Any:
    import zenoh

    link = [f"unixsock-stream/{endpoint.directory / 'zenoh.sock'}"]
    config = {
        "mode": "peer",
        "listen": {"endpoints": []},
        role: {"endpoints": link},
        "scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}},
        "transport": {
            "shared_memory": {"mode": "init", "transport_optimization": {"enabled": False}},
            # The server is stopped between its turns, and must not be taken for dead.
            "link": {"tx": {"lease": 1000 * PATIENCE_SECONDS}},
        },
    }
    return zenoh.open(zenoh.Config.from_json5(json.dumps(config)))
