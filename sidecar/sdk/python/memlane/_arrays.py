"""Arrays in shared memory, for building a request or a reply in place."""

import math
import operator
import os
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from memlane import _dtypes, _native
from memlane._errors import Error

Shape = SupportsIndex | Iterable[SupportsIndex]

_shared: weakref.WeakValueDictionary[int, NDArray[Any]] = weakref.WeakValueDictionary()


def empty(shape: Shape, dtype: DTypeLike | None, reserve: Callable[[int], Any]) -> NDArray[Any]:
    """An array over the buffer that `reserve` gives for its size."""
    # NumPy settles the size of `str`, and turns a subarray type into more dimensions.
    model = np.empty(0, dtype)
    _dtypes.describe(model.dtype)
    lengths = shape if isinstance(shape, Iterable) else (shape,)
    dimensions = (*map(operator.index, lengths), *model.shape[1:])
    size = math.prod(dimensions) * model.itemsize
    if min(dimensions, default=0) < 0 or size > sys.maxsize:
        raise ValueError(f"no array has the shape {dimensions}; check its dimensions")
    if size == 0:
        return np.empty(dimensions, model.dtype)
    array: NDArray[Any] = np.ndarray(dimensions, model.dtype, reserve(size))
    _shared[id(array)] = array
    return array


def empty_reply(request: _native.Message, shape: Shape, dtype: DTypeLike | None) -> NDArray[Any]:
    def reserve(size: int) -> Any:
        try:
            return request._reserve(size)
        except Error:
            # Sending it copies it, which the caller sees in its reply's path.
            return np.empty(size, np.uint8)

    return empty(shape, dtype, reserve)


def _protect_inherited() -> None:
    # The child's mapping is read-only, so a write would be a segmentation fault.
    for array in list(_shared.values()):
        if isinstance(array.base, _native.Buffer):
            array.flags.writeable = False
    _shared.clear()


os.register_at_fork(after_in_child=_protect_inherited)
