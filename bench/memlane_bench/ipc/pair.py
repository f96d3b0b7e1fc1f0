"""A client and a server of one transport, as the driver sees them."""

import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from memlane.demo.processes import Child, ChildError

from ..transports.base import Endpoint, Host, Peer, Transport
from .worker import Turn

RUST_WORKER = "memlane-bench-ipc"
CHECKOUT_BIN = Path(__file__).resolve().parents[3] / "bin"


@dataclass(frozen=True)
class Pair:
    size: int
    client: Child
    server: Child | None = None
    daemons: tuple[int, ...] = ()

    @property
    def pids(self) -> list[int]:
        return [child.pid for child in (self.client, self.server) if child] + list(self.daemons)

    def ask(self, command: Turn | str) -> Any:
        self.client.send(asdict(command) if isinstance(command, Turn) else command)
        return self.client.receive(self.server)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Lets the server run. It is stopped otherwise, as one that spins would slow the rest."""
        self._signal_server(signal.SIGCONT)
        try:
            yield
        except ChildError:
            # Whichever side is left may spin for ever, waiting for the other.
            self.client.signal(signal.SIGKILL)
            raise
        finally:
            self._signal_server(signal.SIGSTOP)

    def _signal_server(self, number: signal.Signals) -> None:
        if self.server:
            self.server.signal(number)


@contextmanager
def open_pair(transport: Peer, size: int, rust: bool = False) -> Iterator[Pair]:
    with tempfile.TemporaryDirectory(prefix="memlane-bench-") as directory:
        endpoint = Endpoint(Path(directory), size)
        with transport.host(endpoint) as host, start_pair(transport, endpoint, host, rust) as pair:
            yield pair


@contextmanager
def start_pair(transport: Peer, endpoint: Endpoint, host: Host, rust: bool) -> Iterator[Pair]:
    """A fresh client and server, on a host that is already up."""
    rust = rust or not isinstance(transport, Transport)
    program = (
        [rust_program(RUST_WORKER)] if rust else [sys.executable, "-m", f"{__package__}.worker"]
    )
    with ExitStack() as stack:

        def start(role: str) -> Child:
            command = [*program, role, transport.name, str(endpoint.directory), str(endpoint.size)]
            child = Child(f"the {transport.name} {role}", command, host.environment)
            return stack.enter_context(child)

        server = start("server")
        server.receive()
        pair = Pair(endpoint.size, start("client"), server, host.daemons)
        with pair.running():
            pair.client.receive(server)
        yield pair


@contextmanager
def open_bare_copy(size: int) -> Iterator[Pair]:
    """A process that only copies `size` bytes from one shared segment to another."""
    with Child("the bare copy", [rust_program(RUST_WORKER), "copy", str(size)], {}) as child:
        child.receive()
        yield Pair(size, child)


def rust_program(name: str) -> str:
    if program := shutil.which(name, path=CHECKOUT_BIN) or shutil.which(name):
        return program
    raise ChildError(f"{name} is neither in {CHECKOUT_BIN} nor on PATH; run `make build`")
