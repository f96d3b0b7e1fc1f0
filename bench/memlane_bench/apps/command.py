"""The command line of `memlane bench run`."""

import argparse
import os
import sys
from typing import get_args

import memlane

from .. import arguments
from ..reports import command as report
from . import cells
from .measure import NOT_INSTALLED, Plan, measure
from .remote import RemoteError
from .results import Run, Subscription
from .transports import TRANSPORTS
from .workloads import WORKLOADS

SUBSCRIPTIONS = get_args(Subscription)
MOST_SCALE = 2

DESCRIPTION = "Times whole applications, through memlane and through its peers."
EXAMPLES = """examples:
  memlane bench run all --scale 0.1
  memlane bench run xgboost,pagerank --check
  memlane bench run mobilenet --matrix --transports memlane --repeats 5"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    count = arguments.positive(int)
    parser.add_argument(
        "workloads",
        type=arguments.list_of(arguments.one_of([*WORKLOADS, "all"])),
        metavar="WORKLOAD",
        help=f"all, or a list of {','.join(WORKLOADS)}",
    )
    parser.add_argument(
        "--scale",
        type=arguments.scale(MOST_SCALE),
        default=1.0,
        metavar="S",
        help="shrink the payloads by this factor (default: 1, the paper's sizes)",
    )
    parser.add_argument(
        "--matrix",
        action="store_true",
        help="add mode x engine x injection, on cores that are under-, fully and oversubscribed",
    )
    parser.add_argument(
        "--subscriptions",
        type=arguments.list_of(arguments.one_of(SUBSCRIPTIONS)),
        metavar="LIST",
        help=f"only these parts of the matrix: {','.join(SUBSCRIPTIONS)}",
    )
    parser.add_argument(
        "--cores", type=count, default=2, metavar="N", help="that the matrix pins (default: 2)"
    )
    parser.add_argument(
        "--transports",
        type=arguments.list_of(arguments.one_of(TRANSPORTS)),
        default=list(TRANSPORTS),
        metavar="LIST",
        help=f"who takes part (default: {','.join(TRANSPORTS)})",
    )
    parser.add_argument(
        "--repeats", type=count, default=3, metavar="N", help="turns per cell (default: 3)"
    )
    parser.add_argument(
        "--requests",
        type=count,
        metavar="N",
        help="from each client in a turn (default: 1 to 8, by workload)",
    )
    parser.add_argument(
        "--weights",
        choices=("pretrained", "seeded"),
        default="pretrained",
        help="seeded downloads nothing, and takes as long to run (default: pretrained)",
    )
    parser.add_argument(
        "--server", type=_address, metavar="HOST:PORT", help="of `serve`, in another pod"
    )
    parser.add_argument("--service", default="bench", metavar="NAME", help="that --server serves")
    parser.add_argument("--dry-run", action="store_true", help="say what would run")
    parser.add_argument("-o", "--output", choices=("table", "json", "markdown"), default="table")
    parser.add_argument("--check", action="store_true", help="fail if a target is missed")


def run(options: argparse.Namespace) -> int:
    subscriptions = options.subscriptions or SUBSCRIPTIONS[: None if options.matrix else 1]
    loads = [cells.load(each, options.cores) for each in SUBSCRIPTIONS if each in subscriptions]
    plan = Plan(
        workloads=list(WORKLOADS) if "all" in options.workloads else options.workloads,
        loads=loads,
        transports=options.transports,
        scale=options.scale,
        repeats=options.repeats,
        requests=options.requests,
        download=options.weights == "pretrained",
        server=options.server,
        service=options.service,
    )
    if options.dry_run:
        count = sum(len(cells.plan(load, plan.transports)) for load in loads)
        for name in plan.workloads:
            print(f"{name} at scale {plan.scale:g}: {count} cells, {plan.repeats} turns each")
        return 0
    available = len(os.sched_getaffinity(0))
    if any(load.cpus for load in loads) and not 2 <= options.cores <= available:
        return _fail(f"the matrix pins at least 2 cores, and {available} are free; see --cores")
    try:
        result = measure(plan, lambda run: report.show(run, options.output))
    except (RemoteError, memlane.Error) as error:
        return _fail(str(error))
    return _fail(reason) if (reason := shortfall(result, options.check)) else 0


def shortfall(run: Run, check: bool) -> str:
    """Why the command fails, if it does."""
    everything = [(each.name, cell) for each in run.workloads for cell in each.cells]
    if failed := [(name, cell) for name, cell in everything if cell.status == "failed"]:
        name, cell = failed[0]
        return f"{len(failed)} of the cells failed, such as {name}'s {cell.name}: {cell.reason}"
    if not any(cell.status == "ok" for _, cell in everything):
        return f"nothing was measured: {everything[0][1].reason}"
    if check and (absent := [c.reason for _, c in everything if NOT_INSTALLED in c.reason]):
        return f"--check could not judge every target, since {absent[0]}"
    judged = [verdict.met for verdict in run.verdicts if verdict.met is not None]
    if check and not judged:
        return "--check found no target among these transports"
    if check and not all(judged):
        return f"missed {judged.count(False)} of {len(judged)} targets"
    return ""


def _fail(reason: str) -> int:
    print(f"memlane bench run: {reason}", file=sys.stderr)
    return 1


def _address(item: str) -> tuple[str, int]:
    host, _, port = item.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 1 << 16):
        raise argparse.ArgumentTypeError(f"{item!r} must be a host and a port, as in 10.0.0.7:7070")
    return host.strip("[]"), int(port)
