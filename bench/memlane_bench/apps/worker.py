"""The processes under test: `python -m memlane_bench.apps.worker ROLE JOB`.

Each answers in lines of JSON, and with {"error": TEXT} before it fails. A client then takes
commands: [METHOD, ARGUMENTS...], where the method is one of `Client`'s.
"""

import json
import os
import select
import signal
import sys
import threading
import traceback
import zlib
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from . import frames
from .frames import clock
from .job import Job
from .results import Setting, Stages
from .transports import TRANSPORTS
from .workloads.base import Array

# A client says this after a slow request, so that its driver does not take it for stuck.
STILL_WORKING = "still working"
SLOW_SECONDS = 10


class Client:
    def __init__(self, job: Job, answer: Callable[[object], None]) -> None:
        self._answer = answer
        self._workload = job.open_workload()
        self._prepare = self._workload.client(Path(job.files), job.threads)
        self._connection = TRANSPORTS[job.transport].connect(job)

    def rehearse(self, described: dict[str, Any], calls: int) -> None:
        """Calls with frames of full size, and skips the application's work."""
        setting = Setting(**described)

        def fill(frame: Array) -> None:
            frame.fill(1)
            frame[frames.IN_PLACE] = setting.payload == "in-place"

        def read(reply: Array) -> None:
            reply[:: frames.PAGE_BYTES].max()

        self._connection.exchange(setting, [fill] * calls, read)

    def run(self, described: dict[str, Any], numbers: list[int]) -> dict[str, Any]:
        """Times a request for each number.

        In between it only notes the time. All that is not the application's counts as the
        transport's, so that taking a buffer and releasing one do too.
        """
        setting, workload = Setting(**described), self._workload
        # When the application last gave way, and when each request's stages began and ended.
        left = started = clock()
        sent: list[tuple[float, ...]] = []
        received: list[tuple[float, ...]] = []
        outputs = []

        def fill(number: int, frame: Array) -> None:
            nonlocal left
            began = clock()
            frame[frames.REHEARSAL] = False
            frame[frames.IN_PLACE] = setting.payload == "in-place"
            self._prepare(number, frames.body(workload.request, frame))
            sent.append((left, began, left := clock()))

        def read(frame: Array) -> None:
            nonlocal left
            began = clock()
            reply = frames.body(workload.reply, frame)
            shown = json.dumps(workload.finish(reply)).encode()
            outputs.append(zlib.crc32(shown, frames.checksum(reply)))
            if began - left > SLOW_SECONDS:
                self._answer(STILL_WORKING)
            received.append((*frames.handler_times(frame), began, left := clock()))

        self._connection.exchange(setting, [partial(fill, number) for number in numbers], read)
        ended = clock()
        # A reply's release shows in the next request's time, and the last one's in the first.
        sent[0] = (sent[0][0] - (ended - left), *sent[0][1:])
        stages = [asdict(_stages(*one, *other)) for one, other in zip(sent, received, strict=True)]
        return {"started": started, "ended": ended, "stages": stages, "outputs": outputs}

    def take_paths(self) -> dict[str, list[dict[str, Any]]]:
        return self._connection.take_paths()

    def rest(self) -> None:
        """Frees memory while other transports have their turn."""
        self._connection.private.release()


def _stages(*times: float) -> Stages:
    asked, filling, filled, handling, handled, reading, read = times
    return Stages(
        pre=filled - filling,
        request=(filling - asked) + (handling - filled),
        handler=handled - handling,
        reply=reading - handled,
        post=read - reading,
    )


def _follow_parent() -> None:
    """Ends this process and its group, whatever they are doing, when the parent goes."""
    poller = select.poll()
    poller.register(sys.stdin, select.POLLHUP)
    poller.poll()
    os.killpg(os.getpid(), signal.SIGKILL)


def main(role: str, described: str) -> None:
    # What a library prints must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def answer(message: object) -> None:
        print(json.dumps(message), file=answers, flush=True)

    def fail(error: BaseException | None) -> None:
        answer({"error": "".join(traceback.format_exception_only(error)).strip()})
        os._exit(1)

    def ready(address: str) -> None:
        answer(address)
        threading.Event().wait()

    sys.excepthook = lambda _kind, error, _traceback: fail(error)
    threading.excepthook = lambda failure: fail(failure.exc_value)
    job = Job(**json.loads(described))
    if job.cpus:
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), job.cpus)
    threading.Thread(target=_follow_parent, daemon=True).start()
    if role == "server":
        TRANSPORTS[job.transport].serve(job, ready)
    elif role == "client":
        client = Client(job, answer)
        answer("ready")
        for method, *arguments in map(json.loads, sys.stdin):
            answer(getattr(client, method)(*arguments))
    else:
        answer(asdict(job.open_workload().build(Path(job.files), download=role == "download")))


if __name__ == "__main__":
    main(*sys.argv[1:])
