"""A client whose threads make calls of every kind, check each reply, and record each outcome."""

import contextlib
import gc
import http.client
import os
import random
import signal
import sys
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import memlane
from soak import stamps
from soak.ledger import CALL, OUTCOMES, REST, Ledger
from soak.stamps import Stamp

# Within the ring, and each class of block; and how often each is drawn.
_SIZES = {2 << 10: 900, 128 << 10: 85, 4 << 20: 14, stamps.LARGEST: 1}
_OPERATIONS = {"plain": 70, "stream": 15, "batch": 10, "awaiting": 4, "fail": 1}


class Lane(ABC):
    """One thread's calls. They come in bursts, each with its own operation and options."""

    def __init__(self, ledger: Ledger, number: int, seed: str) -> None:
        self.ledger, self.number, self.random = ledger, number, random.Random(f"{seed} {number}")
        self.answered = 0
        self.operation = "plain"
        self.timeout: float | None = None

    @abstractmethod
    def burst(self, count: int) -> None: ...

    def run(self) -> None:
        try:
            while (order := self.ledger.order) != REST:
                before = self.answered
                if order == CALL or self.ledger.settled[self.number] != order:
                    self.operation = self.draw(_OPERATIONS)
                    # Most calls have no deadline, which would turn a hang into an error.
                    is_timed = self.random.random() < 0.1
                    self.timeout = 10 ** self.random.uniform(-3, 0) if is_timed else None
                    self.burst(self.random.randint(1, 24))
                if self.answered == before:
                    time.sleep(0.01)
                else:
                    self.ledger.settled[self.number] = order
        except Exception:
            self.ledger.find(traceback.format_exc())

    def draw(self, weights: dict[Any, int]) -> Any:
        return self.random.choices(list(weights), list(weights.values()))[0]

    def stamp(self) -> Stamp:
        size, reply = (self.random.randint(stamps.SMALLEST, self.draw(_SIZES)) for _ in range(2))
        return Stamp(self.ledger.new_call(self.number), False, size, reply)

    def succeeded(self, stamp: Stamp, reply: Any, *ways: str | None) -> None:
        stamp.reply().check([reply])
        self.ledger.ended(stamp.call, "answered")
        self.answered += 1
        for way in (*ways, "large" if stamp.size > 8 << 20 else None):
            if way:
                self.ledger.went(self.number, way)

    def failed(self, stamp: Stamp, kind: str, message: str) -> None:
        is_explained = {
            # Every process here keeps to the protocol.
            "PeerLost": "was dropped" not in message,
            "DeadlineExceeded": self.timeout is not None,
            "HandlerError": self.operation in ("fail", "stream"),
        }
        if kind not in OUTCOMES or not is_explained.get(kind, True):
            raise AssertionError(f"no fault explains {kind} for {stamp}: {message}")
        self.ledger.ended(stamp.call, kind)


