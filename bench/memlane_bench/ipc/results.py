"""What a run finds. These fields are also the JSON format, so changing one raises FORMAT."""

from dataclasses import dataclass, field
from typing import Any

FORMAT = 1


@dataclass(frozen=True)
class Timing:
    case: str
    name: str
    size: int
    reading: str
    calls: int
    p50_seconds: float
    p99_seconds: float
    calls_per_second: float
    cpu_seconds_per_gb: float
    path: dict[str, Any] | None


@dataclass(frozen=True)
class SteadyState:
    name: str
    size: int
    calls: int
    page_faults_per_call: float
    mappings_per_call: float
    segment_allocations_per_call: float
    idle_core_percent: float
    """Of the busiest process."""
    sidecar_mb: float
    path: dict[str, Any] | None


@dataclass(frozen=True)
class Failure:
    case: str
    name: str
    size: int
    reason: str


@dataclass(frozen=True)
class Verdict:
    target: str
    bound: str
    figure: float | None
    """None when the run left out something that the target needs."""
    met: bool | None


@dataclass
class Results:
    timings: list[Timing] = field(default_factory=list)
    steady_states: list[SteadyState] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
