"""The benchmark of bad neighbours, at a tiny scale."""

import json
import subprocess
import sys

from memlane_bench.neighbours.command import BASELINES, VICTIMS
from memlane_bench.neighbours.tenants import NEIGHBOURS


def test_every_call_is_answered_beside_every_neighbour_and_each_is_judged():
    command = [sys.executable, "-m", "memlane_bench", "neighbours", "--scale=0.02", "-o", "json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    judged = {row["name"] for row in json.loads(result.stdout)["rows"] if row["target"]}
    assert judged == {
        f"neighbour {neighbour}: {victim}, ratio"
        for neighbour in NEIGHBOURS.keys() - set(BASELINES)
        for victim in VICTIMS
    }
