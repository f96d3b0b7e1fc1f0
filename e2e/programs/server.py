"""Serves the name given as its argument, and tells callers what it saw of their requests."""

import json
import os
import socket
import sys
import threading

import memlane

server = memlane.Server(sys.argv[1])


def attributes(value: object) -> dict[str, object]:
    return {name: getattr(value, name) for name in dir(value) if not name.startswith("_")}


@server.handler("invert")
def invert(request: memlane.Message) -> memlane.Reply:
    seen = {"request": request.path, "caller": request.caller, "server_uid": os.getuid()}
    return memlane.Reply(~request.value, metadata={"seen": json.dumps(seen, default=attributes)})


@server.handler("last")
def last(request: memlane.Message) -> int:
    return request.data[-1]


@server.handler("Echo")
def echo(request: memlane.Message) -> memoryview:
    return request.data


@server.handler("who")
def who(request: memlane.Message) -> bytes:
    caller = request.caller
    name = f"{caller.namespace}/{caller.service_account}/{caller.pod}"
    return f"{name} calls {socket.gethostname()}".encode()


def open_port_once_serving() -> None:
    """For a readiness probe."""
    memlane.connect(server.service, timeout=120).close()
    with socket.create_server(("", 8080)) as probes:
        while True:
            probes.accept()[0].close()


if "KUBERNETES_SERVICE_HOST" in os.environ:
    threading.Thread(target=open_port_once_serving, daemon=True).start()
server.serve()
