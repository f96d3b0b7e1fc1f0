"""Sends a batch of frames to server.py again and again, and prints how each call travelled."""

import argparse
import itertools
import signal
import sys
import time

import numpy as np

import memlane


def call(client: memlane.Client, frames: int, brightness: int) -> str:
    # The array is made in shared memory, so sending it copies nothing.
    batch = client.empty((frames, 1024, 1024), np.uint8)
    batch.fill(brightness)
    started = time.perf_counter()
    reply = client.call("mean", batch, timeout=60)
    elapsed = time.perf_counter() - started
    if reply.value.tolist() != [brightness] * frames:
        sys.exit(f"sent frames of brightness {brightness}, and the server saw {reply.value}")
    return (
        f"{frames} MiB to {reply.server.pod} in {elapsed * 1e3:.1f} ms, handler included: "
        f"{reply.metadata['path']}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("service", help="NAME, or NAMESPACE/NAME")
    parser.add_argument("--mebibytes", type=int, default=120, help="the size of a batch")
    parser.add_argument("--interval", type=float, default=1, help="seconds between calls")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())

    with memlane.connect(arguments.service, timeout=60) as client:
        for number in itertools.count():
            try:
                print(call(client, arguments.mebibytes, number % 256))
            except memlane.Error as error:
                print(f"failed: {type(error).__name__}: {error}")
            time.sleep(arguments.interval)


if __name__ == "__main__":
    main()
