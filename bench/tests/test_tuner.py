"""The tuner's benchmark at a tiny scale, and its verdicts on made-up figures."""

import json
import subprocess
from dataclasses import dataclass, field

from memlane_bench.ipc.pair import CHECKOUT_BIN
from memlane_bench.tuner import command, measure
from memlane_bench.tuner.workloads import WORKLOADS, Workload


def bench(*arguments):
    line = [CHECKOUT_BIN / "memlane", "bench", "tuner", *arguments]
    return subprocess.run(line, capture_output=True, text=True, check=False)


@dataclass
class KnownCosts:
    """In place of a rig: blocking costs 3, a long spin 1, and anything else 2."""

    workload: Workload
    settings: dict = field(default_factory=dict)

    def pin(self, settings):
        self.settings = settings

    def turn(self, *_):
        values = self.settings.values()
        return 3 if "block" in values else 1 if "5ms" in values else 2


def missed(name, settings, outcomes=()):
    tuned = measure.Tuned(settings, 30, True, [{"outcome": outcome} for outcome in outcomes])
    rows, _ = command.judge(KnownCosts(WORKLOADS[name]), tuned, 1)
    return [row.name for row in rows if row.met is False]


def test_real_traffic_runs_under_the_tuner_and_through_the_search():
    result = bench("--workloads", "stream", "--scale", "0.005", "-o", "json")
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    figures = {row["name"]: row["figure"] for row in report["rows"]}
    assert figures["stream: tuned cost over the best"] > 0
    assert "mode=sync" in report["notes"][0]


def test_each_target_can_be_met_and_missed():
    best = {"polling.spinBudget": "5ms"}
    assert missed("frames", best) == []
    assert missed("frames", {}) == ["tuned cost over the best"]
    assert missed("inference", best) == []
    assert missed("inference", {}) == ["gain over the defaults"]
    assert missed("slow", {}, ["NoGain"]) == []
    assert missed("slow", best, ["Kept"]) == ["candidates kept"]
    assert missed("slow", {}, ["NotEnoughData"]) == ["candidates judged"]


def test_an_unknown_workload_is_refused_with_the_known_ones():
    result = bench("--workloads", "chatty,chaty")
    assert result.returncode == 2
    assert "'chaty' is not one of chatty, frames" in result.stderr
