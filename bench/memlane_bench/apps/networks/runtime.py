"""Gets a network its weights, and runs it with ONNX Runtime."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from . import CLASSES, photos
from .graph import INPUT, Graph, Tensor, Weights, seeded_weights

CUDA = "CUDAExecutionProvider"
CPU_FILE, GPU_FILE = "cpu.onnx", "gpu.onnx"
# One photograph's activations fit a processor's cache, and a GPU wants many.
CPU_BATCH, GPU_BATCH = 1, 50
# Sample photographs, and the ImageNet classes that are right for them: five cats; espresso or cup.
KNOWN_ANSWERS = {"chelsea.png": range(281, 286), "coffee.png": range(967, 969)}


class WeightsError(Exception):
    """The published weights cannot be used."""


@dataclass(frozen=True)
class Network:
    repository: str
    """On the Hugging Face hub."""
    define: Callable[[Graph], dict[str, str]]
    pixels: photos.Pixels
    quantised_on_cpu: bool


class Session:
    """The network that `build` left in `files`. With `threads` at 0, it takes every core."""

    def __init__(self, files: Path, threads: int, output: str) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or len(os.sched_getaffinity(0))
        # Threads that spin on after a run would take cores from the transport.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        on_gpu = (files / GPU_FILE).exists()
        self._session = onnxruntime.InferenceSession(
            files / (GPU_FILE if on_gpu else CPU_FILE),
            options,
            [CUDA if on_gpu else "CPUExecutionProvider"],
        )
        self.on_gpu = CUDA in self._session.get_providers()
        self._output = output

    def run(self, images: Tensor, results: Tensor) -> None:
        size = GPU_BATCH if self.on_gpu else CPU_BATCH
        for start in range(0, len(images), size):
            batch = slice(start, start + size)
            results[batch] = self._session.run([self._output], {INPUT: images[batch]})[0]


def build(
    network: Network, files: Path, download: bool
) -> tuple[Literal["pretrained", "seeded"], str]:
    """Writes the graph, and says which weights it has and what it is."""
    try:
        if not download:
            raise WeightsError("--weights seeded was given")
        device = _write(network, files, published_weights(network.repository))
        _check_answers(network, files)
    except WeightsError as error:
        device = _write(network, files, seeded_weights())
        return "seeded", f"{network.repository} with SEEDED weights ({error}), {device}"
    return "pretrained", f"{network.repository}, {device}"


def published_weights(repository: str) -> Weights:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    try:
        tensors = load_file(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # The hub's client raises many kinds, from several libraries.
        raise WeightsError(f"the download failed: {type(error).__name__}") from error

    def weights(name: str, shape: tuple[int, ...]) -> Tensor:
        if name not in tensors or tensors[name].shape != shape:
            raise WeightsError(f"the checkpoint has no {name} of shape {shape}")
        return np.asarray(tensors[name], np.float32)

    return weights


def _write(network: Network, files: Path, weights: Weights) -> str:
    """Returns the precision and the device."""
    import onnxruntime

    def save(name: str, quantised: bool) -> None:
        graph = Graph(weights, quantised)
        graph.save(files / name, network.pixels.side, network.define(graph))

    remark = ""
    if CUDA in onnxruntime.get_available_providers():
        save(GPU_FILE, quantised=False)
        if Session(files, 1, "logits").on_gpu:
            return "float32 on the GPU"
        (files / GPU_FILE).unlink()
        remark = ", because ONNX Runtime could not start CUDA"
    elif os.path.exists("/dev/nvidiactl"):
        remark = "; to use the GPU, replace onnxruntime with onnxruntime-gpu"
    save(CPU_FILE, network.quantised_on_cpu)
    return f"{'int8' if network.quantised_on_cpu else 'float32'} on the CPU{remark}"


def _check_answers(network: Network, files: Path) -> None:
    side, count = network.pixels.side, len(KNOWN_ANSWERS)
    images, logits = np.empty((count, 3, side, side), np.float32), np.empty((count, CLASSES))
    network.pixels.fill(images, [photos.sample(name) for name in KNOWN_ANSWERS])
    Session(files, 0, "logits").run(images, logits)
    for (name, right), label in zip(KNOWN_ANSWERS.items(), logits.argmax(axis=1), strict=True):
        if label not in right:
            raise WeightsError(f"the published weights took {name} for class {label}")
