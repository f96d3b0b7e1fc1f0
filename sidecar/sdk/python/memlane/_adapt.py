"""Reduces the less common kinds of payload to those that the native encoder knows."""

import sys
from typing import Any, Literal

import numpy as np

from memlane._errors import InvalidPayload

Form = Literal["plain", "scalar", "tensor", "table", "batch"]


def adapt(value: Any) -> tuple[Form, Any, str | None]:
    """The form that `value` travels in, its contents, and its element type if NumPy lacks that."""
    if isinstance(value, np.generic):
        return "scalar", np.asarray(value), None
    # A library that nobody has imported cannot have made the value.
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        from memlane import _torch

        return "tensor", *_torch.to_array(value)
    if (arrow := sys.modules.get("pyarrow")) and isinstance(value, arrow.Table | arrow.RecordBatch):
        from memlane import _arrow

        return "table" if isinstance(value, arrow.Table) else "batch", _arrow.pieces(value), None
    return "plain", _plain(value), None


def _plain(value: Any) -> Any:
    match value:
        case np.ndarray():
            if (masked := sys.modules.get("numpy.ma")) and _has_mask(masked.getmask(value)):
                raise InvalidPayload(
                    "a masked array would lose its mask; send .filled(), or (a.data, a.mask)"
                )
            return np.asarray(value)
        case dict():
            return dict(value.items())
        case list():
            return list(value)
        case tuple():
            return tuple(value)
        # The base class's methods, because an enum's own give its name.
        case str():
            return str.__str__(value)
        case int():
            return int.__int__(value)
        case float():
            return float.__float__(value)
        case complex():
            return complex.__complex__(value)
    try:
        return memoryview(value)
    except (TypeError, ValueError, BufferError):
        raise InvalidPayload(
            f"a value of type {type(value).__qualname__} cannot be sent, as memlane does not "
            "pickle; convert it to bytes, a NumPy array, a torch tensor, an Arrow table, a string, "
            "a number, or a list, tuple or dict of those"
        ) from None


def _has_mask(mask: Any) -> bool:
    # A structured array's mask is structured too, and has no `any`.
    return b"\x01" in np.asarray(mask).tobytes()
