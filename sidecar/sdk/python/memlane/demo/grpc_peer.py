"""gRPC over a Unix socket, as the demo and the benchmarks both run it.

Messages are raw bytes, so that no time goes to protobuf.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import grpc

# By default glibc maps and unmaps every large buffer, and the page faults are most of a call.
# These settings keep that memory, on transparent hugepages, and must be there at process start.
TUNED_ENVIRONMENT = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 36),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
_ANY_SIZE = [("grpc.max_send_message_length", -1), ("grpc.max_receive_message_length", -1)]
_LARGE_FRAMES = [
    ("grpc.http2.max_frame_size", (1 << 24) - 1),
    ("grpc.http2.lookahead_bytes", 1 << 30),
]


def channel_options(tuned: bool) -> list[tuple[str, int]]:
    return _ANY_SIZE + _LARGE_FRAMES if tuned else _ANY_SIZE


def serve(
    socket: Path, tuned: bool, handler: Callable[[bytes], bytes], ready: Callable[[], None]
) -> None:
    """Answers calls until the process ends."""
    import grpc

    method: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(
        lambda request, _context: handler(request)
    )
    server = grpc.server(
        ThreadPoolExecutor(1),
        [grpc.method_handlers_generic_handler("Peer", {"Call": method})],
        options=channel_options(tuned),
    )
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    ready()
    server.wait_for_termination()


def connect(socket: Path, tuned: bool) -> "grpc.UnaryUnaryMultiCallable[bytes, bytes]":
    """Returns the server's one method. The channel lasts as long as that does."""
    import grpc

    return grpc.insecure_channel(f"unix:{socket}", channel_options(tuned)).unary_unary("/Peer/Call")
