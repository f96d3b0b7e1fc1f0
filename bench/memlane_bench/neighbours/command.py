"""`memlane bench neighbours`: what a bad tenant does to another's p99, beside a CPU burner."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import numpy as np

from memlane.demo.processes import Child, ChildError, cpu_seconds

from .. import rows
from ..rows import Row, Target
from ..tuner.rig import ask_sidecar
from . import tenants
from .tenants import BURNER, HOARDER, NEIGHBOURS, TWO_BURNERS

DESCRIPTION = "Time one tenant's calls while another floods, stalls or hoards"
EXAMPLES = "example:\n  memlane bench neighbours --check"

NOBODY = "is absent"
# A flood keeps the sidecar or the server busy as well as itself, which two burners stand for.
BASELINES = (NOBODY, BURNER, TWO_BURNERS)
# What is timed, as the role and the workload of the process that does it.
VICTIMS = {
    "shared calls": ("calls", "near"),
    "isolated calls": ("calls", "far"),
    "set-up": ("set-up", "near"),
}
_POLICIES = {
    "far": {"delivery": "isolated"},
    "neighbour": {"delivery": "isolated", "memory": {"quota": "128Mi"}},
    # Its quota is no limit, as for a tenant that writes its own policy.
    "hoarder": {"delivery": "isolated", "memory": {"quota": "1Ti"}},
}
_ROUNDS = 3
_TURN_SECONDS = 1.5
# For the last neighbour's memory to go, and a flood to spend the burst of its set-up rate.
_SETTLING_SECONDS = 4
_TARGET = Target("at most", 1)

NOTES = (
    "All tenants call one server. A ratio is the p99 beside that neighbour over the p99 beside\n"
    "the burner, and each p99 is the median of its rounds.",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    rows.add_arguments(parser)
    parser.add_argument(
        "--neighbour",
        action="append",
        choices=[name for name in NEIGHBOURS if name not in BASELINES],
        metavar="WHAT",
        help="only the neighbour that does this; may be repeated (choices: %(choices)s)",
    )


def run(options: argparse.Namespace) -> int:
    chosen = dict.fromkeys([*BASELINES, *(options.neighbour or NEIGHBOURS)])
    return rows.report("neighbours", options, measure(list(chosen), options.scale), NOTES)


def measure(neighbours: Sequence[str], scale: float) -> list[Row]:
    turns: dict[str, list[dict[str, float]]] = {name: [] for name in neighbours}
    with ExitStack() as stack:
        socket, sidecar = stack.enter_context(_sidecar())
        stack.enter_context(_tenant(socket, "server", "server"))
        victims = {
            name: stack.enter_context(_tenant(socket, *who)) for name, who in VICTIMS.items()
        }
        # The neighbours take turns, so that the machine's noise falls on them alike.
        for _ in range(max(1, round(_ROUNDS * min(scale, 1)))):
            for name in neighbours:
                workload = "hoarder" if name == HOARDER else "neighbour"
                with nullcontext() if name == NOBODY else _tenant(socket, name, workload) as it:
                    time.sleep(_SETTLING_SECONDS * scale)
                    turns[name].append(_turn(victims, it, sidecar, _TURN_SECONDS * scale))

    def median(neighbour: str, figure: str) -> float:
        return statistics.median(turn[figure] for turn in turns[neighbour])

    table = []
    for name in neighbours:
        for victim in VICTIMS:
            p99 = median(name, victim)
            table.append(Row(f"neighbour {name}: {victim}, p99", p99 * 1e6, "µs"))
            if name not in BASELINES:
                ratio = p99 / median(BURNER, victim)
                table.append(Row(f"neighbour {name}: {victim}, ratio", ratio, "x", _TARGET))
        table.append(Row(f"neighbour {name}: sidecar", median(name, "sidecar"), "cores"))
    return table


def _turn(
    victims: Mapping[str, Child], neighbour: Child | None, sidecar: int, seconds: float
) -> dict[str, float]:
    """Each victim's p99, and the sidecar's use of the CPU. Fails if the neighbour has ended."""
    start, used = time.monotonic(), cpu_seconds([sidecar])
    for victim in victims.values():
        victim.send(seconds)
    figures = {
        name: float(np.percentile(victim.receive(neighbour), 99))
        for name, victim in victims.items()
    }
    return figures | {"sidecar": (cpu_seconds([sidecar]) - used) / (time.monotonic() - start)}


@contextmanager
def _tenant(socket: str, role: str, workload: str) -> Iterator[Child]:
    command = [sys.executable, "-m", tenants.__name__, role]
    environment = {"MEMLANE_SOCKET": socket, "MEMLANE_WORKLOAD": workload}
    with Child(f"the tenant {role!r}", command, environment) as child:
        child.receive()
        yield child


@contextmanager
def _sidecar() -> Iterator[tuple[str, int]]:
    """Its socket and pid. It shares its pool as in a cluster."""
    with tempfile.TemporaryDirectory(prefix="memlane-", dir="/tmp") as directory:
        socket = f"{directory}/memlane.sock"
        command = [sys.executable, "-m", "memlane", "sidecar", "--exit-with-stdin", "--log=error"]
        command += [f"--socket={socket}", f"--admin-socket={directory}/admin.sock"]
        command += ["--memory=512Mi", "--share=80", "--calibration=off"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sidecar:
            assert sidecar.stdout
            if not sidecar.stdout.readline():
                raise ChildError("the sidecar did not start")
            for workload, policy in _POLICIES.items():
                path = f"/v1/policies/workloads/default/{workload}"
                ask_sidecar(Path(directory), "PUT", path, json.dumps(policy))
            yield socket, sidecar.pid
