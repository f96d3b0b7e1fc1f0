"""Element types as text: a NumPy type string such as `<f4`, or JSON for a structured type."""

import functools
import json
import math
import operator
import re
import sys
from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from memlane._errors import InvalidPayload, Lie

Shape = SupportsIndex | Iterable[SupportsIndex]

_TYPE_STRING = re.compile(r"[<>|=][biufcSUVMm]\d+(\[\d*[A-Za-z]+\])?", re.ASCII)
# How a type that only torch has is named.
TORCH_NAME = re.compile(r"[a-z][a-z0-9_]{0,63}", re.ASCII)


def plain() -> list[dict[str, object]]:
    """The types that the native half handles by itself, the most common first."""
    codes = ("f4", "u1", "f8", "i8", "i4", "f2", "?", "i1", "i2", "u2", "u4", "u8")
    return [
        {"dtype": it, "scalar": it.type, "size": it.itemsize, "text": describe(it), "name": it.name}
        for it in map(np.dtype, codes)
    ]


def layout(shape: Shape, dtype: DTypeLike | None) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    """For `empty`: the dimensions, the type of an element, and the size in bytes."""
    lengths: Any = shape if isinstance(shape, Iterable) else (shape,)
    # NumPy settles the size of `str`, and turns a subarray type into more dimensions.
    model = np.empty(0, dtype)
    describe(model.dtype)
    dimensions = (*map(operator.index, lengths), *model.shape[1:])
    size = math.prod(dimensions) * model.itemsize
    if min(dimensions, default=0) < 0 or max(size, *dimensions, 0) > sys.maxsize:
        raise ValueError(f"no array has the shape {dimensions}; check its dimensions")
    return dimensions, model.dtype, size


@functools.lru_cache(maxsize=256)
def describe(dtype: np.dtype[Any]) -> str:
    """The text for `dtype`, or InvalidPayload if its values mean nothing in another process."""
    if dtype.hasobject:
        raise InvalidPayload(
            f"an array of dtype {dtype} holds objects, which are pointers into this process; "
            "convert it with .astype() to numbers or fixed-width strings, or send .tolist()"
        )
    if dtype.itemsize == 0:
        raise InvalidPayload(f"the elements of dtype {dtype} have no bytes; give it a size")
    description = _description(dtype)
    return description if isinstance(description, str) else json.dumps(description)


def _description(dtype: np.dtype[Any]) -> str | dict[str, Any]:
    if dtype.subdtype is not None:
        return {"base": _description(dtype.base), "shape": dtype.shape}
    if dtype.names is not None and dtype.fields is not None:
        fields = [dtype.fields[name] for name in dtype.names]
        return {
            "names": dtype.names,
            "formats": [_description(field[0]) for field in fields],
            "offsets": [field[1] for field in fields],
            "titles": [str(field[2]) if len(field) > 2 else None for field in fields],
            "itemsize": dtype.itemsize,
            "aligned": dtype.isalignedstruct,
        }
    if not _TYPE_STRING.fullmatch(dtype.str) or np.dtype(dtype.str) != dtype:
        raise InvalidPayload(
            f"dtype {dtype} is not one of NumPy's own, so the receiver could not rebuild it; "
            "send a .view() of unsigned integers of the same size"
        )
    return dtype.str


@functools.lru_cache(maxsize=256)
def parse(text: str, item_size: int) -> np.dtype[Any]:
    """The type that a peer described, which has `item_size` bytes and holds no objects."""
    if TORCH_NAME.fullmatch(text):
        raise InvalidPayload(f"NumPy has no type {text}; read it with message.tensor() or .data")
    try:
        dtype = _build(json.loads(text) if text.startswith("{") else text)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise Lie(f"it sent an array of the unknown type {text[:80]!r}") from error
    # NumPy would widen an empty string type, and so read past the end of the payload.
    if dtype.itemsize != item_size or item_size == 0 or dtype.subdtype is not None:
        raise Lie(f"it sent an array of {text[:80]!r} with elements of {item_size} bytes")
    return dtype


def _build(description: Any) -> np.dtype[Any]:
    if isinstance(description, str):
        if not _TYPE_STRING.fullmatch(description):
            raise ValueError(description)
        return np.dtype(description)
    if "base" in description:
        return np.dtype((_build(description["base"]), tuple(map(int, description["shape"]))))
    formats = [_build(field) for field in description["formats"]]
    offsets, size = description["offsets"], description["itemsize"]
    # NumPy's own check of this can overflow.
    if not all(
        0 <= at <= size - field.itemsize for at, field in zip(offsets, formats, strict=True)
    ):
        raise ValueError("a field lies outside its element")
    layout: Any = {
        "names": description["names"],
        "formats": formats,
        "offsets": offsets,
        "itemsize": size,
    }
    if "titles" in description:
        layout["titles"] = description["titles"]
    dtype: np.dtype[Any] = np.dtype(layout, align=bool(description.get("aligned")))
    return dtype
