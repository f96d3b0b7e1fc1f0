"""Serves or calls the service named second. The caller prints which settings it sees at work."""

import json
import resource
import signal
import sys
import time
from pathlib import Path

import numpy as np

import memlane

# The dashboard must show it as text.
OPERATION = "<img src=x onerror=alert(1)>"
SMALL_CALLS = 10


def serve(service: str) -> None:
    server = memlane.Server(service)

    @server.handler(OPERATION)
    def was_injected(request: memlane.Message) -> bool:
        # Far longer than a hybrid wait spins.
        time.sleep(0.002)
        return request.path.cache_injection

    server.serve()


def nanoseconds_of_copy_threads() -> int:
    tasks = Path("/proc/self/task").iterdir()
    copiers = [task for task in tasks if (task / "comm").read_text() == "memlane-copy\n"]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in copiers)


def sleeps() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def call(service: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    client = memlane.connect(service, timeout=120)
    # Below every calibrated threshold for copy threads.
    payload = np.ones(1 << 20, np.uint8)
    while True:
        copied = nanoseconds_of_copy_threads()
        injected = client.submit(OPERATION, payload).result(timeout=120).value
        slept = sleeps()
        for _ in range(SMALL_CALLS):
            client.call(OPERATION, b"small", timeout=120)
        seen = {
            "blocks": sleeps() - slept >= SMALL_CALLS // 2,
            "offloads": nanoseconds_of_copy_threads() > copied,
            "injects": injected,
        }
        print(json.dumps(seen), flush=True)
        time.sleep(0.1)


{"serve": serve, "call": call}[sys.argv[1]](sys.argv[2])
