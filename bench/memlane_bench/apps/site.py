"""Where a workload's files are built and its servers run: here, or through `remote` in a pod."""

import tempfile
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Protocol

from .job import Job
from .processes import Worker
from .transports import TRANSPORTS
from .usage import Meter


class Site(Protocol):
    """Arguments and results are what JSON holds. A server goes by its transport's name."""

    def build(self, job: dict[str, Any], download: bool) -> dict[str, Any]:
        """Builds a workload's files in place of the last one's, and describes its model."""

    def start(self, job: dict[str, Any]) -> None: ...

    def address(self, transport: str) -> str:
        """Waits until the server is ready."""

    def start_meter(self, transport: str) -> None: ...

    def stop_meter(self) -> dict[str, Any]: ...

    def stop_servers(self) -> None: ...


class LocalSite:
    def __init__(self, host: str = "") -> None:
        """Servers that use the network listen on `host`."""
        self._host = host
        self.files = ""
        self.servers: dict[str, Worker] = {}
        self._built, self._running = ExitStack(), ExitStack()
        self._meter = Meter([])

    def close(self) -> None:
        with self._built:
            self.stop_servers()

    def build(self, job: dict[str, Any], download: bool) -> dict[str, Any]:
        self.close()
        self.files = _temporary_directory(self._built)
        role = "download" if download else "build"
        with Worker(role, replace(Job(**job), files=self.files)) as builder:
            return dict(builder.result())

    def start(self, job: dict[str, Any]) -> None:
        directory = _temporary_directory(self._running)
        placed = replace(Job(**job), files=self.files, directory=directory, host=self._host)
        self._running.enter_context(TRANSPORTS[placed.transport].tidying(Path(directory)))
        self.servers[placed.transport] = self._running.enter_context(Worker("server", placed))

    def address(self, transport: str) -> str:
        return str(self.servers[transport].result())

    def start_meter(self, transport: str) -> None:
        self._meter.stop()
        self._meter = Meter([self.servers[transport].pid])

    def stop_meter(self) -> dict[str, Any]:
        return asdict(self._meter.stop())

    def stop_servers(self) -> None:
        self.servers.clear()
        self._running.close()


def _temporary_directory(stack: ExitStack) -> str:
    # Not one inside another, because Ray's sockets leave little of the 107 bytes of a path.
    directory = tempfile.TemporaryDirectory(prefix="memlane-bench-", ignore_cleanup_errors=True)
    return stack.enter_context(directory)
