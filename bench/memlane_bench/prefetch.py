"""`memlane bench prefetch`: the query of Fürst's thesis, with and without the offloading cache."""

import argparse
import json
import os
import subprocess
import sys

import memlane

from . import rows
from .ipc.pair import rust_program
from .rows import Row, Target

DESCRIPTION = "Times a scan-filter-aggregate query with and without prefetching into fast memory."
EXAMPLES = """examples:
  memlane bench prefetch --check
  memlane bench prefetch --scale 8    # the thesis's columns of 4 GiB"""

_COLUMN = 512 << 20
_CHUNK = 8 << 20
# The speed-ups that the thesis measured, on a Xeon Max with DSA and high-bandwidth memory.
_THESIS = {
    "prefetching, columns together": 0.82,
    "prefetching, columns apart": 1.23,
    "already in fast memory": 1.41,
}

add_arguments = rows.add_arguments


def run(options: argparse.Namespace) -> int:
    column = max(round(_COLUMN * options.scale / _CHUNK), 1) * _CHUNK
    room = str(6 * column + (128 << 20))
    with memlane.local(memory=room, policy={"memory": {"quota": room}}) as node:
        program = subprocess.run(
            [rust_program("memlane-bench-prefetch"), str(column), str(_CHUNK)],
            env={**os.environ, "MEMLANE_SOCKET": str(node.socket)},
            stdout=subprocess.PIPE,
            check=False,
        )
        misplaced = node.status()["pool"].get("placementProblem")
    if program.returncode != 0:
        print("memlane bench prefetch: the query could not be measured", file=sys.stderr)
        return 1
    found = json.loads(program.stdout)

    baseline, figures = found["runs"][0]["seconds"], []
    for measured in found["runs"]:
        name = measured["name"]
        figures.append(Row(f"{name}: time", measured["seconds"] * 1e3, "ms"))
        if name in _THESIS:
            label = f"{name}: speed-up (thesis: {_THESIS[name]})"
            figures.append(Row(label, baseline / measured["seconds"], "x"))
        if measured["hitRate"] is not None:
            figures.append(Row(f"{name}: hit rate", measured["hitRate"] * 100, "%"))
    figures.append(Row("a hit, in Rust", found["hitNanoseconds"], "ns", Target("under", 100)))

    nodes = found["nodes"]
    notes = [
        f"Columns of {column >> 20} MiB. Every run gave the sum {found['sum']}. NUMA nodes: "
        f"the query {nodes['local']}, the far column {nodes['far']}, the cache {nodes['fast']}."
    ]
    if nodes["fast"] == nodes["local"]:
        notes.append("This machine has one tier of memory, so no gain is expected.")
    return rows.report("prefetch", options, figures, [*notes, *filter(None, [misplaced])])
