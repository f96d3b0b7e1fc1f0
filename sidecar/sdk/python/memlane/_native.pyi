import os
from collections.abc import Generator, Mapping, Sequence
from typing import Any, Final, Literal, Self, TypeAlias, final, type_check_only

from numpy.typing import DTypeLike, NDArray
from typing_extensions import disjoint_base

from memlane._chaining import Chaining
from memlane._dtypes import Shape

_Engine: TypeAlias = Literal["auto", "cpu", "dsa", "gpu"]
_CacheInjection: TypeAlias = bool | Literal["auto", "always", "never"]
_Forwarding: TypeAlias = Literal[
    "server", "sidecar", "inline", "evicted", "other-replica", "remote", "no-sidecar"
]
_Socket: TypeAlias = str | os.PathLike[str] | None

__all__ = [
    "DEFAULT_WINDOW",
    "LARGEST_WINDOW",
    "VERSION",
    "Allocator",
    "Answer",
    "Bell",
    "Buffer",
    "Bulk",
    "Cache",
    "CacheSlot",
    "Chunks",
    "Client",
    "Future",
    "Identity",
    "Message",
    "Operation",
    "Path",
    "Pipeline",
    "Region",
    "Replica",
    "Reply",
    "View",
    "forward_logs",
    "protect_inherited_arrays",
    "run_sidecar",
    "set_main_thread",
    "set_memory_handler",
]

DEFAULT_WINDOW: Final[int]
LARGEST_WINDOW: Final[int]
VERSION: Final[str]

@final
class Identity:
    """A process, as the sidecar established it."""

    @property
    def namespace(self) -> str: ...
    @property
    def workload(self) -> str: ...
    @property
    def pod(self) -> str: ...
    @property
    def service_account(self) -> str: ...

@final
class Path:
    """How a message travelled."""

    @property
    def delivery(self) -> Literal["shared", "isolated", "remote"]: ...
    @property
    def engine(self) -> Literal["cpu", "dsa", "dsa-model", "gpu", "gpu-model"] | None:
        """The engine of the last copy, if there was one."""
    @property
    def copies(self) -> int: ...
    @property
    def page_size(self) -> int:
        """The size in bytes of the pages that the payload lies in."""
    @property
    def inline(self) -> bool:
        """Whether it was small enough to travel in the channel's ring."""
    @property
    def cache_injection(self) -> bool:
        """Whether the last copy went through the cache."""
    @property
    def fallback(self) -> str | None:
        """Why the intended engine was not used."""
    @property
    def streamed(self) -> bool:
        """Whether the request was delivered while its last copy was still being made."""

@final
class Chunks:
    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...

@final
class Message:
    """A request or a reply. Its views stay valid after it and its client are gone."""

    @property
    def value(self) -> Any:
        """The payload, as it was sent. Buffers are read-only views; tensors are copies."""
    @property
    def data(self) -> memoryview:
        """The raw bytes of a payload that is one buffer, array or table."""
    def tensor(self, copy: bool = True) -> Any:
        """The payload with its arrays as torch tensors. Never write to one that is not a copy."""
    def chunks(self, *keys: str | int, size: int = ...) -> Chunks:
        """The buffer or array that `keys` lead to, in views of about `size` bytes (1 MiB).

        Each is yielded once it has arrived. An array is cut between rows.
        """
    def part(self, *keys: str | int) -> Any:
        """The entry of the payload that `keys` lead to, as soon as that has arrived."""
    @property
    def operation(self) -> str:
        """What a request asks for; empty in a reply."""
    @property
    def metadata(self) -> dict[str, str]: ...
    @property
    def caller(self) -> Identity: ...
    @property
    def server(self) -> Identity: ...
    @property
    def deadline(self) -> float | None:
        """When the caller stops waiting, on the clock of `time.monotonic`."""
    @property
    def path(self) -> Path: ...
    @property
    def cancelled(self) -> bool:
        """Whether a request's caller has cancelled, timed out or gone away."""
    def empty(self, shape: Shape, dtype: DTypeLike | None = None) -> NDArray[Any]:
        """An uninitialised array to build the reply in; on the heap if there is no room."""
    def _answer(self, result: object) -> Answer: ...
    def _refuse(self, error: Exception) -> Answer: ...

