"""MobileNetV2 and ViT, which each name what 200 photographs show."""

from pathlib import Path
from typing import Any

import numpy as np

from ..networks import CLASSES, MODULES, mobilenet, photos, runtime, vit
from .base import Array, Layout, Model, Prepare, Process, Workload


class Classifier(Workload):
    library = "ONNX Runtime"
    modules = MODULES
    network: runtime.Network

    def __init__(self, scale: float) -> None:
        super().__init__(scale)
        count, side = self.scaled(200), self.network.pixels.side
        self.request = Layout((count, 3, side, side), "float32")
        self.reply = Layout((count, CLASSES), "float32")

    def build(self, files: Path, download: bool) -> Model:
        photos.write(files, self.scaled(200, least=2))
        return Model(*runtime.build(self.network, files, download))

    def client(self, files: Path, threads: int) -> Prepare:
        jpegs, pixels = photos.read(files), self.network.pixels
        photos.decode(jpegs[0], pixels.side)
        return lambda number, request: pixels.fill(request, jpegs, first=number)

    def server(self, files: Path, threads: int) -> Process:
        session = runtime.Session(files, threads, "logits")
        session.run(np.zeros((1, *self.request.shape[1:]), np.float32), np.empty((1, CLASSES)))
        return session.run

    def finish(self, reply: Array) -> Any:
        odds = np.exp(reply - reply.max(axis=1, keepdims=True))
        return [
            [f"class {label}: {row[label] / row.sum():.1%}" for label in np.argsort(-row)[:5]]
            for row in odds
        ]


class MobileNet(Classifier):
    name = "mobilenet"
    network = mobilenet.NETWORK


class VisionTransformer(Classifier):
    name = "vit"
    network = vit.NETWORK
    requests = 1
