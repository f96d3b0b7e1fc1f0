"""Which settings a run measures, and when memlane did not do what a setting asked."""

import itertools
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .results import Cell, Engine, Injection, Mode, Setting, Subscription

PEERS = ("grpc", "grpc-tuned", "iceoryx2", "ray")
MODES: tuple[Mode, ...] = ("sync", "async", "pipelined")
ENGINES: tuple[Engine, ...] = ("cpu", "dsa")
INJECTIONS: tuple[Injection, ...] = ("always", "never")
CLIENTS_PER_CORE: dict[Subscription, float] = {"under": 0.5, "matched": 1, "over": 1.5}


@dataclass(frozen=True)
class Load:
    """How many clients there are, on which cores."""

    subscription: Subscription
    clients: int
    threads: int
    cpus: list[int]


def load(subscription: Subscription, cores: int) -> Load:
    """When pinned, models have one thread, so that each sync client keeps one core busy."""
    allowed = sorted(os.sched_getaffinity(0))
    if subscription == "unpinned":
        return Load(subscription, 1, min(len(allowed), _cpu_limit() or len(allowed)), [])
    return Load(subscription, int(cores * CLIENTS_PER_CORE[subscription]), 1, allowed[:cores])


def plan(load: Load, transports: Collection[str]) -> list[Cell]:
    pinned = load.subscription != "unpinned"
    return [
        Cell(
            f"{load.subscription}/{name}" if pinned else name,
            replace(setting, subscription=load.subscription, clients=load.clients),
        )
        for name, setting in (_matrix() if pinned else _defaults())
        if setting.transport in transports
    ]


def fallback(
    setting: Setting, paths: Mapping[str, Sequence[Mapping[str, Any]]], larger: str
) -> str:
    """Why the cell is invalid, if it is. `larger` is "request" or "reply"."""
    for payload, taken in paths.items():
        may_stay = payload != larger and setting.role != "offload-baseline"
        for path in taken:
            if path["fallback"] and not (may_stay and is_below_threshold(path)):
                return f"the {payload}'s engine fell back: {path['fallback']}"
            if path["delivery"] == "remote":
                return f"the {payload} crossed the network"
            built_in_place = setting.payload == "in-place" or setting.engine == "memcpy"
            if built_in_place and payload == larger and path["copies"]:
                return f"the {payload} was copied, although it was meant to be built in place"
    return ""


def is_below_threshold(path: Mapping[str, Any]) -> bool:
    return "threshold" in (path["fallback"] or "").lower()


def _defaults() -> Iterator[tuple[str, Setting]]:
    yield "in-process", Setting("in-process", "peer")
    yield "memlane", Setting("memlane", "default")
    yield "memlane-map", Setting("memlane", "default", "auto")
    yield "memlane-in-place", Setting("memlane", "setting", payload="in-place")
    for peer in PEERS:
        yield peer, Setting(peer, "peer")
        if peer == "iceoryx2":
            yield f"{peer}-in-place", Setting(peer, "peer", payload="in-place")


def _matrix() -> Iterator[tuple[str, Setting]]:
    yield "in-process", Setting("in-process", "peer")
    yield "memlane-map", Setting("memlane", "default", "auto")
    yield "cpu-baseline", Setting("memlane", "cpu-baseline", engine="memcpy")
    yield "offload-baseline", Setting("memlane", "offload-baseline", engine="dsa")
    for choice in itertools.product(MODES, ENGINES, INJECTIONS):
        yield "-".join(("memlane", *choice)), Setting("memlane", "setting", *choice)
    for peer in PEERS:
        yield peer, Setting(peer, "peer")
        yield f"{peer}-async", Setting(peer, "peer", "async")


def _cpu_limit() -> int | None:
    """A pod's limit in cores. More threads than that would only be throttled."""
    try:
        with open("/sys/fs/cgroup/cpu.max") as limit:
            quota, period = map(int, limit.read().split())
    except (OSError, ValueError):
        return None
    return max(1, quota // period)
