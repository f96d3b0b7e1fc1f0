"""A benchmark's figures, each beside its target if it has one, and the flags that print them."""

import argparse
import json
import operator
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from memlane.demo import text

from . import arguments, procfs

FORMAT_VERSION = 1
_COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    comparison: Literal["at least", "at most", "under"]
    bound: float


@dataclass(frozen=True)
class Row:
    name: str
    figure: float
    unit: str
    target: Target | None = None

    @property
    def met(self) -> bool | None:
        if self.target is None:
            return None
        return bool(_COMPARISONS[self.target.comparison](self.figure, self.target.bound))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scale",
        type=arguments.scale(16),
        default=1.0,
        metavar="S",
        help="shrink sizes and repeats by this factor; targets are stated for 1 (default: 1)",
    )
    parser.add_argument("-o", "--output", choices=("table", "json"), default="table")
    parser.add_argument("--check", action="store_true", help="fail if a target is missed")


def report(
    benchmark: str, options: argparse.Namespace, rows: Sequence[Row], notes: Sequence[str] = ()
) -> int:
    """Prints `rows` as the flags of `add_arguments` ask, and returns the exit status."""
    machine = procfs.describe_machine(["numpy"])
    if options.output == "json":
        document = {
            "version": FORMAT_VERSION,
            "benchmark": benchmark,
            "scale": options.scale,
            "machine": machine,
            "rows": [asdict(row) | {"met": row.met} for row in rows],
            "notes": list(notes),
        }
        print(json.dumps(document, indent=2))
    else:
        heading = f"{machine['processor']}, {machine['cores']} cores, scale {options.scale:g}"
        table = text.table([("", "figure", "target"), *map(_cells, rows)])
        print(heading, table, *notes, sep="\n\n")
    verdicts = [row.met for row in rows if row.met is not None]
    if not options.check or (verdicts and all(verdicts)):
        return 0
    reason = f"missed {verdicts.count(False)} of {len(verdicts)} targets"
    print(
        f"memlane bench {benchmark}: {reason if verdicts else 'no figure has a target'}",
        file=sys.stderr,
    )
    return 1


def _cells(row: Row) -> tuple[str, str, str]:
    sign = "-" if row.figure < 0 else ""
    target = ""
    if row.target is not None:
        target = f"{row.target.comparison} {row.target.bound:g}: {'met' if row.met else 'MISSED'}"
    return row.name, f"{sign}{text.figure(abs(row.figure))} {row.unit}".rstrip(), target
