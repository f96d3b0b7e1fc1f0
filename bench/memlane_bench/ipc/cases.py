"""The cases: who is measured against whom, and at which sizes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ..transports import TRANSPORTS
from ..transports.memlane import Memlane
from . import steady
from .measure import Race, Settings
from .pair import open_bare_copy, open_pair
from .results import Results
from .worker import Turn

KIB, MIB = 1 << 10, 1 << 20
PIPELINE_DEPTH = 4


@dataclass(frozen=True)
class Case:
    title: str
    sizes: tuple[int, ...]
    run: Callable[[Settings, Results], None]


def _sync(settings: Settings, results: Results) -> None:
    for size in settings.sizes:
        with Race("sync", settings, results) as race:
            for name in settings.transports:
                pair = race.enter(name, size, open_pair(TRANSPORTS[name], size))
                for reading in settings.readings:
                    race.add(name, pair, Turn(reading=reading))
            race.run()


def _rust(settings: Settings, results: Results) -> None:
    size = 64  # The program's one message type.
    with Race("rust", settings, results) as race:
        for transport in (Memlane({"polling": {"strategy": "spin"}}), TRANSPORTS["iceoryx2"]):
            if transport.name in settings.transports:
                pair = race.enter(transport.name, size, open_pair(transport, size, rust=True))
                race.add(transport.name, pair, Turn(reading="all"))
                if transport.name == Memlane.name:
                    race.add("memlane, submit", pair, Turn(reading="all", mode="async"))
        race.run()


def _in_place(settings: Settings, results: Results) -> None:
    with Race("in-place", settings, results) as race:
        for size in settings.sizes:
            pair = race.enter("memlane", size, open_pair(Memlane(), size))
            race.add("memlane", pair, Turn(mode="in-place"))
        race.run()


def _pipelined(settings: Settings, results: Results) -> None:
    for size in settings.sizes:
        with Race("pipelined", settings, results) as race:
            pair = race.enter("memlane", size, open_pair(Memlane({"copyThreads": 1}), size))
            turn = Turn(calls=6 * PIPELINE_DEPTH, sources=PIPELINE_DEPTH)
            race.add("sync, no work", pair, turn)
            for copy in race.run():
                working = replace(turn, work_seconds=copy.p50_seconds)
                race.add("sync", pair, working)
                race.add("pipelined", pair, replace(working, mode="pipelined"))
                race.run()


def _bare(settings: Settings, results: Results) -> None:
    for size in settings.sizes:
        with Race("bare", settings, results) as race:
            copier = race.enter("bare copy", size, open_bare_copy(size))
            race.add("bare copy", copier, Turn())
            race.add("bare memcpy", copier, Turn(mode="memcpy"))
            pair = race.enter("memlane", size, open_pair(Memlane(), size))
            # A bare copy reads back only its stamps, and so does this server.
            race.add("memlane", pair, Turn())
            race.run()


def _isolated(settings: Settings, results: Results) -> None:
    for size in settings.sizes:
        with Race("isolated", settings, results) as race:
            race.add("bare copy", race.enter("bare copy", size, open_bare_copy(size)), Turn())
            pair = race.enter("memlane", size, open_pair(Memlane({"delivery": "isolated"}), size))
            race.add("memlane", pair, Turn(mode="in-place"))
            race.run()


CASES = {
    "sync": Case(
        "A private array, sync, in Python (shmipc in Rust)",
        (64, 4 * KIB, MIB, 24 * MIB, 120 * MIB, 500_000_000),
        _sync,
    ),
    "rust": Case("Rust, both sides spinning", (64,), _rust),
    "in-place": Case("Payload built in place", (4 * KIB, 320 * MIB), _in_place),
    "pipelined": Case(
        "One copy thread, and work in the caller that equals a copy", (120 * MIB,), _pipelined
    ),
    "bare": Case("A private array beside its copy alone", (120 * MIB,), _bare),
    "isolated": Case("Isolated delivery, payload built in place", (120 * MIB,), _isolated),
    "steady": Case("Steady state", (64, MIB, 120 * MIB), steady.run),
}


def run(name: str, settings: Settings, results: Results) -> None:
    case = CASES[name]
    if name in ("sync", "rust") or Memlane.name in settings.transports:
        case.run(replace(settings, sizes=settings.sizes or case.sizes), results)
