"""What it means for an interface to only grow."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Fact(NamedTuple):
    """An offer, which must stay; or a demand, which starts with "requires" and must not appear."""

    name: str
    says: str

    def __str__(self) -> str:
        return f"{self.name}: {self.says}"

    @property
    def is_demand(self) -> bool:
        return self.says.startswith("requires ")


def load(path: Path) -> set[Fact]:
    return {Fact(*line.split(": ", 1)) for line in path.read_text().splitlines()}


def save(facts: Iterable[Fact], path: Path) -> None:
    path.write_text("".join(f"{fact}\n" for fact in sorted(facts)))


def breaks(recorded: set[Fact], current: set[Fact]) -> list[str]:
    """What worked with `recorded` and does not now. A new name may demand what it likes."""
    known = {fact.name for fact in recorded}
    gone = [f"no longer so: {fact}" for fact in recorded - current if not fact.is_demand]
    stricter = [
        f"stricter:     {fact}"
        for fact in current - recorded
        if fact.is_demand and fact.name in known and not _loosens(fact, recorded)
    ]
    return sorted(gone + stricter)


_BOUND = re.compile(r"(requires (max|min)\w+ )(-?[\d.]+)")


def _loosens(demand: Fact, recorded: set[Fact]) -> bool:
    if not (bound := _BOUND.fullmatch(demand.says)):
        return False
    words, side, now = bound.groups()
    before = (f.says for f in recorded if f.name == demand.name and f.says.startswith(words))
    raised = (float(now) - float(says.removeprefix(words)) for says in before)
    return any(step >= 0 if side == "max" else step <= 0 for step in raised)
