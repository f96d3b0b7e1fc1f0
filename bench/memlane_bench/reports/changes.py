"""What differs between two runs."""

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from memlane.demo import text

from ..apps.results import Cell, Repeat, Run, WorkloadResult
from . import significance, words
from .significance import FEWEST_REPEATS, Ratio, Verdict


class IncomparableError(Exception):
    """The runs measured different things."""


@dataclass(frozen=True)
class Metric:
    of: Callable[[Repeat], float]
    show: Callable[[float], str]
    more_is_better: bool


def _median_transport(repeat: Repeat) -> float:
    return statistics.median([request.transport for request in repeat.requests] or [0])


METRICS = {
    "transport": Metric(_median_transport, text.duration, more_is_better=False),
    "throughput": Metric(lambda repeat: repeat.throughput, words.rate, more_is_better=True),
}


@dataclass(frozen=True)
class Change:
    workload: str
    cell: str
    metric: str
    control: bool
    """Whether memlane has no part in the cell, so that a change in it has another cause."""
    before: float
    after: float
    ratio: Ratio
    verdict: Verdict


@dataclass
class Comparison:
    changes: list[Change] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)
    """memlane's cells that were measured before, and are invalid or have failed after."""
    notes: list[str] = field(default_factory=list)

    def count(self, verdict: Verdict) -> int:
        return sum(change.verdict == verdict and not change.control for change in self.changes)


@dataclass(frozen=True)
class _Samples:
    workload: str
    cell: Cell
    metric: str
    before: list[float]
    after: list[float]

    @property
    def control(self) -> bool:
        return _is_control(self.cell)


def _is_control(cell: Cell) -> bool:
    return cell.setting.transport != "memlane"


def compare(before: Run, after: Run, tolerance: float) -> Comparison:
    if before.scale != after.scale:
        scales = f"{before.scale:g} and {after.scale:g}"
        raise IncomparableError(f"the runs have the scales {scales}; run both with one --scale")
    comparison = Comparison(notes=list(_differences(before, after)))
    later = {workload.name: workload for workload in after.workloads}
    samples = [
        found
        for workload in before.workloads
        if workload.name in later
        for found in _samples(workload, later[workload.name], comparison)
    ]
    if not samples and not comparison.broken:
        raise IncomparableError(
            f"no cell has {FEWEST_REPEATS} repeats or more in both runs; "
            "run both with the same workloads and flags, and with more --repeats"
        )
    for found in samples:
        family = sum(other.control == found.control for other in samples)
        ratio = significance.ratio(found.before, found.after, family)
        verdict = ratio.verdict(tolerance, METRICS[found.metric].more_is_better)
        old, new = map(statistics.geometric_mean, (found.before, found.after))
        subject = found.workload, found.cell.name, found.metric, found.control
        comparison.changes.append(Change(*subject, old, new, ratio, verdict))
    moved = (c for c in comparison.changes if c.control and c.verdict in ("better", "worse"))
    if names := dict.fromkeys(f"{change.workload} {change.cell}" for change in moved):
        comparison.notes.append(
            f"Cells without memlane changed too ({', '.join(names)}), so the machine, its load or "
            "a library differed. That may also explain a change in memlane's."
        )
    return comparison


def _differences(before: Run, after: Run) -> Iterator[str]:
    old, new = words.facts(before), words.facts(after)
    for fact in ("Machine", "Place"):
        if old[fact] != new[fact]:
            yield f"The {fact.lower()} differs: {old[fact]} before, and {new[fact]} after."
    names = [{workload.name for workload in run.workloads} for run in (before, after)]
    if lone := sorted(names[0] ^ names[1]):
        yield f"In only one run: {', '.join(lone)}."


def _samples(before: WorkloadResult, after: WorkloadResult, into: Comparison) -> Iterator[_Samples]:
    if (before.request_bytes, before.reply_bytes) != (after.request_bytes, after.reply_bytes):
        into.notes.append(f"Not compared, since its payloads differ in size: {before.name}.")
        return
    if before.weights != after.weights:
        into.notes.append(f"{before.name} had {before.weights} weights, then {after.weights}.")
    earlier, later = ({cell.name: cell for cell in side.cells} for side in (before, after))
    left_out = []
    for name in earlier | later:
        old, new = earlier.get(name), later.get(name)
        if not (old and new and old.setting == new.setting):
            left_out.append(name)
        elif old.status == "ok" and new.status in ("invalid", "failed") and not _is_control(new):
            into.broken.append(f"{before.name} {name} is now {new.status}: {new.reason}")
        elif found := list(_samples_of_cell(before.name, old, new)):
            yield from found
        elif "ok" in (old.status, new.status):
            left_out.append(name)
    if left_out:
        into.notes.append(f"Not measured alike in both runs: {before.name} {', '.join(left_out)}.")


def _samples_of_cell(workload: str, before: Cell, after: Cell) -> Iterator[_Samples]:
    if not before.status == after.status == "ok":
        return
    for name, metric in METRICS.items():
        old, new = ([metric.of(repeat) for repeat in cell.repeats] for cell in (before, after))
        applies = name != "transport" or words.has_transport_time(before)
        enough = min(len(old), len(new)) >= FEWEST_REPEATS
        if applies and enough and all(0 < value < math.inf for value in old + new):
            yield _Samples(workload, before, name, old, new)
