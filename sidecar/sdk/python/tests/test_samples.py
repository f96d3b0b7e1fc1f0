"""`memlane up --demo`, from the programs that `make build` leaves in bin/."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from memlane._samples import WORKLOADS

CLI = Path(__file__).parents[4] / "bin/memlane"


def busy_workloads(environment):
    top = subprocess.run(
        [CLI, "top", "-o", "json"], env=environment, capture_output=True, check=False
    )
    items = json.loads(top.stdout)["items"] if top.returncode == 0 else []
    return {item["name"] for item in items if item["bytesPerSecond"] > 0}


def test_each_sample_workload_has_traffic_and_ends_with_the_command():
    with tempfile.TemporaryDirectory() as home:
        environment = {**os.environ, "MEMLANE_SOCKET": f"{home}/s", "XDG_STATE_HOME": home}
        command = [CLI, "up", "--demo", "--calibration=off", "--hugepages=off", "--log=error"]
        up = subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)
        try:
            deadline = time.monotonic() + 60
            while (busy := busy_workloads(environment)) != set(WORKLOADS):
                assert up.poll() is None, up.stderr.read()
                assert time.monotonic() < deadline, busy
                time.sleep(0.5)
        finally:
            up.terminate()
        # The workloads hold the pipe too, so it ends only when they all have.
        assert (up.communicate(timeout=30)[1], up.returncode) == ("", 0)
