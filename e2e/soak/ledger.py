"""What every process of a campaign writes down, in mapped files that outlive a killed writer."""

import mmap
import os
from collections import Counter
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

# A lane is one calling thread, and its successors in later processes.
LANES = 9
REPLICAS = 4
_CALLS = 1 << 28

# A call is "unanswered" if its client died, or its HTTP connection broke.
OUTCOMES = (
    *("unanswered", "answered", "Unavailable", "PeerLost", "DeadlineExceeded"),
    *("Cancelled", "QuotaExceeded", "HandlerError"),
)
WAYS = (
    *("sync", "async", "pipelined", "map", "chained", "http"),
    *("shared", "isolated", "remote", "cpu", "dsa-model", "in-place", "streamed", "large"),
)

# Orders to the lanes. Any other number asks each to succeed once, report that number, and wait.
REST, CALL = 0, 1


class Ledger:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._order = self._map("order", 1, "Q")
        self._made = self._map("made", LANES, "Q")
        self._ways = self._map("ways", (LANES + REPLICAS) * len(WAYS), "Q")
        self._outcomes = self._map("outcomes", _CALLS, "B")
        # Each word has one writer, so none needs a lock.
        self._runs = [self._map(f"runs-{replica}", _CALLS, "B") for replica in range(REPLICAS)]
        self.settled = self._map("settled", LANES, "Q")

    @property
    def order(self) -> int:
        return self._order[0]

    @order.setter
    def order(self, order: int) -> None:
        self._order[0] = order

    def new_call(self, lane: int) -> int:
        self._made[lane] += 1
        return self._made[lane] * LANES + lane

    def ran(self, replica: int, call: int) -> None:
        self._runs[replica][call] += 1

    def ended(self, call: int, outcome: str) -> None:
        self._outcomes[call] = OUTCOMES.index(outcome)

    def went(self, writer: int, way: str) -> None:
        """`writer` is a lane, or LANES plus a replica."""
        self._ways[writer * len(WAYS) + WAYS.index(way)] += 1

    def find(self, finding: str) -> None:
        with (self._directory / "findings").open("a") as file:
            print(f"{os.environ.get('MEMLANE_WORKLOAD')}: {finding}", file=file)

    def findings(self) -> str:
        path = self._directory / "findings"
        return path.read_text() if path.exists() else ""

    def calls(self) -> int:
        return sum(self._made)

    def ways(self) -> dict[str, int]:
        return {way: sum(self._ways[at :: len(WAYS)]) for at, way in enumerate(WAYS)}

    def outcomes(self) -> Counter[str]:
        counts = np.bincount(self._used(self._outcomes), minlength=len(OUTCOMES))
        outcomes = Counter(dict(zip(OUTCOMES, map(int, counts), strict=True)))
        outcomes["unanswered"] -= outcomes.total() - self.calls()
        return outcomes

    def contradictions(self) -> list[str]:
        """Where the replicas' records and the clients' cannot both be right."""
        outcomes = self._used(self._outcomes)
        runs = np.sum([self._used(each) for each in self._runs], axis=0)
        wrong = {
            "ran more than once": runs > 1,
            "were answered and never ran": (outcomes == OUTCOMES.index("answered")) & (runs == 0),
            "were Unavailable and ran": (outcomes == OUTCOMES.index("Unavailable")) & (runs > 0),
        }
        return [
            f"{calls.sum()} calls {what}, such as {calls.argmax()} of lane {calls.argmax() % LANES}"
            for what, calls in wrong.items()
            if calls.any()
        ]

    def _used(self, calls: memoryview) -> NDArray[np.uint8]:
        return np.frombuffer(calls, np.uint8, (max(self._made) + 1) * LANES)

    def _map(self, name: str, count: int, kind: Literal["B", "Q"]) -> memoryview:
        with (self._directory / name).open("a+b") as file:
            file.truncate(count * np.dtype(kind).itemsize)
            return memoryview(mmap.mmap(file.fileno(), 0)).cast(kind)
