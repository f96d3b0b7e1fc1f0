"""HTTP routes and their bodies: the dashboard's, and those that a running sidecar answers."""

import http.client
import json
import re
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import memlane
from surface import schemas
from surface.facts import Fact

_ADMIN_BODIES = (
    *("Status", "PolicyList", "RefusedPolicy", "Tuning", "RefusedTuning", "RemoteServices"),
    *("IdentityQuestion", "IdentityAnswer", "Failure"),
)


def describe(root: Path) -> Iterator[Fact]:
    yield from _dashboard(json.loads((root / "operator/dashboard/api/openapi.json").read_text()))
    bodies = json.loads((root / "sidecar/daemon/admin.schema.json").read_text())
    for name in _ADMIN_BODIES:
        yield from schemas.describe_output(f"admin {name}", bodies["$defs"][name], bodies)
    with memlane.local(calibrate=False, hugepages="off") as node:
        yield from _admin(root, node)
        yield from _bridge(node)


def _dashboard(document: Any) -> Iterator[Fact]:
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            yield Fact(route, "is the dashboard's")
            for parameter in operation.get("parameters", []):
                name = parameter["name"]
                yield from schemas.describe(f"{route} {name}", parameter["schema"], document)
                if parameter.get("required"):
                    yield Fact(route, f"requires {name}")
            for body in operation.get("requestBody", {}).get("content", {}).values():
                yield from schemas.describe(f"{route} body", body["schema"], document)
            for status, response in operation["responses"].items():
                for body in response.get("content", {}).values():
                    yield from schemas.describe_output(
                        f"{route} {status}", body["schema"], document
                    )


def _admin(root: Path, node: memlane.Node) -> Iterator[Fact]:
    """The source only suggests paths. The sidecar says which it has, and with which methods."""
    source = "".join(file.read_text() for file in (root / "sidecar/daemon/src/admin").rglob("*.rs"))
    for path in set(re.findall(r'"(/v\d+/[\w/{}-]+)"', source)):
        allowed = _ask(node.admin_socket, "OPTIONS", re.sub("[{}]", "", path)).getheader(
            "Allow", ""
        )
        for method in re.findall(r"\w+", allowed):
            yield Fact(f"{method} {re.sub(r'{.*?}', '*', path)}", "is the admin API's")


def _bridge(node: memlane.Node) -> Iterator[Fact]:
    server = memlane.Server("service", socket=node.socket)
    server.handler("operation")(lambda _: b"")
    door = str(Path(node.socket).with_name("http.sock"))
    with server:
        for method, path in [("GET", "/healthz"), ("POST", "/v1/default/service/operation")]:
            yield Fact(
                f"{method} {path}", f"gets {_ask(door, method, path).status} from the bridge"
            )


def _ask(address: str, method: str, path: str) -> http.client.HTTPResponse:
    connection = http.client.HTTPConnection("sidecar")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.connect(address)
        connection.request(method, path)
        with connection.getresponse() as response:
            return response
