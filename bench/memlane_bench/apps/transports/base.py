"""What a transport must do to carry a workload."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from ..job import Job
from ..results import Setting
from ..workloads.base import Array

# As in memlane's async mode, one request is prepared while the one before is served.
ASYNC_DEPTH = 2
# Calls under way in each mode. memlane's default pipeline has four.
DEPTHS = {"sync": 1, "async": ASYNC_DEPTH, "pipelined": 4, "auto": 4}

Fill = Callable[[Array], None]
"""Writes a request into the frame that it is given."""
Read = Callable[[Array], None]
"""Takes a reply's frame, which need last only until it returns."""
Collect = Callable[[Read], None]
"""Waits for a reply, has it read, and releases it."""


class PrivateFrame(threading.local):
    """Ordinary memory for each thread, reused so that no request pays for page faults."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._frame: Array | None = None

    def get(self) -> Array:
        if self._frame is None:
            self._frame = np.empty(self._size, np.uint8)
        return self._frame

    def release(self) -> None:
        self._frame = None


class Connection(ABC):
    def __init__(self, job: Job) -> None:
        self.request_bytes, self.reply_bytes = job.frame_sizes()
        self.private = PrivateFrame(self.request_bytes)

    @abstractmethod
    def exchange(self, setting: Setting, fills: Iterable[Fill], read: Read) -> None:
        """Sends each request, and has the replies read in order."""

    def filled(self, fill: Fill) -> Array:
        fill(frame := self.private.get())
        return frame

    def take_paths(self) -> dict[str, list[dict[str, Any]]]:
        """How each "request" and "reply" has travelled since last asked, if that can vary."""
        return {}


class WindowedConnection(Connection):
    """For a transport that has nothing like `map` of its own."""

    @abstractmethod
    def send(self, setting: Setting, fill: Fill) -> Collect: ...

    def exchange(self, setting: Setting, fills: Iterable[Fill], read: Read) -> None:
        depth = DEPTHS[setting.mode]
        window: deque[Collect] = deque()
        for fill in fills:
            window.append(self.send(setting, fill))
            if len(window) == depth:
                window.popleft()(read)
        while window:
            window.popleft()(read)


class Transport(ABC):
    """Its methods run in different processes, and import what they need."""

    name: str
    module: str | None = None
    """What it imports."""
    serves = True
    crosses_pods = True

    def environment(self, job: Job) -> Mapping[str, str]:
        """For the clients and the server."""
        return {}

    def tidying(self, directory: Path) -> AbstractContextManager[object]:
        """Is held around the server, which is killed and so cannot clean up."""
        return nullcontext()

    def serve(self, job: Job, ready: Callable[[str], None]) -> None:
        """Gives `ready` the address to connect to. That returns only when the process must end."""
        raise NotImplementedError

    @abstractmethod
    def connect(self, job: Job) -> Connection: ...
