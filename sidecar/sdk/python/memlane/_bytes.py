"""Objects as the bytes that they lie in, for bulk operations and the cache."""

import sys
from typing import Any

from memlane._errors import InvalidPayload


def flat(memory: Any) -> memoryview:
    """A view of the object's own bytes, in the order that they have in memory."""
    numpy = sys.modules.get("numpy")
    try:
        if numpy is not None and isinstance(memory, numpy.ndarray):
            if not memory.flags.forc:
                raise ValueError("it is not contiguous")
            # Unlike a memoryview, this takes every type of element that holds no objects.
            return memoryview(numpy.asarray(memory).ravel("K").view("u1"))
        view = memoryview(memory)
        # Field names stand between colons.
        if any("O" in codes for codes in view.format.split(":")[::2]):
            raise ValueError("it holds Python objects")
        return view.cast("B") if view.nbytes else memoryview(bytearray())
    except (TypeError, ValueError) as error:
        raise InvalidPayload(
            f"this {type(memory).__name__} cannot be used as plain bytes ({error}); give a "
            "bytes-like object or a contiguous array, as from numpy.ascontiguousarray"
        ) from None
