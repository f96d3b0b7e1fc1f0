"""What people write by hand: one region in /dev/shm, mapped once, with a pipe each way."""

import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import pipes
from .base import REPLY_BYTES, Array, Connection, Endpoint, Handler, Host, Transport

DEV_SHM = Path("/dev/shm")


class DevShm(Transport):
    name = "dev-shm"

    @contextmanager
    def host(self, endpoint: Endpoint) -> Iterator[Host]:
        pipes.make(endpoint)
        region = DEV_SHM / endpoint.directory.name
        with region.open("xb") as file:
            try:
                # A /dev/shm that is too small then gives an error here, not a SIGBUS later.
                os.posix_fallocate(file.fileno(), 0, endpoint.size)
                yield Host()
            finally:
                region.unlink()

    def serve(self, endpoint: Endpoint, handler: Handler, ready: Callable[[], None]) -> None:
        region, requests, replies = _attach(endpoint)
        ready()
        while os.read(requests, 1):
            os.write(replies, handler(region))

    def connect(self, endpoint: Endpoint) -> Connection:
        return DevShmConnection(endpoint)


class DevShmConnection(Connection):
    def __init__(self, endpoint: Endpoint) -> None:
        self._region, self._requests, self._replies = _attach(endpoint)

    def call(self, request: Array) -> bytes:
        self._region[:] = request.data
        os.write(self._requests, b"!")
        return os.read(self._replies, REPLY_BYTES)


def _attach(endpoint: Endpoint) -> tuple[memoryview, int, int]:
    with (DEV_SHM / endpoint.directory.name).open("r+b") as file:
        region = mmap.mmap(file.fileno(), endpoint.size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
    return memoryview(region), *pipes.attach(endpoint)
