"""A whole run: each workload is built, and then raced under each load."""

import importlib.util
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from typing import Any

import memlane
from memlane.demo.processes import ChildError

from .. import procfs
from . import cells, targets
from .job import Job
from .race import Race, Venue
from .remote import RemoteSite
from .results import Cell, Run, WorkloadResult
from .site import LocalSite
from .transports import TRANSPORTS
from .transports.base import DEPTHS
from .workloads import WORKLOADS

LIBRARIES = (
    *("memlane", "numpy", "scipy", "grpcio", "iceoryx2", "ray"),
    *("onnxruntime", "onnxruntime-gpu", "xgboost", "xgboost-cpu", "milvus-lite"),
)
LEAST_MATRIX_REQUESTS = max(DEPTHS.values())
NOT_INSTALLED = "is not installed; run `make build`"


@dataclass(frozen=True)
class Plan:
    workloads: Sequence[str]
    loads: Sequence[cells.Load]
    transports: Sequence[str]
    scale: float
    repeats: int
    requests: int | None
    """From each client in each turn; None for the workload's own number."""
    download: bool
    server: tuple[str, int] | None
    service: str


def measure(plan: Plan, show: Callable[[Run], None]) -> Run:
    """Gives `show` the finished workloads, also if the run is cut short."""
    began = time.monotonic()
    run = Run(
        started=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        place="cluster" if plan.server else "local",
        scale=plan.scale,
        matrix=any(load.cpus for load in plan.loads),
        machine=_describe_machine(),
    )
    try:
        with _venue(plan) as venue:
            for number, name in enumerate(plan.workloads, 1):
                heading = f"[{number}/{len(plan.workloads)}] {name}"
                run.workloads.append(_measure_workload(plan, venue, name, heading))
    finally:
        if run.workloads:
            run.seconds = time.monotonic() - began
            run.verdicts = [verdict for each in run.workloads for verdict in targets.judge(each)]
            run.claims = targets.claims(run.workloads)
            run.notes = list(_notes(plan, run))
            show(run)
    return run


@contextmanager
def _venue(plan: Plan) -> Iterator[Venue]:
    with ExitStack() as stack:
        sidecar = None
        if not plan.server and "memlane" in plan.transports:
            sidecar = stack.enter_context(memlane.local())
            os.environ["MEMLANE_SOCKET"] = str(sidecar.socket)
        here = stack.enter_context(closing(LocalSite()))
        there = stack.enter_context(closing(RemoteSite(*plan.server))) if plan.server else None
        yield Venue(here, there or here, sidecar)


def _measure_workload(plan: Plan, venue: Venue, name: str, heading: str) -> WorkloadResult:
    workload = WORKLOADS[name](plan.scale)
    result = WorkloadResult(name, workload.library, workload.request.nbytes, workload.reply.nbytes)
    races = [(load, cells.plan(load, plan.transports)) for load in plan.loads]
    result.cells = [cell for _, entrants in races for cell in entrants]
    for cell in result.cells:
        if reason := _obstacle(plan, workload.modules, cell):
            cell.status, cell.reason = "not-run", reason
    runnable = [cell for cell in result.cells if cell.status == "ok"]
    if not runnable:
        return result

    _show(heading, "building")
    job = Job(name, plan.scale, "in-process", clients=1, threads=1, cpus=[], service=plan.service)
    try:
        model = own_model = venue.here.build(asdict(job), plan.download)
        if venue.servers is not venue.here:
            model = venue.servers.build(asdict(job), plan.download)
    except (ChildError, OSError) as error:
        for cell in runnable:
            cell.status, cell.reason = "failed", str(error)
        return result
    result.weights, result.model = model["weights"], model["description"]
    for cell in runnable:
        if model != own_model and cell.setting.transport == "in-process":
            cell.status, cell.reason = "not-run", f"the client's pod has {own_model['description']}"

    for load, entrants in races:
        where = f"{heading}, {load.subscription}" if load.cpus else heading
        usual = max(workload.requests, LEAST_MATRIX_REQUESTS) if load.cpus else workload.requests
        loaded = replace(job, clients=load.clients, threads=load.threads, cpus=load.cpus)
        race = Race(venue, loaded, entrants)
        race.run(plan.repeats, plan.requests or usual, partial(_show, where))
    return result


def _obstacle(plan: Plan, modules: Iterable[str], cell: Cell) -> str:
    transport = TRANSPORTS[cell.setting.transport]
    if plan.server and not transport.crosses_pods:
        return f"{transport.name} needs a /dev/shm that both sides share, and pods have their own"
    for module in filter(None, (*modules, transport.module)):
        if not importlib.util.find_spec(module):
            return f"{module} {NOT_INSTALLED}"
    return ""


def _notes(plan: Plan, run: Run) -> Iterator[str]:
    if unfinished := plan.workloads[len(run.workloads) :]:
        yield f"The run was cut short, and lacks {', '.join(unfinished)}."
    measured = [cell for each in run.workloads for cell in each.cells if cell.summary]
    paths = [cell.path for cell in measured if cell.path]
    if any(path["page_size"] <= 4096 for path in paths):
        yield "memlane used ordinary pages for some payloads, and is faster with free hugepages."
    if any(path["engine"] in ("dsa-model", "gpu-model") for path in paths):
        yield "A software model of a device did some copies. Its times say nothing of hardware."
    elif not run.matrix and any(path["engine"] == "dsa" for path in paths):
        yield "DSA did the copies. Add --matrix to put the result beside Rocket's claims."
    if measured and all(repeat.instructions is None for c in measured for repeat in c.repeats):
        yield (
            "No instructions or cache misses were counted. That takes a processor that shows its "
            "counters, and root or kernel.perf_event_paranoid at 1 or less."
        )
    if plan.server:
        yield "gRPC went over TCP between the pods. The node's sidecar is not in the CPU or memory."


def _describe_machine() -> dict[str, Any]:
    machine = procfs.describe_machine([])
    machine["python_version"] = machine.pop("versions")["python"]
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            machine[f"{library}_version"] = metadata.version(library)
    return machine


def _show(heading: str, step: str) -> None:
    print(f"{heading}: {step}", file=sys.stderr, flush=True)