@final
class Reply:
    """What a handler returns to attach metadata to its payload, or to override the policy."""

    def __new__(
        cls,
        value: object,
        *,
        metadata: Mapping[str, str] | None = None,
        engine: _Engine | None = None,
        cache_injection: _CacheInjection | None = None,
    ) -> Self: ...
    @property
    def value(self) -> Any: ...

@final
class Future:
    """A call under way. Dropping it discards the answer, but does not stop the call.

    In the payload of a later call, it stands for its result.
    """

    def result(self, timeout: float | None = None) -> Message:
        """Waits for the reply. If `timeout` passes first, the call goes on."""
    def done(self) -> bool: ...
    def cancel(self) -> bool:
        """Ends the call with `Cancelled`; false if it had already ended."""
    @property
    def forwarding(self) -> _Forwarding | None:
        """The longest way that a pending result has taken to this call, if any has."""
    def __await__(self) -> Generator[Any, None, Message]: ...
    def _wait_consumed(self) -> None: ...
    def _is_done_or_ring(self, bell: Bell, token: int) -> bool: ...

@disjoint_base
class Client:
    def __new__(
        cls, service: str, socket: _Socket, timeout: float | None, chaining: Chaining | None = None
    ) -> Self: ...
    def call(
        self,
        operation: str,
        payload: object = None,
        *,
        timeout: float | None = None,
        metadata: Mapping[str, str] | None = None,
        engine: _Engine | None = None,
        cache_injection: _CacheInjection | None = None,
    ) -> Message:
        """Sync mode: waits for the reply. No private buffer is read after it returns."""
    def submit(
        self,
        operation: str,
        payload: object = None,
        *,
        timeout: float | None = None,
        metadata: Mapping[str, str] | None = None,
        engine: _Engine | None = None,
        cache_injection: _CacheInjection | None = None,
    ) -> Future:
        """Async mode: returns while the engine copies. `timeout` is the call's own deadline."""
    def empty(
        self, shape: Shape, dtype: DTypeLike | None = None, *, timeout: float | None = None
    ) -> NDArray[Any]:
        """An uninitialised array in shared memory. It, or a contiguous part, is sent with no copy.

        The receiver reads these very bytes, so call `wait_reusable` before refilling it.
        """
    def wait_reusable(self, source: object, timeout: float | None = None) -> None:
        """Returns once no engine or peer still reads `source`."""
    @property
    def service(self) -> str: ...
    def chain_counts(self) -> dict[str, int]:
        """Pending results by the way that they took; and how many were `unfetched` or `packed`."""
    def close(self) -> None:
        """Cancels the calls that have no answer yet. Views and arrays stay valid."""
    def _count_mapped(self) -> None: ...
    def _policy(self) -> tuple[Literal["sync", "async", "pipelined"], int]: ...

@final
class Pipeline:
    def __new__(cls, client: Client, depth: int) -> Self: ...
    def submit(
        self,
        operation: str,
        payload: object,
        timeout: float | None,
        metadata: Mapping[str, str] | None,
        engine: _Engine | None,
        cache_injection: _CacheInjection | None,
    ) -> Future: ...
    def flush(self, timeout: float | None) -> None: ...

@final
class Replica:
    def __new__(
        cls,
        service: str,
        socket: _Socket,
        timeout: float | None,
        batches: Mapping[str, int],
        streamed: Sequence[str],
    ) -> Self: ...
    def receive(self) -> list[Message]: ...
    def drain(self) -> None: ...
    def stop(self) -> None: ...
    def raise_rejection(self) -> None: ...

