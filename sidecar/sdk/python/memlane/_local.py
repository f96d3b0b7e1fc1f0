"""A private sidecar, for a laptop, a notebook or a test."""

from __future__ import annotations

import atexit
import json
import os
import shutil
import socket as sockets
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from typing import IO, Any, Literal, Self

from memlane._errors import Unavailable
from memlane._process import log

# Names the directory that the sidecar removes as it exits.
DIRECTORY_VARIABLE = "MEMLANE_PRIVATE_DIRECTORY"

_PATIENCE = 30.0
# A Unix socket's path has at most 107 bytes.
_LONGEST_DIRECTORY = 64


def local(
    *,
    memory: str | int | None = None,
    policy: Mapping[str, Any] | None = None,
    hugepages: Literal["auto", "required", "off"] = "auto",
    calibrate: bool = True,
    socket: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
) -> Node:
    """Starts a sidecar that ends with this process at the latest.

    `memory` is the pool's ceiling, such as "2Gi", and `policy` an OffloadPolicy's spec. `env` adds
    to the sidecar's environment. Give `node.socket` to servers and clients.
    """
    text = None if policy is None else json.dumps(dict(policy))
    is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_DIRECTORY
    directory = tempfile.mkdtemp(prefix="memlane-", dir=None if is_short else "/tmp")
    flags = [f"--hugepages={hugepages}", f"--calibration={'auto' if calibrate else 'off'}"]
    if memory is not None:
        flags.append(f"--memory={memory}")
    policy_path = os.path.join(directory, "policy.json")
    if text is not None:
        with open(policy_path, "w", encoding="utf-8") as file:
            file.write(text)
        flags.append(f"--policy={policy_path}")
    node = Node(directory, socket, flags, env or {})
    if text is not None:
        os.remove(policy_path)
    return node


class Node:
    """A running private sidecar, from `memlane.local()`."""

    socket: str
    """Where servers and clients connect."""
    admin_socket: str
    """Where the admin API, which the CLI uses, is served."""
    pid: int

    def __init__(
        self,
        directory: str,
        socket: str | os.PathLike[str] | None,
        flags: list[str],
        env: Mapping[str, str],
    ) -> None:
        self._directory = directory
        self.socket = os.path.abspath(socket or os.path.join(directory, "memlane.sock"))
        self.admin_socket = os.path.join(directory, "admin.sock")
        package_parent = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        self._process = subprocess.Popen(
            # Without `site` and the working directory, it imports this package and nothing else.
            [
                *(sys.executable, "-S", "-P", "-m", "memlane", "sidecar"),
                *(f"--socket={self.socket}", f"--admin-socket={self.admin_socket}"),
                *("--exit-with-stdin", "--log=warn", *flags),
            ],
            env={**os.environ, **env, "PYTHONPATH": package_parent, DIRECTORY_VARIABLE: directory},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # Unbuffered pipes have no lock that a fork could leave held.
            bufsize=0,
            # Ctrl-C is for the application, which still needs the sidecar while it drains.
            start_new_session=True,
        )
        self.pid = self._process.pid
        _nodes.add(self)
        try:
            self._wait_until_ready()
        except BaseException:
            self.close()
            raise

    def status(self) -> dict[str, Any]:
        """The sidecar's state, with the keys of `memlane status -o json`."""
        status: dict[str, Any] = self._ask("GET", "/v1/status")
        return status

    def set_policy(self, policy: Mapping[str, Any]) -> None:
        """Replaces the policy. Running clients and servers follow it."""
        self._ask("PUT", "/v1/policies/default", json.dumps(dict(policy)))

    def close(self) -> None:
        """Ends the sidecar and waits for it."""
        if self not in _nodes:
            return
        _nodes.discard(self)
        self._process.terminate()
        try:
            self._process.wait(_PATIENCE)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        for pipe in (self._process.stdin, self._process.stdout):
            if pipe is not None:
                pipe.close()
        shutil.rmtree(self._directory, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<memlane.Node at {self.socket!r}, pid {self.pid}>"

    def _wait_until_ready(self) -> None:
        output, errors = self._process.stdout, self._process.stderr
        assert output is not None
        assert errors is not None
        if not output.readline().startswith(b"ready"):
            with errors:
                cause = errors.read().decode(errors="replace").strip()
            cause = cause.removeprefix("memlane-sidecar: ").partition("\n\nFor more")[0]
            raise Unavailable(f"the sidecar did not start: {cause or 'it was killed'}")
        threading.Thread(target=_log, args=(errors,), name="memlane-sidecar", daemon=True).start()

    def _ask(self, method: str, path: str, body: str | None = None) -> Any:
        import http.client

        connection = http.client.HTTPConnection("memlane")
        connection.sock = sockets.socket(sockets.AF_UNIX)
        try:
            connection.sock.settimeout(_PATIENCE)
            connection.sock.connect(self.admin_socket)
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            answer = json.loads(response.read() or "null")
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(
                f"the sidecar (pid {self.pid}) does not answer: {error}; "
                "start another with memlane.local()"
            ) from None
        finally:
            connection.close()
        if response.status >= 400:
            raise ValueError(answer["error"])
        return answer

    def _disown(self) -> None:
        # The sidecar exits when its input closes, so a forked child must not hold that open.
        for pipe in (self._process.stdin, self._process.stdout, self._process.stderr):
            if pipe is not None:
                pipe.close()
        # It is not this process's child, and not this process's to wait for.
        self._process.returncode = 0


def _log(errors: IO[bytes]) -> None:
    with errors:
        for line in errors:
            log.getChild("sidecar").warning("%s", line.decode(errors="replace").rstrip())


_nodes: set[Node] = set()


def _disown_all() -> None:
    while _nodes:
        _nodes.pop()._disown()


os.register_at_fork(after_in_child=_disown_all)


@atexit.register
def _close_all() -> None:
    for node in list(_nodes):
        node.close()
