"""What a set of processes uses during a turn: CPU time, memory, and the processor's counters."""

import ctypes
import os
import platform
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from memlane.demo.processes import cpu_seconds

from .. import procfs

# perf_event_open(2) names an event by its type and its number.
Event = tuple[int, int]
INSTRUCTIONS, CACHE_MISSES = (0, 1), (0, 3)
_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
_INHERIT, _EXCLUDE_HYPERVISOR = 1 << 1, 1 << 6
_TIMES_ENABLED_AND_RUNNING = 3


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float
    private_bytes: int
    """The sum of each process's peak, without program text or shared memory."""
    shared_bytes: int
    """The most that any one process has mapped, so that no page counts twice."""
    instructions: int | None
    cache_misses: int | None

    def __add__(self, other: "Usage") -> "Usage":
        def both(one: int | None, another: int | None) -> int | None:
            return None if one is None or another is None else one + another

        return Usage(
            self.cpu_seconds + other.cpu_seconds,
            self.private_bytes + other.private_bytes,
            max(self.shared_bytes, other.shared_bytes),
            both(self.instructions, other.instructions),
            both(self.cache_misses, other.cache_misses),
        )


class Meter:
    """Starts to measure `roots` and their descendants. One that ends meanwhile is left out."""

    def __init__(self, roots: Iterable[int]) -> None:
        pids = procfs.with_descendants(roots)
        self._counters = [Counter(event, pids) for event in (INSTRUCTIONS, CACHE_MISSES)]
        self._cpu_before = {}
        for pid in pids:
            with suppress(OSError):
                self._cpu_before[pid] = cpu_seconds([pid])
                Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.

    def stop(self) -> Usage:
        usage = Usage(0, 0, 0, *(counter.stop() for counter in self._counters))
        for pid, before in self._cpu_before.items():
            with suppress(OSError, KeyError):
                usage += Usage(cpu_seconds([pid]) - before, *procfs.peak_bytes(pid), 0, 0)
        return usage


class Counter:
    """Counts an event in the kernel too, since that is where a socket's copies are made."""

    def __init__(self, event: Event, pids: Sequence[int]) -> None:
        self._descriptors: list[int] = []
        try:
            for thread in procfs.threads(pids):
                with suppress(ProcessLookupError):
                    self._descriptors.append(_open_counter(event, thread))
        except OSError:
            self.stop()

    def stop(self) -> int | None:
        """None if the machine has no such counter, or this user may not read it."""
        counts = []
        while self._descriptors:
            with open(self._descriptors.pop(), "rb", buffering=0) as counter:
                count, enabled, running = struct.unpack("3Q", counter.read(24))
            # Events take turns when there are more than the processor has counters.
            counts.append(count * enabled // running if running else 0)
        return sum(counts) or None


def _open_counter(event: Event, thread: int) -> int:
    if (number := _PERF_EVENT_OPEN.get(platform.machine())) is None:
        raise OSError("perf_event_open has another number on this architecture")
    flags = _INHERIT | _EXCLUDE_HYPERVISOR
    attributes = struct.pack(
        "2IQ16x2Q16x", event[0], 64, event[1], _TIMES_ENABLED_AND_RUNNING, flags
    )
    any_cpu = no_group = ctypes.c_long(-1)
    descriptor: int = ctypes.CDLL(None, use_errno=True).syscall(
        number, attributes, ctypes.c_long(thread), any_cpu, no_group, ctypes.c_long(0)
    )
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
