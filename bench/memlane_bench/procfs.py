"""What /proc says of the machine and of the processes under test."""

import os
import platform
from collections.abc import Iterable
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
