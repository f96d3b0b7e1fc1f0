"""The speeds that memlane promises. Each is a ratio or a count within one run."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from .cases import KIB, MIB
from .results import Results, Timing, Verdict

Figure = Callable[[Results], float | None]
_COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}
# Python's own allocator faults or maps now and then. Anything done per call would show as 1.
_NOT_PER_CALL = 0.05


@dataclass(frozen=True)
class Target:
    name: str
    figure: Figure
    comparison: str
    bound: float


def _ratio(
    case: str, over: tuple[str, int], under: tuple[str, int], field: str = "p50_seconds"
) -> Figure:
    def figure(results: Results) -> float | None:
        rows: dict[tuple[str, int], Timing] = {
            (row.name, row.size): row
            for row in results.timings
            if row.case == case and (case != "sync" or row.reading == "pages")
        }
        if over not in rows or under not in rows:
            return None
        return float(getattr(rows[over], field) / getattr(rows[under], field))

    return figure


def _speed_up(peer: str, size: int) -> Figure:
    return _ratio("sync", (peer, size), ("memlane", size))


def _over_best_copy(results: Results) -> float | None:
    copies = ("bare copy", "bare memcpy")
    ratios = [_ratio("bare", ("memlane", _LARGE), (copy, _LARGE))(results) for copy in copies]
    return None if None in ratios else max(filter(None, ratios))


def _worst(field: str) -> Figure:
    return lambda results: max((getattr(row, field) for row in results.steady_states), default=None)


_LARGE = 120 * MIB
TARGETS = (
    Target("120 MiB: speed-up over default gRPC", _speed_up("grpc", _LARGE), "at least", 35),
    Target("120 MiB: speed-up over tuned gRPC", _speed_up("grpc-tuned", _LARGE), "at least", 10),
    Target("120 MiB: speed-up over iceoryx2", _speed_up("iceoryx2", _LARGE), "at least", 1.8),
    Target("120 MiB: speed-up over /dev/shm", _speed_up("dev-shm", _LARGE), "at least", 1.4),
    Target("120 MiB: time over the best bare copy's", _over_best_copy, "at most", 1.1),
    Target("1 MiB: speed-up over iceoryx2", _speed_up("iceoryx2", MIB), "at least", 1),
    Target("64 B: speed-up over iceoryx2", _speed_up("iceoryx2", 64), "at least", 1),
    Target(
        "64 B in Rust: time over iceoryx2's",
        _ratio("rust", ("memlane", 64), ("iceoryx2", 64)),
        "at most",
        0.5,
    ),
    Target(
        "In place: time for 320 MiB over 4 KiB's",
        _ratio("in-place", ("memlane", 320 * MIB), ("memlane", 4 * KIB)),
        "at most",
        1.5,
    ),
    Target(
        "Pipelined: throughput over sync's",
        _ratio("pipelined", ("pipelined", _LARGE), ("sync", _LARGE), "calls_per_second"),
        "at least",
        1.5,
    ),
    Target(
        "Isolated: time over the bare copy's",
        _ratio("isolated", ("memlane", _LARGE), ("bare copy", _LARGE)),
        "at most",
        1.15,
    ),
    Target("Page faults per call", _worst("page_faults_per_call"), "under", _NOT_PER_CALL),
    Target("Mapping calls per call", _worst("mappings_per_call"), "under", _NOT_PER_CALL),
    Target("Segment allocations per call", _worst("segment_allocations_per_call"), "at most", 0),
    Target("Busiest idle process, % of a core", _worst("idle_core_percent"), "under", 0.5),
    Target("Sidecar beside its pool, MB", _worst("sidecar_mb"), "under", 30),
)


def judge(results: Results) -> list[Verdict]:
    verdicts = []
    for target in TARGETS:
        figure = target.figure(results)
        met = None if figure is None else _COMPARISONS[target.comparison](figure, target.bound)
        verdicts.append(Verdict(target.name, f"{target.comparison} {target.bound}", figure, met))
    return verdicts
