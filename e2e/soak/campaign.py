"""Rounds of faults, each followed by a calm in which every caller must succeed again."""

import itertools
import json
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

from soak.ledger import CALL, REST, Ledger
from soak.nodes import Cluster
from soak.processes import Finding, Level, Process, wait_for

# Few enough that a later fault seldom clears away a hang before the calm shows it.
_FAULTS_PER_ROUND = 13
# Allocators keep some of what is freed, and threads their stacks.
_HEAP_SLACK_MIB = 24
# Descriptors that are opened at first use and kept: for the SDK's warnings, and asyncio's loop.
_OPENED_ONCE = {"client": 2, "server": 3, "sidecar": 0}
_NEVER_LOGGED = re.compile(r"(panicked|protocol violation|Fatal Python error).*")


class Campaign:
    def __init__(self, cluster: Cluster, ledger: Ledger, seed: int) -> None:
        self.cluster, self.ledger = cluster, ledger
        self.faults: Counter[str] = Counter()
        self.levels: dict[Process, tuple[Level, Level]] = {}
        self._random = random.Random(seed)
        self._calms = itertools.count(CALL + 1)

    def run(self, faults: int, calls: int, linger: bool) -> None:
        cluster = self.cluster
        self._all("start", cluster.sidecars)
        self._all("start", cluster.applications)
        before = self._first_levels()
        self._all("start", cluster.envoys)
        self._calm()

        # A restart would hide a leak, so the sidecars last through the final third.
        deck = self._deal(spare_sidecars=lambda: self.faults.total() >= faults * 2 // 3)
        while self.faults.total() < faults:
            self._round(itertools.islice(deck, _FAULTS_PER_ROUND), calls_per_fault=calls / faults)
            self._calm()
            answered = self.ledger.outcomes()["answered"]
            print(f"{self.faults.total()} faults, {answered} calls answered", flush=True)

        self.ledger.order = CALL
        self._wait(lambda: all(self.ledger.ways().values()), lambda: f"{self.ledger.ways()}")
        self._calm()
        self.ledger.order = REST
        self._all("end", [*cluster.envoys, *filter(lambda it: it.is_up, [cluster.visitor])])
        self._return_to(before, linger)
        self._check_records()

    def _deal(self, spare_sidecars: Callable[[], bool]) -> Iterator[tuple[Process, str]]:
        """Every fault once in a random order, and again. Residents are stopped but never ended."""
        cluster = self.cluster
        victims = [*cluster.sidecars, *cluster.envoys, *cluster.applications]
        cards = [
            (victim, fault)
            for victim in victims
            for fault in ("kill", "restart", "stop")
            if fault == "stop" or not victim.name.endswith("resident")
        ]
        while True:
            for victim, fault in self._random.sample(cards, len(cards)):
                if fault == "stop" or victim.role != "sidecar" or not spare_sidecars():
                    yield victim, fault

    def _round(self, faults: Iterable[tuple[Process, str]], calls_per_fault: float) -> None:
        cluster = self.cluster
        self.ledger.order = CALL
        cluster.near.delivery = self._random.choice(["shared", "shared", "isolated"])
        cluster.near.configure()
        under_way: list[Future[None]] = []
        if (self._random.random() < 0.25) != cluster.visitor.is_up:
            under_way.append(cluster.visitor.do("end" if cluster.visitor.is_up else "start"))
        for victim, fault in faults:
            time.sleep(self._random.expovariate(8))
            under_way.append(victim.do(fault, self._random.expovariate(6)))
            self.faults[f"{victim.role} {fault}"] += 1
        for each in under_way:
            each.result()
        # However slow the machine, the calls are spread over the faults.
        while (answered := self._answered()) < self.faults.total() * calls_per_fault:
            self._wait(lambda: self._answered() > answered, lambda: "no call is answered")
            time.sleep(0.1)

    def _answered(self) -> int:
        return self.ledger.outcomes()["answered"]

    def _calm(self) -> None:
        self.ledger.order = calm = next(self._calms)

        def late() -> list[int]:
            return [lane for lane, settled in enumerate(self.ledger.settled) if settled != calm]

        self._wait(lambda: not late(), lambda: f"the lanes {late()} hang, or fail every call")
        self._check_records()

    def _first_levels(self) -> dict[Process, Level]:
        def replicas() -> int:
            statuses = [node.ask("GET", "status") for node in self.cluster.nodes]
            return sum(len(it["replicas"]) for status in statuses for it in status["services"])

        servers = sum(process.role == "server" for process in self.cluster.applications)
        self._wait(lambda: replicas() == servers, lambda: "a server has not registered")
        return {it: it.level() for it in (*self.cluster.sidecars, *self.cluster.applications)}

    def _return_to(self, before: dict[Process, Level], linger: bool) -> None:
        nodes = self.cluster.nodes if linger else [self.cluster.near]
        if not linger:
            del before[self.cluster.far.sidecar]
            before = {it: level for it, level in before.items() if it.name != "server-far"}

        def excess() -> list[str]:
            self.levels = {it: (level, it.level()) for it, level in before.items()}
            pools = {node.name: node.ask("GET", "status")["pool"] for node in nodes}
            return [
                f"{it.name} went from {first} to {last}"
                for it, (first, last) in self.levels.items()
                if last.descriptors > first.descriptors + _OPENED_ONCE[it.role]
                or last.mappings > first.mappings
                or last.heap_mib > first.heap_mib + _HEAP_SLACK_MIB
            ] + [
                f"the pool of {name} holds {pool['usedBytes']} + {pool['ringBytes']} bytes"
                for name, pool in pools.items()
                if pool["usedBytes"] or pool["ringBytes"]
            ]

        self._wait(lambda: not excess(), lambda: "; ".join(excess()))

    def _check_records(self) -> None:
        logs = [process.log for process in self.cluster.processes if process.log.exists()]
        logged = [_NEVER_LOGGED.search(log.read_text(errors="replace")) for log in logs]
        if wrong := self.ledger.contradictions() + [line[0] for line in logged if line]:
            raise Finding("\n".join(wrong))

    def _all(self, action: str, processes: Iterable[Process]) -> None:
        for each in [process.do(action) for process in processes]:
            each.result()

    def _wait(self, condition: Callable[[], object], complaint: Callable[[], str]) -> None:
        def holds() -> object:
            if findings := self.ledger.findings():
                raise Finding(findings)
            for process in self.cluster.processes:
                process.check_alive()
            return condition()

        def complain() -> str:
            for process in self.cluster.processes:
                process.log_state()
            for node in self.cluster.nodes:
                status = json.dumps(node.ask("GET", "status"), indent=1)
                node.sidecar.log.with_suffix(".json").write_text(status)
            time.sleep(1)
            return complaint()

        wait_for(holds, complain)
