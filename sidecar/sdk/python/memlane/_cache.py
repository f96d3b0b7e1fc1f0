"""Copies of memory blocks in faster memory, made ahead of their use."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from memlane import _native, _process
from memlane._errors import DeadlineExceeded


@dataclass(frozen=True)
class CopyPlan:
    """How to make one copy. What is None follows the workload's policy."""

    engine: str | None = None
    cache_injection: bool | str | None = None
    on_sidecar: bool = False
    """Has the sidecar's engine copy. The source must then lie in shared memory."""


class CacheEntry:
    """A shared handle on a cached block. The copy lives while this, or a value from it, does."""

    def __init__(self, slot: _native.CacheSlot, source: Any, node: int) -> None:
        self._slot = slot
        self._source = source
        self.node = node
        """The NUMA node that the copy was asked for on."""

    @property
    def value(self) -> Any:
        """The copy if it is ready, and else the source, read-only. It never waits.

        An array comes back as an array of the same type and shape, and the rest as a memoryview.
        """
        data, source, numpy = memoryview(self._slot), self._source, sys.modules.get("numpy")
        if numpy is None or not isinstance(source, numpy.ndarray):
            return data
        order = "C" if source.flags.c_contiguous else "F"
        return numpy.ndarray(source.shape, source.dtype, data, order=order)

    @property
    def state(self) -> str:
        """`copying`, `cached`, `failed` or `invalidated`."""
        return self._slot.state()[0]

    @property
    def problem(self) -> str | None:
        """The cause and the remedy, if the copy failed."""
        return self._slot.state()[1]

    def weak_wait(self) -> bool:
        """Looks once, without waiting: whether `value` now gives the copy."""
        return self.state == "cached"

    def wait(self, timeout: float | None = None) -> Any:
        """Waits until the copy has ended, and returns it, or the source if it failed."""
        if not self._slot.wait(timeout):
            raise DeadlineExceeded(
                "the block is still being copied; wait again, or read the source through `value`"
            )
        return self.value

    def __repr__(self) -> str:
        return f"<memlane.CacheEntry {self.state} on node {self.node}>"


class Cache:
    """An offloading cache, for bytes-like objects and contiguous arrays.

    `placement(source, caller_node)` chooses a NUMA node for every access; the default is the
    high-bandwidth memory nearest the caller, or else the caller's own node. `copy(source, node)`
    returns a `CopyPlan`. An entry keeps its source alive.
    """

    def __init__(
        self,
        *,
        capacity: int | None = None,
        placement: Callable[[Any, int], int] | None = None,
        copy: Callable[[Any, int], CopyPlan] | None = None,
        socket: str | os.PathLike[str] | None = None,
        timeout: float | None = 10.0,
    ) -> None:
        if capacity is not None and capacity < 0:
            raise ValueError(f"capacity is {capacity}; give bytes, or None for the pod's quota")
        _process.forward_warnings()
        self._native = _native.Cache(capacity, socket, timeout)
        self._placement, self._copy = placement, copy

    def access(self, source: Any) -> CacheEntry:
        """The entry of `source`. If there is none, this starts its copy and returns at once."""
        node = self._node(source)
        plan = self._copy(source, node) if self._copy else CopyPlan()
        slot = self._native.access(source, node, plan.engine, plan.cache_injection, plan.on_sidecar)
        return CacheEntry(slot, source, node)

    def weak_access(self, source: Any) -> CacheEntry | None:
        """The entry of `source` if there is one, finished or not. It starts no copy."""
        node = self._node(source)
        slot = self._native.weak_access(source, node)
        return None if slot is None else CacheEntry(slot, source, node)

    def invalidate(self, source: Any) -> int:
        """Forgets every entry that overlaps `source`, and returns how many."""
        return self._native.invalidate(source)

    def flush(self) -> int:
        """Drops every finished entry that nobody holds, and returns how many."""
        return self._native.flush()

    def clear(self) -> int:
        """Forgets every entry, and returns how many. Those held live until they are dropped."""
        return self._native.clear()

    def nodes(self) -> tuple[int, int]:
        """This thread's NUMA node, and the one where the default placement puts its copies."""
        return self._native.nodes()

    def stats(self) -> dict[str, int]:
        """What the cache has done, and what it holds."""
        return self._native.stats()

    def _node(self, source: Any) -> int:
        caller, nearest = self._native.nodes()
        return self._placement(source, caller) if self._placement else nearest
