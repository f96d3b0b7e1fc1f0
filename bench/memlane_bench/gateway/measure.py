"""The three measurements."""

import functools
import statistics
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from memlane.demo import grpc_peer

from ..rows import Row, Target
from .places import SERVICE, Place, Program

MIB = 1 << 20
_WARM_UP = 2


class Plan:
    def __init__(self, scale: float) -> None:
        self.size = max(int(120 * MIB * scale), 4096)
        self.rounds = max(round(21 * scale), 1)
        self.label = _mebibytes(self.size)

    def milliseconds(self, calls: Mapping[str, Callable[[int], float]]) -> dict[str, float]:
        """Medians. The calls take turns, so that they meet the same noise."""
        rounds = [
            {name: call(self.size) for name, call in calls.items()}
            for _ in range(_WARM_UP + self.rounds)
        ]
        return {
            name: 1e3 * statistics.median(times[name] for times in rounds[_WARM_UP:])
            for name in calls
        }


def across_nodes(
    plan: Plan, caller: Program, client: Place, server: Place, tls: Mapping[str, Any]
) -> list[Row]:
    with ExitStack() as stack:
        calls = {"memlane": functools.partial(caller.run, "call_memlane", SERVICE)}
        for name, tuned in {"default gRPC": False, "tuned gRPC": True}.items():
            environment = grpc_peer.TUNED_ENVIRONMENT if tuned else {}
            port = server.worker(stack, environment).run(
                "serve_grpc", server.ip, tls["key"], tls["certificate"], tuned
            )
            target = (f"{server.ip}:{port}", tls["host"], tls["authority"], tuned)
            worker = client.worker(stack, environment)
            calls[name] = functools.partial(worker.run, "call_grpc", *target)
        times = plan.milliseconds(calls)
    ours = times["memlane"]
    return [
        *(Row(f"{plan.label} across nodes, {name}", time, "ms") for name, time in times.items()),
        Row("speed-up over default gRPC", times["default gRPC"] / ours, "x", Target("at least", 2)),
        Row("speed-up over tuned gRPC", times["tuned gRPC"] / ours, "x"),
    ]


def _poster(caller: Program, local: Mapping[str, Any], node: str) -> Callable[[int], float]:
    path = f"/v1/{local['namespace']}/{SERVICE}/digest"
    address = local["nodes"][node]["http"]
    return functools.partial(caller.run, "post", address, path, local["token"], node == "sink")


def bridge_cost(plan: Plan, caller: Program, local: Mapping[str, Any]) -> list[Row]:
    times = plan.milliseconds({node: _poster(caller, local, node) for node in ("sink", "far")})
    added = 100 * (times["far"] / times["sink"] - 1)
    return [
        Row(f"{plan.label} POST through Envoy, into a sink", times["sink"], "ms"),
        Row(f"{plan.label} POST through Envoy, to a Python server", times["far"], "ms"),
        Row("time that the bridge adds", added, "%", Target("at most", 25)),
    ]


def memory_growth(plan: Plan, caller: Program, local: Mapping[str, Any]) -> list[Row]:
    """Run this first: a heap that a large call has grown would hide the growth."""
    nodes = [local["nodes"][name] for name in ("near", "far")]
    programs = {"Envoy": "envoy", "sidecar": "sidecar"}
    pids = [node[key] for node in nodes for key in programs.values()]

    def exercise(size: int) -> None:
        for _ in range(3):
            caller.run("call_memlane", SERVICE, size)
            # The near node has no replica, so its bridge passes this one on.
            for node in ("near", "far"):
                _poster(caller, local, node)(size)

    sizes = (plan.size // 4, plan.size * 4)
    small, large = (_peaks(pids, functools.partial(exercise, size)) for size in sizes)
    rows = []
    for name, key in programs.items():
        pid = max((node[key] for node in nodes), key=lambda pid: large[pid] - small[pid])
        growth = 100 * (large[pid] - small[pid]) / (sizes[1] - sizes[0])
        rows += [
            Row(f"{name}'s own memory, {_mebibytes(size)} calls", peaks[pid] / MIB, "MiB")
            for size, peaks in zip(sizes, (small, large), strict=True)
        ]
        rows.append(Row(f"{name}'s growth, of the payload's", growth, "%", Target("under", 2)))
    return rows


def _peaks(pids: list[int], work: Callable[[], None]) -> dict[int, int]:
    """Each process's most anonymous memory, which leaves out shared segments and program text."""
    peaks = dict.fromkeys(pids, 0)
    with ThreadPoolExecutor(1) as pool:
        working, finished = pool.submit(work), False
        while not finished:
            finished = bool(wait([working], 0.002).done)
            for pid in pids:
                figure = Path(f"/proc/{pid}/status").read_text().partition("RssAnon:")[2].split()[0]
                peaks[pid] = max(peaks[pid], 1024 * int(figure))
        working.result()
    return peaks


def _mebibytes(size: int) -> str:
    return f"{size / MIB:.3g} MiB"
