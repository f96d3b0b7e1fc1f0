"""gRPC with raw bytes for messages: over a Unix socket, or between pods over TCP."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from memlane.demo import grpc_peer

from ..job import Job
from ..results import Setting
from .base import Collect, Connection, Fill, PrivateFrame, Transport, WindowedConnection


class Grpc(Transport):
    module = "grpc"

    def __init__(self, tuned: bool) -> None:
        self.name = "grpc-tuned" if tuned else "grpc"
        self._tuned = tuned
        # A proxy that the environment names must not come between two pods.
        self._options = [*grpc_peer.channel_options(tuned), ("grpc.enable_http_proxy", 0)]

    def environment(self, job: Job) -> Mapping[str, str]:
        return grpc_peer.TUNED_ENVIRONMENT if self._tuned else {}

    def serve(self, job: Job, ready: Callable[[str], None]) -> None:
        import grpc

        handle, replies = job.load_handler(), PrivateFrame(job.frame_sizes()[1])

        def call(request: bytes, _context: object) -> bytes:
            handle(np.frombuffer(request, np.uint8), reply := replies.get())
            # grpcio takes `bytes` and no other buffer.
            return reply.tobytes()

        method: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(call)
        server = grpc.server(
            ThreadPoolExecutor(job.clients),
            [grpc.method_handlers_generic_handler("Peer", {"Call": method})],
            options=self._options,
        )
        if job.host:
            host = f"[{job.host}]" if ":" in job.host else job.host
            address = f"{host}:{server.add_insecure_port(f'{host}:0')}"
        else:
            server.add_insecure_port(address := f"unix:{job.directory}/grpc.sock")
        server.start()
        ready(address)

    def connect(self, job: Job) -> Connection:
        return GrpcConnection(job, self._options)


class GrpcConnection(WindowedConnection):
    def __init__(self, job: Job, options: list[tuple[str, int]]) -> None:
        import grpc

        super().__init__(job)
        self._channel = grpc.insecure_channel(job.address, options)
        self._method: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        self._method = self._channel.unary_unary("/Peer/Call")

    def send(self, setting: Setting, fill: Fill) -> Collect:
        request = self.filled(fill).tobytes()
        if setting.mode == "sync":
            reply = self._method(request)
            return lambda read: read(np.frombuffer(reply, np.uint8))
        future = self._method.future(request)
        return lambda read: read(np.frombuffer(future.result(), np.uint8))
