"""Payloads whose every byte follows from their call's number, so any receiver can check them."""

import random
import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

_HEAD = struct.Struct("<Q?xxxII")
SMALLEST = _HEAD.size
LARGEST = 24 << 20
# A prime, so that no page or chunk is right in another's place.
_PERIOD = 1_000_003
_TAPE = random.Random(0).randbytes(_PERIOD) * (LARGEST // _PERIOD + 2)


class WrongBytes(Exception):
    """A payload is not what its sender wrote."""


class Stamp(NamedTuple):
    call: int
    is_reply: bool
    size: int
    reply_size: int

    def reply(self) -> "Stamp":
        return Stamp(self.call, True, self.reply_size, self.size)

    def payload(self) -> bytes:
        return _HEAD.pack(*self) + self._body()

    def fill(self, array: Any) -> Any:
        view = memoryview(array)
        view[:SMALLEST], view[SMALLEST:] = _HEAD.pack(*self), self._body()
        return array

    def check(self, chunks: Iterable[Any]) -> None:
        """Checks each chunk before asking for the next."""
        at = 0
        for each in chunks:
            chunk, head = memoryview(each), 0 if at else SMALLEST
            if head and chunk[:head] != _HEAD.pack(*self):
                raise WrongBytes(f"in place of {self} came {bytes(chunk[:head])!r}")
            if not _TAPE.startswith(chunk[head:], self._start() + at + head):
                raise WrongBytes(f"{self} differs within bytes {at} to {at + len(chunk)}")
            at += len(chunk)
        if at != self.size:
            raise WrongBytes(f"{self} has {at} bytes")

    def _start(self) -> int:
        return (2 * self.call + self.is_reply) * 7919 % _PERIOD

    def _body(self) -> memoryview:
        return memoryview(_TAPE)[self._start() + SMALLEST : self._start() + self.size]


def read(payload: Any) -> Stamp:
    """The stamp that `payload` claims."""
    if len(payload) < SMALLEST:
        raise WrongBytes(f"a payload has only {len(payload)} bytes")
    return Stamp(*_HEAD.unpack_from(payload))
