"""Records inference.otlp.gz: a sidecar's export each second, before and during three trials.

After `make build`, from the repository's root: .venv/bin/python operator/tuner/testdata/record.py
"""

import gzip
import json
import struct
from datetime import UTC, datetime, timedelta
from pathlib import Path

from memlane_bench.tuner.rig import ask_sidecar, open_rig
from memlane_bench.tuner.workloads import WORKLOADS

CANDIDATES = {
    "block": {"polling": {"strategy": "block"}},
    "spin": {"polling": {"strategy": "spin"}},
    "same": {},
}

workload = WORKLOADS["inference"]
with (
    open_rig("bin/memlane", workload, workload.request_bytes) as rig,
    gzip.open(Path(__file__).with_name("inference.otlp.gz"), "wb") as recording,
):

    def record(seconds: int) -> None:
        for _ in range(seconds):
            rig.turn(0, 1)
            export = ask_sidecar(rig.directory, "GET", "/v1/metrics")
            recording.write(struct.pack(">I", len(export)) + export)

    rig.pin({})
    record(8)
    expiry = (datetime.now(UTC) + timedelta(minutes=10)).strftime("%FT%TZ")
    for name, candidate in CANDIDATES.items():
        trial = {"id": name, "candidate": candidate, "share": 0.5, "expiresAt": expiry}
        entry = {"namespace": "default", "workload": workload.name, "trial": trial}
        ask_sidecar(rig.directory, "PUT", "/v1/tuning", json.dumps({"workloads": [entry]}))
        record(16)
