"""`memlane bench clients`: one server, and from one client process to two hundred."""

import argparse
import math
import signal
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import memlane
from memlane.demo.processes import Child

from . import procfs, rows
from .ipc.measure import show_progress
from .ipc.pair import RUST_WORKER, rust_program
from .rows import Row, Target

DESCRIPTION = "Time one server under 1 to 200 client processes, and count what each client costs"
EXAMPLES = "example:\n  memlane bench clients --check"

KIB, MIB = 1 << 10, 1 << 20
DELIVERIES = ("shared", "isolated")
COUNTS = (1, 2, 5, 20, 200)
ROUNDS = 5
# A turn spans two ticks of each process, and starts after the one that all make as they wake.
TURN_SECONDS = 0.4
WAKING_SECONDS = 0.05
NEWCOMERS_PER_ROUND = 5
LEVEL = Target("at least", 0.8)
FLAT = Target("at most", 1.2)


@dataclass(frozen=True)
class Load:
    name: str
    bytes: int
    steps: int = 0
    """What the handler computes once it has read the request: one or two nanoseconds each."""


LOADS = (
    Load("1 MiB and work", MIB, 500_000),
    Load("1 MiB", MIB),
    Load("64 B", 64),
)


class Crowd:
    """A sidecar, a server and its clients, which are stopped except while they are measured."""

    def __init__(self, stack: ExitStack, delivery: str, count: int) -> None:
        self._node = stack.enter_context(memlane.local(policy={"delivery": delivery}, memory="2Gi"))
        self._server = stack.enter_context(self._start("server"))
        self._server.receive()
        self._clients: list[Child] = []
        for _ in range(count):
            self._clients.append(stack.enter_context(self._start("client", str(MIB))))
            self._clients[-1].receive(self._server)
        self._signal(signal.SIGSTOP)

    def rate(self, load: Load, callers: int) -> float:
        """Calls per second while the first `callers` call without pause, and the rest are idle."""
        with self._running():
            self._call(load, callers, 0, 0)  # Segments that were given back are made again.
            all_started = time.monotonic() + TURN_SECONDS / 8 + callers / 2000
            return self._call(load, callers, all_started, TURN_SECONDS) / TURN_SECONDS

    def holdings(self) -> tuple[int, int]:
        """The bytes and descriptors of the server and the sidecar, once each client has called."""
        hosts = (self._server.pid, self._node.pid)
        with self._running():
            self._call(Load("", MIB), len(self._clients), 0, 0)
            return procfs.data_bytes(hosts), procfs.descriptors(hosts)

    def admit_newcomers(self, count: int) -> list[float]:
        """The seconds that each takes to connect and have its first reply. It then leaves."""
        seconds = []
        with self._running():
            for _ in range(count):
                time.sleep(0.01)  # The last one's leaving is no part of this one's time.
                with self._start("client", str(MIB)) as newcomer:
                    seconds.append(newcomer.receive(self._server))
        return seconds

    def _call(self, load: Load, callers: int, count_from: float, seconds: float) -> int:
        turn = {"bytes": load.bytes, "steps": load.steps, "count_from": count_from}
        for client in self._clients[:callers]:
            client.send(turn | {"until": count_from + seconds})
        return sum(client.receive(self._server) for client in self._clients[:callers])

    def _start(self, role: str, *arguments: str) -> Child:
        command = [rust_program(RUST_WORKER), "crowd", role, *arguments]
        return Child(f"a {role}", command, {"MEMLANE_SOCKET": self._node.socket})

    @contextmanager
    def _running(self) -> Iterator[None]:
        self._signal(signal.SIGCONT)
        time.sleep(WAKING_SECONDS)
        yield
        self._signal(signal.SIGSTOP)

    def _signal(self, number: signal.Signals) -> None:
        for child in (self._server, *self._clients):
            child.signal(number)


add_arguments = rows.add_arguments


def run(options: argparse.Namespace) -> int:
    counts = scaled_counts(options.scale)
    figures = [row for delivery in DELIVERIES for row in _rows(delivery, counts, options.scale)]
    return rows.report("clients", options, figures)


def scaled_counts(scale: float) -> list[int]:
    """At least three, to tell whether costs are flat."""
    *small, some, many = COUNTS
    some = max(2, round(some * scale))
    return [*(count for count in small if count < some), some, max(some + 1, round(many * scale))]


def _rows(delivery: str, counts: Sequence[int], scale: float) -> Iterator[Row]:
    show_progress(f"{delivery} delivery")
    rounds = math.ceil(ROUNDS * min(scale, 1))
    with ExitStack() as stack:
        crowds = {count: Crowd(stack, delivery, count) for count in counts}
        for load in LOADS:
            yield from _throughput(f"{delivery}, {load.name}", crowds, load, rounds)
        yield from _costs(delivery, crowds, rounds)


def _throughput(name: str, crowds: dict[int, Crowd], load: Load, rounds: int) -> Iterator[Row]:
    one, *_, many = crowds
    # Keyed by how many clients are connected, and how many of those call.
    turns: dict[tuple[int, int], list[float]] = {(count, count): [] for count in crowds}
    turns[many, one] = []
    for number in range(rounds):
        for count, callers in list(turns)[:: -1 if number % 2 else 1]:
            turns[count, callers].append(crowds[count].rate(load, callers))
    rates = {count: statistics.median(turns[count, count]) for count in crowds}
    for count, rate in rates.items():
        yield Row(f"{name}: with {count}", rate, "calls/s")
    best = max(rate for count, rate in rates.items() if count != many)
    among_idle = statistics.median(turns[many, one])
    for what, rate, standard in (
        (f"with {many}, over the best with fewer", rates[many], best),
        (f"one among {many - 1} idle, over one alone", among_idle, rates[one]),
    ):
        yield Row(f"{name}: {what}", rate / standard if standard else 0, "x", LEVEL)


def _costs(delivery: str, crowds: dict[int, Crowd], rounds: int) -> Iterator[Row]:
    """Memory and descriptors are what each client after the first adds."""
    one, *_, some, many = crowds
    held = {count: crowds[count].holdings() for count in (one, some, many)}
    set_ups: dict[int, list[float]] = {some: [], many: []}
    for _ in range(rounds):
        for count, seconds in set_ups.items():
            seconds.extend(crowds[count].admit_newcomers(NEWCOMERS_PER_ROUND))

    def each_client(count: int) -> tuple[float, float, float]:
        memory, descriptors = (
            (total - first) / (count - one)
            for total, first in zip(held[count], held[one], strict=True)
        )
        return memory / KIB, descriptors, 1e3 * statistics.median(set_ups[count])

    costs = (("memory", "KiB"), ("descriptors", ""), ("set-up", "ms"))
    for (cost, unit), with_some, with_many in zip(
        costs, each_client(some), each_client(many), strict=True
    ):
        name = f"{delivery}, {cost} per client"
        yield Row(f"{name}: with {some}", with_some, unit)
        yield Row(f"{name}: with {many}", with_many, unit)
        yield Row(f"{name}: with {many}, over {some}", with_many / with_some, "x", FLAT)
