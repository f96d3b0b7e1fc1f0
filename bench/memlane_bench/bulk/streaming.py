"""Streaming delivery: one large call, to the same handler with and without `stream=True`."""

import itertools
import signal
import statistics
import sys
import time
import zlib
from collections.abc import Iterator

import numpy as np

import memlane
from memlane.demo.processes import Child, announce_ready

from ..rows import Row, Target

_SERVICE = "streaming"
_MIB = 1 << 20
_SIZE = 120 * _MIB
_ROUNDS = 25
_LINE = 64
_STAMP = 8


def _scan(request: memlane.Message) -> list[int]:
    """Reads every cache line, and checksums as much of each chunk as the caller asks for."""
    share, digest, stamps = int(request.metadata["share"]), 0, set()
    for chunk in request.chunks(size=_MIB):
        digest += int(np.frombuffer(chunk, np.uint8)[::_LINE].max()) + zlib.crc32(chunk[:share])
        stamps.add(int.from_bytes(chunk[-_STAMP:], sys.byteorder))
    return [digest, *stamps]


def _serve() -> None:
    server = memlane.Server(_SERVICE)
    server.handler("ignore")(lambda _: None)
    server.handler("whole")(_scan)
    server.handler("streamed", stream=True)(_scan)
    server.start()
    announce_ready()
    signal.pause()


def measure(scale: float) -> list[Row]:
    size = max(4, int(_SIZE * scale) // _MIB) * _MIB
    payload = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    rounds = max(2, round(_ROUNDS * min(scale, 1)))
    return list(_rows(payload.data, rounds))


def _rows(payload: memoryview, rounds: int) -> Iterator[Row]:
    # Each chunk ends in the call's number, or a reused block would be right before it was written.
    stamps = np.frombuffer(payload, np.uint64).reshape(-1, _MIB // _STAMP)[:, -1]
    numbers = itertools.count()
    with (
        memlane.local(policy={"copyThreads": 1, "delivery": "shared"}) as node,
        Child("the server", [sys.executable, "-m", __name__], {"MEMLANE_SOCKET": node.socket}),
        memlane.connect(_SERVICE, socket=node.socket, timeout=60) as client,
    ):

        def race(*calls: tuple[str, int]) -> list[float]:
            """The median time of each operation with its share, as they take turns."""
            times: dict[tuple[str, int], list[float]] = {call: [] for call in calls}
            digests: dict[int, int] = {}
            for operation, share in calls * rounds:
                stamps[:] = stamp = next(numbers)
                start = time.perf_counter()
                seen = client.call(operation, payload, metadata={"share": str(share)}).value
                times[operation, share].append(time.perf_counter() - start)
                if seen and seen != [digests.setdefault(share, seen[0]), stamp]:
                    raise RuntimeError(f"the {operation} handler saw other bytes than were sent")
            return [statistics.median(each) for each in times.values()]

        # The share that makes the handler as slow as the copy, from the times of two others.
        probe = _MIB // 8
        copy, lightest, heavier = race(("ignore", 0), ("whole", 0), ("whole", probe))
        wanted = (2 * copy - lightest) / max(heavier - lightest, 1e-9) * probe
        share = min(max(round(wanted), 0), _MIB - _STAMP)
        copy, whole, streamed = race(("ignore", 0), ("whole", share), ("streamed", share))

    name = f"Streaming {len(payload) / _MIB:.0f} MiB"
    yield Row(f"{name}: the copy alone", copy * 1e3, "ms")
    yield Row(f"{name}: handler's time over the copy's", whole / copy - 1, "x")
    yield Row(f"{name}: call to a handler that waits", whole * 1e3, "ms")
    yield Row(f"{name}: call to a handler that streams", streamed * 1e3, "ms")
    yield Row(f"{name}: speed-up", whole / streamed, "x", Target("at least", 1.4))


if __name__ == "__main__":
    _serve()
