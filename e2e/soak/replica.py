"""A server that records each call that it starts, and checks each byte that it gets."""

import asyncio
import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

import memlane
from soak import stamps
from soak.ledger import LANES, Ledger


class Handlers:
    def __init__(self, ledger: Ledger, replica: int) -> None:
        self._ledger, self._replica = ledger, replica
        self._kept: queue.Queue[tuple[stamps.Stamp, Any]] = queue.Queue(2)
        threading.Thread(target=self._check_again, daemon=True).start()

    def plain(self, request: memlane.Message) -> Any:
        return self._reply(request, self._take(request.data))

    async def awaiting(self, request: memlane.Message) -> Any:
        stamp = self._take(request.data)
        await asyncio.sleep(0.001)
        return self._reply(request, stamp)

    def batch(self, requests: list[memlane.Message]) -> list[Any]:
        return [self.plain(request) for request in requests]

    def stream(self, request: memlane.Message) -> Any:
        if request.path.streamed:
            self._ledger.went(LANES + self._replica, "streamed")
        chunks = iter(request.chunks())
        return self._reply(request, self._take(next(chunks), chunks))

    def chain(self, request: memlane.Message) -> Any:
        own, (earlier, result) = request.value
        with self._reporting():
            stamps.Stamp(*earlier).reply().check([result])
        return self._reply(request, self._take(own))

    def fail(self, request: memlane.Message) -> None:
        self._take(request.data)
        raise ValueError("as asked")

    def _take(self, first: Any, rest: Iterable[Any] = ()) -> stamps.Stamp:
        with self._reporting():
            stamp = stamps.read(first)
            self._ledger.ran(self._replica, stamp.call)
            stamp.check(itertools.chain([first], rest))
        if len(first) == stamp.size > 4096:
            with contextlib.suppress(queue.Full):
                self._kept.put_nowait((stamp, first))
        return stamp

    def _reply(self, request: memlane.Message, stamp: stamps.Stamp) -> Any:
        if stamp.reply_size > 4096 and stamp.call % 2:
            return stamp.reply().fill(request.empty(stamp.reply_size, "uint8").data)
        return stamp.reply().payload()

    def _check_again(self) -> None:
        """A view must stay as it is after its call, and after its sender."""
        while True:
            stamp, view = self._kept.get()
            time.sleep(0.05)
            with contextlib.suppress(stamps.WrongBytes), self._reporting():
                stamp.check([view])
            del view

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        # The caller may be dead, and never hear of it.
        try:
            yield
        except (stamps.WrongBytes, IndexError) as error:
            self._ledger.find(f"wrong bytes: {error}")
            raise


def serve(ledger: Ledger, replica: int, service: str) -> None:
    server, handlers = memlane.Server(service, threads=2), Handlers(ledger, replica)
    for name in ("plain", "awaiting", "chain", "fail"):
        server.handler(name)(getattr(handlers, name))
    server.handler("batch", batch=4)(handlers.batch)
    server.handler("stream", stream=True)(handlers.stream)
    server.serve()
