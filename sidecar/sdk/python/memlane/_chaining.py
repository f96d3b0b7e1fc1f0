"""The options of chained calls."""

from dataclasses import dataclass

from memlane import _native


@dataclass(frozen=True, kw_only=True)
class Chaining:
    """How a client treats calls that take the results of others. No option changes a result."""

    window: int = _native.DEFAULT_WINDOW
    """How many results each replica keeps for later calls, and how many small calls share a
    doorbell. With 0, each result goes through the client."""
    forwarding: bool = True
    """Whether a server passes results on. If not, the client does."""
    out_of_order: bool = True
    """Whether a replica may start a call before this client's earlier ones have ended."""
    packing: bool = True
    """Whether the small calls of a chain are sent together, for at most a millisecond's delay."""
    lazy_fetch: bool = True
    """Whether a result that a later call takes stays with its server until it is asked for."""

    def __post_init__(self) -> None:
        if not 0 <= self.window <= _native.LARGEST_WINDOW:
            raise ValueError(f"window is {self.window}; give 0 to {_native.LARGEST_WINDOW}")
