"""Large calls between processes on one node, through shared memory.

Importing this package imports neither NumPy, torch nor pyarrow: the embedded sidecar runs from it.
"""

from memlane._bulk import Bulk, SidecarBulk
from memlane._cache import Cache, CacheEntry, CopyPlan
from memlane._chaining import Chaining
from memlane._client import Allocator, Client, Pipeline, connect
from memlane._errors import (
    Cancelled,
    DeadlineExceeded,
    Error,
    HandlerError,
    InvalidPayload,
    PeerLost,
    PermissionDenied,
    QuotaExceeded,
    Unavailable,
    UnknownOperation,
    VersionMismatch,
)
from memlane._local import Node, local
from memlane._native import VERSION as __version__
from memlane._native import Future, Identity, Message, Operation, Path, Region, Reply
from memlane._server import Server

__all__ = [
    "Allocator",
    "Bulk",
    "Cache",
    "CacheEntry",
    "Cancelled",
    "Chaining",
    "Client",
    "CopyPlan",
    "DeadlineExceeded",
    "Error",
    "Future",
    "HandlerError",
    "Identity",
    "InvalidPayload",
    "Message",
    "Node",
    "Operation",
    "Path",
    "PeerLost",
    "PermissionDenied",
    "Pipeline",
    "QuotaExceeded",
    "Region",
    "Reply",
    "Server",
    "SidecarBulk",
    "Unavailable",
    "UnknownOperation",
    "VersionMismatch",
    "__version__",
    "connect",
    "local",
]
