"""The processes of `memlane bench neighbours`: `python -m` this, with a role's name."""

import contextlib
import itertools
import os
import resource
import socket
import sys
import threading
import time
import zlib
from collections.abc import Callable
from typing import NoReturn

import numpy as np

import memlane
from memlane.demo.processes import announce_ready, answer

SERVICE = "shared-by-all"
CALL_BYTES = 64 << 10
_MIB = 1 << 20


def _serve() -> None:
    server = memlane.Server(SERVICE)
    reply = np.ones(4 * _MIB, np.uint8)
    server.handler("make")(lambda request: reply[: request.value])
    server.handler("echo")(lambda request: request.value)
    server.start()
    announce_ready()
    _rest()


def _echo(client: memlane.Client, payload: bytearray) -> None:
    payload[0] = payload[-1] = (payload[0] + 1) % 256
    if payload != client.call("echo", payload).value:
        raise SystemExit("a reply differed from its request")


def _time_calls() -> None:
    payload = bytearray(CALL_BYTES)
    with memlane.connect(SERVICE) as client:
        _time(lambda: _echo(client, payload), pause=0.001)


def _time_set_up() -> None:
    payload = bytearray(CALL_BYTES)

    def first_call() -> None:
        with memlane.connect(SERVICE) as client:
            _echo(client, payload)

    # This one keeps the process's connection to the sidecar.
    with memlane.connect(SERVICE):
        _time(first_call, pause=0.02)


def _time(act: Callable[[], object], pause: float) -> None:
    """For each number of seconds on standard input, answers with the times of that long a turn."""
    act()
    answer("ready")
    for line in sys.stdin:
        times: list[float] = []
        end = time.perf_counter() + float(line)
        while not times or time.perf_counter() < end:
            time.sleep(pause)
            start = time.perf_counter()
            act()
            times.append(time.perf_counter() - start)
        answer(times)


def _rest() -> NoReturn:
    while True:
        time.sleep(3600)


def _burn() -> None:
    announce_ready()
    while True:
        pass


def _burn_two() -> None:
    """A checksum lets go of the GIL, so its threads run at once."""
    data = bytes(64 * _MIB)

    def burn() -> None:
        while True:
            zlib.crc32(data)

    threading.Thread(target=burn, daemon=True).start()
    announce_ready()
    burn()


def _flood_calls() -> None:
    client, payload = memlane.connect(SERVICE), np.ones(CALL_BYTES, np.uint8)
    announce_ready()
    for _ in client.map("echo", itertools.repeat(payload), mode="pipelined", depth=1024):
        pass


def _flood_clients() -> None:
    with memlane.connect(SERVICE):
        announce_ready()
        while True:
            with contextlib.suppress(memlane.QuotaExceeded):
                memlane.connect(SERVICE).close()


def _flood_segments() -> None:
    with memlane.connect(SERVICE):
        announce_ready()
        while True:
            with memlane.connect(SERVICE) as client, contextlib.suppress(memlane.QuotaExceeded):
                client.empty(64 * _MIB, "uint8")


def _flood_connections() -> None:
    """Connects, says nothing, and keeps the last 2,000 connections."""
    announce_ready()
    kept: list[socket.socket] = []
    while True:
        kept.append(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        kept[-1].connect(os.environ["MEMLANE_SOCKET"])
        if len(kept) > 2000:
            kept.pop(0).close()


def _stall() -> None:
    """Asks for twice its quota in replies, and collects none."""
    client = memlane.connect(SERVICE)
    uncollected = [client.submit("make", 4 * _MIB) for _ in range(64)]
    uncollected[0].result()
    announce_ready()
    _rest()


def _hoard_memory() -> None:
    """Takes all that it can, and keeps asking for more."""
    client, kept = memlane.connect(SERVICE), []
    for size in (32 * _MIB, 2 * _MIB):
        with contextlib.suppress(memlane.QuotaExceeded, memlane.DeadlineExceeded):
            while True:
                kept.append(client.empty(size, "uint8", timeout=0.25))
    announce_ready()
    while True:
        with contextlib.suppress(memlane.QuotaExceeded, memlane.DeadlineExceeded):
            kept.append(client.empty(32 * _MIB, "uint8", timeout=1))


def _hoard_clients() -> None:
    kept = []
    with contextlib.suppress(memlane.QuotaExceeded):
        while True:
            kept.append(memlane.connect(SERVICE))
    announce_ready()
    _rest()


BURNER, TWO_BURNERS, HOARDER = "burns a CPU", "burns two CPUs", "hoards memory"
NEIGHBOURS: dict[str, Callable[[], None]] = {
    BURNER: _burn,
    TWO_BURNERS: _burn_two,
    "floods calls": _flood_calls,
    "floods clients": _flood_clients,
    "floods segments": _flood_segments,
    "floods connections": _flood_connections,
    "stalls": _stall,
    HOARDER: _hoard_memory,
    "hoards clients": _hoard_clients,
}
_ROLES = NEIGHBOURS | {"server": _serve, "calls": _time_calls, "set-up": _time_set_up}

if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    _ROLES[sys.argv[1]]()
