"""What every transport carries: a header and an array, in one flat buffer.

A reply's header says when its handler ran. Processes and pods of one node share that clock, so the
client can tell the time to the handler from the time back.
"""

import struct
import time
import zlib
from collections.abc import Callable

import numpy as np

from .workloads.base import Array, Layout, Process, Workload

HEADER_BYTES = 64
PAGE_BYTES = 4096
# The bytes of a request's header.
REHEARSAL, IN_PLACE = 0, 1
_HANDLER_TIMES = struct.Struct("dd")

Handler = Callable[[Array, Array], None]
"""Reads a request's frame, and fills its reply's."""
clock = time.monotonic


def size(layout: Layout) -> int:
    return HEADER_BYTES + -(-layout.nbytes // HEADER_BYTES) * HEADER_BYTES


def body(layout: Layout, frame: Array) -> Array:
    return layout.view(frame[HEADER_BYTES:])


def handler(workload: Workload, process: Process) -> Handler:
    """A rehearsal warms the transport: it touches every page, and skips the model."""

    def handle(request: Array, reply: Array) -> None:
        started = clock()
        if request[REHEARSAL]:
            reply.fill(request[::PAGE_BYTES].max())
        else:
            process(body(workload.request, request), body(workload.reply, reply))
        _HANDLER_TIMES.pack_into(reply.data, 0, started, clock())

    return handle


def handler_times(reply: Array) -> tuple[float, float]:
    return _HANDLER_TIMES.unpack_from(reply.data)


def checksum(array: Array) -> int:
    """Of every byte. Pages are summed first, since a CRC of 320 MB would outlast its transport."""
    data = array.reshape(-1).view(np.uint8)
    whole = len(data) - len(data) % PAGE_BYTES
    sums = data[:whole].view(np.uint64).reshape(-1, PAGE_BYTES // 8).sum(axis=1)
    return zlib.crc32(data[whole:].data, zlib.crc32(sums.data))
