"""What a run finds. These fields are also the JSON format: to remove or redefine one, raise FORMAT.

Times are in seconds and sizes in bytes.
"""

import json
import types
from dataclasses import MISSING, Field, asdict, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin

FORMAT = 1

Place = Literal["local", "cluster"]
Mode = Literal["auto", "sync", "async", "pipelined"]
Engine = Literal["auto", "cpu", "dsa", "memcpy"]
Injection = Literal["auto", "always", "never"]
Payload = Literal["private", "in-place"]
Subscription = Literal["unpinned", "under", "matched", "over"]
Role = Literal["default", "cpu-baseline", "offload-baseline", "setting", "peer"]
Status = Literal["ok", "invalid", "failed", "not-run"]


class FormatError(Exception):
    """A file is not a run that this version can read."""


@dataclass(frozen=True)
class Setting:
    """One way to run a workload. `engine` and `injection` are "auto" for peers."""

    transport: str
    role: Role
    mode: Mode = "sync"
    engine: Engine = "auto"
    injection: Injection = "auto"
    payload: Payload = "private"
    subscription: Subscription = "unpinned"
    clients: int = 1


@dataclass(frozen=True)
class Stages:
    """One request's time. `request` and `reply` are the transport's: the call minus the handler."""

    pre: float
    request: float
    handler: float
    reply: float
    post: float

    @property
    def transport(self) -> float:
        return self.request + self.reply

    @property
    def latency(self) -> float:
        return self.pre + self.transport + self.handler + self.post


@dataclass(frozen=True)
class Repeat:
    """One turn of a cell. The nth repeats of cells with one subscription ran next to each other."""

    throughput: float
    """Requests per second, of all clients."""
    cpu_seconds: float
    peak_memory_bytes: int
    instructions: int | None
    cache_misses: int | None
    requests: list[Stages]


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% confidence interval over the repeats, of which that takes two."""

    value: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Summary:
    requests: int
    throughput: Estimate
    transport_seconds: Estimate
    latency_seconds: Estimate
    latency_p50_seconds: float
    latency_p99_seconds: float
    stages: Stages
    """The median of each."""
    cpu_seconds_per_gb: float
    peak_memory_bytes: int
    instructions_per_request: float | None
    cache_misses_per_request: float | None


@dataclass
class Cell:
    name: str
    """Unique in its workload, and the same in every run."""
    setting: Setting
    status: Status = "ok"
    reason: str = ""
    """Why the status is not "ok". Only an "ok" cell has repeats and a summary."""
    path: dict[str, Any] | None = None
    """How memlane carried the larger payload: delivery, engine, copies and page_size."""
    summary: Summary | None = None
    repeats: list[Repeat] = field(default_factory=list)


@dataclass
class WorkloadResult:
    name: str
    library: str
    request_bytes: int
    reply_bytes: int
    weights: Literal["pretrained", "seeded", "trained", "none"] = "none"
    model: str = ""
    """What ran, on which device, and for seeded weights why."""
    cells: list[Cell] = field(default_factory=list)


@dataclass(frozen=True)
class Verdict:
    workload: str
    target: str
    bound: str
    figure: Estimate | None
    """None, as is `met`, when the run left out something that the target needs."""
    met: bool | None


@dataclass(frozen=True)
class Claim:
    """One of Rocket's published gains, beside this run's."""

    name: str
    unit: Literal["x", "%"]
    claimed: float
    measured: float | None
    source: str
    """The workload and cell that gave `measured`, or why there is none."""


@dataclass
class Run:
    started: str
    """RFC 3339, in UTC."""
    place: Place
    scale: float
    matrix: bool
    machine: dict[str, Any]
    seconds: float = 0
    workloads: list[WorkloadResult] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    """Empty unless DSA hardware did the copying."""
    notes: list[str] = field(default_factory=list)


def dumps(run: Run) -> str:
    """One line, so that it can be picked out of a pod's log."""
    return json.dumps({"format": FORMAT, "benchmark": "run"} | asdict(run), allow_nan=False)


def save(run: Run, path: Path) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(dumps(run) + "\n")
    partial.replace(path)


def loads(text: str | bytes) -> Run:
    try:
        document = json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"it is not JSON ({error})") from None
    if not isinstance(document, dict) or document.get("benchmark") != "run":
        raise FormatError("it is not the output of `memlane bench run -o json`")
    if (found := document.get("format")) != FORMAT:
        raise FormatError(f"its format is {found!r}, not {FORMAT}; use the memlane that wrote it")
    run: Run = _build(Run, document, "run")
    return run


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is no number")


def load(path: Path) -> Run:
    try:
        return loads(path.read_bytes())
    except (OSError, FormatError) as error:
        raise FormatError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def _has_no_default(member: Field[Any]) -> bool:
    return member.default is MISSING and member.default_factory is MISSING


def _build(kind: Any, value: Any, where: str) -> Any:
    """`value` as the annotation `kind`.

    So that fields can be added, unknown keys are ignored and a missing one takes its default.
    """
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        return None if value is None else _build(arguments[0], value, where)
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        needed = (f for f in fields(kind) if f.name in value or _has_no_default(f))
        return kind(
            **{f.name: _build(f.type, value.get(f.name), f"{where}.{f.name}") for f in needed}
        )
    if origin is list and isinstance(value, list):
        return [_build(arguments[0], item, f"{where}[{i}]") for i, item in enumerate(value)]
    if origin is Literal and value in arguments:
        return value
    if type(value) is (origin or kind) or (kind is float and type(value) is int):
        return value
    raise FormatError(f"{where} is {'missing' if value is None else f'not valid: {value!r:.40}'}")
