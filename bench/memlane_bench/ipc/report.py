"""A run's results as text, Markdown or JSON."""

import json
import mmap
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from memlane.demo import text

from .cases import CASES
from .measure import Settings
from .results import FORMAT, Results, SteadyState, Timing, Verdict

_READINGS = {
    "stamps": "",
    "pages": "; the server reads one byte per page",
    "all": "; the server reads everything",
}
_OUTCOMES = {True: "met", False: "MISSED", None: "not run"}


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[list[str]]
    """The first is the header."""
    labels: int
    """How many columns, from the left, hold words."""


@dataclass(frozen=True)
class Report:
    machine: dict[str, Any]
    settings: Settings
    results: Results
    verdicts: Sequence[Verdict]

    def as_json(self) -> str:
        document = {
            "format": FORMAT,
            "benchmark": "ipc",
            "machine": self.machine,
            "settings": asdict(self.settings),
            "ordinary_pages": self._on_ordinary_pages(),
            **asdict(self.results),
            "targets": [asdict(verdict) for verdict in self.verdicts],
        }
        return json.dumps(document, indent=2)

    def as_table(self) -> str:
        tables = (f"{t.title}\n\n{text.table(t.rows, t.labels)}" for t in self._tables())
        return "\n\n".join([self._setting(), *tables, *self._warnings()])

    def as_markdown(self) -> str:
        return "\n\n".join([self._setting(), *self._warnings(), *map(_markdown, self._tables())])

    def _setting(self) -> str:
        machine = self.machine
        versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
        return (
            f"{machine['processor']}, {machine['cores']} cores, "
            f"{machine['memory_bytes'] / (1 << 30):.0f} GiB, Linux {machine['kernel']}. "
            f"At the start: {machine['free_hugepages']} free hugepages, "
            f"load {machine['load_average']:.2f}.\n{versions}."
        )

    def _on_ordinary_pages(self) -> bool:
        """Small payloads travel in a ring, which never has hugepages, so they do not count."""
        rows: list[Timing | SteadyState] = [*self.results.timings, *self.results.steady_states]
        return any(
            row.path and row.size >= 1 << 20 and row.path["page_size"] == mmap.PAGESIZE
            for row in rows
        )

    def _warnings(self) -> Iterator[str]:
        if self._on_ordinary_pages():
            yield (
                "memlane fell back to ordinary pages, which are slower, where a row's path says "
                f"{text.size(mmap.PAGESIZE)}.\nFor hugepages: sudo sysctl vm.nr_hugepages=1024"
            )
        for failure in self.results.failures:
            where = f"{failure.case}, {failure.name}, {text.size(failure.size)}"
            yield f"FAILED: {where}: {failure.reason}"

    def _tables(self) -> Iterator[Table]:
        groups: dict[tuple[str, str], list[Timing]] = {}
        for timing in self.results.timings:
            groups.setdefault((timing.case, timing.reading), []).append(timing)
        for (case, reading), timings in groups.items():
            yield _timing_table(CASES[case].title + _READINGS[reading], timings)
        if self.results.steady_states:
            yield _steady_table(self.results.steady_states)
        if self.verdicts:
            yield _target_table(self.verdicts)


def _path(path: dict[str, Any] | None) -> str:
    if not path:
        return ""
    copies = f"{path['copies']} {'copy' if path['copies'] == 1 else 'copies'}"
    engine = f" by {path['engine']}" if path["copies"] and path["engine"] else ""
    return f"{copies}{engine}, {text.size(path['page_size'])} pages"


def _timing_table(title: str, timings: Sequence[Timing]) -> Table:
    header = ["Size", "", "p50", "p99", "Calls/s", "CPU s/GB", "Calls", "Path"]
    rows = [
        [
            text.size(row.size),
            row.name,
            text.duration(row.p50_seconds),
            text.duration(row.p99_seconds),
            text.figure(row.calls_per_second),
            text.figure(row.cpu_seconds_per_gb),
            f"{row.calls:,}",
            _path(row.path),
        ]
        for row in timings
    ]
    return Table(title, [header, *rows], labels=2)


def _steady_table(states: Sequence[SteadyState]) -> Table:
    header = ["Size", "", "Faults", "Mappings", "Segments", "Idle CPU", "Sidecar", "Path"]
    rows = [
        [
            text.size(row.size),
            row.name,
            text.figure(row.page_faults_per_call),
            text.figure(row.mappings_per_call),
            text.figure(row.segment_allocations_per_call),
            f"{row.idle_core_percent:.2f}%",
            f"{row.sidecar_mb:.1f} MB",
            _path(row.path),
        ]
        for row in states
    ]
    return Table(f"{CASES['steady'].title}; counts are per call", [header, *rows], labels=2)


def _target_table(verdicts: Sequence[Verdict]) -> Table:
    rows = [
        [
            row.target,
            row.bound,
            "" if row.figure is None else text.figure(row.figure),
            _OUTCOMES[row.met],
        ]
        for row in verdicts
    ]
    return Table("Targets", [["Target", "Must be", "Measured", ""], *rows], labels=2)


def _markdown(table: Table) -> str:
    header, *rows = table.rows
    rule = ["---" if index < table.labels else "--:" for index in range(len(header))]
    lines = (f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    return "\n".join([f"### {table.title}", "", *lines])
