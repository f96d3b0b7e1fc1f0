"""One end of a measurement. It runs the functions that lines of JSON on standard input name.

It is sent as text to a pod's interpreter, so it imports nothing from its own package.
"""

import functools
import http.client
import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import numpy as np

import memlane
from memlane.demo import grpc_peer

PATIENCE = 120
_servers: list[object] = []


def digest(request: bytes | memoryview) -> bytes:
    """Every server's work: one byte of each page, answered in 8 bytes."""
    return int(np.frombuffer(request, np.uint8)[::4096].sum()).to_bytes(8, "little")


@functools.lru_cache(maxsize=1)
def payload(size: int) -> tuple[bytes, bytes]:
    """`bytes` is all that grpcio takes, so nobody is charged for a conversion."""
    request = np.random.default_rng(size).bytes(size)
    return request, digest(request)


def timed(size: int, call: Callable[[bytes], bytes]) -> float:
    request, expected = payload(size)
    started = time.perf_counter()
    answer = call(request)
    seconds = time.perf_counter() - started
    if answer != expected:
        raise RuntimeError(f"the server answered {answer!r}, not {expected!r}")
    return seconds


def serve_memlane(service: str) -> None:
    server = memlane.Server(service)
    server.handler("digest")(lambda request: digest(request.data))
    server.start(timeout=PATIENCE)
    _servers.append(server)


def serve_grpc(ip: str, key: str, certificate: str, tuned: bool) -> int:
    method: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(
        lambda request, _context: digest(request)
    )
    handler = grpc.method_handlers_generic_handler("Peer", {"Call": method})
    server = grpc.server(ThreadPoolExecutor(1), [handler], options=grpc_peer.channel_options(tuned))
    credentials = grpc.ssl_server_credentials([(key.encode(), certificate.encode())])
    port = server.add_secure_port(f"{ip}:0", credentials)
    server.start()
    _servers.append(server)
    return port


@functools.cache
def _client(service: str) -> memlane.Client:
    return memlane.connect(service, timeout=PATIENCE)


def call_memlane(service: str, size: int) -> float:
    client = _client(service)

    def call(request: bytes) -> bytes:
        reply = client.call("digest", request, timeout=PATIENCE)
        if reply.path.delivery != "remote":
            raise RuntimeError(f"the call did not leave the node: {reply.path}")
        return bytes(reply.data)

    return timed(size, call)


@functools.cache
def _method(address: str, host: str, authority: str, tuned: bool) -> Callable[[bytes], bytes]:
    options = [("grpc.ssl_target_name_override", host), ("grpc.enable_http_proxy", 0)]
    credentials = grpc.ssl_channel_credentials(authority.encode())
    channel = grpc.secure_channel(
        address, credentials, [*grpc_peer.channel_options(tuned), *options]
    )
    grpc.channel_ready_future(channel).result(PATIENCE)
    method: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary("/Peer/Call")
    return method


def call_grpc(address: str, host: str, authority: str, tuned: bool, size: int) -> float:
    return timed(size, _method(address, host, authority, tuned))


@functools.cache
def _connection(address: str) -> http.client.HTTPConnection:
    return http.client.HTTPConnection(address, timeout=PATIENCE)


def post(address: str, path: str, token: str, to_sink: bool, size: int) -> float:
    def call(request: bytes) -> bytes:
        connection = _connection(address)
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/octet-stream"}
        connection.request("POST", path, request, headers)
        answer = connection.getresponse().read()
        # A sink keeps nothing to digest, so it is held to the number of bytes.
        return payload(size)[1] if to_sink and json.loads(answer).get("Bytes") == size else answer

    return timed(size, call)


def main() -> None:
    # `kubectl exec` sets no variables, and malloc reads its own only at the start.
    environment: dict[str, str] = json.loads(sys.argv[1])
    if not environment.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | environment)
    functions: list[Callable[..., Any]] = [serve_memlane, serve_grpc, call_memlane, call_grpc, post]
    by_name = {function.__name__: function for function in functions}
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(by_name[name](*arguments)), flush=True)
    os._exit(0)  # The servers' threads would keep it.


if __name__ == "__main__":
    main()
