"""Requests whose replies can be checked.

Every call writes a new stamp in three places: the head, the tail, and a page that the stamp
chooses. The reply is the sum of those and of whatever else the server was asked to read, so a
stale, short or partly copied request gives a wrong reply.
"""

import struct
from collections.abc import Callable

import numpy as np

from ..transports.base import Array

SIZE_STEP = 64
PAGE = 4096
# How much of a request the server reads: its stamps, also a byte of each page, or all of it.
READINGS = ("stamps", "pages", "all")
_STAMPS, _PAGES, _ALL = range(3)

WORD = struct.Struct("Q")
_WORD_MASK = (1 << 64) - 1
# Byte 0 of each page is left alone, so that stamping never changes the sum over pages.
_HEAD = struct.Struct("QQ")  # The stamp and the reading.
_HEAD_OFFSET = 8
_ROVING_OFFSET = 24
# Under this size, entering NumPy takes longer than summing in Python.
_NUMPY_FROM = 128 * PAGE


class WrongReplyError(Exception):
    """The server did not see the request that was sent."""


def _roving_offset(stamp: int, size: int) -> int:
    return stamp * 7919 % ((size + PAGE - 1) // PAGE) * PAGE + _ROVING_OFFSET


def digest(request: memoryview) -> bytes:
    """The server's handler."""
    size = len(request)
    stamp, reading = _HEAD.unpack_from(request, _HEAD_OFFSET)
    total = stamp
    total += WORD.unpack_from(request, _roving_offset(stamp, size))[0]
    total += WORD.unpack_from(request, size - WORD.size)[0]
    if reading == _PAGES:
        total += _sum_pages(request)
    elif reading == _ALL:
        total += _sum_words(request)
    return WORD.pack(total & _WORD_MASK)


def _sum_pages(request: memoryview) -> int:
    if len(request) < _NUMPY_FROM:
        return sum(request[::PAGE])
    return int(np.frombuffer(request, np.uint8)[::PAGE].sum())


def _sum_words(request: memoryview) -> int:
    if len(request) == SIZE_STEP:
        return sum(request.cast("Q"))
    return int(np.frombuffer(request, np.uint64).sum())


def write_stamp(request: memoryview, stamp: int, reading: int = _STAMPS) -> int:
    """Stamps a request. Returns the stamps' share of the reply."""
    _HEAD.pack_into(request, _HEAD_OFFSET, stamp, reading)
    WORD.pack_into(request, _roving_offset(stamp, len(request)), stamp)
    WORD.pack_into(request, len(request) - WORD.size, stamp)
    return 3 * stamp


def check(reply: bytes | memoryview, expected: int) -> None:
    if len(reply) != WORD.size or WORD.unpack(reply)[0] != expected:
        raise WrongReplyError(f"expected {WORD.pack(expected).hex()}, got {bytes(reply).hex()}")


class Request:
    """A private array of random bytes, and the reply that each stamping of it must get."""

    def __init__(self, size: int, keep: Callable[[Array], Array] = np.asarray) -> None:
        words = np.random.default_rng(size).integers(0, 1 << 64, size // WORD.size, np.uint64)
        words[_ROVING_OFFSET // WORD.size :: PAGE // WORD.size] = 0
        self.array = keep(words.view(np.uint8))
        self._view = self.array.data
        self._stamp = 0
        write_stamp(self._view, self._stamp)
        self._pages = _sum_pages(self._view)
        self._words = _sum_words(self._view)

    def restamp(self, stamp: int, reading: int) -> int:
        """Returns the reply to expect."""
        WORD.pack_into(self._view, _roving_offset(self._stamp, len(self._view)), 0)
        self._stamp = stamp
        stamps = write_stamp(self._view, stamp, reading)
        if reading == _ALL:
            return (stamps + self._words + stamps + reading) & _WORD_MASK
        return stamps + self._pages if reading == _PAGES else stamps
