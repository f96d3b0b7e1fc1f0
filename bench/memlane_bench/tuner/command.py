"""The flags of `memlane bench tuner`, and each workload's figures and targets."""

import argparse
import statistics
import sys

from memlane.demo.processes import ChildError

from .. import rows
from ..arguments import list_of, one_of
from ..rows import Row, Target
from . import measure
from .rig import Rig, open_rig
from .workloads import WORKLOADS, Settings, Workload

DESCRIPTION = (
    "Have the tuner find the best settings for real traffic, beside an exhaustive search. "
    "It takes about six minutes."
)
EXAMPLES = """examples:
  memlane bench tuner --check
  memlane bench tuner --workloads stream"""

Findings = tuple[list[Row], list[str]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workloads",
        type=list_of(one_of(WORKLOADS)),
        default=list(WORKLOADS),
        metavar="NAMES",
        help=f"any of {', '.join(WORKLOADS)}, with commas (default: all)",
    )
    parser.add_argument("--cli", default="memlane", help=argparse.SUPPRESS)
    rows.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    figures: list[Row] = []
    notes: list[str] = []
    for workload in (WORKLOADS[name] for name in options.workloads):
        print(f"{workload.name}: tuning for {workload.objective}", file=sys.stderr)
        size = min(workload.request_bytes, max(8192, int(workload.request_bytes * options.scale)))
        try:
            with open_rig(options.cli, workload, size) as rig:
                tuned = measure.let_tune(rig, measure.LIMIT_SECONDS * options.scale)
                found, remarks = judge(rig, tuned, options.scale)
        except (ChildError, OSError) as error:
            print(f"memlane bench tuner: {workload.name}: {error}", file=sys.stderr)
            return 1
        figures += [Row(f"{workload.name}: {r.name}", r.figure, r.unit, r.target) for r in found]
        notes.append("\n  ".join([*_narrate(workload, tuned), *remarks]))
    return rows.report("tuner", options, figures, notes)


def judge(rig: Rig, tuned: measure.Tuned, scale: float) -> Findings:
    workload, seconds = rig.workload, rig.workload.turn_seconds * scale
    if workload.claim == "changes nothing":
        outcomes = [decision["outcome"] for decision in tuned.decisions]
        judged = sum(outcome in ("Kept", "NoGain", "RolledBack") for outcome in outcomes)
        return [
            Row("candidates judged", judged, "", Target("at least", 1)),
            Row("candidates kept", outcomes.count("Kept"), "", Target("at most", 0)),
        ], []

    searched = workload.claim == "finds the best"
    rig.pin({})
    finalists = measure.search_exhaustively(rig, seconds) if searched else []
    # Measured afresh, because whatever wins a search has also been lucky in it.
    rivals = [tuned.settings, tuned.settings, {}, workload.start, *finalists]
    rounds = max(1, round(measure.FINAL_SECONDS / workload.turn_seconds * scale))
    ours, again, defaults, start, *others = measure.race(rig, rivals, rounds, seconds)
    unit = "µs of CPU" if workload.objective == "cpu" else "µs"
    found = [
        Row("a call, tuned", 1e6 * statistics.median(ours), unit),
        Row("noise: tuned cost over itself", measure.ratio(ours, again), "x"),
        Row("last change after", tuned.seconds, "s", Target("under", measure.LIMIT_SECONDS)),
        Row(
            "gain over the defaults",
            100 * (1 - measure.ratio(ours, defaults)),
            "%",
            None if searched else Target("at least", 15),
        ),
    ]
    if not searched:
        return found, []
    best = max(range(len(others)), key=lambda index: measure.ratio(ours, others[index]))
    found += [
        Row("starting cost over the best", measure.ratio(start, others[best]), "x"),
        Row(
            "tuned cost over the best",
            measure.ratio(ours, others[best]),
            "x",
            Target("at most", 1.1),
        ),
    ]
    return found, [f"best of {len(workload.grid())} searched: {_describe(finalists[best])}"]


def _narrate(workload: Workload, tuned: measure.Tuned) -> list[str]:
    lines = [f"{workload.name}, for {workload.objective}, from {_describe(workload.start)}"]
    for decision in tuned.decisions:
        changes = _describe({change["key"]: change["to"] for change in decision["changes"]})
        lines.append(f"{decision['outcome']} {changes}: {decision['message']}")
    ending = "converged on" if tuned.converged else "still searching at the limit, with"
    return [*lines, f"{ending} {_describe(tuned.settings)}"]


def _describe(settings: Settings) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items()) or "the defaults"
