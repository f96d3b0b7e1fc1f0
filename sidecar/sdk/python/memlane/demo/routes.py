"""The ways in which the preprocessing process gets its batches to the model."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

import memlane

from . import grpc_peer
from .model import ANSWER, CROP_SHAPE, Batch, Model, Photos, preprocess

SERVICE = "photo-model"
OPERATION = "infer"
GRPC_SOCKET = "grpc.sock"
PIPELINE_DEPTH = 3

Job = TypeVar("Job")


@dataclass(frozen=True)
class Route:
    transport: str
    """One of "none", "memlane", "grpc" and "grpc-tuned"."""
    mode: str


ROUTES = {
    "one process, no transport": Route("none", "sync"),
    "memlane, sync": Route("memlane", "sync"),
    "memlane, async": Route("memlane", "async"),
    "memlane, pipelined": Route("memlane", "pipelined"),
    "memlane, sync, built in place": Route("memlane", "in-place"),
    "gRPC, sync": Route("grpc", "sync"),
    "gRPC tuned, sync": Route("grpc-tuned", "sync"),
    "gRPC tuned, async": Route("grpc-tuned", "async"),
}


@dataclass(frozen=True)
class Answered:
    output: Batch
    correct: int
    latency: float


Sender = Callable[[range], Iterator[Answered]]
"""Makes a batch from each seed, sends it, and yields the answers in order."""


def serve(route: Route, model: Model, directory: Path, ready: Callable[[], None]) -> None:
    """The model process."""
    if route.transport == "memlane":
        server = memlane.Server(SERVICE)
        server.handler(OPERATION)(lambda request: model(request.value))
        ready()
        server.serve()
        return

    def infer(request: bytes) -> bytes:
        return model(np.frombuffer(request, np.float32).reshape(-1, *CROP_SHAPE)).tobytes()

    grpc_peer.serve(directory / GRPC_SOCKET, route.transport == "grpc-tuned", infer, ready)


def connect(route: Route, photos: Photos, crops: int, directory: Path) -> Sender:
    """The preprocessing process."""
    shape = (crops, *CROP_SHAPE)
    depth = {"async": 2, "pipelined": PIPELINE_DEPTH}.get(route.mode, 1)
    feed = Feed(photos, [np.empty(shape, np.float32) for _ in range(depth)])
    if route.transport == "none":
        model = Model(photos)
        return lambda seeds: feed.send(seeds, model, lambda output: output)
    if route.transport == "memlane":
        return _through_memlane(route.mode, feed)

    call = grpc_peer.connect(directory / GRPC_SOCKET, route.transport == "grpc-tuned")
    if route.mode == "sync":
        return lambda seeds: feed.send(seeds, lambda batch: call(batch.tobytes()), _parse)
    return lambda seeds: feed.send(
        seeds, lambda batch: call.future(batch.tobytes()), lambda future: _parse(future.result())
    )


def _parse(reply: bytes) -> Batch:
    return np.frombuffer(reply, ANSWER)


def _through_memlane(mode: str, feed: "Feed") -> Sender:
    client = memlane.connect(SERVICE, timeout=60)
    if mode == "in-place":
        feed.buffers = [client.empty(buffer.shape, "float32") for buffer in feed.buffers]
        feed.wait_reusable = client.wait_reusable

    def sync(seeds: range) -> Iterator[Answered]:
        return feed.send(seeds, lambda batch: client.call(OPERATION, batch), lambda r: r.value)

    def asynchronous(seeds: range) -> Iterator[Answered]:
        return feed.send(
            seeds, lambda batch: client.submit(OPERATION, batch), lambda f: f.result().value
        )

    def pipelined(seeds: range) -> Iterator[Answered]:
        with client.pipeline(depth=PIPELINE_DEPTH) as pipe:
            yield from feed.send(
                seeds, lambda batch: pipe.submit(OPERATION, batch), lambda j: pipe.result(j).value
            )

    return {"async": asynchronous, "pipelined": pipelined}.get(mode, sync)


@dataclass
class Feed:
    """Fills its buffers in rotation, so as many batches are under way as there are buffers."""

    photos: Photos
    buffers: list[Batch]
    wait_reusable: Callable[[Batch], object] | None = None
    """For shared buffers. A private one is free as soon as its answer has come."""

    def send(
        self, seeds: range, submit: Callable[[Batch], Job], result: Callable[[Job], Batch]
    ) -> Iterator[Answered]:
        under_way: deque[tuple[Job, NDArray[np.int64], float]] = deque()

        def collect() -> Answered:
            job, sources, started = under_way.popleft()
            output = result(job)
            latency = time.perf_counter() - started
            return Answered(output, int((output[:, 0] == sources).sum()), latency)

        for seed in seeds:
            batch = self.buffers[seed % len(self.buffers)]
            if self.wait_reusable:
                self.wait_reusable(batch)
            sources = preprocess(self.photos, seed, batch)
            started = time.perf_counter()
            under_way.append((submit(batch), sources, started))
            if len(under_way) == len(self.buffers):
                yield collect()
        while under_way:
            yield collect()
