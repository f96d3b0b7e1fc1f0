"""The benchmark at a tiny scale, and the instruments that its verdicts rest on."""

import json
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from memlane.demo.processes import Child, ChildError, cpu_seconds
from memlane_bench import procfs
from memlane_bench.ipc import cases, payload, targets
from memlane_bench.ipc.measure import Race, Settings
from memlane_bench.ipc.pair import CHECKOUT_BIN, open_pair
from memlane_bench.ipc.report import Report
from memlane_bench.ipc.results import Results, Timing
from memlane_bench.ipc.worker import Turn
from memlane_bench.syscalls import count_syscalls
from memlane_bench.transports import TRANSPORTS

TINY = ["--rounds", "2", "--turn-seconds", "0.01"]
SETTINGS = Settings([], list(TRANSPORTS), ["pages"], rounds=1, turn_seconds=0.01)
MIB = 1 << 20


def bench(*arguments):
    command = [CHECKOUT_BIN / "memlane", "bench", "ipc", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def segments():
    return {*Path("/dev/shm").glob("memlane-bench-*"), *Path("/dev/shm").glob("*.zenoh")}


def timing(name, seconds, path=None):
    return Timing("sync", name, 120 * MIB, "pages", 1, seconds, seconds, 1 / seconds, 1, path)


def test_every_case_and_transport_runs_and_leaves_nothing_behind():
    before = segments()
    result = bench(*TINY, "--sizes", "64B,2MiB", "-o", "json")
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    assert report["format"] == 1
    rows = {(row["case"], row["name"]): row for row in report["timings"]}
    assert {case for case, _ in rows} == set(cases.CASES) - {"steady"}
    assert {name for case, name in rows if case == "sync"} == set(TRANSPORTS)
    assert all(0 < row["p50_seconds"] <= row["p99_seconds"] for row in report["timings"])
    copies = [rows[case, "memlane"]["path"]["copies"] for case in ("sync", "in-place", "isolated")]
    assert copies == [1, 0, 1]
    assert rows["isolated", "memlane"]["path"]["delivery"] == "isolated"
    assert len(report["steady_states"]) == 4
    assert segments() <= before


def test_check_fails_when_it_has_nothing_to_judge():
    result = bench(*TINY, "--cases", "sync", "--sizes", "128", "--transports", "dev-shm", "--check")
    assert result.returncode == 1
    assert "not run" in result.stdout
    assert "found no target" in result.stderr


@pytest.mark.parametrize(
    ("flag", "value", "remedy"),
    [
        ("--sizes", "100", "multiple of 64 B"),
        ("--sizes", "big", "MiB"),
        ("--cases", "fast", "in-place"),
        ("--transports", "tcp", "grpc-tuned"),
        ("--turn-seconds", "nan", "above zero"),
    ],
)
def test_a_bad_option_is_refused_with_the_remedy(flag, value, remedy):
    result = bench(flag, value)
    assert result.returncode == 2
    assert remedy in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("size", [64, 4096 + 64, MIB])
@pytest.mark.parametrize("reading", range(len(payload.READINGS)))
def test_only_the_whole_fresh_request_gives_the_right_reply(size, reading):
    request = payload.Request(size)
    previous = request.array.tobytes()
    for stamp in range(1, 20):
        expected = request.restamp(stamp, reading)
        current = request.array.tobytes()
        payload.check(payload.digest(memoryview(current)), expected)
        for wrong in (
            previous,
            current[:-8] + previous[-8:],
            current[:24] + previous[24:-8] + current[-8:],
        ):
            with pytest.raises(payload.WrongReplyError):
                payload.check(payload.digest(memoryview(wrong)), expected)
        previous = current


def test_a_peer_whose_server_dies_is_reported_and_the_rest_are_measured():
    results = Results()
    with Race("sync", SETTINGS, results) as race:
        pairs = {
            n: race.enter(n, 64, open_pair(TRANSPORTS[n], 64)) for n in ("iceoryx2", "dev-shm")
        }
        for name, pair in pairs.items():
            race.add(name, pair, Turn())
        pairs["iceoryx2"].server.signal(signal.SIGKILL)
        race.run()
        with pytest.raises(ChildError, match="client was killed"):
            pairs["iceoryx2"].client.receive()
    assert [row.name for row in results.timings] == ["dev-shm"]
    assert [row.reason for row in results.failures] == [
        "the iceoryx2 server was killed by signal 9"
    ]


def test_targets_are_met_missed_or_not_run():
    rows = [timing("memlane", 1), timing("grpc", 35), timing("grpc-tuned", 9.9)]
    rows.append(replace(timing("iceoryx2", 2), reading="all"))
    verdicts = targets.judge(Results(rows))
    assert [(v.figure, v.met) for v in verdicts[:3]] == [(35, True), (9.9, False), (None, None)]


def test_a_call_is_held_against_the_faster_of_the_bare_copies():
    times = {"memlane": 6, "bare copy": 6, "bare memcpy": 5}
    rows = [replace(timing(name, seconds), case="bare") for name, seconds in times.items()]
    judged = [(v.figure, v.met) for v in targets.judge(Results(rows)) if v.met is not None]
    assert judged == [(1.2, False)]


@pytest.mark.parametrize(("page_size", "warns"), [(4096, True), (2 * MIB, False)])
def test_every_format_tells_of_ordinary_pages(page_size, warns):
    path = {"delivery": "shared", "engine": "cpu", "copies": 1, "page_size": page_size}
    results = Results([timing("memlane", 1, path)])
    report = Report(procfs.describe_machine([]), SETTINGS, results, [])
    assert json.loads(report.as_json())["ordinary_pages"] == warns
    for rendered in (report.as_table(), report.as_markdown()):
        assert ("fell back to ordinary pages" in rendered) == warns


def test_the_instruments_see_a_process_that_does_allocate_per_call():
    wasteful = """if True:
        import mmap, os, sys, threading, time
        def waste():
            for _ in range(50):
                segment = os.memfd_create("waste")
                os.ftruncate(segment, 4096)
                mmap.mmap(segment, 4096)[0] = 1
            while time.thread_time() < 0.1:
                pass
        print(0, flush=True)
        for line in sys.stdin:
            thread = threading.Thread(target=waste)
            thread.start()
            thread.join()
            print(0, flush=True)
    """
    with Child("wasteful", [sys.executable, "-c", wasteful], {}) as child:
        child.receive()
        faults, cpu = procfs.page_faults([child.pid]), cpu_seconds([child.pid])
        with count_syscalls([child.pid]) as counts:
            child.send("go")
            child.receive()
        assert counts["memfd_create"] == 50
        assert counts["mmap"] >= 50
        assert procfs.page_faults([child.pid]) - faults >= 50
        assert cpu_seconds([child.pid]) - cpu >= 0.1

        child.send("go on, untraced")
        assert child.receive() == 0
