"""The event loop on which a server's `async def` handlers run, all at once."""

import asyncio
import threading
from collections.abc import Coroutine
from typing import Any

from memlane._errors import HandlerError
from memlane._native import Answer, Message
from memlane._routes import Route

# How often running handlers are checked for callers that have given up.
_CANCELLATION_INTERVAL = 0.02

_CANCELLED = HandlerError("the handler was cancelled before it answered; call again")

_Handling = Coroutine[Any, Any, Any]


class Tasks:
    """A loop on a thread of its own, which starts with the first coroutine."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = threading.Thread(target=self._run, name="memlane-async", daemon=True)
        self._closed = False
        self._running: set[asyncio.Task[None]] = set()
        # The handlers that have begun and were not yet told to stop.
        self._cancellable: dict[asyncio.Task[Any], list[Message]] = {}
        self._check: asyncio.TimerHandle | None = None

    def start(self, route: Route, requests: list[Message], handling: _Handling) -> None:
        """Runs `handling`, and answers `requests` with its result."""
        with self._lock:
            if self._closed:
                handling.close()
                return
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._thread.start()
            self._loop.call_soon_threadsafe(self._spawn, self._handle(route, requests, handling))

    def close(self, timeout: float | None) -> None:
        """Cancels whatever still runs, and waits for the thread to end."""
        with self._lock:
            if self._loop is not None and not self._closed:
                self._loop.call_soon_threadsafe(self._loop.stop)
            self._closed = True
        if self._thread.is_alive():
            self._thread.join(timeout)

    def is_current_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def _run(self) -> None:
        loop = self._loop
        assert loop is not None
        with asyncio.Runner(loop_factory=lambda: loop):
            loop.run_forever()

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(coroutine)
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def _handle(self, route: Route, requests: list[Message], handling: _Handling) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._cancellable[task] = requests
        self._schedule_check()
        answers: list[Answer]
        try:
            answers = route.answers(requests, await handling)
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and task.cancelling():
                answers = [request._refuse(_CANCELLED) for request in requests]
            else:
                answers = route.failures(requests, error)
        self._cancellable.pop(task, None)
        requests.clear()
        for answer in answers:
            answer.send()

    def _schedule_check(self) -> None:
        if self._check is None and self._cancellable:
            loop = asyncio.get_running_loop()
            self._check = loop.call_later(_CANCELLATION_INTERVAL, self._cancel_unwanted)

    def _cancel_unwanted(self) -> None:
        for task, requests in list(self._cancellable.items()):
            if all(request.cancelled for request in requests):
                del self._cancellable[task]
                task.cancel()
        self._check = None
        self._schedule_check()
