"""`memlane bench telemetry` at a tiny scale, where its figures mean nothing."""

import json
import subprocess
import sys


def test_every_figure_is_measured_and_has_its_target():
    command = [sys.executable, "-m", "memlane_bench", "telemetry", "--scale=0.01", "-o", "json"]
    rows = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["rows"]

    assert [row["figure"] > 0 for row in rows if row["target"] is None] == [True, True]
    assert [row["target"]["bound"] for row in rows if row["target"]] == [50, 50, 2, 2, 1]
