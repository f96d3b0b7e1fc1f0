"""The processes of a campaign: what can be done to one, and what it holds."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

_PATIENCE = 120
_POLL = 0.02


class Finding(Exception):
    """A promise was broken."""


def wait_for(condition: Callable[[], object], complaint: Callable[[], str]) -> None:
    # Counting looks, and not time, forgives a machine that is suspended or overloaded.
    for _ in range(int(_PATIENCE / _POLL)):
        if condition():
            return
        time.sleep(_POLL)
    raise Finding(f"after {_PATIENCE} s, {complaint()}")


def _target(link: Path) -> Path | None:
    try:
        return link.readlink()
    except FileNotFoundError:
        return None


class Level(NamedTuple):
    descriptors: int
    mappings: int
    """Of segments and rings."""
    heap_mib: int


class Process:
    """One place in the campaign, and the succession of processes that fill it."""

    def __init__(
        self,
        name: str,
        command: Sequence[object],
        logs: Path,
        env: Mapping[str, str] | None = None,
        started: Callable[[], None] = lambda: None,
    ) -> None:
        self.name, self.role = name, name.partition("-")[0]
        self.log = logs / f"{name}.log"
        self._command = ["setpriv", "--pdeathsig=KILL", *map(str, command)]
        self._env, self._started = {**os.environ, **(env or {})}, started
        self._child: subprocess.Popen[bytes] | None = None
        # Its faults come one after another. A child dies with the thread that started it.
        self._thread = ThreadPoolExecutor(1)

    def do(self, action: str, seconds: float = 0) -> Future[None]:
        return self._thread.submit(getattr(self, f"_{action}"), seconds)

    @property
    def is_up(self) -> bool:
        return self._child is not None

    def check_alive(self) -> None:
        if self._child and (status := self._child.poll()) is not None:
            raise Finding(f"{self.name} ended by itself, with status {status}")

    def level(self) -> Level:
        assert self._child
        own = Path(f"/proc/{self._child.pid}")
        heap = re.findall(r"RssAnon:\s*(\d+)", (own / "status").read_text())[0]
        mappings = (own / "maps").read_text().count("/memfd:")
        # The device model reads pagemap, where a device would walk the page tables.
        descriptors = sum(_target(fd) != own / "pagemap" for fd in (own / "fd").iterdir())
        return Level(descriptors, mappings, int(heap) >> 10)

    def log_state(self) -> None:
        """Adds its descriptors to its log, and for an application, its threads' stacks."""
        if not self._child:
            return
        with self.log.open("ab") as log:
            subprocess.run(["ls", "-l", f"/proc/{self._child.pid}/fd"], stdout=log, check=False)
        if self.role in ("client", "server"):
            self._child.send_signal(signal.SIGUSR1)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        if self._child:
            with self._child:
                self._child.kill()

    def _start(self, after: float) -> None:
        time.sleep(after)
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self._command, env=self._env, stdout=subprocess.PIPE, stderr=log
            )
        assert self._child.stdout
        if self.role != "envoy" and not self._child.stdout.readline().startswith(b"ready"):
            raise Finding(f"{self.name} did not start")
        self._started()

    def _end(self, _: float, how: signal.Signals = signal.SIGTERM) -> None:
        self.check_alive()
        child = self._child
        assert child
        assert child.stdout
        child.send_signal(how)
        wait_for(lambda: child.poll() is not None, lambda: f"{self.name} has not ended")
        child.stdout.close()
        self._child = None
        if child.returncode not in (0, -how):
            raise Finding(f"{self.name} answered {how.name} with status {child.returncode}")

    def _kill(self, seconds: float) -> None:
        self._end(0, signal.SIGKILL)
        self._start(seconds)

    def _restart(self, seconds: float) -> None:
        self._end(0)
        self._start(seconds)

    def _stop(self, seconds: float) -> None:
        self.check_alive()
        assert self._child
        self._child.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        self._child.send_signal(signal.SIGCONT)
