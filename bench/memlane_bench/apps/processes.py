"""A worker's process, as whoever started it sees it."""

import json
import os
import select
import signal
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from memlane.demo.processes import Child, ChildError

from .. import procfs
from .job import Job
from .transports import TRANSPORTS
from .worker import STILL_WORKING


class Worker(Child):
    def __init__(self, role: str, job: Job) -> None:
        environment = {
            # Threads that spin on after the model has run would take cores from the transport.
            "OMP_WAIT_POLICY": "passive",
            "OMP_NUM_THREADS": str(job.threads),
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_VERBOSITY": "error",
            "ORT_DISABLE_TELEMETRY": "1",
            **TRANSPORTS[job.transport].environment(job),
        }
        command = [sys.executable, "-m", f"{__package__}.worker", role, json.dumps(asdict(job))]
        name = f"the {job.transport} {role}" if role in ("client", "server") else "the build"
        super().__init__(name, command, environment)

    def __exit__(self, *_: object) -> None:
        if self._process.returncode is None:
            # Ray's server has processes of its own, which write to its directory until they end.
            _kill_and_wait(procfs.with_descendants([self.pid]))
        with suppress(BrokenPipeError):
            super().__exit__()

    def result(self, peer: "Worker | None" = None) -> Any:
        """The next answer. If `peer` fails first, the error is that one's."""
        try:
            while (answer := self.receive(peer)) == STILL_WORKING:
                pass
        except ChildError:
            if peer and b"\n" in peer._unread:
                peer.result()
            raise
        if isinstance(answer, dict) and "error" in answer:
            raise ChildError(f"{self.name} failed: {answer['error']}")
        return answer


def _kill_and_wait(pids: list[int]) -> None:
    handles = []
    for pid in pids:
        with suppress(ProcessLookupError):
            handles.append(os.pidfd_open(pid))
            signal.pidfd_send_signal(handles[-1], signal.SIGKILL)
    for handle in handles:
        ended = select.poll()
        ended.register(handle, select.POLLIN)
        ended.poll()
        os.close(handle)
