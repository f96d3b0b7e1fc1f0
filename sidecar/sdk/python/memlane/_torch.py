"""torch tensors, which travel as arrays. A type that NumPy lacks is carried by integers."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memlane import _dtypes
from memlane._errors import InvalidPayload, Lie

try:
    import torch
except ImportError as error:
    raise InvalidPayload(
        "reading this payload needs torch; install it here, read the bytes from message.data, "
        "or send NumPy arrays"
    ) from error

_CARRIERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_FLOATS_OF_TORCH_ALONE = ("bfloat", "float8_", "float4_", "complex32")


def to_array(tensor: Any) -> tuple[NDArray[Any], str | None]:
    """An array over the tensor's own memory, and the name of its type if NumPy lacks it."""
    if tensor.device.type != "cpu":
        raise InvalidPayload(f"a tensor is on the device {tensor.device}; send tensor.cpu()")
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise InvalidPayload(
            "a tensor is sparse, quantized or nested; send .to_dense(), .dequantize() or .unbind()"
        )
    name = str(tensor.dtype).removeprefix("torch.")
    try:
        plain = tensor.detach().resolve_conj().resolve_neg()
        if name.startswith(_FLOATS_OF_TORCH_ALONE):
            return plain.view(_CARRIERS[plain.element_size()]).numpy(), name
        return plain.numpy(), None
    except (TypeError, RuntimeError) as error:
        raise InvalidPayload(f"a tensor cannot be sent ({error}); send a plain one") from None


@functools.lru_cache(maxsize=64)
def carrier(text: str, item_size: int) -> np.dtype[Any]:
    """The NumPy type through which a received tensor is viewed."""
    if not _dtypes.TORCH_NAME.fullmatch(text):
        return _dtypes.parse(text, item_size)
    # Not `getattr`, with which a peer could make torch import its lazy modules.
    dtype = vars(torch).get(text)
    if not isinstance(dtype, torch.dtype) or not text.startswith(_FLOATS_OF_TORCH_ALONE):
        raise InvalidPayload(f"this torch cannot read the type {text}; upgrade it, or use .data")
    if dtype.itemsize != item_size:
        raise Lie(f"it sent a tensor of {text} with elements of {item_size} bytes")
    return np.dtype(f"i{item_size}")


def to_tensor(array: NDArray[Any], text: str, copy: bool) -> Any:
    try:
        tensor = torch.from_numpy(array)
    except (TypeError, ValueError):
        raise InvalidPayload(f"torch has no type {array.dtype}; use message.value") from None
    if not array.flags.aligned:
        tensor = torch.from_numpy(array.copy(order="K"))
    elif copy:
        tensor = tensor.clone()
    return tensor.view(vars(torch)[text]) if _dtypes.TORCH_NAME.fullmatch(text) else tensor
