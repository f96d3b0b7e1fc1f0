"""Serves "mean": the brightness of each frame in a batch."""

import argparse
import signal
import socket

import numpy as np
from numpy.typing import NDArray

import memlane


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("service", help="a name in the pod's memlane.io/serve annotation")
    parser.add_argument("--ready-port", type=int, default=8080, help="open while it serves")
    arguments = parser.parse_args()
    server = memlane.Server(arguments.service)

    @server.handler("mean")
    def mean(request: memlane.Message) -> memlane.Reply:
        # A read-only view of the client's memory: nothing was copied to get it here.
        frames: NDArray[np.uint8] = request.value
        path = request.path
        travelled = f"{path.delivery}, {path.copies} copies, {path.page_size >> 10} KiB pages"
        return memlane.Reply(frames.mean(axis=(1, 2)), metadata={"path": travelled})

    # `server.serve()` would do, but for the readiness probe. Leaving the block answers the calls
    # that were already sent.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with server, socket.create_server(("", arguments.ready_port)) as probes:
            print(f"serving {arguments.service}")
            while True:
                probes.accept()[0].close()
    except KeyboardInterrupt:
        print("drained")


if __name__ == "__main__":
    main()