@final
class Answer:
    def send(self) -> None: ...

@final
class Bell:
    def __new__(cls) -> Self: ...
    def fileno(self) -> int: ...
    def take(self) -> list[int]: ...

@final
class Allocator:
    def __new__(cls, client: Client, threshold: int) -> Self: ...
    def handler(self) -> object: ...
    @property
    def placed(self) -> int: ...
    @property
    def fallbacks(self) -> int: ...
    @property
    def last_refusal(self) -> str | None: ...

@final
class Buffer: ...

@final
class View: ...

def forward_logs(socket: int | None) -> None: ...
def protect_inherited_arrays() -> None: ...
def run_sidecar(args: Sequence[str]) -> int: ...
def set_main_thread(ident: int) -> None: ...
def set_memory_handler(handler: object) -> object: ...

@final
class Region:
    """Contiguous memory that a `Bulk` tracks. Taking its buffer waits for its operations."""

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        """The bytes as if every operation so far had ended. It never waits."""
    def write(self, offset: int, data: Any) -> None:
        """Writes as if every operation so far had ended. What one still needs is written later."""
    def wait(self, timeout: float | None = None) -> None:
        """Returns once no operation reads or writes the region."""
    @property
    def writable(self) -> bool: ...
    def __len__(self) -> int: ...
    def __getitem__(self, part: slice, /) -> Region: ...
    @type_check_only
    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Operation:
    """A bulk operation, which goes on if this is dropped."""

    def result(self, timeout: float | None = None) -> Any: ...
    def done(self) -> bool: ...
    @property
    def engine(self) -> Literal["cpu", "dsa", "dsa-model", "gpu"] | None:
        """What did the work; None until it has ended, and if there was none."""
    @property
    def fallback(self) -> str | None:
        """Why the intended engine was not used."""
    def __await__(self) -> Generator[Any, None, Any]: ...

@final
class Bulk:
    def __new__(cls, socket: _Socket, timeout: float | None) -> Self: ...
    def using(
        self, engine: str | None, cache_injection: bool | str | None, node: int | None
    ) -> Bulk: ...
    def buffer(self, size: int, timeout: float | None) -> Region: ...
    def track(self, memory: Any) -> Region: ...
    def copy(self, to: Region, source: Region) -> Operation: ...
    def move_bytes(self, to: Region, source: Region) -> Operation: ...
    def fill(self, to: Region, pattern: bytes) -> Operation: ...
    def dualcast(self, first: Region, second: Region, source: Region) -> Operation: ...
    def swap_bytes(self, to: Region, source: Region, width: int) -> Operation: ...
    def compare(self, a: Region, b: Region, on_sidecar: bool) -> Operation: ...
    def crc32c(self, source: Region, seed: int, on_sidecar: bool) -> Operation: ...
    def new_copy(self, source: Region) -> Operation: ...
    def new_copies(self, source: Region) -> Operation: ...
    def new_swapped(self, source: Region, width: int) -> Operation: ...
    def new_filled(self, size: int, pattern: bytes) -> Operation: ...

@final
class CacheSlot:
    def wait(self, timeout: float | None) -> bool: ...
    def state(self) -> tuple[str, str | None]: ...
    @type_check_only
    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Cache:
    def __new__(cls, capacity: int | None, socket: _Socket, timeout: float | None) -> Self: ...
    def nodes(self) -> tuple[int, int]: ...
    def access(
        self,
        source: Any,
        node: int,
        engine: str | None,
        cache_injection: bool | str | None,
        on_sidecar: bool,
    ) -> CacheSlot: ...
    def weak_access(self, source: Any, node: int) -> CacheSlot | None: ...
    def invalidate(self, source: Any) -> int: ...
    def flush(self) -> int: ...
    def clear(self) -> int: ...
    def stats(self) -> dict[str, int]: ...
