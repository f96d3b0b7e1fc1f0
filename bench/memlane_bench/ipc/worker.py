"""The client and server processes: `python -m memlane_bench.ipc.worker ROLE TRANSPORT DIR SIZE`.

A client answers "ready", and then each line of its input: a `Turn` with its length in seconds,
"samples" with that turn's latencies in nanoseconds, and "path" with how a request travels.
bench/ipc speaks the same protocol in Rust.
"""

import itertools
import json
import sys
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from memlane.demo.processes import announce_ready, answer

from ..transports import TRANSPORTS
from ..transports.base import Connection, Endpoint, Transport
from ..transports.memlane import OPERATION, MemlaneConnection
from . import payload

MAX_CALLS = 200_000


@dataclass(frozen=True)
class Turn:
    """One stretch of calls, which lasts until both `seconds` and `calls` are reached."""

    seconds: float = 0
    calls: int = 1
    reading: str = "stamps"
    mode: str = "sync"
    """Or, for memlane, "in-place" or "pipelined"; in Rust, "async"; for a bare copy, "memcpy"."""
    sources: int = 1
    """How many private arrays are sent in rotation."""
    work_seconds: float = 0
    """CPU time that the caller spends before each call."""


class Client:
    def __init__(self, connection: Connection, size: int) -> None:
        self._connection = connection
        self._size = size
        self._requests: list[payload.Request] = []
        self._stamps = itertools.count(1)
        self._mode = "sync"
        # Written once in advance, so that recording a latency causes no page fault.
        self._latencies = np.full(MAX_CALLS, -1, np.int64).data
        self._calls = 0
        self._work = np.ones(4096)

    def run(self, turn: Turn) -> float:
        loops = {"sync": self._sync, "in-place": self._in_place, "pipelined": self._pipelined}
        while turn.mode != "in-place" and len(self._requests) < turn.sources:
            self._requests.append(payload.Request(self._size, self._connection.private))
        self._mode = turn.mode
        started = time.perf_counter()
        loops[turn.mode](turn)
        return time.perf_counter() - started

    def samples(self) -> list[int]:
        return self._latencies[: self._calls].tolist()

    def path(self) -> dict[str, Any] | None:
        if self._mode == "in-place":
            return self._connection.path(self._memlane().client.empty((self._size,), "uint8"))
        return self._connection.path(self._requests[0].array)

    def _memlane(self) -> MemlaneConnection:
        assert isinstance(self._connection, MemlaneConnection)
        return self._connection

    def _pace(self, turn: Turn) -> Iterator[int]:
        """Numbers the turn's calls, and does the caller's work before each."""
        end = time.perf_counter() + turn.seconds
        self._calls = 0
        while self._calls < MAX_CALLS and (self._calls < turn.calls or time.perf_counter() < end):
            if turn.work_seconds:
                # By the thread's own clock: time that a copy takes from this core is not work.
                done = time.thread_time() + turn.work_seconds
                while time.thread_time() < done:
                    np.cos(self._work, out=self._work)
            yield self._calls
            self._calls += 1

    def _sync(self, turn: Turn) -> None:
        call, clock = self._connection.call, time.perf_counter_ns
        reading = payload.READINGS.index(turn.reading)
        for index in self._pace(turn):
            request = self._requests[index % turn.sources]
            expected = request.restamp(next(self._stamps), reading)
            started = clock()
            payload.check(call(request.array), expected)
            self._latencies[index] = clock() - started

    def _in_place(self, turn: Turn) -> None:
        """Times taking the block and giving it back too."""
        connection, clock = self._memlane(), time.perf_counter_ns
        for index in self._pace(turn):
            started = clock()
            block = connection.client.empty((self._size,), "uint8")
            expected = payload.write_stamp(block.data, next(self._stamps))
            payload.check(connection.call(block), expected)
            del block
            self._latencies[index] = clock() - started

    def _pipelined(self, turn: Turn) -> None:
        reading, clock = payload.READINGS.index(turn.reading), time.perf_counter_ns
        unanswered: deque[tuple[int, int, int, Any]] = deque()
        with self._memlane().client.pipeline(depth=turn.sources) as pipe:

            def collect() -> None:
                index, started, expected, job = unanswered.popleft()
                payload.check(pipe.result(job).data, expected)
                self._latencies[index] = clock() - started

            for index in self._pace(turn):
                if len(unanswered) == turn.sources:
                    collect()
                request = self._requests[index % turn.sources]
                expected = request.restamp(next(self._stamps), reading)
                unanswered.append((index, clock(), expected, pipe.submit(OPERATION, request.array)))
            while unanswered:
                collect()


def main(role: str, name: str, directory: str, size: str) -> None:
    transport, endpoint = TRANSPORTS[name], Endpoint(Path(directory), int(size))
    assert isinstance(transport, Transport)
    if role == "server":
        transport.serve(endpoint, payload.digest, announce_ready)
        return
    client = Client(transport.connect(endpoint), endpoint.size)
    answer("ready")
    for line in sys.stdin:
        match json.loads(line):
            case "samples":
                answer(client.samples())
            case "path":
                answer(client.path())
            case turn:
                answer(client.run(Turn(**turn)))


if __name__ == "__main__":
    main(*sys.argv[1:])
