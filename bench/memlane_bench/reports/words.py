"""How every view names a run's parts and writes its figures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from memlane.demo import text

from ..apps.results import Cell, Estimate, Run, Summary, Verdict, WorkloadResult

MISSING = "-"
STAGES = {
    "pre": "Pre-processing",
    "request": "Request",
    "handler": "Handler",
    "reply": "Reply",
    "post": "Post-processing",
}
_SUBSCRIPTIONS = {"under": "undersubscribed", "matched": "matched", "over": "oversubscribed"}
_STATUSES = {"invalid": "Invalid", "failed": "Failed", "not-run": "Not run"}


@dataclass(frozen=True)
class Absence:
    """Cells that have no figures, for one reason."""

    status: str
    reason: str
    cells: list[str]

    def __str__(self) -> str:
        return f"{self.status}: {', '.join(self.cells)}: {self.reason}"


@dataclass(frozen=True)
class Group:
    """A workload's cells that ran on the same cores, and so can be compared."""

    workload: WorkloadResult
    subscription: str
    cells: list[Cell]

    @property
    def title(self) -> str:
        return ", ".join(filter(None, (self.workload.name, _SUBSCRIPTIONS.get(self.subscription))))

    @property
    def measured(self) -> list[tuple[Cell, Summary]]:
        return [(cell, cell.summary) for cell in self.cells if cell.status == "ok" and cell.summary]

    @property
    def absences(self) -> list[Absence]:
        found: dict[tuple[str, str], list[str]] = {}
        for cell in self.cells:
            if cell.status != "ok":
                found.setdefault((_STATUSES[cell.status], cell.reason), []).append(label(cell))
        return [Absence(status, reason, cells) for (status, reason), cells in found.items()]


def groups_of(*workloads: WorkloadResult) -> Iterator[Group]:
    for workload in workloads:
        for subscription in dict.fromkeys(cell.setting.subscription for cell in workload.cells):
            cells = [cell for cell in workload.cells if cell.setting.subscription == subscription]
            yield Group(workload, subscription, cells)


def label(cell: Cell) -> str:
    return cell.name.removeprefix(f"{cell.setting.subscription}/")


def has_transport_time(cell: Cell) -> bool:
    """In the other modes, a call's time includes its wait behind earlier ones."""
    return cell.setting.mode == "sync" and cell.setting.transport != "in-process"


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("KB", 1e3)):
        if count >= scale:
            return f"{text.figure(count / scale)} {unit}"
    return f"{count:.0f} B"


def figure(value: float) -> str:
    return "-" * (value < 0) + text.figure(abs(value))


def rate(per_second: float) -> str:
    return f"{text.figure(per_second)}/s"


def spread(estimate: Estimate) -> str:
    """The confidence interval's longer side, as a share of the figure."""
    if estimate.low is None or estimate.high is None or estimate.value <= 0:
        return ""
    longer = max(estimate.high - estimate.value, estimate.value - estimate.low)
    share = longer / estimate.value
    return f"±{share:.0%}" if share < 0.995 else "±>100%"


def describe_workload(workload: WorkloadResult) -> str:
    sizes = f"{size(workload.request_bytes)} requests, {size(workload.reply_bytes)} replies"
    return "; ".join(filter(None, (workload.library, sizes, workload.model)))


def facts(run: Run) -> dict[str, str]:
    machine = run.machine
    hardware = [machine.get("processor"), f"{machine.get('cores', '?')} cores"]
    if isinstance(memory := machine.get("memory_bytes"), int):
        hardware.append(f"{memory / (1 << 30):.0f} GiB")
    return {
        "Machine": ", ".join(map(str, filter(None, hardware))),
        "Place": "two pods on one node" if run.place == "cluster" else "one machine, without pods",
        "Scale": f"{run.scale:g}",
        "Started": run.started.replace("T", " ", 1).replace("Z", " UTC"),
        "Took": f"{run.seconds / 60:.0f} min" if run.seconds >= 120 else f"{run.seconds:.0f} s",
    }


def machine_details(machine: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in machine.items():
        if isinstance(value, dict):
            yield from ((name, str(item)) for name, item in value.items())
        elif key == "memory_bytes" and isinstance(value, int):
            yield "memory", f"{value / (1 << 30):.1f} GiB"
        else:
            shown = f"{value:.2f}" if isinstance(value, float) else str(value)
            yield key.replace("_", " "), MISSING if value is None else shown


def used_a_device_model(run: Run) -> bool:
    paths = (cell.path or {} for workload in run.workloads for cell in workload.cells)
    return any(str(path.get("engine")).endswith("-model") for path in paths)


def cautions(run: Run) -> Iterator[str]:
    """What a reader must know before quoting a figure."""
    if used_a_device_model(run):
        yield "A software model stood in for a device, so these times say nothing of its hardware."
    if run.scale != 1:
        yield f"Payloads are at scale {run.scale:g} of the paper's. Targets are stated for scale 1."
    if seeded := [workload.name for workload in run.workloads if workload.weights == "seeded"]:
        yield f"Seeded weights stood in for the pretrained ones in {', '.join(seeded)}."


def tally(verdicts: Sequence[Verdict]) -> str:
    count = Counter(verdict.met for verdict in verdicts)
    unjudged = f"; {count[None]} need cells that this run lacks" if count[None] else ""
    return f"{count[True]} met, {count[False]} missed{unjudged}"
