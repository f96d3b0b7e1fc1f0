"""The command line of `memlane bench compare`."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict

from ..apps.results import FormatError, load
from . import changes, text
from .changes import METRICS, Change, Comparison
from .command import RUN_HELP, emit, fail, run_file
from .tables import Table

FORMAT = 1
DESCRIPTION = "Tells what changed between two runs from what is noise."
EXAMPLES = """examples:
  memlane bench compare before.json after.json
  memlane bench compare before.json benchmarkrun/run-20261226-091500-k3xq --check --tolerance 10"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", type=run_file, metavar="BEFORE", help=RUN_HELP)
    parser.add_argument("after", type=run_file, metavar="AFTER", help="the same")
    parser.add_argument(
        "--tolerance",
        type=_percent,
        default=5.0,
        metavar="PERCENT",
        help="a smaller difference is never called a change (default: 5)",
    )
    parser.add_argument("-o", "--output", choices=("table", "json", "markdown"), default="table")
    parser.add_argument(
        "--check", action="store_true", help="fail if a cell of memlane's is worse, or has broken"
    )


def run(options: argparse.Namespace) -> int:
    try:
        found = changes.compare(load(options.before), load(options.after), options.tolerance / 100)
    except (FormatError, changes.IncomparableError) as error:
        return fail("compare", str(error))
    if options.output == "json":
        head = {"format": FORMAT, "benchmark": "compare", "tolerance_percent": options.tolerance}
        emit(json.dumps(head | asdict(found), indent=2))
    else:
        emit(text.STYLES[options.output](_blocks(found, options.tolerance)))
    if not options.check:
        return 0
    if found.count("worse") or found.broken:
        return fail("compare", f"{found.count('worse')} worse, and {len(found.broken)} broken")
    if all(change.control for change in found.changes):
        return fail("compare", "--check found no cell of memlane's in both runs")
    return 0


def _blocks(found: Comparison, tolerance: float) -> Iterator[text.Block]:
    header = ["Workload", "Cell", "Figure", "Before", "After", "Change", "95% interval", "Verdict"]
    for title, control in (("Without memlane, as a control", True), ("memlane", False)):
        if rows := [_row(change) for change in found.changes if change.control == control]:
            yield from (text.Heading(title), Table(header, rows, labels=3))
    yield from found.broken
    yield from found.notes
    yield (
        f"Of memlane's figures: {found.count('better')} better, {found.count('worse')} worse, "
        f"{found.count('same')} the same to within {tolerance:g}%, and "
        f"{found.count('noise')} where noise could hide a change."
        + (" More --repeats narrow the intervals." if found.count("noise") else "")
    )


def _row(change: Change) -> list[str]:
    show, ratio = METRICS[change.metric].show, change.ratio
    return [
        change.workload,
        change.cell,
        change.metric,
        show(change.before),
        show(change.after),
        _signed(ratio.value),
        f"{_signed(ratio.low)} to {_signed(ratio.high)}",
        change.verdict.upper() if change.verdict == "worse" else change.verdict,
    ]


def _signed(ratio: float) -> str:
    return "over 100x" if ratio > 100 else f"{ratio - 1:+.0%}"


def _percent(item: str) -> float:
    try:
        if 0 <= (value := float(item.removesuffix("%"))) <= 1000:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{item!r} must be a number from 0 to 1000")
