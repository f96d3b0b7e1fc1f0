"""A named pipe each way, for transports that share memory but cannot signal."""

import os

from .base import Endpoint

_NAMES = ("requests", "replies")


def make(endpoint: Endpoint) -> None:
    for name in _NAMES:
        os.mkfifo(endpoint.directory / name)


def attach(endpoint: Endpoint) -> tuple[int, int]:
    """Returns the descriptors for requests and for replies."""
    # Opened for both directions, a FIFO does not wait for its other end.
    requests, replies = (os.open(endpoint.directory / name, os.O_RDWR) for name in _NAMES)
    return requests, replies
