"""The client and the server of one workload: `python -m ...traffic ROLE WORKLOAD BYTES`."""

import json
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

import memlane
from memlane.demo.processes import announce_ready, answer

from .workloads import WORKLOADS, Workload

SERVICE = "tuned"
Words = NDArray[np.uint64]


def serve(workload: Workload) -> None:
    server = memlane.Server(SERVICE)

    @server.handler("sum")
    def _(request: memlane.Message) -> object:
        total = int(np.frombuffer(request.data, np.uint64).sum())
        if workload.handler_seconds:
            time.sleep(workload.handler_seconds)
        return {"sum": total, "ended": time.monotonic()} if workload.streamed else total

    announce_ready()
    server.serve()


class Caller:
    """Times its own calls, so that no figure of the benchmark rests on memlane's telemetry."""

    def __init__(self, workload: Workload, size: int) -> None:
        self._workload = workload
        self._client = memlane.connect(SERVICE, timeout=60)
        self._request: Words = np.ones(size // 8, np.uint64)
        self._sent = 0
        self._served_at = 0.0

    def turn(self, warm_up: float, seconds: float) -> float:
        """Returns the objective as a cost: seconds per call, of the clock or of the CPU."""
        running = True
        replies = self._replies(lambda: running)
        self._take(replies, warm_up)
        started = self._clock()
        calls = self._take(replies, seconds)
        cost = (self._clock() - started) / calls
        running = False
        for _ in replies:
            pass
        return cost

    def _clock(self) -> float:
        if self._workload.objective == "cpu":
            return time.process_time()
        # A deep window starts with replies in stock, so the caller's pace would flatter it.
        return self._served_at if self._workload.streamed else time.perf_counter()

    @staticmethod
    def _take(replies: Iterator[None], seconds: float) -> int:
        calls, end = 0, time.perf_counter() + seconds
        while calls < 2 or time.perf_counter() < end:
            next(replies)
            calls += 1
        return calls

    def _replies(self, running: Callable[[], bool]) -> Iterator[None]:
        request = self._request

        def requests() -> Iterator[Words]:
            # `map` asks for the next only when the last has been copied.
            while running():
                self._sent += 1
                request[-1] = self._sent
                yield request

        first = self._sent + len(request)
        if self._workload.streamed:
            replies = self._client.map("sum", requests())
        else:
            replies = (self._client.call("sum", each) for each in requests())
        for expected, reply in enumerate(replies, first):
            total = reply.value
            if self._workload.streamed:
                total, self._served_at = total["sum"], total["ended"]
            if total != expected:
                sys.exit(f"the server summed {total}, and not {expected}")
            yield


def main(role: str, name: str, size: str) -> None:
    if role == "server":
        serve(WORKLOADS[name])
        return
    caller = Caller(WORKLOADS[name], int(size))
    answer("ready")
    for line in sys.stdin:
        answer(caller.turn(*json.loads(line)))


if __name__ == "__main__":
    main(*sys.argv[1:])
