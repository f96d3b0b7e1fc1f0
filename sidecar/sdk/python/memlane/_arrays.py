"""Arrays in shared memory, for building a request or a reply in place."""

import functools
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

_NAMES = (type, str, type(None))
_shared: dict[int, weakref.ref[NDArray[Any]]] = {}


def empty(
    shape: Shape, dtype: DTypeLike | None, reserve: Callable[..., Any], *arguments: object
) -> NDArray[Any]:
    """An array over the buffer that `reserve` gives for its size and `arguments`.

    This runs just after a model has emptied the caches, where each step costs microseconds. So a
    layout is worked out once, and an array is tracked without running Python code.
    """
    lengths: Any = (shape,) if type(shape) is int else shape
    if type(lengths) is not tuple:
        lengths = lengths if isinstance(lengths, Iterable) else (lengths,)
    # Other dtypes can be equal and yet differ in metadata, and a list of fields cannot be a key.
    plain = isinstance(dtype, _NAMES) or (isinstance(dtype, np.dtype) and dtype.isbuiltin == 1)
    layout: Callable[..., Any] = _known_layout if plain else _layout
    dimensions, element, size = layout(dtype, *map(operator.index, lengths))
    if size == 0:
        return np.empty(dimensions, element)
    array: NDArray[Any] = np.ndarray(dimensions, element, reserve(size, *arguments))
    key = id(array)
    _shared[key] = weakref.ref(array, functools.partial(_shared.pop, key))
    return array


def empty_reply(request: _native.Message, shape: Shape, dtype: DTypeLike | None) -> NDArray[Any]:
    return empty(shape, dtype, _reserve_reply, request)


def _reserve_reply(size: int, request: _native.Message) -> Any:
    try:
        return request._reserve(size)
    except Error:
        # Sending it copies it, which the caller sees in its reply's path.
        return np.empty(size, np.uint8)


def _layout(dtype: DTypeLike | None, *lengths: int) -> tuple[tuple[int, ...], Any, int]:
    """The dimensions, the type of an element, and the size in bytes."""
    # NumPy settles the size of `str`, and turns a subarray type into more dimensions.
    model = np.empty(0, dtype)
    _dtypes.describe(model.dtype)
    dimensions = (*lengths, *model.shape[1:])
    size = math.prod(dimensions) * model.itemsize
    if min(dimensions, default=0) < 0 or size > sys.maxsize:
        raise ValueError(f"no array has the shape {dimensions}; check its dimensions")
    return dimensions, model.dtype, size


_known_layout = functools.lru_cache(maxsize=256, typed=True)(_layout)


def _protect_inherited() -> None:
    # The child's mapping is read-only, so a write would be a segmentation fault.
    for reference in list(_shared.values()):
        if (array := reference()) is not None and isinstance(array.base, _native.Buffer):
            array.flags.writeable = False
    _shared.clear()


os.register_at_fork(after_in_child=_protect_inherited)
