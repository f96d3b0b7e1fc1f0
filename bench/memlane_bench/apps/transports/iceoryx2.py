"""iceoryx2's request-response, with a service and a server's thread for each client.

Both sides sleep on iceoryx2's events. One that spun, as in `bench ipc`, would take a core from the
model for the whole of each call.
"""

import ctypes
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ...transports import iceoryx2 as shared
from .. import frames
from ..job import Job
from ..results import Setting
from ..workloads.base import Array
from .base import (
    ASYNC_DEPTH,
    Collect,
    Connection,
    Fill,
    PrivateFrame,
    Read,
    Transport,
    WindowedConnection,
)


class Iceoryx2(Transport):
    name = module = "iceoryx2"
    crosses_pods = False

    def tidying(self, directory: Path) -> AbstractContextManager[object]:
        return shared.removing_segments(directory)

    def serve(self, job: Job, ready: Callable[[str], None]) -> None:
        handle, node = job.load_handler(), shared.create_node(Path(job.directory))
        request_bytes, reply_bytes = job.frame_sizes()
        private = PrivateFrame(reply_bytes)

        def answer(server: Any, bell: Doorbell) -> None:
            while True:
                request = bell.wait_for(server.receive)
                frame, loan = _frame(request.payload_ptr, request_bytes), request.loan_uninit()
                reply = _frame(loan.payload_ptr, reply_bytes)
                if frame[frames.IN_PLACE]:
                    private.release()
                    handle(frame, reply)
                else:
                    handle(frame, private.get())
                    reply[:] = private.get()
                loan.assume_init().send()
                request.delete()
                bell.ring()

        for index in range(job.clients):
            builder = _service(node, job, index).server_builder()
            server = builder.max_loaned_responses_per_request(1).override_response_preallocation(
                ASYNC_DEPTH + 1
            )
            bell = Doorbell(node, f"requests-{index}", f"replies-{index}")
            threading.Thread(target=answer, args=(server.create(), bell), daemon=True).start()
        ready(job.directory)

    def connect(self, job: Job) -> Connection:
        return Iceoryx2Connection(job)


class Iceoryx2Connection(WindowedConnection):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._node = shared.create_node(Path(job.address))
        builder = _service(self._node, job, job.index).client_builder()
        # Left to itself, it sets aside several times the memory that these calls can use.
        self._client = builder.override_request_preallocation(ASYNC_DEPTH + 1).create()
        self._bell = Doorbell(self._node, f"replies-{job.index}", f"requests-{job.index}")

    def send(self, setting: Setting, fill: Fill) -> Collect:
        loan = self._client.loan_uninit()
        frame = _frame(loan.payload_ptr, self.request_bytes)
        if setting.payload == "in-place":
            fill(frame)
        else:
            frame[:] = self.filled(fill)
        pending = loan.assume_init().send()
        self._bell.ring()

        def collect(read: Read) -> None:
            reply = self._bell.wait_for(pending.receive)
            read(_frame(reply.payload_ptr, self.reply_bytes))
            reply.delete()
            pending.delete()

        return collect


class Doorbell:
    def __init__(self, node: Any, own: str, other: str) -> None:
        import iceoryx2 as iox

        def event(name: str) -> Any:
            return node.service_builder(iox.ServiceName.new(name)).event().open_or_create()

        self._listener = event(own).listener_builder().create()
        self.ring = event(other).notifier_builder().create().notify

    def wait_for(self, receive: Callable[[], Any]) -> Any:
        while (message := receive()) is None:
            self._listener.blocking_wait()
        return message


@cache
def _frame(address: int, size: int) -> Array:
    return np.asarray((ctypes.c_uint8 * size).from_address(address))


def _service(node: Any, job: Job, index: int) -> Any:
    return shared.open_service(node, f"calls-{index}", *job.frame_sizes(), depth=ASYNC_DEPTH)
