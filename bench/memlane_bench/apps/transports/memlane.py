"""memlane, as an application uses it. The sidecar is the one at $MEMLANE_SOCKET."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, get_args

import numpy as np

import memlane

from ..job import Job
from ..results import Engine, Injection, Payload, Setting
from ..workloads.base import Array
from .base import Connection, Fill, PrivateFrame, Read, Transport

PATH_KEYS = ("delivery", "engine", "copies", "page_size", "fallback")


class Memlane(Transport):
    name = module = "memlane"

    def serve(self, job: Job, ready: Callable[[str], None]) -> None:
        handle, reply_bytes = job.load_handler(), job.frame_sizes()[1]
        private, paths = PrivateFrame(reply_bytes), list[memlane.Path]()

        def route(payload: Payload, engine: Engine, injection: Injection) -> None:
            options = _options(engine, injection)

            @server.handler(_operation(payload, engine, injection))
            def answer(request: memlane.Message) -> object:
                paths.append(request.path)
                if payload == "in-place":
                    private.release()
                    handle(request.value, reply := request.empty(reply_bytes, np.uint8))
                    return reply
                handle(request.value, reply := private.get())
                if engine == "memcpy":
                    return _copied(reply, request.empty(reply_bytes, np.uint8))
                return memlane.Reply(reply, **options) if options else reply

        server = memlane.Server(job.service, threads=job.clients)
        for choice in itertools.product(get_args(Payload), get_args(Engine), get_args(Injection)):
            route(*choice)
        server.handler("paths")(lambda _request: _take(paths))
        server.start(timeout=60)
        ready(job.service)

    def connect(self, job: Job) -> Connection:
        return MemlaneConnection(job)


class MemlaneConnection(Connection):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._client = memlane.connect(job.address, timeout=60)
        self._paths: list[memlane.Path] = []

    def exchange(self, setting: Setting, fills: Iterable[Fill], read: Read) -> None:
        operation = _operation(setting.payload, setting.engine, setting.injection)
        options = _options(setting.engine, setting.injection)

        def take(reply: memlane.Message) -> None:
            read(reply.value)
            self._paths.append(reply.path)

        if setting.mode == "sync":
            for fill in fills:
                take(self._client.call(operation, self._request(setting, fill), **options))
            return
        requests = (self._request(setting, fill) for fill in fills)
        mode = None if setting.mode == "auto" else setting.mode
        for reply in self._client.map(operation, requests, mode=mode, **options):
            take(reply)
            del reply

    def take_paths(self) -> dict[str, list[dict[str, Any]]]:
        return {"request": self._client.call("paths").value, "reply": _take(self._paths)}

    def _request(self, setting: Setting, fill: Fill) -> Array:
        if setting.payload == "in-place":
            fill(frame := self._client.empty(self.request_bytes, np.uint8))
            return frame
        if setting.engine == "memcpy":
            return _copied(self.filled(fill), self._client.empty(self.request_bytes, np.uint8))
        return self.filled(fill)


def _operation(payload: Payload, engine: Engine, injection: Injection) -> str:
    """Its name tells the server to reply in the way that the request came."""
    return f"{payload}.{engine}.{injection}"


def _options(engine: Engine, injection: Injection) -> dict[str, Any]:
    options: dict[str, Any] = {} if engine in ("auto", "memcpy") else {"engine": engine}
    return options if injection == "auto" else options | {"cache_injection": injection == "always"}


def _copied(source: Array, block: Array) -> Array:
    """The paper's baseline: the C library's copy, on the calling thread."""
    block[:] = source
    return block


def _take(paths: list[memlane.Path]) -> list[dict[str, Any]]:
    taken, paths[:] = paths[:], []
    return [{key: getattr(path, key) for key in PATH_KEYS} for path in taken]
