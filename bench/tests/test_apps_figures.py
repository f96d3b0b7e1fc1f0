"""How `memlane bench run` gets from times to figures and verdicts."""

import sys

import pytest

from memlane.demo.processes import Child
from memlane_bench.apps import cells, command, estimates, measure, targets, usage
from memlane_bench.apps.results import Repeat, Run, Setting, Stages, WorkloadResult
from memlane_bench.apps.transports import TRANSPORTS
from memlane_bench.apps.workloads import WORKLOADS


def workload(subscription, figures, **usual):
    """`figures` gives a cell's name its throughputs, and `usual` what the others have."""
    result = WorkloadResult("made-up", "", 1, 1)
    result.cells = cells.plan(cells.load(subscription, 2), TRANSPORTS)
    for cell in result.cells:
        given = {"rates": [1, 1, 1], "transport": 1, "instructions": None, "engine": "cpu"}
        given |= usual | figures.get(cell.name, {})
        cell.repeats = [
            Repeat(
                rate, 1, 1, given["instructions"], None, [Stages(0, given["transport"], 1, 0, 0)]
            )
            for rate in given["rates"]
        ]
        cell.summary = estimates.summarise(cell.repeats, 1)
        cell.path = {"engine": given["engine"]}
    return result


def missed(result):
    return [verdict.target for verdict in targets.judge(result) if not verdict.met]


def test_payloads_have_the_papers_sizes():
    sizes = {
        name: (kind(1).request.nbytes, kind(1).reply.nbytes) for name, kind in WORKLOADS.items()
    }
    papers = {
        "mobilenet": (120e6, 800e3),
        "xgboost": (25e6, 800e3),
        "pagerank": (76 << 20, 320e3),
        "vector-search": (1e6, 320e6),
        "vit": (354e6, 800e3),
    }
    assert sizes == {name: pytest.approx(size, rel=0.05) for name, size in papers.items()}


def test_an_interval_is_students_on_logarithms():
    figure = estimates.estimate([1, 2, 4])
    margin = 2 ** (4.302653 / 3**0.5)
    assert (figure.value, figure.low, figure.high) == pytest.approx((2, 2 / margin, 2 * margin))
    assert estimates.estimate([3]).low is None


@pytest.mark.parametrize(
    ("figures", "misses"),
    [
        ({}, []),
        ({"grpc": {"transport": 9.9}}, ["transport time: grpc over memlane"]),
        ({"ray": {"transport": 0.9}}, ["transport time: ray over memlane"]),
        (
            {"memlane-in-place": {"transport": 2}},
            ["transport time: iceoryx2-in-place over memlane-in-place"],
        ),
        ({"ray": {"rates": [0.99, 1.02, 1.05]}}, []),
        ({"ray": {"rates": [1.02, 1.02, 1.021]}}, ["throughput: memlane over ray"]),
        ({"ray": {"rates": [0.5, 1.2, 3]}}, ["throughput: memlane over ray"]),
    ],
)
def test_check_fails_for_each_missed_target(figures, misses):
    result = workload("unpinned", {"grpc": {"transport": 11}} | figures)
    assert missed(result) == misses
    run = Run("", "local", 1, False, {}, workloads=[result], verdicts=list(targets.judge(result)))
    assert command.shortfall(run, check=True) == ("missed 1 of 9 targets" if misses else "")
    assert command.shortfall(run, check=False) == ""


def test_check_fails_without_a_peer_that_was_asked_for():
    result = workload("unpinned", {"grpc": {"transport": 11}})
    ray = next(cell for cell in result.cells if cell.name == "ray")
    ray.status, ray.reason = "not-run", f"ray {measure.NOT_INSTALLED}"
    run = Run("", "local", 1, False, {}, workloads=[result], verdicts=list(targets.judge(result)))
    assert "ray is not installed" in command.shortfall(run, check=True)
    assert command.shortfall(run, check=False) == ""


def test_defaults_are_judged_against_the_best_valid_cell():
    result = workload("over", {"over/memlane-async-dsa-never": {"rates": [1.2] * 3}})
    assert missed(result) == ["throughput, over: defaults over the best cell"]
    for cell in result.cells:
        cell.status = "invalid" if cell.setting.engine == "dsa" else "ok"
    assert missed(result) == []


def test_claims_are_gains_over_the_cpu_baseline():
    offloaded = {"rates": [1.5] * 3, "transport": 0.5, "instructions": 90, "engine": "dsa"}
    result = workload("over", {"over/memlane-async-dsa-never": offloaded}, instructions=100)
    assert [claim.measured for claim in targets.claims([result])] == pytest.approx(
        [1.5, 25, 10, 50]
    )


def test_only_the_smaller_payload_may_stay_below_the_threshold():
    offloaded = {"fallback": None, "delivery": "shared", "copies": 1}
    paths = {"request": [offloaded], "reply": [offloaded | {"fallback": "below-threshold"}]}
    setting = Setting("memlane", "setting", engine="dsa")
    assert cells.fallback(setting, paths, larger="request") == ""
    assert "fell back" in cells.fallback(setting, paths, larger="reply")
    everything = Setting("memlane", "offload-baseline", engine="dsa")
    assert "fell back" in cells.fallback(everything, paths, larger="request")


@pytest.fixture
def child():
    """It fills and frees as many bytes as it is sent, and says what CPU time that took."""
    program = """
import sys, time
print(0, flush=True)
for size in sys.stdin:
    started = time.process_time()
    b"x" * int(size)
    print(time.process_time() - started, flush=True)
"""
    with Child("the child", [sys.executable, "-c", program], {}) as child:
        child.receive()
        yield child


def test_a_meter_sees_cpu_time_and_the_peak_of_its_own_turn(child):
    meter = usage.Meter([child.pid])
    child.send(200_000_000)
    spent = child.receive()
    used = meter.stop()
    assert used.cpu_seconds > spent / 2
    assert used.private_bytes > 150e6
    assert usage.Meter([child.pid]).stop().private_bytes < 50e6


def test_a_counter_counts(child):
    page_faults = (1, 2)  # A software event, which a machine without counters has too.
    counter = usage.Counter(page_faults, [child.pid])
    child.send(200_000_000)
    child.receive()
    if (count := counter.stop()) is None:
        pytest.skip("needs hardware counters: perf_event_open is missing or not allowed")
    assert 90 < count < 100_000
