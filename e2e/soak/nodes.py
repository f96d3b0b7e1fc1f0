"""Two nodes on this machine, each with a sidecar and an Envoy, and the applications on them."""

import contextlib
import http.client
import json
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from soak.processes import Finding, Process

ROOT = Path(__file__).resolve().parents[2]
# A device that faults on pages and fails descriptors. Processes without it copy on the CPU.
# The model stops with its process, as no device does, and that must not count as a timeout.
_DSA = {"MEMLANE_DSA_MODEL": "page-faults=0.02,errors=0.002", "MEMLANE_DSA_TIMEOUT_MS": "600000"}
# Freed blocks go back to the kernel, so that the heap's size shows what is in use.
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": "131072", "MALLOC_ARENA_MAX": "2"}
# There are many more threads than cores, so a long spin would only keep a peer waiting.
_POLICY = {"memory": {"quota": "128Mi"}, "polling": {"spinBudget": "20us"}}


class Node:
    def __init__(self, name: str, described: dict[str, Any], logs: Path) -> None:
        self.name, self.directory = name, Path(described["directory"])
        self.env = {**_MALLOC, "MEMLANE_SOCKET": str(self.directory / "memlane.sock")}
        self.delivery = "shared"
        doors = ("http", "peer", "egress")
        self._admin = str(self.directory / "admin-api.sock")
        self.sidecar = Process(
            f"sidecar-{name}",
            [
                *(sys.executable, "-m", "memlane", "sidecar", "--memory=1Gi", "--calibration=off"),
                f"--admin-socket={self._admin}",
                *(f"--{door}-socket={self.directory}/{door}.sock" for door in doors),
            ],
            logs,
            {**self.env, **_DSA},
            self.configure,
        )
        self.envoy = Process(f"envoy-{name}", described["envoy"], logs)

    def configure(self) -> None:
        """Tells the sidecar what an agent would."""
        self.ask("PUT", "policies/default", _POLICY)
        for workload, delivery in (("isolated", "isolated"), ("resident", self.delivery)):
            policy = {**_POLICY, "delivery": delivery}
            self.ask("PUT", f"policies/workloads/default/client-{workload}", policy)
        if self.name == "near":
            far = {"namespace": "default", "name": "roaming", "nodes": ["far"]}
            self.ask("PUT", "remote-services", {"services": [far]})

    def ask(self, method: str, path: str, body: object = None) -> Any:
        with contextlib.closing(http.client.HTTPConnection("sidecar")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(self._admin)
            text = None if body is None else json.dumps(body)
            connection.request(method, f"/v1/{path}", text, {"Content-Type": "application/json"})
            answer = connection.getresponse()
            if answer.status >= 400:
                raise Finding(f"{self.sidecar.name} refused {method} {path}: {answer.read()!r}")
            return json.loads(answer.read() or "null")


class Cluster:
    """Every client is on `near`. So is the service `local`; `roaming` is on `far`, and visits."""

    def __init__(self, described: dict[str, Any], directory: Path, seed: int) -> None:
        self.near, self.far = (Node(name, described[name], directory) for name in ("near", "far"))
        self.nodes = [self.near, self.far]
        gateway = {
            "SOAK_GATEWAY": described["far"]["http"],
            "SOAK_TOKEN": described["far"]["token"],
        }

        def worker(name: str, node: Node, env: dict[str, str], *arguments: object) -> Process:
            env = {**node.env, **env, "MEMLANE_WORKLOAD": name, "PYTHONPATH": str(ROOT / "e2e")}
            env["OPENBLAS_NUM_THREADS"] = "1"
            command = [sys.executable, "-m", "soak.worker", directory, *arguments]
            return Process(name, command, directory, env)

        local = ("local", "local")
        self.visitor = worker("server-visitor", self.near, {}, "serve", 0, "roaming")
        self.applications = [
            worker("server-resident", self.near, _DSA, "serve", 1, "local"),
            worker("server-near", self.near, {}, "serve", 2, "local"),
            worker("server-far", self.far, {}, "serve", 3, "roaming"),
            worker("client-resident", self.near, _DSA, "call", 0, seed, *local, "roaming"),
            worker("client-isolated", self.near, {}, "call", 3, seed, *local, "roaming"),
            worker("client-shared", self.near, gateway, "call", 6, seed, "http", *local),
        ]
        self.sidecars = [node.sidecar for node in self.nodes]
        self.envoys = [node.envoy for node in self.nodes]
        self.processes = [*self.sidecars, *self.envoys, *self.applications, self.visitor]


@contextlib.contextmanager
def cluster(directory: Path, seed: int) -> Iterator[Cluster]:
    """Only the agents' part runs yet."""
    command = [ROOT / ".tools/soak-agents", ROOT, "near", "far"]
    with contextlib.ExitStack() as stack:
        agents = stack.enter_context(
            subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert agents.stdout
        made = Cluster(json.loads(agents.stdout.readline()), directory, seed)
        for process in made.processes:
            stack.callback(process.close)
        yield made
