"""Both benchmarks check their own results, so running them small is a test of those."""

import json
import subprocess

from memlane_bench.ipc.pair import CHECKOUT_BIN


def bench(*arguments):
    command = [CHECKOUT_BIN / "memlane", "bench", *arguments, "--scale", "0.03", "-o", "json"]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return {row["name"]: row for row in report["rows"]}, " ".join(report["notes"])


def test_every_bulk_operation_is_measured_beside_its_plain_form():
    rows, _ = bench("bulk", "--part", "operations")
    assert sum(", against " in name and row["figure"] > 0 for name, row in rows.items()) == 6


def test_the_query_gives_one_sum_in_all_four_configurations():
    rows, notes = bench("prefetch")
    assert sum(name.endswith(": time") for name in rows) == 4
    assert rows["a hit, in Rust"]["target"] == {"comparison": "under", "bound": 100}
    assert "Every run gave the sum" in notes
