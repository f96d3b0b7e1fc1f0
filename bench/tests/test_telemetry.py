"""`memlane bench telemetry` at a tiny scale, where its figures mean nothing."""

import json
import subprocess
import sys

import numpy as np
import pytest

from memlane_bench.telemetry.command import upper_bound_of_median


def test_every_figure_is_measured_and_has_its_target():
    command = [sys.executable, "-m", "memlane_bench", "telemetry", "--scale=0.01", "-o", "json"]
    rows = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["rows"]

    assert [row["figure"] > 0 for row in rows if row["name"].endswith("off")] == [True, True]
    assert [row["target"]["bound"] for row in rows if row["target"]] == [50, 50, 2, 2, 1]


@pytest.mark.parametrize(("count", "rank"), [(1, 1), (5, 5), (10, 9), (20, 15), (100, 61)])
def test_the_bound_of_a_median_has_the_rank_that_the_sign_test_gives(count, rank):
    assert upper_bound_of_median(np.arange(count, 0, -1.0)) == rank
