"""`memlane bench run`, with the real libraries and peers at a tiny scale."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import memlane
from memlane_bench import procfs
from memlane_bench.apps import results
from memlane_bench.apps.workloads import WORKLOADS

BENCH = [sys.executable, "-m", "memlane_bench"]
TINY = ["--scale", "0.005", "--weights", "seeded", "--repeats", "1", "--requests", "2"]
DEFAULT_CELLS = [
    *("in-process", "memlane", "memlane-map", "memlane-in-place", "grpc", "grpc-tuned"),
    *("iceoryx2", "iceoryx2-in-place", "ray"),
]


def bench(*arguments, env=None):
    environment = os.environ | (env or {})
    return subprocess.run(
        [*BENCH, *arguments], capture_output=True, text=True, env=environment, check=False
    )


def measured(*arguments, env=None):
    done = bench("run", *TINY, "-o", "json", *arguments, env=env)
    assert done.returncode == 0, done.stderr
    return results.loads(done.stdout)


def by_name(run):
    [workload] = run.workloads
    return {cell.name: cell for cell in workload.cells}


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_transport_gives_the_in_process_output(name):
    run = measured(name)
    cells = by_name(run)
    # A cell whose output differed would have failed.
    assert {name: cell.status for name, cell in cells.items()} == dict.fromkeys(DEFAULT_CELLS, "ok")
    for cell in cells.values():
        assert cell.summary.requests == 2
        assert cell.summary.cpu_seconds_per_gb > 0
        assert cell.summary.peak_memory_bytes > 10e6
        assert all(min(vars(stages).values()) > 0 for stages in cell.repeats[0].requests)
    assert (cells["memlane"].path["copies"], cells["memlane-in-place"].path["copies"]) == (1, 0)
    assert run.scale == 0.005
    assert all(verdict.figure for verdict in run.verdicts)


def test_a_run_that_is_cut_short_shows_the_workloads_that_it_finished():
    flags = ["pagerank,vit", *TINY, "--transports", "in-process", "-o", "json"]
    with started("run", *flags, env={}) as driver:
        assert any("vit: building" in line for line in driver.stderr)
        driver.send_signal(signal.SIGINT)
        output, _ = driver.communicate()
    run = results.loads(output)
    assert driver.returncode == 130
    assert [workload.name for workload in run.workloads] == ["pagerank"]
    assert "The run was cut short, and lacks vit." in run.notes


def test_a_transport_that_changes_one_byte_fails(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("""
import sys
if "server" in sys.orig_argv and '"grpc"' in sys.orig_argv[-1]:
    from memlane_bench.apps import frames
    faithful = frames.handler
    def handler(*arguments):
        handle = faithful(*arguments)
        def corrupt(request, reply):
            handle(request, reply)
            reply[frames.HEADER_BYTES + 4] ^= 1
        return corrupt
    frames.handler = handler
""")
    arguments = ["run", "pagerank", *TINY, "--transports", "in-process,grpc", "-o", "json"]
    done = bench(*arguments, env={"PYTHONPATH": str(tmp_path)})
    assert done.returncode == 1
    assert "pagerank's grpc: its output differs from that of in-process" in done.stderr
    assert by_name(results.loads(done.stdout))["in-process"].status == "ok"


def test_the_matrix_rules_out_engines_that_fell_back():
    run = measured("pagerank", "--subscriptions", "over", env={"MEMLANE_DSA_MODEL": "off"})
    has_dsa = bool(run.claims)
    for cell in by_name(run).values():
        if cell.setting.engine == "dsa" and not has_dsa:
            assert (cell.status, cell.summary) == ("invalid", None)
            assert "fell back" in cell.reason
        elif cell.setting.engine != "dsa":
            assert cell.status == "ok", cell
            assert (cell.setting.clients, cell.summary.requests) == (3, 6)
    assert [verdict.met is None for verdict in run.verdicts] == [False, False]


def test_the_dsa_model_fills_the_matrix_and_makes_no_claim():
    run = measured(
        *("pagerank", "--scale", "0.02", "--subscriptions", "under", "--transports", "memlane"),
        env={"MEMLANE_DSA_MODEL": "on"},
    )
    cells = by_name(run)
    # On a busy machine, the model can be late for some cell, which then rightly falls back.
    assert any(cell.summary and cell.path["engine"] == "dsa-model" for cell in cells.values())
    assert "threshold" not in cells["under/offload-baseline"].reason.lower()
    assert cells["under/memlane-sync-cpu-never"].path["engine"] == "cpu"
    assert run.claims == []
    assert any("software model" in note for note in run.notes)


@contextmanager
def started(*arguments, env):
    with subprocess.Popen(
        [*BENCH, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | env,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_servers_run_elsewhere_for_a_client_with_the_token():
    with memlane.local(calibrate=False) as node:
        env = {"MEMLANE_SOCKET": str(node.socket), "MEMLANE_BENCH_TOKEN": "right"}
        with started("serve", "--port", "0", "--service", "far", env=env) as server:
            port = int(server.stdout.readline().split()[-1])
            socket.create_connection(("127.0.0.1", port)).close()  # As a kubelet's probe does.
            flags = ["pagerank", "--server", f"127.0.0.1:{port}", "--service", "far"]
            refused = bench("run", *flags, env=env | {"MEMLANE_BENCH_TOKEN": "wrong"})
            run = measured(*flags, env=env)
    assert refused.returncode == 1
    assert "has another MEMLANE_BENCH_TOKEN" in refused.stderr
    assert run.place == "cluster"
    for cell in by_name(run).values():
        assert cell.status == ("not-run" if cell.setting.transport in ("iceoryx2", "ray") else "ok")


def listening_addresses(pids):
    """Of their TCP sockets, in the hexadecimal of /proc."""
    own = set()
    for pid in pids:
        with suppress(OSError):
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    own.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    tables = Path("/proc/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own}


def read_proc(pid, name):
    """Nothing for a process that has ended."""
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def test_ray_stays_on_loopback_and_ctrl_c_leaves_nothing():
    flags = ["pagerank", *TINY, "--repeats", "100000", "--transports", "memlane,iceoryx2,ray"]
    # Not tmp_path, which is too long for Ray's sockets.
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        with started("run", *flags, env={"TMPDIR": scratch}) as driver:
            assert any("repeat 2 " in line for line in driver.stderr)
            pids = procfs.with_descendants([driver.pid])
            commands = [read_proc(pid, "cmdline") for pid in pids]
            addresses = listening_addresses(pids)
            names = os.listdir(scratch)
            driver.send_signal(signal.SIGINT)
            output, errors = driver.communicate()
        assert (driver.returncode, output) == (130, "")
        assert "Traceback" not in errors
        assert os.listdir(scratch) == []
    assert addresses
    assert addresses <= {"0100007F", "0000000000000000FFFF00000100007F", f"{1:026}000000"}
    assert any(b"raylet" in command for command in commands)
    # That is the process which asks cloud metadata services.
    assert not any(b"dashboard.py" in command for command in commands)
    assert [segment for name in names for segment in Path("/dev/shm").glob(f"{name}*")] == []
    while any(read_proc(pid, "cmdline") for pid in pids):
        time.sleep(0.1)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["resnet"], "is not one of mobilenet"),
        (["all", "--scale", "nan"], "must be a number above 0"),
        (["all", "--server", "nowhere"], "must be a host and a port"),
        (["all", "--matrix", "--cores", "9999"], "see --cores"),
    ],
)
def test_bad_flags_are_explained(arguments, complaint):
    done = bench("run", *arguments)
    assert done.returncode != 0
    assert complaint in done.stderr
