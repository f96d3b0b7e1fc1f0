"""`memlane bench clients` at a tiny scale, where its times mean nothing."""

import json
import subprocess
import sys


def test_every_figure_is_measured_and_has_its_target():
    command = [sys.executable, "-m", "memlane_bench", "clients", "--scale=0.02", "-o", "json"]
    rows = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["rows"]

    bounds = [row["target"]["bound"] for row in rows if row["target"]]
    assert bounds == 2 * (6 * [0.8] + 3 * [1.2])
    figures = {row["name"]: row["figure"] for row in rows}
    for delivery in ("shared", "isolated"):
        assert figures[f"{delivery}, memory per client: with 4"] >= 1024
        assert figures[f"{delivery}, descriptors per client: with 4"] >= 1
