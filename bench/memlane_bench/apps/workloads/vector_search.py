"""Milvus Lite, which finds the three photographs nearest to each query and returns their pixels."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ..networks import MODULES, mobilenet, photos, runtime
from .base import Array, Layout, Model, Prepare, Process, Workload

NEAREST = 3
# 600 such photographs are the paper's 320 MB.
SIDE = 422


class VectorSearch(Workload):
    name = "vector-search"
    library = "Milvus Lite"
    modules = (*MODULES, "milvus_lite")

    def __init__(self, scale: float) -> None:
        super().__init__(scale)
        count = self.scaled(200)
        self.request = Layout((count, mobilenet.EMBEDDING), "float32")
        self.reply = Layout((count, NEAREST, SIDE, SIDE, 3), "uint8")

    def build(self, files: Path, download: bool) -> Model:
        count = self.scaled(256, least=8)
        photos.write(files, count)
        weights, description = runtime.build(mobilenet.NETWORK, files, download)
        embeddings = np.empty((count, mobilenet.EMBEDDING), np.float32)
        self.client(files, threads=0)(0, embeddings)
        np.save(files / "embeddings.npy", embeddings)
        np.save(files / "library.npy", [photos.decode(jpeg, SIDE) for jpeg in photos.read(files)])
        return Model(weights, f"an HNSW index of {count} photographs, embedded by {description}")

    def client(self, files: Path, threads: int) -> Prepare:
        jpegs, pixels = photos.read(files), mobilenet.NETWORK.pixels
        session = runtime.Session(files, threads, "embedding")

        def prepare(number: int, request: Array) -> None:
            images = np.empty((len(request), 3, pixels.side, pixels.side), np.float32)
            pixels.fill(images, jpegs, first=number)
            session.run(images, request)

        prepare(0, self.request.empty()[:1])
        return prepare

    def server(self, files: Path, threads: int) -> Process:
        import faiss
        from milvus_lite import CollectionSchema, DataType, FieldSchema, MilvusLite

        # Threads would build a different graph in each server.
        faiss.omp_set_num_threads(1)
        database = MilvusLite(tempfile.mkdtemp(dir=files))
        fields = [
            FieldSchema(name="id", dtype=DataType.INT64, is_primary=True),
            FieldSchema(name="embedding", dtype=DataType.FLOAT_VECTOR, dim=mobilenet.EMBEDDING),
        ]
        collection = database.create_collection("photographs", CollectionSchema(fields=fields))
        embeddings = np.load(files / "embeddings.npy").tolist()
        collection.insert([{"id": i, "embedding": each} for i, each in enumerate(embeddings)])
        collection.flush()
        collection.create_index("embedding", {"index_type": "HNSW", "metric_type": "L2"})
        collection.load()
        library = np.load(files / "library.npy", mmap_mode="r")

        def process(request: Array, reply: Array) -> None:
            hits = database.get_collection("photographs").search(
                request.tolist(), top_k=NEAREST, output_fields=[]
            )
            # The default mode would gather into a temporary first.
            found = [[hit["id"] for hit in each] for each in hits]
            np.take(library, found, axis=0, out=reply, mode="clip")

        process(np.zeros((1, mobilenet.EMBEDDING), np.float32), self.reply.empty()[:1])
        return process

    def finish(self, reply: Array) -> Any:
        """The mean colour of each photograph's thumbnail."""
        return reply[:, :, ::32, ::32].mean(axis=(2, 3)).round(2).tolist()
