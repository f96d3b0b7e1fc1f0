"""JPEG files to feed the networks: seeded crops of scikit-image's sample photographs."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# As in ImageNet.
JPEG_SIZE = (500, 375)


def sample(name: str) -> bytes:
    return (resources.files("skimage") / "data" / name).read_bytes()


def write(files: Path, count: int) -> None:
    from PIL import Image

    from memlane.demo.photos import SAMPLES

    random = np.random.default_rng(0)
    originals = [Image.open(io.BytesIO(sample(name))).convert("RGB") for name in [*SAMPLES][:count]]
    for index in range(count):
        original = originals[index % len(originals)]
        left, top, right, bottom = random.uniform(0, 0.25, 4) * (2 * original.size)
        box = (left, top, original.width - right, original.height - bottom)
        crop = original.resize(JPEG_SIZE, Image.Resampling.BILINEAR, box)
        crop.save(files / f"{index:04}.jpg", quality=90)


def read(files: Path) -> list[bytes]:
    return [path.read_bytes() for path in sorted(files.glob("*.jpg"))]


def decode(encoded: bytes, side: int) -> NDArray[np.uint8]:
    from PIL import Image

    with Image.open(io.BytesIO(encoded)) as image:
        return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))


@dataclass(frozen=True)
class Pixels:
    """The input that a network expects."""

    side: int
    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]

    def fill(self, batch: NDArray[Any], encoded: Sequence[bytes], first: int = 0) -> None:
        """Decodes, resizes and normalises one file into each row, starting with file `first`."""
        mean, deviation = 255 * np.array([self.mean, self.deviation], np.float32)[..., None, None]
        for index, row in enumerate(batch, first):
            pixels = decode(encoded[index % len(encoded)], self.side).transpose(2, 0, 1)
            np.subtract(np.ascontiguousarray(pixels), mean, out=row)
            np.divide(row, deviation, out=row)
