"""Unmodified programs with and without the preload library, taking turns."""

import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

import memlane

from ..rows import Row, Target

MIB = 1 << 20
LIBRARY = Path(__file__).parents[3] / "bin/libmemlane_preload.so"

# A frame pipeline: small and large copies, fills and arithmetic, in fresh and in reused memory.
NUMPY_SCRIPT = """
import hashlib, sys
import numpy as np
frames = np.random.default_rng(0).integers(0, 256, (int(sys.argv[1]), 224, 224, 3), np.uint8)
window, digest = np.zeros((len(frames), 224, 224, 3), np.float32), hashlib.sha256()
for turn in range(4):
    batch = np.stack(list(frames)).astype(np.float32) / 255
    window[...] = batch
    window[:-1] = window[1:]
    both = np.concatenate([window, batch])
    digest.update(both.sum(axis=(1, 2, 3)).tobytes() + both[::7, ::5].tobytes())
    frames = np.roll(frames, 1, axis=0)
print(digest.hexdigest())
"""

# The C library's own function and the preloaded one take turns, a loop each, on the same buffers.
# The first round earns the engine, and a loop's first call finds the cache as its rival left it.
LOOP_SCRIPT = """
import ctypes, statistics, sys, time
name, size, rounds = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
first, second = ((ctypes.c_char * size).from_buffer(bytearray(b"x") * size) for _ in range(2))
arguments = first, 7 if name == "memset" else second, ctypes.c_size_t(size)
rivals = [(getattr(ctypes.CDLL(library), name), []) for library in ("libc.so.6", None)]
for turn in range(1 + rounds):
    for function, times in rivals:
        for call in range(6):
            started = time.perf_counter()
            function(*arguments)
            if turn and call:
                times.append(time.perf_counter() - started)
plain, preloaded = (statistics.median(times) for _, times in rivals)
print(plain / preloaded)
"""

Environment = Mapping[str, str]


def programs(directory: Path, scale: float) -> dict[str, list[str]]:
    """The command of each unmodified program, with its input in `directory`."""
    numbers = np.random.default_rng(0).integers(0, 1 << 40, max(int(400_000 * scale), 1000))
    lines = directory / "lines.txt"
    lines.write_text("".join(f"{number:x} {number % 977} frame\n" for number in numbers.tolist()))
    return {
        "gzip": ["gzip", "--stdout", str(lines)],
        "sort": ["sort", "--parallel=1", "--key=2", str(lines)],
        "NumPy script": [sys.executable, "-c", NUMPY_SCRIPT, str(max(int(100 * scale), 2))],
    }


def _run(command: Sequence[str], environment: Environment) -> tuple[float, bytes]:
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        subprocess.run(command, env=environment, stdout=output, check=True)
        elapsed = time.perf_counter() - started
        output.seek(0)
        return elapsed, output.read()


def _ratio(rounds: int, first: Callable[[], float], second: Callable[[], float]) -> float:
    """The median of `first` over `second`, which swap places each round so that drift cancels."""
    ratios = []
    for turn in range(rounds):
        times = {rival: rival() for rival in ((first, second) if turn % 2 else (second, first))}
        ratios.append(times[first] / times[second])
    return statistics.median(ratios)


def _slowdown(command: Sequence[str], rounds: int, plain: Environment, env: Environment) -> float:
    """In percent. It fails unless every run gives the same output."""
    outputs = set()

    def timed(environment: Environment) -> float:
        elapsed, output = _run(command, environment)
        outputs.add(hashlib.sha256(output).digest())
        return elapsed

    ratio = _ratio(rounds, lambda: timed(env), lambda: timed(plain))
    if len(outputs) != 1:
        raise RuntimeError(f"{command[0]} gave different output with the preload library")
    return 100 * (ratio - 1)


def _speedup(function: str, size: int, rounds: int, env: Environment) -> float:
    return float(
        _run([sys.executable, "-c", LOOP_SCRIPT, function, str(size), str(rounds)], env)[1]
    )


def measure(scale: float) -> list[Row]:
    if not LIBRARY.exists():
        raise SystemExit(f"{LIBRARY} is missing; `make build` makes it")
    rounds, size = max(int(15 * scale), 1), max(int(64 * scale), 1) * MIB
    with tempfile.TemporaryDirectory() as directory, memlane.local() as node:
        plain = {**os.environ, "MEMLANE_SOCKET": node.socket, "OPENBLAS_NUM_THREADS": "1"}
        plain.pop("LD_PRELOAD", None)
        policy = {**plain, "LD_PRELOAD": str(LIBRARY), "MEMLANE_PRELOAD": "policy"}
        static = {**policy, "MEMLANE_PRELOAD": "static"}
        rows = []
        for name, command in programs(Path(directory), scale).items():
            slowdown = _slowdown(command, rounds, plain, policy)
            rows.append(Row(f"preload: {name}, slower by", slowdown, "%", Target("at most", 2)))
            slowdown = _slowdown(command, 1, plain, static)
            rows.append(Row(f"preload, static: {name}, slower by", slowdown, "%"))
        for function, label, environment, target in [
            ("memcpy", "preload", policy, Target("at least", 1.3)),
            ("memcpy", "preload, static", static, None),
            ("memset", "preload", policy, None),
            ("memset", "preload, static", static, None),
            ("memcmp", "preload, static", static, None),
        ]:
            name = f"{label}: loop of {size // MIB} MiB {function}, faster by"
            rows.append(Row(name, _speedup(function, size, rounds, environment), "x", target))
    return rows
