"""`memlane up`, a server and a client, in a directory of their own."""

import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memlane.demo.processes import Child, ChildError

from .workloads import Settings, Workload

PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Rig:
    workload: Workload
    client: Child
    server: Child
    directory: Path

    def turn(self, warm_up: float, seconds: float) -> float:
        self.client.send([warm_up, seconds])
        return float(self.client.receive(self.server))

    def tuning(self) -> dict[str, Any]:
        """The client's part of the tuner's state."""
        records = json.loads(_state_file(self.directory).read_text())["data"]
        return next((r["tuning"] for r in records if r["workload"] == self.workload.name), {})

    def pin(self, settings: Settings) -> None:
        """Switches the tuner off, and makes these the client's policy."""
        policy: dict[str, Any] = {"autotune": {"mode": "off"}, "polling": {}}
        for key, value in settings.items():
            section, _, name = key.rpartition(".")
            (policy[section] if section else policy)[name] = value
        _set_policy(self.directory, self.workload.name, policy)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.tuning().keys() & {"settings", "trial"}:
            if time.monotonic() > deadline:
                raise ChildError("the tuner kept its settings when it was switched off")
            time.sleep(0.05)


@contextmanager
def open_rig(cli: str, workload: Workload, size: int) -> Iterator[Rig]:
    """Only the client is tuned. The server keeps its defaults, in the search too."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="memlane-")))
        environment = {
            "MEMLANE_SOCKET": str(directory / "memlane.sock"),
            "MEMLANE_ADMIN_SOCKET": str(directory / "admin.sock"),
            "XDG_STATE_HOME": str(directory),
        }
        _seed(directory, workload)
        stack.enter_context(_up(cli, directory, workload, environment))

        def start(role: str, name: str) -> Child:
            program = [sys.executable, "-m", f"{__package__}.traffic"]
            command = [*program, role, workload.name, str(size)]
            child = Child(f"the {role}", command, environment | {"MEMLANE_WORKLOAD": name})
            stack.enter_context(child).receive()
            return child

        _set_policy(directory, "server", {"autotune": {"mode": "off"}})
        server = start("server", "server")
        yield Rig(workload, start("client", workload.name), server, directory)


def _state_file(directory: Path) -> Path:
    return directory / "tuning.json"


def _seed(directory: Path, workload: Workload) -> None:
    tuning = {"state": "Converged", "settings": workload.start}
    record = {"namespace": "default", "workload": workload.name, "tuning": tuning}
    _state_file(directory).write_text(json.dumps({"version": 1, "data": [record]}))


@contextmanager
def _up(
    cli: str, directory: Path, workload: Workload, environment: dict[str, str]
) -> Iterator[None]:
    policy, log = directory / "policy.json", directory / "up.log"
    policy.write_text(json.dumps({"autotune": {"mode": "apply", "objective": workload.objective}}))
    command = [cli, "up", "--policy", str(policy), "--tuner-state", str(_state_file(directory))]
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            process_group=0,
        ) as up,
    ):
        try:
            assert up.stdout
            if not any("Ctrl-C" in line for line in up.stdout):
                raise ChildError(f"`memlane up` did not start: {log.read_text().strip()}")
            yield
        finally:
            up.terminate()


def _set_policy(directory: Path, workload: str, policy: dict[str, Any]) -> None:
    ask_sidecar(directory, "PUT", f"/v1/policies/workloads/default/{workload}", json.dumps(policy))


def ask_sidecar(directory: Path, method: str, path: str, body: str | None = None) -> bytes:
    connection = http.client.HTTPConnection("sidecar")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.settimeout(PATIENCE_SECONDS)
        connection.sock.connect(str(directory / "admin.sock"))
        connection.request(method, path, body)
        with connection.getresponse() as response:
            answer = response.read()
    if response.status != http.HTTPStatus.OK:
        raise ChildError(f"the sidecar refused {method} {path}: {answer.decode()}")
    return answer
