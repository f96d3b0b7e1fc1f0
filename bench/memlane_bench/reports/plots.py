"""A run's bar charts. templates/plots.svg draws them, for the page and for files."""

from collections.abc import Callable
from dataclasses import dataclass

from memlane.demo import text

from ..apps.results import Cell, Estimate
from . import words
from .words import Group

_KINDS = {
    "default": "memlane, defaults",
    "setting": "memlane, other settings",
    "baseline": "Baselines",
    "peer": "Peers",
}


@dataclass(frozen=True)
class Bar:
    label: str
    figure: str
    parts: dict[str, float]
    """The length in each colour."""
    low: float | None = None
    high: float | None = None
    stressed: bool = False

    @property
    def length(self) -> float:
        return sum(self.parts.values())


@dataclass(frozen=True)
class Panel:
    """Bars on one linear scale, which starts at zero."""

    title: str
    bars: list[Bar]

    @property
    def extent(self) -> float:
        """An interval may stretch the scale only so far, or a noisy cell would flatten the rest."""
        longest = max(bar.length for bar in self.bars)
        return min(max(longest, *(bar.high or 0 for bar in self.bars)), 1.25 * longest) or 1


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    hint: str
    colours: dict[str, str]
    bars_of: Callable[[Group], list[Bar]]

    def panels(self, *groups: Group) -> list[Panel]:
        return [Panel(group.title, bars) for group in groups if (bars := self.bars_of(group))]

    def legend(self, panels: list[Panel]) -> dict[str, str]:
        used = {colour for panel in panels for bar in panel.bars for colour in bar.parts}
        return {colour: name for colour, name in self.colours.items() if colour in used}


def _kind(cell: Cell) -> str:
    role = cell.setting.role
    is_baseline = role.endswith("-baseline") or cell.setting.transport == "in-process"
    return "baseline" if is_baseline else role


def _bar(cell: Cell, estimate: Estimate, show: Callable[[float], str]) -> Bar:
    parts = {_kind(cell): max(estimate.value, 0)}
    label, stressed = words.label(cell), cell.setting.role == "default"
    return Bar(label, show(estimate.value), parts, estimate.low, estimate.high, stressed)


def _transport(group: Group) -> list[Bar]:
    bars = (
        _bar(cell, summary.transport_seconds, text.duration)
        for cell, summary in group.measured
        if words.has_transport_time(cell)
    )
    return sorted(bars, key=lambda bar: bar.length)


def _throughput(group: Group) -> list[Bar]:
    bars = (_bar(cell, summary.throughput, words.rate) for cell, summary in group.measured)
    return sorted(bars, key=lambda bar: -bar.length)


def _cpu(group: Group) -> list[Bar]:
    bars = (
        _bar(cell, Estimate(summary.cpu_seconds_per_gb, None, None), text.figure)
        for cell, summary in group.measured
    )
    return sorted(bars, key=lambda bar: bar.length)


def _stages(group: Group) -> list[Bar]:
    bars = (
        Bar(
            words.label(cell),
            text.duration(summary.stages.latency),
            {stage: max(getattr(summary.stages, stage), 0) for stage in words.STAGES},
            stressed=cell.setting.role == "default",
        )
        for cell, summary in group.measured
        if cell.setting.mode == "sync"
    )
    return sorted(bars, key=lambda bar: bar.length)


PLOTS = (
    Plot(
        "transport",
        "Transport time",
        "A call minus its handler; less is better",
        _KINDS,
        _transport,
    ),
    Plot("stages", "Time by stage", "The median of each, for one request", words.STAGES, _stages),
    Plot(
        "throughput", "Throughput", "Whole requests a second; more is better", _KINDS, _throughput
    ),
    Plot("cpu", "CPU", "CPU-seconds per GB of payload; less is better", _KINDS, _cpu),
)
