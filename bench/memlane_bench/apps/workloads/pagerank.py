"""PageRank by power iteration, on a seeded graph whose in-degrees are skewed as the web's are."""

from pathlib import Path
from typing import Any

import numpy as np

from .base import Array, Layout, Model, Prepare, Process, Workload

DAMPING = 0.85
TOLERANCE = 1e-6
MOST_ITERATIONS = 100


class PageRank(Workload):
    """A request is (source, target) pairs in order of target, and a reply (vertex, rank) pairs."""

    name = "pagerank"
    library = "SciPy"
    modules = ("scipy",)

    def __init__(self, scale: float) -> None:
        super().__init__(scale)
        self._vertices = self.scaled(1_000_000, least=250)
        self.request = Layout((10 * self._vertices, 2), "int32")
        # float32 holds every vertex's number exactly.
        self.reply = Layout((self._vertices // 25, 2), "float32")

    def build(self, files: Path, download: bool) -> Model:
        random, edges = np.random.default_rng(0), self.request.shape[0]
        sources = random.integers(self._vertices, size=edges, dtype=np.int32)
        popular = (self._vertices * random.random(edges) ** 3).astype(np.int32)
        targets = random.permutation(self._vertices).astype(np.int32)[popular]
        np.save(files / "edges.npy", np.stack([sources, targets], axis=1))
        return Model("none", f"{self._vertices:,} vertices and {edges:,} edges")

    def client(self, files: Path, threads: int) -> Prepare:
        edges = np.load(files / "edges.npy", mmap_mode="r")

        def prepare(number: int, request: Array) -> None:
            np.add(edges, number, out=request)
            request[request >= self._vertices] -= self._vertices
            # Read as one little-endian number, an edge sorts by its target and then its source.
            request.view("<i8").ravel().sort()

        return prepare

    def server(self, files: Path, threads: int) -> Process:
        from scipy.sparse import csr_array

        count = self._vertices

        def process(request: Array, reply: Array) -> None:
            sources = np.ascontiguousarray(request[:, 0])
            firsts = np.searchsorted(request.view("<i8").ravel(), np.arange(count + 1) << 32)
            ones = np.ones(len(sources), np.float32)
            links = csr_array((ones, sources, firsts.astype(np.int32)), shape=(count, count))
            out_degrees = links.sum(axis=0)
            shares, dangling = DAMPING / np.maximum(out_degrees, 1), out_degrees == 0
            ranks = np.full(count, 1 / count, np.float32)
            for _ in range(MOST_ITERATIONS):
                teleport = (1 - DAMPING + DAMPING * ranks[dangling].sum()) / count
                previous, ranks = ranks, links @ (ranks * shares) + teleport
                if np.abs(ranks - previous).sum() < TOLERANCE:
                    break
            reply[:, 0] = best = np.argpartition(ranks, -len(reply))[-len(reply) :]
            reply[:, 1] = ranks[best]

        return process

    def finish(self, reply: Array) -> Any:
        top = reply[np.argsort(-reply[:, 1], kind="stable")[:10]]
        return [[int(vertex), float(rank)] for vertex, rank in top]
