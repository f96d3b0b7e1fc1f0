"""What /proc says of the machine and of the processes under test."""

import os
import platform
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any


def page_faults(pids: Iterable[int]) -> int:
    total = 0
    for pid in pids:
        after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        total += int(after_name[7]) + int(after_name[9])  # minflt and majflt
    return total


def unshared_bytes(pids: Iterable[int]) -> int:
    """Resident memory, with program text and libraries, and without shared memory or hugepages."""
    statuses = (_fields(f"/proc/{pid}/status") for pid in pids)
    return sum(_bytes(status["RssAnon"]) + _bytes(status["RssFile"]) for status in statuses)


def peak_bytes(pid: int) -> tuple[int, int]:
    """The peak of its private memory, and the shared memory and hugepages that it now maps."""
    status = _fields(f"/proc/{pid}/status")
    peak, text, shared = (_bytes(status[key]) for key in ("VmHWM", "RssFile", "RssShmem"))
    return peak - text - shared, shared + _bytes(status.get("HugetlbPages", "0"))


def with_descendants(roots: Iterable[int]) -> list[int]:
    children = defaultdict(list)
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            after_name = Path(f"/proc/{entry}/stat").read_bytes().rpartition(b")")[2].split()
            children[int(after_name[1])].append(int(entry))
    family = list(roots)
    for pid in family:
        family += children.pop(pid, [])
    return family


def threads(pids: Iterable[int]) -> list[int]:
    found: list[int] = []
    for pid in pids:
        with suppress(OSError):
            found += map(int, os.listdir(f"/proc/{pid}/task"))
    return found


def data_bytes(pids: Iterable[int]) -> int:
    """Resident memory, with the shared memory and hugepages that each maps, and without files."""
    statuses = [_fields(f"/proc/{pid}/status") for pid in pids]
    kinds = ("RssAnon", "RssShmem", "HugetlbPages")
    return sum(_bytes(status.get(kind, "0")) for status in statuses for kind in kinds)


def descriptors(pids: Iterable[int]) -> int:
    return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)


def describe_machine(packages: Iterable[str]) -> dict[str, Any]:
    memory = _fields("/proc/meminfo")
    return {
        "processor": _fields("/proc/cpuinfo").get("model name", platform.machine()),
        "cores": len(os.sched_getaffinity(0)),
        "memory_bytes": _bytes(memory["MemTotal"]),
        "free_hugepages": int(memory.get("HugePages_Free", 0)),
        "kernel": platform.release(),
        "load_average": os.getloadavg()[0],
        "versions": {"python": platform.python_version()}
        | {package: metadata.version(package) for package in packages},
    }


def _fields(path: str) -> dict[str, str]:
    lines = (line.partition(":") for line in Path(path).read_text().splitlines())
    return {key.strip(): value.strip() for key, _, value in lines}


def _bytes(field: str) -> int:
    return int(field.removesuffix("kB")) * 1024
