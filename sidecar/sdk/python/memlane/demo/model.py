"""The two halves of the job: making batches of crops, and telling which photograph each is from.

The model is a nearest-neighbour classifier over colour layouts. It reads every value of a batch
once, and is light enough that moving the batch is a large part of the cost.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

Photos = NDArray[np.uint8]
Batch = NDArray[np.float32]

CROP = 224
CROP_SHAPE = (3, CROP, CROP)
GRID = 8
_REFERENCE_STEPS = 3

# Each row of the model's output: the photograph's index, and the squared distance to it.
ANSWER = np.dtype((np.float32, 2))


def _crop(photo: Photos, top: int, left: int, out: Batch) -> None:
    np.multiply(photo[:, top : top + CROP, left : left + CROP], np.float32(1 / 255), out=out)


def preprocess(photos: Photos, seed: int, batch: Batch) -> NDArray[np.int64]:
    """Fills `batch` with random crops, scaled to 0..1. Returns the photograph that each is from."""
    random = np.random.default_rng(seed)
    sources = random.integers(len(photos), size=len(batch))
    corners = random.integers(photos.shape[-1] - CROP, size=(len(batch), 2), endpoint=True)
    for source, (top, left), out in zip(sources, corners, batch, strict=True):
        _crop(photos[source], top, left, out)
    return sources


def _colour_layout(batch: Batch) -> Batch:
    """The mean colour of each cell of a GRID by GRID grid."""
    cell = CROP // GRID
    bands = batch.reshape(-1, cell, CROP).sum(axis=1)
    layout: Batch = bands.reshape(len(batch), -1, cell).mean(axis=2) / np.float32(cell)
    return layout


class Model:
    """Fitted on a few evenly spaced crops of each photograph."""

    def __init__(self, photos: Photos) -> None:
        offsets = np.linspace(0, photos.shape[-1] - CROP, _REFERENCE_STEPS, dtype=int)
        crops = np.empty((len(offsets) ** 2, *CROP_SHAPE), np.float32)
        layouts = []
        for photo in photos:
            for (top, left), out in zip(itertools.product(offsets, offsets), crops, strict=True):
                _crop(photo, top, left, out)
            layouts.append(_colour_layout(crops))
        self._references = np.concatenate(layouts)
        self._references_per_photo = len(crops)

    def __call__(self, batch: Batch) -> Batch:
        layouts = _colour_layout(batch)
        # |a - b|² less |a|², which is the same for every b.
        ranks = np.square(self._references).sum(axis=1) - 2 * layouts @ self._references.T
        nearest = ranks.argmin(axis=1)
        distances = np.square(layouts - self._references[nearest]).sum(axis=1)
        return np.stack([nearest // self._references_per_photo, distances], 1, dtype=np.float32)
