"""Times the cells of one workload under one load, in interleaved turns."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import memlane
from memlane.demo.processes import ChildError

from . import cells, estimates
from .job import Job
from .processes import Worker
from .results import Cell, Repeat, Setting, Stages, Status
from .site import LocalSite, Site
from .transports import TRANSPORTS
from .transports.base import DEPTHS
from .usage import Meter, Usage

# Tuned gRPC's heap goes on growing for the first few calls.
FIRST_REHEARSALS = 4
OFFLOAD_EVERYTHING = {"offloadThreshold": 1}
# How long a new policy may take to reach the clients and the server.
POLICY_SECONDS = 30


@dataclass(frozen=True)
class Venue:
    here: LocalSite
    """Has the clients' files."""
    servers: Site
    sidecar: memlane.Node | None
    """None in a cluster, whose sidecar is the node's."""


class Race:
    """Every transport's processes are up at once. One that fails is recorded and left out."""

    def __init__(self, venue: Venue, job: Job, entrants: Sequence[Cell]) -> None:
        self._venue, self._job, self._cells = venue, job, entrants
        self._clients: dict[str, list[Worker]] = {}
        self._outputs: dict[str, list[int]] = {cell.name: [] for cell in entrants}

    def run(self, repeats: int, requests: int, show: Callable[[str], None]) -> None:
        """Fills the cells in. Each client sends `requests` in each turn."""
        with ExitStack() as stack:
            stack.callback(self._venue.servers.stop_servers)
            show("starting")
            self._start(stack)
            if self._job.cpus:
                self._warm_handlers()
            for repeat in range(repeats):
                show(f"repeat {repeat + 1} of {repeats}")
                # Alternating the order keeps a drift in the machine's speed from favouring anyone.
                for cell in self._cells[:: -1 if repeat % 2 else 1]:
                    if cell.status == "ok":
                        with self._recording_failure(cell.setting.transport), self._policy(cell):
                            self._take_turn(cell, repeat, requests)
        self._compare_outputs()
        workload = self._job.open_workload()
        for cell in self._running():
            moved = workload.request.nbytes + workload.reply.nbytes
            cell.summary = estimates.summarise(cell.repeats, moved)

    def _running(self) -> list[Cell]:
        return [cell for cell in self._cells if cell.status == "ok"]

    def _transports(self) -> list[str]:
        return list(dict.fromkeys(cell.setting.transport for cell in self._running()))

    def _start(self, stack: ExitStack) -> None:
        servers = self._venue.servers
        for name in self._transports():
            if TRANSPORTS[name].serves:
                with self._recording_failure(name):
                    servers.start(asdict(replace(self._job, transport=name)))
        for name in self._transports():
            with self._recording_failure(name):
                address = servers.address(name) if TRANSPORTS[name].serves else ""
                job = replace(
                    self._job, transport=name, files=self._venue.here.files, address=address
                )
                self._clients[name] = [
                    stack.enter_context(Worker("client", replace(job, index=index)))
                    for index in range(job.clients)
                ]
        for name in self._transports():
            with self._recording_failure(name):
                self._results(name)

    def _warm_handlers(self) -> None:
        """A thread's first request is slow, and would count against its transport's first cell."""
        for name in self._transports():
            with self._recording_failure(name):
                self._ask(name, "run", asdict(Setting(name, "peer")), [0])
                self._ask(name, "rest")

    def _take_turn(self, cell: Cell, repeat: int, requests: int) -> None:
        name, setting = cell.setting.transport, asdict(cell.setting)
        clients, servers = self._clients[name], self._venue.servers
        if not cell.repeats:
            self._ask(name, "rehearse", setting, FIRST_REHEARSALS - 1)
            self._ask(name, "take_paths")
        # Others have had the caches since the last turn, and idle memory may have been given back.
        self._ask(name, "rehearse", setting, min(DEPTHS[cell.setting.mode], requests))
        if self._took_its_path(cell):
            sidecar = self._venue.sidecar if name == "memlane" else None
            if TRANSPORTS[name].serves:
                servers.start_meter(name)
            meter = Meter([each.pid for each in (*clients, sidecar) if each])
            try:
                for index, client in enumerate(clients):
                    first = (repeat * len(clients) + index) * requests
                    client.send(["run", setting, list(range(first, first + requests))])
                turns = self._results(name)
            finally:
                usage = meter.stop()
            if TRANSPORTS[name].serves:
                usage += Usage(**servers.stop_meter())
            cell.repeats.append(_repeat(turns, usage))
            self._outputs[cell.name] += [output for turn in turns for output in turn["outputs"]]
            self._took_its_path(cell)
        self._ask(name, "rest")

    def _took_its_path(self, cell: Cell) -> bool:
        """Marks the cell invalid if not."""
        request_bytes, reply_bytes = self._job.frame_sizes()
        larger = "request" if request_bytes >= reply_bytes else "reply"
        for paths in self._ask(cell.setting.transport, "take_paths"):
            for path in paths.get(larger, []):
                cell.path = {key: value for key, value in path.items() if key != "fallback"}
            if reason := cells.fallback(cell.setting, paths, larger):
                _rule_out(cell, "invalid", reason)
                return False
        return True

    def _compare_outputs(self) -> None:
        """Every cell was sent the same requests. The first is in-process, if that took part."""
        running = self._running()
        for cell in running[1:]:
            if self._outputs[cell.name] != self._outputs[running[0].name]:
                _rule_out(cell, "failed", f"its output differs from that of {running[0].name}")

    def _ask(self, transport: str, *command: object) -> list[Any]:
        for client in self._clients[transport]:
            client.send(command)
        return self._results(transport)

    def _results(self, transport: str) -> list[Any]:
        server = self._venue.here.servers.get(transport)
        return [client.result(server) for client in self._clients[transport]]

    @contextmanager
    def _policy(self, cell: Cell) -> Iterator[None]:
        if cell.setting.role == "offload-baseline" and (sidecar := self._venue.sidecar):
            sidecar.set_policy(OFFLOAD_EVERYTHING)
            try:
                deadline = time.monotonic() + POLICY_SECONDS
                while self._is_held_by_the_threshold(cell) and time.monotonic() < deadline:
                    time.sleep(0.05)
                yield
            finally:
                sidecar.set_policy({})
        else:
            yield

    def _is_held_by_the_threshold(self, cell: Cell) -> bool:
        self._ask("memlane", "rehearse", asdict(cell.setting), 1)
        taken = self._ask("memlane", "take_paths")
        return any(
            cells.is_below_threshold(path)
            for paths in taken
            for path in (*paths["request"], *paths["reply"])
        )

    @contextmanager
    def _recording_failure(self, transport: str) -> Iterator[None]:
        try:
            yield
        except (ChildError, OSError, memlane.Error) as error:
            for client in self._clients.pop(transport, []):
                client.__exit__()
            for cell in self._running():
                if cell.setting.transport == transport:
                    _rule_out(cell, "failed", str(error))


def _rule_out(cell: Cell, status: Status, reason: str) -> None:
    cell.status, cell.reason, cell.repeats = status, reason, []


def _repeat(turns: Sequence[dict[str, Any]], usage: Usage) -> Repeat:
    requests = [Stages(**stages) for turn in turns for stages in turn["stages"]]
    seconds = max(turn["ended"] for turn in turns) - min(turn["started"] for turn in turns)
    return Repeat(
        throughput=len(requests) / seconds,
        cpu_seconds=usage.cpu_seconds,
        peak_memory_bytes=usage.private_bytes + usage.shared_bytes,
        instructions=usage.instructions,
        cache_misses=usage.cache_misses,
        requests=requests,
    )
