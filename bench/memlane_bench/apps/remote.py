"""`memlane bench serve`: the server's pod of a cluster run, and the client's way to command it.

A connection begins with a token. Each line after it is [METHOD, ARGUMENTS...] for a `Site`, and is
answered by {"result": ...} or {"error": TEXT}. What a connection started ends with it.
"""

import argparse
import hmac
import json
import os
import socket
import sys
from contextlib import closing, suppress
from typing import Any

from memlane.demo.processes import ChildError

from .site import LocalSite, Site

TOKEN_VARIABLE = "MEMLANE_BENCH_TOKEN"
GREETING_SECONDS = 5
LONGEST_LINE = 1 << 16
_METHODS = {name for name in vars(Site) if not name.startswith("_")}

DESCRIPTION = "Runs the servers of `memlane bench run --server`, in a pod of their own."
EXAMPLES = f"""examples:
  {TOKEN_VARIABLE}=SECRET python -m memlane_bench serve --host 0.0.0.0 --service bench"""


class RemoteError(Exception):
    """The server's pod cannot be reached."""


class RemoteSite:
    def __init__(self, host: str, port: int) -> None:
        self._where = f"the server at {host}:{port}"
        token = _token()
        try:
            self._socket = socket.create_connection((host, port), timeout=30)
        except OSError as error:
            raise RemoteError(
                f"cannot reach {self._where} ({error}); start it, and let no NetworkPolicy "
                "come between the pods"
            ) from None
        self._socket.settimeout(None)
        self._lines = self._socket.makefile("rb")
        self._exchange(token)

    def close(self) -> None:
        self._lines.close()
        self._socket.close()

    def build(self, job: dict[str, Any], download: bool) -> dict[str, Any]:
        return dict(self._exchange(["build", job, download]))

    def start(self, job: dict[str, Any]) -> None:
        self._exchange(["start", job])

    def address(self, transport: str) -> str:
        return str(self._exchange(["address", transport]))

    def start_meter(self, transport: str) -> None:
        self._exchange(["start_meter", transport])

    def stop_meter(self) -> dict[str, Any]:
        return dict(self._exchange(["stop_meter"]))

    def stop_servers(self) -> None:
        self._exchange(["stop_servers"])

    def _exchange(self, message: object) -> Any:
        try:
            self._socket.sendall(_line(message))
            answer = json.loads(self._lines.readline(LONGEST_LINE))
        except (OSError, ValueError):
            raise RemoteError(f"{self._where} has gone; its own log says why") from None
        if "refused" in answer:
            raise RemoteError(f"{self._where} has another {TOKEN_VARIABLE}; give both the same")
        if "error" in answer:
            raise ChildError(answer["error"])
        return answer["result"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, default=7070, help="0 for any (default: 7070)")
    parser.add_argument("--service", default="bench", help="the name to serve (default: bench)")


def run(options: argparse.Namespace) -> int:
    address = (options.host, options.port)
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        token = _token()
        listener = socket.create_server(address, family=family, dualstack_ipv6=options.host == "::")
    except (RemoteError, OSError, OverflowError) as error:
        print(f"memlane bench serve: {error}", file=sys.stderr)
        return 1
    with listener:
        print(f"listening on port {listener.getsockname()[1]}", flush=True)
        while True:
            connection, _ = listener.accept()
            with connection, suppress(OSError, ValueError, RecursionError):
                _obey(connection, token, options.service)


def _obey(connection: socket.socket, token: str, service: str) -> None:
    host = connection.getsockname()[0].removeprefix("::ffff:")
    connection.settimeout(GREETING_SECONDS)
    with connection.makefile("rb") as lines, closing(LocalSite(host)) as site:
        if not hmac.compare_digest(lines.readline(LONGEST_LINE), _line(token)):
            connection.sendall(_line({"refused": True}))
            return
        connection.settimeout(None)
        connection.sendall(_line({"result": None}))
        while line := lines.readline(LONGEST_LINE):
            method, *arguments = json.loads(line)
            try:
                if method not in _METHODS:
                    raise ChildError(f"the server knows no {method!r}; give both pods one image")
                if method == "start" and arguments[0]["service"] != service:
                    raise ChildError(f"the server serves {service!r}; give that as --service")
                answer = {"result": getattr(site, method)(*arguments)}
            except (ChildError, OSError) as error:
                answer = {"error": str(error)}
            connection.sendall(_line(answer))


def _token() -> str:
    if token := os.environ.get(TOKEN_VARIABLE):
        return token
    raise RemoteError(f"{TOKEN_VARIABLE} is not set; give the server and its client one secret")


def _line(message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"