class SdkLane(Lane):
    def __init__(self, ledger: Ledger, number: int, seed: str, client: memlane.Client) -> None:
        super().__init__(ledger, number, seed)
        self.client = client
        self.options: dict[str, Any] = {}
        self.mode = "sync"
        self.kept: deque[tuple[Stamp, memoryview]] = deque()

    def burst(self, count: int) -> None:
        self.options = {
            "timeout": self.timeout,
            "engine": self.random.choice([None, None, "cpu", "dsa"]),
            "cache_injection": self.random.choice([None, None, True, False]),
        }
        self.mode = self.random.choice(["sync", "async", "pipelined", "map", "chained"])
        getattr(self, f"_{self.mode}")(count)

    def _sync(self, count: int) -> None:
        for _ in range(count):
            with self._ending(stamp := self.stamp()):
                self._check(stamp, self._send(self.client.call, stamp))

    def _async(self, count: int) -> None:
        self._overlap(self.client.submit, count)

    def _pipelined(self, count: int) -> None:
        with self.client.pipeline(self.random.randint(1, 8)) as pipe:
            self._overlap(pipe.submit, count)

    def _map(self, count: int) -> None:
        sent: deque[Stamp] = deque()

        def payloads() -> Iterator[Any]:
            for _ in range(count):
                sent.append(self.stamp())
                yield self._payload(sent[-1])

        try:
            for reply in self.client.map(self.operation, payloads(), **self.options):
                self._check(sent.popleft(), reply)
        except memlane.Error as error:
            self.failed(sent[0], type(error).__name__, str(error))
            for abandoned in list(sent)[1:]:
                self.ledger.ended(abandoned.call, "Cancelled")

    def _chained(self, count: int) -> None:
        futures: list[tuple[Stamp, memlane.Future]] = []

        def submit(operation: str, payload: Any, **options: Any) -> memlane.Future:
            if not futures:
                return self.client.submit(operation, payload, **options)
            earlier, future = self.random.choice(futures[-3:])
            return self.client.submit("chain", [payload, (tuple(earlier), future)], **options)

        self._overlap(submit, count, futures)

    def _overlap(
        self,
        submit: Callable[..., memlane.Future],
        count: int,
        futures: list[tuple[Stamp, memlane.Future]] | None = None,
    ) -> None:
        futures = [] if futures is None else futures
        for _ in range(count):
            with self._ending(stamp := self.stamp()):
                futures.append((stamp, self._send(submit, stamp)))
        if futures and self.random.random() < 0.05:
            self.random.choice(futures)[1].cancel()
        self.random.shuffle(futures)
        while futures:
            stamp, future = futures.pop()
            with self._ending(stamp):
                self._check(stamp, future.result())

    def _send(self, send: Callable[..., Any], stamp: Stamp) -> Any:
        return send(self.operation, self._payload(stamp), **self.options)

    def _payload(self, stamp: Stamp) -> Any:
        if stamp.size > 4096 and self.random.random() < 0.3:
            self.ledger.went(self.number, "in-place")
            return stamp.fill(self.client.empty(stamp.size, "uint8", timeout=self.timeout))
        return stamp.payload()

    def _check(self, stamp: Stamp, reply: memlane.Message) -> None:
        self.succeeded(stamp, reply.data, self.mode, reply.path.delivery, reply.path.engine)
        if 4096 < stamp.reply_size < 4 << 20:
            # A view must stay as it is after its call, and after its sender.
            self.kept.append((stamp.reply(), reply.data))
            if len(self.kept) > 4:
                old, view = self.kept.popleft()
                old.check([view])

    @contextlib.contextmanager
    def _ending(self, stamp: Stamp) -> Iterator[None]:
        try:
            yield
        except memlane.Error as error:
            self.failed(stamp, type(error).__name__, str(error))


class HttpLane(Lane):
    def burst(self, count: int) -> None:
        headers = {"Authorization": f"Bearer {os.environ['SOAK_TOKEN']}"}
        if self.timeout is not None:
            headers["x-memlane-timeout"] = f"{round(self.timeout * 1000)}ms"
        connection = http.client.HTTPConnection(os.environ["SOAK_GATEWAY"])
        with (
            contextlib.closing(connection),
            contextlib.suppress(OSError, http.client.HTTPException),
        ):
            connection.connect()
            for _ in range(count):
                stamp = self.stamp()
                path = f"/v1/default/roaming/{self.operation}"
                connection.request("POST", path, stamp.payload(), headers)
                answer = connection.getresponse()
                body, code = answer.read(), answer.getheader("x-memlane-error", "")
                if answer.status == 200:
                    self.succeeded(stamp, body, "http")
                else:
                    kind = code[:1].upper() + code[1:]
                    self.failed(stamp, kind, f"{answer.status} {body[:300]!r}")
                    return


def call(ledger: Ledger, first_lane: int, seed: str, targets: list[str]) -> None:
    """Runs a lane for each target, which is a service or "http", except when told to rest."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    while True:
        while ledger.order == REST:
            time.sleep(0.05)
        _call_until_rest(ledger, first_lane, seed, targets)
        gc.collect()


def _call_until_rest(ledger: Ledger, first_lane: int, seed: str, targets: list[str]) -> None:
    with contextlib.ExitStack() as stack:
        lanes: dict[str, Callable[[Ledger, int, str], Lane]] = {"http": HttpLane}
        threads = []
        for number, target in enumerate(targets, first_lane):
            if target not in lanes:
                lanes[target] = partial(SdkLane, client=stack.enter_context(_connect(target)))
            lane = lanes[target](ledger, number, seed)
            threads.append(threading.Thread(target=lane.run, daemon=True))
            threads[-1].start()
        # A signal that reaches another thread would not interrupt a join.
        while any(thread.is_alive() for thread in threads):
            time.sleep(0.02)


def _connect(service: str) -> memlane.Client:
    while True:
        with contextlib.suppress(memlane.Unavailable):
            return memlane.connect(service)
