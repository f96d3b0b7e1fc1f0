"""`memlane bench chain`: chained calls beside one call at a time, after Zipper."""

import argparse
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import memlane
from memlane.demo.processes import Child

from . import rows
from .ipc.pair import rust_program
from .rows import Row, Target

DESCRIPTION = "Time chains of small calls, at each window and with each optimisation off"
EXAMPLES = "example:\n  memlane bench chain --check"

WINDOWS = (0, 1, 2, 4, 8, 16, 32, 64)
DEFAULT_WINDOW = 32
OPTIMISATIONS = ("forwarding", "out-of-order running", "packing", "lazy fetch")
# A reduction has one call ready at a time, so a second thread would have nothing to do.
SERVER_THREADS = {"reduction": 1, "branching": 2}
_ROUNDS = 7
_TURN_SECONDS = 0.08

NOTES = (
    "Both ends are Rust processes, and every result is checked against the same program run "
    f"locally.\nWhere a row does not say, polling is `block` and the window is {DEFAULT_WINDOW}.",
)


@dataclass(frozen=True)
class Variant:
    window: int | None
    without: str | None = None


ONE_AT_A_TIME = Variant(None)
CHAINED = Variant(DEFAULT_WINDOW)


@dataclass(frozen=True)
class Figures:
    """Medians over the rounds, for each call."""

    seconds: float
    doorbells: float
    fetched: float


add_arguments = rows.add_arguments


def run(options: argparse.Namespace) -> int:
    return rows.report("chain", options, measure(options.scale), NOTES)


def measure(scale: float) -> list[Row]:
    return [row for workload in SERVER_THREADS for row in _rows(workload, scale)]


def _rows(workload: str, scale: float) -> Iterator[Row]:
    windows = [Variant(window) for window in WINDOWS]
    ablations = [Variant(DEFAULT_WINDOW, without) for without in OPTIMISATIONS]
    block = _race(workload, "block", [ONE_AT_A_TIME, *windows, *ablations], scale)
    spin = _race(workload, "spin", [ONE_AT_A_TIME, CHAINED], scale)
    plain, chained = block[ONE_AT_A_TIME], block[CHAINED]

    def row(name: str, figure: float, unit: str, bound: float | None = None) -> Row:
        # The targets are the paper's, for its reduction.
        target = Target("at least", bound) if bound and workload == "reduction" else None
        return Row(f"{workload}: {name}", figure, unit, target)

    yield row("one call at a time", plain.seconds * 1e6, "µs a call")
    yield row("chained", chained.seconds * 1e6, "µs a call")
    yield row("speed-up", plain.seconds / chained.seconds, "x", 8)
    yield row("fewer doorbells", 100 * (1 - chained.doorbells / plain.doorbells), "%", 70)
    yield row("results fetched", 100 * chained.fetched, "%")
    yield row("one call at a time, spinning", spin[ONE_AT_A_TIME].seconds * 1e6, "µs a call")
    yield row("speed-up over spinning", spin[ONE_AT_A_TIME].seconds / chained.seconds, "x")
    yield row("speed-up, both spinning", spin[ONE_AT_A_TIME].seconds / spin[CHAINED].seconds, "x")
    for variant in windows + ablations:
        name = f"without {variant.without}" if variant.without else f"at window {variant.window}"
        yield row(f"speed-up {name}", plain.seconds / block[variant].seconds, "x")
        yield row(f"doorbells {name}", 100 * block[variant].doorbells, "per 100 calls")


def _race(
    workload: str, polling: str, variants: Sequence[Variant], scale: float
) -> dict[Variant, Figures]:
    """The variants take turns, so that the machine's noise falls on them alike."""
    program = rust_program("memlane-bench-chain")
    turns: dict[Variant, list[dict[str, float]]] = {variant: [] for variant in variants}
    policy = {"polling": {"strategy": polling}, "delivery": "shared"}
    with memlane.local(policy=policy, calibrate=False) as node:
        environment = {"MEMLANE_SOCKET": node.socket}
        serve = [program, "server", str(SERVER_THREADS[workload])]
        with (
            Child("the server", serve, environment) as server,
            Child("the client", [program, "client"], environment) as client,
        ):
            server.receive()
            for _ in range(max(1, round(_ROUNDS * min(scale, 1)))):
                for variant in variants:
                    turn = {"workload": workload, "seconds": _TURN_SECONDS * scale}
                    client.send(turn | vars(variant))
                    turns[variant].append(client.receive(server))

    def per_call(variant: Variant, key: str) -> float:
        return statistics.median(turn[key] / turn["calls"] for turn in turns[variant])

    return {
        variant: Figures(
            per_call(variant, "seconds"),
            per_call(variant, "doorbells"),
            1 - per_call(variant, "unfetched"),
        )
        for variant in variants
    }
