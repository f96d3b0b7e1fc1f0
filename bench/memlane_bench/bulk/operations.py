"""Each bulk operation beside what a program would otherwise do, in turns on the same memory."""

import ctypes
import statistics
import time
from collections.abc import Callable

import numpy as np

import memlane

from ..rows import Row

_SIZE = 120 << 20
_TURNS = 9
_LIBC = ctypes.CDLL(None)
_LIBC.memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


def measure(scale: float) -> list[Row]:
    size = max(int(_SIZE * scale) // 4096, 2) * 4096
    with memlane.local(
        memory=f"{8 * size + (64 << 20)}", policy={"memory": {"quota": "64Gi"}}
    ) as node:
        bulk = memlane.Bulk(socket=node.socket)
        a, b, c = (np.asarray(memoryview(bulk.buffer(size))) for _ in range(3))
        a[:] = np.frombuffer(np.random.default_rng(0).bytes(size), np.uint8)
        return [*_throughput(bulk, a, b, c), *_hazards(bulk, a, b), *_sidecar(bulk, a)]


def _median_seconds(*rivals: Callable[[], object]) -> list[float]:
    times: list[list[float]] = [[] for _ in rivals]
    for _ in range(_TURNS):
        for rival, taken in zip(rivals, times, strict=True):
            started = time.perf_counter()
            rival()
            taken.append(time.perf_counter() - started)
    return [statistics.median(taken) for taken in times]


def _require(right: object, what: str) -> None:
    if not right:
        raise RuntimeError(f"{what} gave a wrong result")


def _throughput(bulk: memlane.Bulk, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> list[Row]:
    size, at = a.size, [array.ctypes.data for array in (a, b, c)]
    cases: list[tuple[str, Callable[[], memlane.Operation], str, Callable[[], object]]] = [
        ("fill", lambda: bulk.fill(b, 7), "memset", lambda: ctypes.memset(at[1], 7, size)),
        ("copy", lambda: bulk.copy(b, a), "memcpy", lambda: ctypes.memmove(at[1], at[0], size)),
        ("compare", lambda: bulk.compare(a, b), "memcmp", lambda: _LIBC.memcmp(*at[:2], size)),
        (
            "dualcast",
            lambda: bulk.dualcast(b, c, a),
            "two memcpy",
            lambda: [ctypes.memmove(to, at[0], size) for to in at[1:]],
        ),
        (
            "byte swap",
            lambda: bulk.swap_bytes(b, a, 4),
            "NumPy",
            lambda: np.copyto(b.view("<u4"), a.view(">u4")),
        ),
        (
            "move by 64 B",
            lambda: bulk.move(c[:-64], c[64:]),
            "memmove",
            lambda: ctypes.memmove(at[2], at[2] + 64, size - 64),
        ),
    ]
    rows = []
    for name, start, peer, plain in cases:
        before = b.copy(), c.copy()
        plain()
        expected = b.copy(), c.copy()
        b[:], c[:] = before
        _require(start().result() is None and all(map(np.array_equal, (b, c), expected)), name)
        ours, theirs = _median_seconds(lambda: start().result(), plain)  # noqa: B023
        rows += [
            Row(f"{name} ({_engine(start())})", size / ours / 1e9, "GB/s"),
            Row(f"{name}, against {peer}", theirs / ours, "x"),
        ]
    _require(bulk.crc32c(b"123456789").result() == 0xE3069283, "CRC-32C")
    (crc,) = _median_seconds(lambda: bulk.crc32c(a).result())
    return [*rows, Row(f"CRC-32C ({_engine(bulk.crc32c(a))})", size / crc / 1e9, "GB/s")]


def _engine(operation: memlane.Operation) -> str:
    operation.result()
    return ", ".join(filter(None, (operation.engine, operation.fallback)))


def _hazards(bulk: memlane.Bulk, a: np.ndarray, b: np.ndarray) -> list[Row]:
    source, destination = bulk.track(a), bulk.track(b)
    end, taken = a.size - 64, []
    for turn in range(_TURNS):
        old, new, clock = source.read(end), bytes([turn]) * 64, [time.perf_counter()]
        bulk.copy(destination, source)
        clock.append(time.perf_counter())
        source.write(end, new)
        clock.append(time.perf_counter())
        seen = destination.read(end)
        clock.append(time.perf_counter())
        source.wait()
        _require(seen == old == destination.read(end) and source.read(end) == new, "a hazard")
        taken.append(np.diff(clock))
    names = "starting a copy", "then writing its source's end", "then reading its destination's end"
    medians = np.median(taken, axis=0)
    return [Row(name, float(at) * 1e6, "µs") for name, at in zip(names, medians, strict=True)]


def _sidecar(bulk: memlane.Bulk, a: np.ndarray) -> list[Row]:
    _require(bulk.compare(bulk.sidecar.copy(a).result(), a).result() is None, "the sidecar's copy")
    cpu = time.process_time()
    (seconds,) = _median_seconds(lambda: bulk.sidecar.copy(a).result())
    return [
        Row("copy by the sidecar, into a new buffer", a.size / seconds / 1e9, "GB/s"),
        Row("the caller's CPU for that", (time.process_time() - cpu) / _TURNS * 1e3, "ms"),
    ]
