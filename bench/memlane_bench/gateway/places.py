"""Where the two ends run: as processes beside local Envoys, or as pods on two nodes."""

import json
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SERVICE = "bench"
_WORKER = Path(__file__).with_name("worker.py")


class Failed(Exception):
    """The benchmark cannot go on. The message says why."""


class Program:
    """A program that answers in lines of JSON, and ends when its standard input does."""

    def __init__(self, stack: ExitStack, name: str, command: Sequence[str]) -> None:
        self._name = name
        self._process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )

    def read(self) -> Any:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise Failed(f"{self._name} ended early; its own error is above")
        return json.loads(line)

    def run(self, function: str, *arguments: object) -> Any:
        print(json.dumps([function, *arguments]), file=self._process.stdin, flush=True)
        return self.read()


@dataclass(frozen=True)
class Place:
    python: Sequence[str]
    ip: str
    environment: Mapping[str, str] = field(default_factory=dict)

    def worker(self, stack: ExitStack, environment: Mapping[str, str] | None = None) -> Program:
        variables = json.dumps({**self.environment, **(environment or {})})
        return Program(stack, "a worker", [*self.python, "-c", _WORKER.read_text(), variables])


def beside(node: Mapping[str, Any]) -> Place:
    return Place([sys.executable], "127.0.0.1", {"MEMLANE_SOCKET": node["socket"]})


@contextmanager
def pods(image: str) -> Iterator[tuple[Place, Place]]:
    """A client's pod and a server's, on different nodes, in a namespace of their own."""
    metadata = {"generateName": "memlane-bench-"}
    created = _create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    namespace = created["metadata"]["name"]
    inside = f"--namespace={namespace}"
    try:
        _kubectl("wait", inside, "--for=create", "serviceaccount/default")
        _create(_pod("client", image, {"memlane.io/inject": "enabled"}), inside)
        _create(_pod("server", image, {"memlane.io/serve": SERVICE}), inside)
        try:
            _kubectl("wait", inside, "--for=condition=Ready", "--timeout=3m", "pods", "--all")
        except Failed as error:
            raise Failed(
                f"the pods did not start; they need two nodes that run memlane and can pull {image}"
                f"\n{_kubectl('get', 'events', inside, '--field-selector=type=Warning')}"
            ) from error

        def place(name: str) -> Place:
            ip = _kubectl("get", "pod", name, inside, "--output=jsonpath={.status.podIP}")
            python = ["kubectl", "exec", "--stdin", inside, name, "--", "python"]
            return Place(python, f"[{ip}]" if ":" in ip else ip)

        yield place("client"), place("server")
    finally:
        _kubectl("delete", "namespace", namespace, "--wait=false")


def _pod(name: str, image: str, annotations: Mapping[str, str]) -> dict[str, Any]:
    labels = {"app.kubernetes.io/name": "memlane-bench"}
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}}
    container = {
        "name": name,
        "image": image,
        "command": ["python", "-c", "import signal; signal.pause()"],
        "securityContext": {
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
        "spec": {
            "containers": [container],
            "affinity": affinity,
            "terminationGracePeriodSeconds": 1,
        },
    }


def _create(manifest: Mapping[str, Any], *flags: str) -> Any:
    arguments = ["create", "--filename=-", "--output=json", *flags]
    return json.loads(_kubectl(*arguments, given=json.dumps(manifest)))


def _kubectl(*arguments: str, given: str = "") -> str:
    try:
        done = subprocess.run(
            ["kubectl", *arguments], input=given, capture_output=True, text=True, check=False
        )
    except FileNotFoundError as error:
        raise Failed("--cluster needs kubectl on PATH") from error
    if done.returncode:
        raise Failed(f"kubectl {arguments[0]}: {done.stderr.strip()}")
    return done.stdout
