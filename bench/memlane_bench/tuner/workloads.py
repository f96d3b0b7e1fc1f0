"""The traffic that the tuner is given, and the settings that an exhaustive search covers for it."""

import itertools
import os
from dataclasses import dataclass, field
from typing import Literal

Settings = dict[str, str]
"""Policy fields by dotted name. One that is absent is `auto`."""

MIB = 1 << 20


@dataclass(frozen=True)
class Workload:
    name: str
    objective: Literal["latency", "throughput", "cpu"]
    request_bytes: int
    claim: Literal["finds the best", "beats the defaults", "changes nothing"]
    handler_seconds: float = 0
    """How long the server waits, as on a GPU or a database, after it has read the whole request."""
    streamed: bool = False
    """Whether it is sent by `map`, rather than by one call after another."""
    start: Settings = field(default_factory=dict)
    """What the tuner is told that it has tuned before."""

    @property
    def turn_seconds(self) -> float:
        """Long enough for some twenty calls."""
        return 0.16 if self.streamed else 0.04

    def grid(self) -> list[Settings]:
        """Every combination of the settings that can matter to this traffic on a CPU."""
        axes = [_WAITS]
        if self.request_bytes > 4096:
            axes += [_copiers(self.streamed), [{"cacheInjection": v} for v in ("always", "never")]]
        if self.streamed:
            # A copy takes milliseconds, which no budget of spinning covers.
            axes = [_WAITS[:3], *axes[1:], _WINDOWS]
        return [
            {key: value for part in parts for key, value in part.items()}
            for parts in itertools.product(*axes)
        ]


_WAITS: list[Settings] = [
    *({"polling.strategy": strategy} for strategy in ("block", "hybrid", "spin")),
    *({"polling.spinBudget": budget} for budget in ("20us", "1ms", "5ms")),
]
_WINDOWS: list[Settings] = [
    *({"mode": mode} for mode in ("sync", "async")),
    *({"mode": "pipelined", "pipelineDepth": depth} for depth in ("2", "4", "8")),
]


def _copiers(overlapped: bool) -> list[Settings]:
    """The caller, or workers. One worker differs from the caller only if the caller goes on."""
    cores = len(os.sched_getaffinity(0))
    counts = [n for n in (1, 2, 4, 8) if n <= cores and (n > 1 or overlapped)]
    return [
        {"offloadThreshold": "1Ti"},
        *({"offloadThreshold": "4Ki", "copyThreads": str(n)} for n in counts),
    ]


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("chatty", "latency", 256, "finds the best", start={"polling.strategy": "block"}),
        Workload(
            "frames",
            "latency",
            3 * MIB,
            "finds the best",
            start={
                "cacheInjection": "never",
                "offloadThreshold": "4Ki",
                "polling.strategy": "block",
            },
        ),
        Workload(
            "stream",
            "throughput",
            120 * MIB,
            "finds the best",
            streamed=True,
            start={"mode": "sync", "cacheInjection": "always", "copyThreads": "1"},
        ),
        Workload("inference", "cpu", 150_528, "beats the defaults", handler_seconds=0.002),
        Workload("slow", "latency", 256 << 10, "changes nothing", handler_seconds=0.01),
    )
}
