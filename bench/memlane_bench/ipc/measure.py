"""Times several contenders against each other, in interleaved turns."""

import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import memlane
from memlane.demo import text
from memlane.demo.processes import ChildError, cpu_seconds

from .pair import Pair
from .results import Failure, Results, Timing
from .worker import Turn

# Tuned gRPC's heap goes on growing for the first few calls.
WARM_UP_CALLS = 6


@dataclass(frozen=True)
class Settings:
    sizes: Sequence[int]
    """Empty for each case's own."""
    transports: Sequence[str]
    readings: Sequence[str]
    rounds: int
    turn_seconds: float


@dataclass(eq=False)
class Contender:
    """One row of the results, while it is being measured."""

    name: str
    pair: Pair
    turn: Turn
    nanoseconds: list[int] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)
    cpu_seconds: float = 0


class Race:
    """Contenders whose processes are all up at once. One that fails is recorded and left out."""

    def __init__(self, case: str, settings: Settings, results: Results) -> None:
        self._case, self._settings, self._results = case, settings, results
        self._contenders: list[Contender] = []
        self._pairs = ExitStack()
        # Has an entry for each pair and mode that has been warmed up.
        self._paths: dict[tuple[Pair, str], dict[str, Any] | None] = {}

    def __enter__(self) -> "Race":
        return self

    def __exit__(self, *_: object) -> None:
        self._pairs.close()

    def enter(self, name: str, size: int, opening: AbstractContextManager[Pair]) -> Pair | None:
        with recording_failure(self._results, self._case, name, size):
            return self._pairs.enter_context(opening)
        return None

    def add(self, name: str, pair: Pair | None, turn: Turn) -> None:
        if pair:
            self._contenders.append(Contender(name, pair, turn))

    def run(self) -> list[Timing]:
        """Measures the contenders added since the last run."""
        contenders, self._contenders = self._contenders, []
        sizes = dict.fromkeys(text.size(contender.pair.size) for contender in contenders)
        show_progress(f"{self._case}, {' and '.join(sizes)}")
        for round_number in range(self._settings.rounds):
            # Alternating the order keeps a drift in the machine's speed from favouring anyone.
            for contender in contenders[:: -1 if round_number % 2 else 1]:
                if contender in contenders and not self._take_turn(contender):
                    contenders = [each for each in contenders if each.pair != contender.pair]
        timings = [self._summarise(contender) for contender in contenders]
        self._results.timings += timings
        return timings

    def _take_turn(self, contender: Contender) -> bool:
        pair, turn = contender.pair, replace(contender.turn, seconds=self._settings.turn_seconds)
        with (
            recording_failure(self._results, self._case, contender.name, pair.size),
            pair.running(),
        ):
            if (pair, turn.mode) not in self._paths:
                pair.ask(replace(turn, calls=max(turn.calls, WARM_UP_CALLS)))
                self._paths[pair, turn.mode] = pair.ask("path")
            elif not contender.rates or contender.rates[-1] * turn.seconds > 1:
                # Others have had the caches since. That is lost on a call which outlasts a turn.
                pair.ask(replace(turn, seconds=turn.seconds / 8, calls=turn.sources))
            cpu_before = cpu_seconds(pair.pids)
            elapsed = pair.ask(turn)
            contender.cpu_seconds += cpu_seconds(pair.pids) - cpu_before
            samples = pair.ask("samples")
            contender.nanoseconds += samples
            contender.rates.append(len(samples) / elapsed)
            return True
        return False

    def _summarise(self, contender: Contender) -> Timing:
        calls, size = len(contender.nanoseconds), contender.pair.size
        return Timing(
            case=self._case,
            name=contender.name,
            size=size,
            reading=contender.turn.reading,
            calls=calls,
            p50_seconds=statistics.median(contender.nanoseconds) / 1e9,
            p99_seconds=float(np.percentile(contender.nanoseconds, 99, method="higher")) / 1e9,
            calls_per_second=statistics.median(contender.rates),
            cpu_seconds_per_gb=contender.cpu_seconds / (calls * size / 1e9),
            path=self._paths[contender.pair, contender.turn.mode],
        )


@contextmanager
def recording_failure(results: Results, case: str, name: str, size: int) -> Iterator[None]:
    try:
        yield
    except (ChildError, OSError, memlane.Error) as error:
        results.failures.append(Failure(case, name, size, str(error)))


def show_progress(step: str) -> None:
    print(f"measuring {step}", file=sys.stderr, flush=True)
