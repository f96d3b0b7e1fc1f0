"""Vineyard: each request is a blob in its store, whose number goes through a pipe.

A bare blob is its lightest object. The store's memory is reserved in advance, and its own copy
routine uses every core.
"""

import os
import socket
import struct
import subprocess
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any

from memlane.demo.processes import PATIENCE_SECONDS, ChildError

from . import pipes
from .base import REPLY_BYTES, Array, Connection, Endpoint, Handler, Host, Transport

SOCKET = "vineyard.sock"
_BLOB_ID = struct.Struct("Q")


class Vineyard(Transport):
    name = package = "vineyard"

    @contextmanager
    def host(self, endpoint: Endpoint) -> Iterator[Host]:
        pipes.make(endpoint)
        program = metadata.distribution("vineyard-bdist").locate_file("vineyard/bdist/vineyardd")
        command = [
            str(program),
            f"--socket={endpoint.directory / SOCKET}",
            f"--size={endpoint.size + (64 << 20)}",
            "--reserve_memory=true",
            "--meta=local",
            "--rpc=false",
            "--minloglevel=2",
        ]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, process_group=0) as daemon:
            try:
                _await_store(daemon, endpoint)
                yield Host((daemon.pid,))
            finally:
                daemon.kill()

    def serve(self, endpoint: Endpoint, handler: Handler, ready: Callable[[], None]) -> None:
        client, blob_id = _open(endpoint)
        store = client.ipc_client
        requests, replies = pipes.attach(endpoint)
        ready()
        while True:
            (number,) = _BLOB_ID.unpack(os.read(requests, _BLOB_ID.size))
            blob = store.get_blob(blob_id(number))
            os.write(replies, handler(memoryview(blob).cast("B")))

    def connect(self, endpoint: Endpoint) -> Connection:
        return VineyardConnection(endpoint)


class VineyardConnection(Connection):
    def __init__(self, endpoint: Endpoint) -> None:
        self._client, _ = _open(endpoint)
        self._store = self._client.ipc_client
        self._requests, self._replies = pipes.attach(endpoint)
        self._cores = len(os.sched_getaffinity(0))

    def call(self, request: Array) -> bytes:
        writer = self._store.create_blob(request.nbytes)
        writer.copy(0, request.ctypes.data, request.nbytes, self._cores)
        blob_id = writer.seal(self._client).id
        os.write(self._requests, _BLOB_ID.pack(int(blob_id)))
        reply = os.read(self._replies, REPLY_BYTES)
        self._store.delete(blob_id)
        return reply


def _await_store(daemon: subprocess.Popen[bytes], endpoint: Endpoint) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while daemon.poll() is None and time.monotonic() < deadline:
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(endpoint.directory / SOCKET)) == 0:
                return
        time.sleep(0.01)
    raise ChildError("vineyardd did not start; see its errors above")


def _open(endpoint: Endpoint) -> tuple[Any, Any]:
    with warnings.catch_warnings(action="ignore"):
        import vineyard

    return vineyard.connect(str(endpoint.directory / SOCKET)), vineyard.ObjectID
