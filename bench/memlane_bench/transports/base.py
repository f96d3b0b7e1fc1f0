"""What a transport must do to take part in a benchmark."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.uint8]
Handler = Callable[[memoryview], bytes]
REPLY_BYTES = 8


@dataclass(frozen=True)
class Endpoint:
    """Where one client and one server meet."""

    directory: Path
    """Private to the pair and removed afterwards. Its name is unique on the machine."""
    size: int
    """Of every request."""


@dataclass(frozen=True)
class Host:
    """What a transport has running beside its client and server."""

    daemons: tuple[int, ...] = ()
    """Processes whose CPU time counts against the transport."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """For the client and the server."""


class Connection(ABC):
    """A client's end of a transport."""

    @abstractmethod
    def call(self, request: Array) -> bytes | memoryview:
        """Sends an array and returns the reply, which need last only until the next call."""

    def private(self, contents: Array) -> Array:
        """The private array to keep `contents` in, for a transport that takes only some kinds."""
        return contents

    def path(self, request: Array) -> dict[str, Any] | None:
        """How such a request travels, for a transport that has more than one way."""
        return None


class Peer:
    """A way to make calls. Unless it is a `Transport`, its client and server are in bench/ipc."""

    name: str
    package: str | None = None
    """The distribution that it needs, whose version the report gives."""

    @contextmanager
    def host(self, endpoint: Endpoint) -> Iterator[Host]:
        """Runs in the driver, around the client and server. Those are killed, so clean up here."""
        yield Host()


class Transport(Peer, ABC):
    """A peer in Python. Each method runs in a different process and imports what it needs."""

    @abstractmethod
    def serve(self, endpoint: Endpoint, handler: Handler, ready: Callable[[], None]) -> None:
        """Calls `ready` once a client can connect, then answers until the process ends."""

    @abstractmethod
    def connect(self, endpoint: Endpoint) -> Connection:
        """Connects to the server, which is ready."""
