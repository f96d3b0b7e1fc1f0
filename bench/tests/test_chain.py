"""The benchmarks of chained calls and of streaming, at a tiny scale."""

import json
import subprocess
import sys

from memlane_bench import chain
from memlane_bench.bulk import streaming


def test_every_window_and_ablation_gives_the_right_result_and_has_its_row():
    command = [sys.executable, "-m", "memlane_bench", "chain", "--scale", "0.001", "-o", "json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    rows = {row["name"]: row for row in json.loads(result.stdout)["rows"]}
    variants = [f"at window {window}" for window in chain.WINDOWS]
    variants += [f"without {optimisation}" for optimisation in chain.OPTIMISATIONS]
    for workload in chain.SERVER_THREADS:
        assert all(rows[f"{workload}: speed-up {variant}"]["figure"] > 0 for variant in variants)
    targets = {name: row["target"]["bound"] for name, row in rows.items() if row["target"]}
    assert targets == {"reduction: speed-up": 8, "reduction: fewer doorbells": 70}


def test_a_sidecar_that_cannot_start_is_reported_without_a_traceback():
    script = """if True:
        import runpy, sys, memlane
        local = memlane.local
        memlane.local = lambda **options: local(memory="lots")
        sys.argv[1:] = ["chain"]
        runpy.run_module("memlane_bench", run_name="__main__")
    """
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert done.stderr.startswith("memlane bench chain: the sidecar did not start"), done.stderr


def test_the_streaming_handler_sees_what_the_waiting_one_sees():
    (judged,) = [row for row in streaming.measure(0.01) if row.target]
    assert judged.figure > 0
