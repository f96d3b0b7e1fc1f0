"""Child processes that speak JSON lines, and what they cost. The benchmarks use these too."""

import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, Self

PATIENCE_SECONDS = 300


class ChildError(Exception):
    """A child process ended or fell silent."""


class Child:
    """A process that takes commands on standard input and answers on standard output."""

    def __init__(self, name: str, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.name = name
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            # Idle BLAS threads spin, which would be counted against the transport.
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **environment},
            # Ctrl-C then reaches only the parent, which ends its children in order.
            process_group=0,
        )
        assert self._process.stdin
        assert self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self._unread = bytearray()
        self.pid = self._process.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.kill()

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def send(self, message: object) -> None:
        try:
            self._input.write(json.dumps(message).encode() + b"\n")
        except BrokenPipeError:
            self._ended()

    def receive(self, peer: "Child | None" = None) -> Any:
        """Returns the next answer. Gives up if `peer`, which the child needs for it, ends first."""
        children = {child._output: child for child in (self, peer) if child}
        while b"\n" not in self._unread:
            readable, _, _ = select.select(children, [], [], PATIENCE_SECONDS)
            if not readable:
                raise ChildError(f"{self.name} gave no answer in {PATIENCE_SECONDS} s")
            child = children[readable[0]]
            chunk = os.read(child._output.fileno(), 1 << 16)
            if not chunk:
                child._ended()
            child._unread += chunk
        line, _, self._unread = self._unread.partition(b"\n")
        return json.loads(line)

    def _ended(self) -> NoReturn:
        status = self._process.wait()
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        raise ChildError(f"{self.name} {how}")


@contextmanager
def unwind_on_signals() -> Iterator[None]:
    """In a parent: makes a signal to stop exit quietly, through every `with` that cleans up."""
    numbers = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)

    def leave(number: int, _frame: object) -> None:
        # Ctrl-C comes twice under the CLI, which passes it on, and must not cut the clean-up short.
        for each in numbers:
            signal.signal(each, lambda *_: None)
        sys.exit(128 + number)

    previous = {number: signal.signal(number, leave) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def answer(message: object) -> None:
    """In a child: sends one answer to the parent."""
    print(json.dumps(message), flush=True)


def announce_ready() -> None:
    """In a child that only serves: tells the parent so, and exits when the parent goes."""

    def follow_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()
    answer("ready")


def cpu_seconds(pids: Iterable[int]) -> float:
    """User and system time of all their threads, exact where /proc would give 10 ms ticks."""
    # The clock's number is the one that clock_getcpuclockid(3) returns.
    return sum(time.clock_gettime((~pid << 3) | 2) for pid in pids)
