"""The serving side: a replica's life from registering to draining."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

from memlane import _native, _process, _routes
from memlane._errors import Error, Unavailable

_Handler = TypeVar("_Handler", bound=Callable[[Any], Any])

# How long `serve` goes without looking at what its signal handlers have asked for.
_SIGNAL_INTERVAL = 0.5
# How long an exiting interpreter lets a running server drain.
_EXIT_GRACE = 2.0


class Server:
    """One replica of a service.

    `threads` is how many `def` handlers run at once. `async def` handlers all share one loop.
    `socket` defaults to $MEMLANE_SOCKET.
    """

    def __init__(
        self, service: str, *, socket: str | os.PathLike[str] | None = None, threads: int = 1
    ) -> None:
        if threads < 1:
            raise ValueError(f"threads is {threads}; a server needs at least one")
        self.service = service
        self._socket = socket
        self._threads = threads
        self._routes: dict[str, _routes.Route] = {}
        self._streamed: list[str] = []
        self._run: _Run | None = None
        self._stop_requests = 0

    def handler(
        self, operation: str, *, batch: int | None = None, stream: bool = False
    ) -> Callable[[_Handler], _Handler]:
        """A decorator for the function that takes a `Message` and returns the reply's payload.

        With `batch`, it takes a list of up to that many waiting requests, and returns a list.
        With `stream`, it starts while a large request is being copied; see `Message.chunks`.
        """
        if not isinstance(operation, str):
            raise TypeError('handler() takes the name of the operation: @server.handler("name")')
        if batch is not None and batch < 1:
            raise ValueError(f"batch is {batch}; a batch has at least one request")
        if batch is not None and stream:
            raise ValueError("a batch would wait for each of its requests; give batch or stream")

        def register(function: _Handler) -> _Handler:
            if self._run in _running:
                raise RuntimeError("the server is running; add its handlers before starting it")
            if operation in self._routes:
                raise ValueError(f"{operation!r} already has a handler; give this one another name")
            if stream:
                # Only now, because the sidecar imports this module too.
                from inspect import iscoroutinefunction

                if iscoroutinefunction(function):
                    raise ValueError("an async handler would stop its loop at each chunk; use def")
                self._streamed.append(operation)
            self._routes[operation] = _routes.Route(operation, function, batch)
            return function

        return register

    def start(self, timeout: float | None = 10) -> None:
        """Serves on background threads, after waiting up to `timeout` for the sidecar."""
        if self._run in _running:
            raise RuntimeError("the server is already running; stop it first")
        if not self._routes:
            raise RuntimeError('the server has no handler; add one with @server.handler("name")')
        _process.forward_warnings()
        batches = {name: route.batch for name, route in self._routes.items() if route.batch}
        replica = _native.Replica(self.service, self._socket, timeout, batches, self._streamed)
        self._run = _Run(replica, self.service, dict(self._routes), self._threads)

    def stop(self, timeout: float | None = None) -> None:
        """Answers the calls that were already sent, and returns.

        After `timeout`, those still running fail with `PeerLost`. From a handler, this only begins.
        """
        self._stop_requests = max(self._stop_requests, 1)
        if self._run is not None and self._run in _running:
            self._run.stop(timeout)

    def serve(self) -> None:
        """Serves until SIGTERM, Ctrl-C or `stop`, then drains and returns.

        It waits for a sidecar that is not up yet. A second signal stops it without draining.
        """
        self._stop_requests = 0
        with _handling_signals(self._on_signal):
            run = self._start_when_possible()
            if run is None:
                return
            try:
                while self._stop_requests < 2 and not run.wait(_SIGNAL_INTERVAL):
                    if self._stop_requests:
                        run.replica.drain()
            finally:
                run.stop(0)
        run.replica.raise_rejection()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _start_when_possible(self) -> _Run | None:
        reported = None
        while not self._stop_requests:
            try:
                self.start(_SIGNAL_INTERVAL * 2)
            except Unavailable as error:
                if str(error) != reported:
                    reported = str(error)
                    _process.log.warning("%s waits for the sidecar: %s", self.service, reported)
            else:
                return self._run
        return None

    def _on_signal(self, *_: object) -> None:
        self._stop_requests += 1
        if self._run is not None:
            (self._run.replica.drain if self._stop_requests == 1 else self._run.replica.stop)()


class _Run:
    """A registered replica and the threads that serve it. The last to finish tidies up."""

    def __init__(
        self, replica: _native.Replica, service: str, routes: dict[str, _routes.Route], threads: int
    ) -> None:
        # Only now, because asyncio is large and the sidecar imports this module too.
        from memlane._tasks import Tasks

        self.replica = replica
        self._tasks = Tasks()
        self._finished = threading.Event()
        self._all_done = threading.Barrier(threads, action=self._finish)
        self._workers = [
            threading.Thread(
                target=self._work, args=(service, routes), name=f"memlane-{service}", daemon=True
            )
            for _ in range(threads)
        ]
        _running.add(self)
        for worker in self._workers:
            worker.start()

    def wait(self, timeout: float | None) -> bool:
        return self._finished.wait(timeout)

    def stop(self, timeout: float | None) -> None:
        self.replica.drain()
        if threading.current_thread() in self._workers or self._tasks.is_current_thread():
            return
        try:
            self.wait(timeout)
        finally:
            self.replica.stop()
            _running.discard(self)

    def _work(self, service: str, routes: dict[str, _routes.Route]) -> None:
        try:
            _routes.work(self.replica, service, routes, self._tasks)
        finally:
            self.replica.stop()
            self._all_done.wait()

    def _finish(self) -> None:
        self._tasks.close(_EXIT_GRACE)
        try:
            self.replica.raise_rejection()
        except Error as error:
            _process.log.error("the sidecar withdrew this replica: %s", error)
        _running.discard(self)
        self._finished.set()


# The signal handlers that `serve` has replaced.
_replaced: dict[int, Any] = {}


@contextlib.contextmanager
def _handling_signals(handler: Callable[..., None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    for number in (signal.SIGTERM, signal.SIGINT):
        _replaced[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        _restore_signals()


def _restore_signals() -> None:
    while _replaced:
        number, earlier = _replaced.popitem()
        signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


_running: set[_Run] = set()
os.register_at_fork(after_in_child=_running.clear)
# A handler's child, such as a pool's worker, serves nothing and must be able to be terminated.
os.register_at_fork(after_in_child=_restore_signals)


@atexit.register
def _drain_all() -> None:
    deadline = time.monotonic() + _EXIT_GRACE
    for run in list(_running):
        run.stop(max(0, deadline - time.monotonic()))
