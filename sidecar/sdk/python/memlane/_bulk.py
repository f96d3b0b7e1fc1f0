"""Asynchronous operations on memory, which stays usable while they run."""

import copy
import operator
import os
from typing import Any, Self

from memlane import _native, _process
from memlane._errors import InvalidPayload
from memlane._native import Operation, Region

Memory = Any
"""A `Region`, or anything that `Bulk.track` takes."""


class _Operations:
    _native: _native.Bulk

    def _region(self, memory: Memory) -> Region:
        return memory if isinstance(memory, Region) else self._native.track(memory)


class Bulk(_Operations):
    """Runs operations on the workload's engine, with the result of program order.

    Each returns at once. Until it ends, use its memory only through a `Region` or through other
    operations of this object, which are ordered after it where they must be.
    """

    def __init__(
        self, *, socket: str | os.PathLike[str] | None = None, timeout: float | None = 10.0
    ) -> None:
        _process.forward_warnings()
        self._native = _native.Bulk(socket, timeout)

    def using(
        self,
        *,
        engine: str | None = None,
        cache_injection: bool | str | None = None,
        node: int | None = None,
    ) -> Self:
        """The same regions and order, with settings that override the policy.

        `node` is the NUMA node of new buffers.
        """
        other = copy.copy(self)
        other._native = self._native.using(engine, cache_injection, node)
        return other

    @property
    def sidecar(self) -> "SidecarBulk":
        """The same operations, done by the sidecar's engine into new buffers."""
        return SidecarBulk(self._native)

    def buffer(self, size: int, *, timeout: float | None = None) -> Region:
        """`size` bytes of shared memory. It starts with whatever this object last kept there."""
        return self._native.buffer(_size(size), timeout)

    def track(self, memory: Memory) -> Region:
        """A region over a bytes-like object or a contiguous array, which it keeps alive."""
        return self._region(memory)

    def copy(self, destination: Memory, source: Memory) -> Operation:
        """Copies `source` to `destination`, which is as long and does not overlap it."""
        return self._native.copy(self._region(destination), self._region(source))

    def move(self, destination: Memory, source: Memory) -> Operation:
        """As `copy`, but the two may overlap."""
        return self._native.move_bytes(self._region(destination), self._region(source))

    def dualcast(self, first: Memory, second: Memory, source: Memory) -> Operation:
        """Copies `source` to two places, reading it once."""
        return self._native.dualcast(*map(self._region, (first, second, source)))

    def swap_bytes(self, destination: Memory, source: Memory, width: int) -> Operation:
        """Copies elements of `width` bytes, reversing each. `destination` may be `source`."""
        return self._native.swap_bytes(
            self._region(destination), self._region(source), _size(width)
        )

    def fill(self, destination: Memory, pattern: int | bytes = 0) -> Operation:
        """Repeats a byte's value, or a pattern of 1, 2, 4 or 8 bytes."""
        return self._native.fill(self._region(destination), _pattern(pattern))

    def compare(self, a: Memory, b: Memory) -> Operation:
        """Yields the offset of the first byte that differs, or None if none does."""
        return self._native.compare(self._region(a), self._region(b), False)

    def crc32c(self, source: Memory, seed: int = 0) -> Operation:
        """Yields the CRC-32C. `seed` is 0, or the CRC of the bytes before."""
        return self._native.crc32c(self._region(source), seed, False)


class SidecarBulk(_Operations):
    """Operations from shared memory into new, read-only regions."""

    def __init__(self, native: _native.Bulk) -> None:
        self._native = native

    def copy(self, source: Memory) -> Operation:
        """Yields a copy."""
        return self._native.new_copy(self._region(source))

    def dualcast(self, source: Memory) -> Operation:
        """Yields two copies."""
        return self._native.new_copies(self._region(source))

    def swap_bytes(self, source: Memory, width: int) -> Operation:
        """Yields a copy with each element of `width` bytes reversed."""
        return self._native.new_swapped(self._region(source), _size(width))

    def fill(self, size: int, pattern: int | bytes = 0) -> Operation:
        """Yields `size` bytes of the pattern."""
        return self._native.new_filled(_size(size), _pattern(pattern))

    def compare(self, a: Memory, b: Memory) -> Operation:
        """See `Bulk.compare`."""
        return self._native.compare(self._region(a), self._region(b), True)

    def crc32c(self, source: Memory, seed: int = 0) -> Operation:
        """See `Bulk.crc32c`."""
        return self._native.crc32c(self._region(source), seed, True)


def _size(size: int) -> int:
    if operator.index(size) < 0:
        raise InvalidPayload(f"no memory has a size of {size}; give 0 or more bytes")
    return size


def _pattern(pattern: int | bytes) -> bytes:
    if not hasattr(pattern, "__index__"):
        return bytes(memoryview(pattern))
    if not 0 <= (value := operator.index(pattern)) <= 255:
        raise InvalidPayload(f"{value} is not a byte; give 0 to 255, or a longer pattern as bytes")
    return bytes([value])


async def result_in_thread(operation: Operation) -> Any:
    import asyncio  # Whoever awaits has paid for it already, and others need not.

    return operation.result() if operation.done() else await asyncio.to_thread(operation.result)
