"""The measurements, and their targets."""

import argparse
import itertools
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from memlane.demo import text

from .. import procfs, rows
from ..ipc.measure import show_progress
from ..ipc.pair import Pair, open_pair, start_pair
from ..ipc.worker import Turn
from ..rows import Row, Target
from ..transports.base import Endpoint
from .rigs import Exporting, dead_collector, live_collector

DESCRIPTION = "Time calls with telemetry off, exported, and exported to a dead collector"
EXAMPLES = "examples:\n  memlane bench telemetry --check"

Times = NDArray[np.float64]

MIB = 1 << 20
# Where a pair's memory happens to lie changes its time by more than telemetry does, so the number
# of fresh sets of processes decides the precision, and not how long each is timed.
SETS_OF_PROCESSES = {64: 120, MIB: 300}
ROUNDS = 4
TURN_SECONDS = 0.003
FAILED_EXPORTS = 2000

add_arguments = rows.add_arguments


def run(options: argparse.Namespace) -> int:
    scale = options.scale
    with live_collector() as live, dead_collector() as dead:
        small, large = (_race(size, [None, live, dead], scale) for size in (64, MIB))
        growth = _growth(dead, scale)

    figures = [Row("64 B, telemetry off", float(np.median(small[0])), "ns")]
    figures += _added("64 B", small[1:] - small[0], "ns", Target("under", 50))
    figures.append(Row("1 MiB, telemetry off", float(np.median(large[0])), "ns"))
    figures += _added("1 MiB", 100 * (large[1:] / large[0] - 1), "%", Target("under", 2))
    figures.append(
        Row("Sidecar's growth with a dead collector", growth / MIB, "MiB", Target("under", 1))
    )
    return rows.report("telemetry", options, figures)


def _added(size: str, differences: Times, unit: str, target: Target) -> Iterator[Row]:
    """The target is held against the upper bound, so that noise cannot meet it."""
    for how, each in zip(("by telemetry", "with a dead collector"), differences, strict=True):
        name = f"{size}, added {how}"
        yield Row(name, float(np.median(each)), unit)
        yield Row(f"{name}, at most", upper_bound_of_median(each), unit, target)


def upper_bound_of_median(values: Times) -> float:
    """With 97.5% confidence, whatever the distribution; of under six values, the largest."""
    count, chance = len(values), 0.0
    for rank, value in enumerate(np.sort(values)):
        # The chance that no more than `rank` of the values lie below the true median.
        chance += math.comb(count, rank) / 2**count
        if chance >= 0.975:
            return float(value)
    return float(values.max())


def _race(size: int, collectors: list[str | None], scale: float) -> Times:
    """A call's time in nanoseconds, by collector and then by fresh set of processes."""
    show_progress(f"calls of {text.size(size)}")
    sets = math.ceil(SETS_OF_PROCESSES[size] * scale)
    transports = [Exporting(collector) for collector in collectors]
    endpoint = Endpoint(Path(), size)  # memlane leaves no files.
    times = np.empty((len(collectors), sets, ROUNDS))
    orders = itertools.cycle(itertools.permutations(range(len(collectors))))
    with ExitStack() as sidecars:
        hosts = [sidecars.enter_context(transport.host(endpoint)) for transport in transports]
        for number in range(sets):
            with ExitStack() as stack:
                # They take turns in being started first, and in being timed first.
                pairs = [
                    (at, stack.enter_context(start_pair(transports[at], endpoint, hosts[at], True)))
                    for at in next(orders)
                ]
                for _, pair in pairs:
                    _time(pair)
                for turn in range(ROUNDS):
                    for at, pair in pairs[:: -1 if turn % 2 else 1]:
                        times[at, number, turn] = _time(pair)
    medians: Times = np.median(times, axis=2)
    return medians


def _time(pair: Pair) -> float:
    """The mean of a turn: its median would leave out the few calls that telemetry times."""
    with pair.running():
        pair.ask(Turn(seconds=TURN_SECONDS, calls=50, reading="pages"))
    latencies = np.array(pair.ask("samples"))
    # A call that lost its core to another process says nothing about memlane.
    return float(latencies[latencies <= 10 * np.median(latencies)].mean())


def _growth(collector: str, scale: float) -> int:
    """The bytes that the sidecar gains while exports fail, as fast as it can try them."""
    show_progress("exports to a dead collector")
    transport, exports = Exporting(collector, interval_ms=2), math.ceil(FAILED_EXPORTS * scale)
    with open_pair(transport, 64, rust=True) as pair:

        def memory_after(failures: int) -> int:
            failures += transport.export()["failures"]
            while transport.export()["failures"] < failures:
                _time(pair)
                time.sleep(0.1)
            return procfs.unshared_bytes(pair.daemons)

        before = memory_after(exports // 10 + 1)
        return memory_after(exports) - before
