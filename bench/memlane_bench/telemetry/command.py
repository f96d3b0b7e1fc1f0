"""The measurements, and their targets."""

import argparse
import math
import statistics
import time
from contextlib import ExitStack

from .. import procfs, rows
from ..ipc.measure import show_progress
from ..ipc.pair import Pair, open_pair
from ..ipc.worker import Turn
from ..rows import Row, Target
from .rigs import Exporting, dead_collector, live_collector

DESCRIPTION = "Time calls with telemetry off, exported, and exported to a dead collector"
EXAMPLES = "examples:\n  memlane bench telemetry --check"

MIB = 1 << 20
# Where a pair's memory happens to lie changes its time by more than telemetry does.
SETS_OF_PROCESSES = 9
ROUNDS = 12
TURN_SECONDS = 0.025
FAILED_EXPORTS = 2000

add_arguments = rows.add_arguments


def run(options: argparse.Namespace) -> int:
    scale = options.scale
    with live_collector() as live, dead_collector() as dead:
        small = _race(64, [None, live, dead], scale)
        large = _race(MIB, [None, live, dead], scale)
        growth = _growth(dead, scale)

    nanoseconds, percent = Target("under", 50), Target("under", 2)
    differences = [
        ("64 B, added by telemetry", [on - off for off, on, _ in small], "ns", nanoseconds),
        (
            "64 B, added with a dead collector",
            [it - off for off, _, it in small],
            "ns",
            nanoseconds,
        ),
        ("1 MiB, added by telemetry", [100 * (on / off - 1) for off, on, _ in large], "%", percent),
        (
            "1 MiB, added with a dead collector",
            [100 * (it / off - 1) for off, _, it in large],
            "%",
            percent,
        ),
    ]
    figures = [
        Row("64 B, Rust, telemetry off", statistics.median(off for off, *_ in small), "ns"),
        Row("1 MiB, Python, telemetry off", statistics.median(off for off, *_ in large), "ns"),
        *(Row(name, statistics.median(it), unit, target) for name, it, unit, target in differences),
        Row("Sidecar's growth with a dead collector", growth / MIB, "MiB", Target("under", 1)),
    ]
    notes = [
        f"{name}: {min(each):.3g} to {max(each):.3g} {unit} over {len(each)} sets of processes."
        for name, each, unit, _ in differences
    ]
    return rows.report("telemetry", options, figures, ["\n".join(notes)])


def _race(size: int, collectors: list[str | None], scale: float) -> list[list[float]]:
    """For each fresh set of processes, a call's time in nanoseconds with each collector."""
    sets, times = math.ceil(SETS_OF_PROCESSES * scale), []
    for number in range(sets):
        show_progress(f"{size} bytes, set {number + 1} of {sets}")
        with ExitStack() as stack:
            # They take turns in being started first, and in being timed first.
            order = [(at + number) % len(collectors) for at in range(len(collectors))]
            pairs = {
                at: stack.enter_context(open_pair(Exporting(collectors[at]), size, rust=size == 64))
                for at in order
            }
            turns: list[list[float]] = [[] for _ in collectors]
            for _ in range(1 + math.ceil(ROUNDS * scale)):
                for at, pair in pairs.items():
                    turns[at].append(_time(pair))
            # The first turn warms up.
            times.append([statistics.median(each[1:]) for each in turns])
    return times


def _time(pair: Pair) -> float:
    """The mean of a turn: its median would leave out the few calls that telemetry times."""
    with pair.running():
        pair.ask(Turn(seconds=TURN_SECONDS, reading="pages"))
    latencies = pair.ask("samples")
    # A call that lost its core to another process says nothing about memlane.
    longest = 10 * statistics.median(latencies)
    return statistics.fmean(latency for latency in latencies if latency <= longest)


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
