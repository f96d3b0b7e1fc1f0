"""Carries OpenTelemetry's context across a call, in its metadata.

memlane does not depend on OpenTelemetry. This is imported only after the application did.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from opentelemetry import context, propagate

if TYPE_CHECKING:
    from memlane._native import Message


def outgoing(carrier: dict[str, str]) -> list[tuple[str, str]]:
    """The metadata for the current context, as the application's propagators write it."""
    if context.get_current():
        propagate.inject(carrier)
    return list(carrier.items())


@contextlib.contextmanager
def continuing(requests: list[Message]) -> Iterator[None]:
    """Makes the callers' context the current one. A batch has one only if all its calls agree."""
    fields = propagate.get_global_textmap().fields
    first, *others = (
        {key: value for key, value in request.metadata.items() if key in fields}
        for request in requests
    )
    if not first or any(other != first for other in others):
        yield
        return
    token = context.attach(propagate.extract(first))
    try:
        yield
    finally:
        context.detach(token)
