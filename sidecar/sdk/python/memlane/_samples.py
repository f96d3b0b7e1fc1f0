"""The sample workloads of `memlane up --demo`. Each is a process, and ends with standard input."""

import contextlib
import logging
import math
import os
import random
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator

import numpy as np

import memlane

KIB, MIB = 1 << 10, 1 << 20
_CONNECT_SECONDS = 60


def _beats(per_second: float) -> Iterator[None]:
    """Paces a loop. The pace swells and ebbs, so that charts have a shape."""
    period = random.uniform(90, 180)
    while True:
        yield
        swell = 1 + 0.4 * math.sin(2 * math.pi * time.time() / period)
        time.sleep(1 / (per_second * swell))


def _call(client: memlane.Client, operation: str, payload: object) -> None:
    # A failure shows on the dashboard, and the next call may do better.
    with contextlib.suppress(memlane.Error):
        client.call(operation, payload, timeout=10)


def camera() -> None:
    """Full-HD frames, which the server reads at once."""
    detector = memlane.connect("detector", timeout=_CONNECT_SECONDS)
    frame = np.random.default_rng().integers(256, size=(1080, 1920, 3), dtype=np.uint8)
    for _ in _beats(12):
        _call(detector, "detect", frame)


def storefront() -> None:
    """Many small calls, and now and then a photograph of any size."""
    ranker = memlane.connect("ranker", timeout=_CONNECT_SECONDS)
    detector = memlane.connect("detector", timeout=_CONNECT_SECONDS)
    features, pixels = np.ones(16 * KIB, np.float32), np.ones(3 * MIB, np.uint8)
    for _ in _beats(150):
        _call(ranker, "score", features[: random.choice((64, 64, 64, 768, 3072))])
        if random.random() < 0.1:
            _call(detector, "classify", pixels[: int(random.lognormvariate(12.5, 1.0))])


def loader() -> None:
    """Bursts of large shards, through `map`."""
    archive = memlane.connect("archive", timeout=_CONNECT_SECONDS)
    shard = np.ones(24 * MIB, np.uint8)
    for _ in _beats(0.7):
        with contextlib.suppress(memlane.Error):
            for _reply in archive.map("store", [shard] * 3):
                pass


def detector() -> None:
    """Serves two operations, and calls the ranker for one of them."""
    server = memlane.Server("detector")
    ranker = memlane.connect("ranker", timeout=_CONNECT_SECONDS)

    @server.handler("detect")
    def detect(request: memlane.Message) -> object:
        brightness = request.value[::2].max(axis=0).ravel().astype(np.float32)
        return ranker.call("score", brightness, timeout=10).value

    @server.handler("classify")
    def classify(request: memlane.Message) -> int:
        return int(request.value.max(initial=0))

    server.serve()


def _serve(service: str, operation: str, work: Callable[[memlane.Message], float]) -> None:
    server = memlane.Server(service)
    server.handler(operation)(work)
    server.serve()


def ranker() -> None:
    _serve("ranker", "score", lambda request: float(request.value.sum()))


def archive() -> None:
    _serve("archive", "store", lambda request: float(request.value[:: 4 * KIB].sum()))


WORKLOADS = {run.__name__: run for run in (ranker, archive, detector, camera, storefront, loader)}


def _exit_with_stdin() -> None:
    while os.read(0, 4096):
        pass
    os._exit(0)


def main(arguments: list[str]) -> int:
    """Runs the workload that is named, or else a process for each."""
    threading.Thread(target=_exit_with_stdin, daemon=True).start()
    if arguments:
        # Each would warn of the lost sidecar at every Ctrl-C.
        logging.getLogger("memlane").setLevel(logging.ERROR)
        WORKLOADS[arguments[0]]()
        return 0
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "memlane._samples", name],
            env={**os.environ, "MEMLANE_WORKLOAD": name, "OPENBLAS_NUM_THREADS": "1"},
        )
        for name in WORKLOADS
    ]
    return max(abs(process.wait()) for process in processes)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
