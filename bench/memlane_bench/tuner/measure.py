"""Lets the tuner work, and then judges its choice by the workload's own clock."""

import random
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .rig import Rig
from .workloads import Settings

LIMIT_SECONDS = 120
FINALISTS = 3
FINAL_SECONDS = 4.0
"""For each rival, in many short turns: a shared machine changes speed within a second."""


@dataclass(frozen=True)
class Tuned:
    settings: Settings
    """In force when the search ended, or at the limit."""
    seconds: float
    """From the first call until the last change."""
    converged: bool
    decisions: list[dict[str, Any]]


def let_tune(rig: Rig, limit: float) -> Tuned:
    started = time.monotonic()
    settings, changed = rig.workload.start, 0.0
    decisions: list[dict[str, Any]] = []
    while True:
        rig.turn(0, min(2, limit))
        elapsed, tuning = time.monotonic() - started, rig.tuning()
        if elapsed >= limit:
            return Tuned(settings, changed, False, decisions)
        # The state holds only the latest.
        decisions += [each for each in tuning.get("decisions", []) if each not in decisions]
        if tuning.get("settings", {}) != settings:
            settings, changed = tuning.get("settings", {}), elapsed
        if "resumeTime" in tuning.get("search", {}):
            return Tuned(settings, changed, True, decisions)


def race(rig: Rig, rivals: Sequence[Settings], rounds: int, seconds: float) -> list[list[float]]:
    """Each rival's cost in each round. They take turns, in an order that changes each round."""
    costs: list[list[float]] = [[] for _ in rivals]
    order, shuffler = list(range(len(rivals))), random.Random(0)
    for _ in range(rounds):
        shuffler.shuffle(order)
        for index in order:
            rig.pin(rivals[index])
            costs[index].append(rig.turn(seconds / 4, seconds))
    return costs


def search_exhaustively(rig: Rig, seconds: float) -> list[Settings]:
    """Measures the whole grid, then its better third again and again, down to a few finalists."""
    rivals = rig.workload.grid()
    rounds = 1 if rig.workload.streamed else 4
    while len(rivals) > FINALISTS:
        costs = [statistics.median(each) for each in race(rig, rivals, rounds, seconds)]
        ranked = sorted(range(len(rivals)), key=costs.__getitem__)
        rivals = [rivals[index] for index in ranked[: max(FINALISTS, len(rivals) // 3)]]
        rounds *= 2
    return rivals


def ratio(costs: Sequence[float], reference: Sequence[float]) -> float:
    """The median over rounds, each of which saw the same machine."""
    return statistics.median(a / b for a, b in zip(costs, reference, strict=True))
