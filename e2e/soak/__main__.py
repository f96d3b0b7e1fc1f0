"""Runs the campaign, and prints what it did or what it found."""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from soak.campaign import Campaign
from soak.ledger import Ledger
from soak.nodes import cluster
from soak.processes import Finding


def main() -> int:
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--faults", type=int, default=1001, help="at least this many")
    parser.add_argument("--calls", type=int, default=10**6, help="at least this many answered")
    parser.add_argument(
        "--no-linger",
        dest="linger",
        action="store_false",
        help="leave out the levels of the far node, whose bridge keeps idle clients for a minute",
    )
    options = parser.parse_args()
    if options.faults < 1:
        parser.error("--faults must be at least 1")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))

    directory, started = Path(tempfile.mkdtemp(prefix="soak-")), time.monotonic()
    print(f"seed {options.seed}; logs in {directory}", flush=True)
    ledger = Ledger(directory)
    with cluster(directory, options.seed) as nodes:
        campaign = Campaign(nodes, ledger, options.seed)
        try:
            campaign.run(options.faults, options.calls, options.linger)
        except Finding as finding:
            print(f"FAILED: {finding}\nThe logs stay in {directory}.", flush=True)
            return 1
    print(f"passed in {time.monotonic() - started:.0f} s")
    _show(f"{campaign.faults.total()} faults", dict(sorted(campaign.faults.items())))
    _show(f"{ledger.calls()} calls", ledger.outcomes())
    _show("ways", ledger.ways())
    for process, (first, last) in campaign.levels.items():
        _show(
            process.name,
            {key: f"{a} -> {b}" for key, a, b in zip(first._fields, first, last, strict=True)},
        )
    shutil.rmtree(directory)
    return 0


def _show(title: str, figures: Mapping[str, object]) -> None:
    print(f"{title}: " + ", ".join(f"{key} {value}" for key, value in figures.items()))


sys.exit(main())
