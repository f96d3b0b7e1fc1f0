"""A run's tables, for any view to print."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from memlane.demo import text

from ..apps.results import Cell, Claim, Estimate, Summary, Verdict
from . import words
from .words import MISSING, Group

Column = Callable[[Cell, Summary], str]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    """How many columns, from the left, hold words."""


def _with_spread(shown: str, estimate: Estimate) -> str:
    return f"{shown} {words.spread(estimate)}".rstrip()


def _transport(cell: Cell, summary: Summary) -> str:
    time = summary.transport_seconds
    if not words.has_transport_time(cell):
        return MISSING
    return _with_spread(text.duration(time.value), time)


def _millions(count: float | None) -> str:
    return MISSING if count is None else f"{text.figure(count / 1e6)} M"


def _path(cell: Cell, _: Summary) -> str:
    path = cell.path or {}
    if not isinstance(copies := path.get("copies"), int):
        return MISSING
    engine = f" by {path['engine']}" if copies and path.get("engine") else ""
    pages = f", {text.size(size)} pages" if isinstance(size := path.get("page_size"), int) else ""
    return f"{copies} {'copy' if copies == 1 else 'copies'}{engine}{pages}"


def _stage(name: str) -> Column:
    return lambda _, summary: text.duration(getattr(summary.stages, name))


_FIGURES: dict[str, Column] = {
    "Transport": _transport,
    "Requests/s": lambda _, s: _with_spread(text.figure(s.throughput.value), s.throughput),
    "p50": lambda _, s: text.duration(s.latency_p50_seconds),
    "p99": lambda _, s: text.duration(s.latency_p99_seconds),
    "CPU s/GB": lambda _, s: text.figure(s.cpu_seconds_per_gb),
    "Peak memory": lambda _, s: words.size(s.peak_memory_bytes),
    "Instructions": lambda _, s: _millions(s.instructions_per_request),
    "Cache misses": lambda _, s: _millions(s.cache_misses_per_request),
    "Path": _path,
}
_STAGES = {title: _stage(name) for name, title in words.STAGES.items()}


def _of_cells(group: Group, columns: dict[str, Column]) -> Table:
    """Leaves out a column that has nothing, as the counters' have on most virtual machines."""
    values = {title: [of(*cell) for cell in group.measured] for title, of in columns.items()}
    kept = {title: column for title, column in values.items() if set(column) != {MISSING}}
    names = [words.label(cell) for cell, _ in group.measured]
    return Table(["Cell", *kept], list(zip(names, *kept.values(), strict=True)))


def figures(group: Group) -> Table:
    return _of_cells(group, _FIGURES)


def stages(group: Group) -> Table:
    return _of_cells(group, _STAGES)


def _interval(estimate: Estimate | None) -> str:
    if estimate is None or estimate.low is None or estimate.high is None:
        return MISSING
    return f"{words.figure(estimate.low)} to {words.figure(estimate.high)}"


def targets(verdicts: Sequence[Verdict]) -> Table:
    rows = [
        [
            verdict.workload,
            verdict.target,
            verdict.bound,
            words.figure(verdict.figure.value) if verdict.figure else MISSING,
            _interval(verdict.figure),
            "met" if verdict.met else "MISSED",
        ]
        for verdict in verdicts
        if verdict.met is not None
    ]
    return Table(["Workload", "Target", "Must be", "Measured", "95% interval", "Outcome"], rows, 3)


def claims(published: Sequence[Claim]) -> Table:
    rows = [
        [
            claim.name,
            claim.source,
            f"{claim.claimed:g}{claim.unit}",
            MISSING if claim.measured is None else words.figure(claim.measured) + claim.unit,
        ]
        for claim in published
    ]
    return Table(["Gain", "Measured in", "Rocket", "This run"], rows, 2)
