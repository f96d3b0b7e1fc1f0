"""`memlane bench gateway` runs, at a scale that says nothing about speed."""

import json
import subprocess
from pathlib import Path

CLI = Path(__file__).parents[2] / "bin" / "memlane"


def test_every_figure_is_measured_through_real_envoys():
    command = [CLI, "bench", "gateway", "--scale", "0.02", "-o", "json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    rows = json.loads(result.stdout)["rows"]
    assert [row["target"]["bound"] for row in rows if row["target"]] == [2, 25, 2, 2]
    measured = [row["figure"] for row in rows if row["unit"] in {"ms", "MiB"}]
    assert len(measured) == 9
    assert min(measured) > 0
