"""The command line of `memlane bench ipc`."""

import argparse
import re
import sys
from importlib import metadata

from memlane.demo import text

from .. import procfs
from ..arguments import list_of, one_of, positive
from ..transports import TRANSPORTS
from . import cases, payload, targets
from .measure import Settings
from .report import Report
from .results import Results

_MAX_SIZE = 1 << 30
_READINGS = ("pages", "all")
_RENDERERS = {"table": Report.as_table, "json": Report.as_json, "markdown": Report.as_markdown}

DESCRIPTION = "Times calls between two processes, through memlane and through its peers."
EXAMPLES = """examples:
  memlane bench ipc --check
  memlane bench ipc --cases sync --sizes 120MiB --transports memlane,iceoryx2 --reading pages
  memlane bench ipc --cases rust,steady -o json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for flag, choices, what in (
        ("--cases", cases.CASES, "what to measure"),
        ("--transports", TRANSPORTS, "who takes part"),
        ("--reading", _READINGS, "what the server reads in the sync case"),
    ):
        parser.add_argument(
            flag,
            type=list_of(one_of(choices)),
            default=list(choices),
            metavar="LIST",
            help=f"{what} (default: {','.join(choices)})",
        )
    parser.add_argument(
        "--sizes",
        type=list_of(_size),
        default=[],
        metavar="LIST",
        help="such as 64B,1MiB,500MB (default: each case's own; rust is always 64B)",
    )
    parser.add_argument(
        "--rounds", type=positive(int), default=5, metavar="N", help="turns per row (default: 5)"
    )
    parser.add_argument(
        "--turn-seconds",
        type=positive(float),
        default=0.25,
        metavar="S",
        help="the least length of a turn (default: 0.25)",
    )
    parser.add_argument("-o", "--output", choices=_RENDERERS, default="table")
    parser.add_argument(
        "--check",
        action="store_true",
        help="print each target beside its figure, and fail if one is missed",
    )


def run(options: argparse.Namespace) -> int:
    packages = ["numpy", *filter(None, (TRANSPORTS[name].package for name in options.transports))]
    try:
        machine = procfs.describe_machine(packages)
    except metadata.PackageNotFoundError as error:
        return _fail(f"{error.name} is not installed; run `make build`, or see --transports")
    settings = Settings(
        options.sizes, options.transports, options.reading, options.rounds, options.turn_seconds
    )
    results = Results()
    for case in options.cases:
        cases.run(case, settings, results)
    if results == Results():
        return _fail("none of these --transports takes part in these --cases")

    verdicts = targets.judge(results) if options.check else []
    print(_RENDERERS[options.output](Report(machine, settings, results, verdicts)))

    judged = [verdict.met for verdict in verdicts if verdict.met is not None]
    if results.failures:
        return _fail(f"{len(results.failures)} of the rows could not be measured")
    if options.check and not judged:
        return _fail("--check found no target among these cases, sizes and transports")
    if not all(judged):
        return _fail(f"missed {judged.count(False)} of {len(judged)} targets")
    return 0


def _fail(reason: str) -> int:
    print(f"memlane bench ipc: {reason}", file=sys.stderr)
    return 1


def _size(item: str) -> int:
    match = re.fullmatch(rf"(\d+) ?({'|'.join(text.SIZE_UNITS)})?", item)
    if not match:
        units = ", ".join(text.SIZE_UNITS)
        raise argparse.ArgumentTypeError(f"{item!r} is not a whole number of {units}")
    size = int(match[1]) * text.SIZE_UNITS[match[2] or "B"]
    if size % payload.SIZE_STEP or not 0 < size <= _MAX_SIZE:
        raise argparse.ArgumentTypeError(
            f"{item!r} must be a multiple of {payload.SIZE_STEP} B, up to {text.size(_MAX_SIZE)}"
        )
    return size
