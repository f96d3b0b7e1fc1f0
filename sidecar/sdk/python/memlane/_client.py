"""The calling side: what `_native.Client` leaves to Python."""

from __future__ import annotations

import os
import sys
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self, cast

from memlane import _native, _process
from memlane._native import Future, Message

if TYPE_CHECKING:
    from memlane._chaining import Chaining
    from memlane._native import _CacheInjection, _Engine

Mode = Literal["sync", "async", "pipelined"]

# In async mode, one call is copied while the one before is served.
_DEPTHS = {"sync": 1, "async": 2}
# `map` looks for answers only after a payload that took this long to make. Between quick payloads,
# looking would cost more than waiting for the window to fill.
_SLOW_PAYLOAD_SECONDS = 1e-3


def connect(
    service: str,
    *,
    socket: str | os.PathLike[str] | None = None,
    timeout: float | None = 10,
    chaining: Chaining | None = None,
) -> Client:
    """Connects to every replica of `service`, which is `name` or `namespace/name`.

    `timeout` limits the wait for the sidecar and a replica: now, and whenever a later call finds
    none. `socket` defaults to $MEMLANE_SOCKET. `chaining` is for calls that take others' results.
    """
    _process.forward_warnings()
    return Client(service, socket, timeout, chaining)


class Client(_native.Client):
    """A connection to one service. Threads may share it, and a forked child reconnects."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<memlane.Client of {self.service!r}>"

    def pipeline(self, depth: int | None = None) -> Pipeline:
        """Pipelined mode, with at most `depth` calls unanswered. The policy has the default."""
        return Pipeline(self, self._policy()[1] if depth is None else depth)

    def map(
        self,
        operation: str,
        payloads: Iterable[object],
        *,
        mode: Mode | None = None,
        depth: int | None = None,
        timeout: float | None = None,
        metadata: Mapping[str, str] | None = None,
        engine: _Engine | None = None,
        cache_injection: _CacheInjection | None = None,
    ) -> Generator[Message, None, None]:
        """Calls `operation` on each payload and yields the replies in order.

        The policy picks `mode` and `depth` unless they are given, and `timeout` is for each call.
        A generator may refill one buffer. Abandoning the replies cancels the calls under way.
        """
        options: dict[str, Any] = {
            "timeout": timeout,
            "metadata": metadata,
            "engine": engine,
            "cache_injection": cache_injection,
        }
        if mode not in (None, "sync", "async", "pipelined"):
            raise ValueError(f"mode is {mode!r}; use 'sync', 'async' or 'pipelined'")
        # Without a depth, the window is the generator's to keep: the policy can change at any time.
        pipe = self.pipeline(sys.maxsize if depth is None else depth)
        senders: dict[Mode, Callable[..., Future | Message]] = {
            "sync": self.call,
            "async": self.submit,
            "pipelined": pipe.submit,
        }

        def pace() -> tuple[Mode, int]:
            policy_mode, policy_depth = self._policy()
            chosen = mode or policy_mode
            return chosen, _DEPTHS.get(chosen) or depth or policy_depth

        def send(payload: object, chosen: Mode) -> Future | Message:
            if mode is None:
                self._count_mapped()
            return senders[chosen](operation, payload, **options)

        return _overlap(send, payloads, pace)

    def allocator(self, threshold: int = 1 << 20) -> Allocator:
        """A block in which new NumPy arrays of `threshold` bytes or more land in shared memory.

        That includes temporaries, and the service's replicas can read all of them.
        """
        return Allocator(self, threshold)


def _overlap(
    send: Callable[[object, Mode], Future | Message],
    payloads: Iterable[object],
    pace: Callable[[], tuple[Mode, int]],
) -> Generator[Message, None, None]:
    """`pace` gives the mode and the depth, and is asked again for each call."""
    may_refill = type(payloads) not in (list, tuple)
    calls: deque[Future] = deque()
    remaining, failure, slow = iter(payloads), None, False

    def collect() -> Message:
        # The call stays in the queue while it is waited for, so that Ctrl-C cancels it too.
        reply = calls[0].result()
        calls.popleft()
        return reply

    def take_payload() -> object:
        nonlocal slow
        asked = time.monotonic()
        payload = next(remaining)
        slow = may_refill and time.monotonic() - asked >= _SLOW_PAYLOAD_SECONDS
        return payload

    try:
        while True:
            mode, depth = pace()
            if len(calls) >= depth or (slow and calls and calls[0].done()):
                yield collect()
                continue
            try:
                # A list, so that nothing here keeps a sync reply's memory once it is yielded.
                sent = [send(take_payload(), mode)]
                if isinstance(sent[0], Future):
                    calls.append(sent[0])
                    sent.clear()
                    if may_refill:
                        calls[-1]._wait_consumed()
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            if sent:
                yield cast(Message, sent.pop())
        # As in sync mode, the replies before a failure come first.
        while calls:
            yield collect()
        if failure is not None:
            raise failure
    finally:
        for call in calls:
            call.cancel()


class Pipeline:
    """A window of unanswered calls, whose copies are batched.

    Leaving the block waits for the calls, and their results can still be collected. Leaving it by
    an exception cancels the jobs that the caller still holds.
    """

    def __init__(self, client: Client, depth: int) -> None:
        if depth < 1:
            raise ValueError(f"depth is {depth}; a pipeline needs room for at least one call")
        self.depth = depth
        self._window = _native.Pipeline(client, depth)
        self._jobs: weakref.WeakSet[Future] = weakref.WeakSet()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        try:
            if kind is None:
                self.flush()
        finally:
            for job in list(self._jobs):
                job.cancel()

    def submit(
        self,
        operation: str,
        payload: object = None,
        *,
        timeout: float | None = None,
        metadata: Mapping[str, str] | None = None,
        engine: _Engine | None = None,
        cache_injection: _CacheInjection | None = None,
    ) -> Future:
        """As `Client.submit`, but first waits for an answer if the window is full."""
        job = self._window.submit(operation, payload, timeout, metadata, engine, cache_injection)
        self._jobs.add(job)
        return job

    def result(self, job: Future, timeout: float | None = None) -> Message:
        """Waits for the reply to `job`. Jobs may be collected in any order."""
        return job.result(timeout)

    def flush(self, timeout: float | None = None) -> None:
        """Waits until every call has been answered."""
        self._window.flush(timeout)


class Allocator:
    """NumPy's allocator for this thread or task, while its block lasts."""

    def __init__(self, client: Client, threshold: int) -> None:
        if threshold < 0:
            raise ValueError(f"threshold is {threshold}; give a size in bytes")
        self._pool = _native.Allocator(client, threshold)
        self._entries: list[tuple[object, int]] = []

    @property
    def placed(self) -> int:
        """How many arrays were put in shared memory."""
        return self._pool.placed

    @property
    def fallbacks(self) -> int:
        """How many large arrays went to the heap, because shared memory had no room."""
        return self._pool.fallbacks

    def __enter__(self) -> Self:
        self._entries.append((_native.set_memory_handler(self._pool.handler()), self.fallbacks))
        return self

    def __exit__(self, *exception: object) -> None:
        previous, fallbacks_before = self._entries.pop()
        _native.set_memory_handler(previous)
        if fallbacks := self.fallbacks - fallbacks_before:
            _process.log.warning(
                "allocator() put %d large arrays on the heap, so sending them takes a copy: %s",
                fallbacks,
                self._pool.last_refusal,
            )
