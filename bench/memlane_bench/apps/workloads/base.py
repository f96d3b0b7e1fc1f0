"""What a workload must do. Its methods run in different processes, and import what they need."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Prepare = Callable[[int, Array], None]
"""Pre-processing: fills a request. Each number gives other contents, the same in every process."""
Process = Callable[[Array, Array], None]
"""Reads a request, and fills its reply."""


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    dtype: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def empty(self) -> Array:
        return np.empty(self.shape, self.dtype)

    def view(self, buffer: Any) -> Array:
        return np.ndarray(self.shape, self.dtype, buffer)


@dataclass(frozen=True)
class Model:
    weights: Literal["pretrained", "seeded", "trained", "none"]
    description: str


class Workload(ABC):
    name: str
    library: str
    modules: tuple[str, ...]
    """What it imports."""
    requests = 2
    """How many a client sends in a turn."""
    request: Layout
    reply: Layout

    def __init__(self, scale: float) -> None:
        self._scale = scale

    def scaled(self, count: int, least: int = 1) -> int:
        return max(least, round(count * self._scale))

    @abstractmethod
    def build(self, files: Path, download: bool) -> Model:
        """Writes the models and data that clients and servers load."""

    @abstractmethod
    def client(self, files: Path, threads: int) -> Prepare:
        """Like `server`, it has the library do its first-use work before it returns."""

    @abstractmethod
    def server(self, files: Path, threads: int) -> Process: ...

    @abstractmethod
    def finish(self, reply: Array) -> Any:
        """Post-processing: what the application shows, as values that JSON holds."""
