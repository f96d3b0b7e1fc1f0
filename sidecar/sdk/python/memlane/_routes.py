"""Running handlers, and turning what they return or raise into answers.

A request is released before its answer is sent, so that the caller's next call finds the same block
free. That is why answers are made in one step and sent in another.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from memlane._errors import HandlerError, InvalidPayload, UnknownOperation
from memlane._native import Answer, Message, Replica
from memlane._process import log

if TYPE_CHECKING:
    from memlane._tasks import Tasks


class Route:
    """One operation's handler."""

    def __init__(self, operation: str, handler: Callable[[Any], Any], batch: int | None) -> None:
        self.operation = operation
        self.handler = handler
        self.batch = batch

    def run(self, requests: list[Message], tasks: Tasks, traced: bool = False) -> list[Answer]:
        """The answers to `requests`; none if a task will send them."""
        try:
            if "opentelemetry.context" in sys.modules and not traced:
                from memlane._tracing import continuing

                # A task that is started here inherits the context.
                with continuing(requests):
                    return self.run(requests, tasks, traced=True)
            result = self.handler(requests[0] if self.batch is None else list(requests))
            if type(result) is CoroutineType:
                tasks.start(self, requests, result)
                return []
            return self.answers(requests, result)
        except BaseException as error:
            return self.failures(requests, error)

    def answers(self, requests: list[Message], result: Any) -> list[Answer]:
        if self.batch is None:
            return [self._answer(requests[0], result)]
        if isinstance(result, str | bytes | Mapping) or not isinstance(result, Iterable):
            return self._miscounted(requests, f"a {type(result).__name__}")
        results = list(result)
        if len(results) != len(requests):
            return self._miscounted(requests, f"{len(results)} results")
        return [
            self.failures([request], each)[0]
            if isinstance(each, Exception)
            else self._answer(request, each)
            for request, each in zip(requests, results, strict=True)
        ]

    def failures(self, requests: list[Message], error: BaseException) -> list[Answer]:
        summary = "".join(traceback.format_exception_only(error)).strip()
        # The first frame is memlane's own.
        frames = error.__traceback__ and error.__traceback__.tb_next
        details = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        # The frames hold the request.
        error.__traceback__ = None
        text = f"the handler of {self.operation!r} raised {summary}"
        failure = HandlerError(f"{text}\n\n{details}" if frames else text)
        if isinstance(error, InvalidPayload):
            return [_refuse([request], _flaw(request) or failure)[0] for request in requests]
        return _refuse(requests, failure)

    def _answer(self, request: Message, result: object) -> Answer:
        try:
            return request._answer(result)
        except Exception as error:
            text = f"the handler of {self.operation!r} returned what cannot be sent: {error}"
            return _refuse([request], InvalidPayload(text))[0]

    def _miscounted(self, requests: list[Message], returned: str) -> list[Answer]:
        text = (
            f"the handler of {self.operation!r} returned {returned} for {len(requests)} requests; "
            "a batch handler returns a list with one result for each"
        )
        return _refuse(requests, HandlerError(text))


def _flaw(request: Message) -> InvalidPayload | None:
    """Why a request from the network cannot be read, which is no failure of its handler."""
    if request.path.delivery == "remote":
        try:
            _ = request.value
        except InvalidPayload as error:
            return error.with_traceback(None)
        except Exception:
            return None
    return None


def _refuse(requests: list[Message], error: Exception) -> list[Answer]:
    log.error("%s", str(error))
    return [request._refuse(error) for request in requests]


def work(replica: Replica, service: str, routes: Mapping[str, Route], tasks: Tasks) -> None:
    """One thread's loop, until the replica has drained or stopped."""
    while requests := replica.receive():
        route = routes.get(requests[0].operation)
        answers = route.run(requests, tasks) if route else _unknown(requests[0], service, routes)
        del requests
        for answer in answers:
            answer.send()


def _unknown(request: Message, service: str, known: Iterable[str]) -> list[Answer]:
    choices = ", ".join(map(repr, sorted(known)))
    text = f"{service} has no operation {request.operation!r}; call one of {choices}"
    return [request._refuse(UnknownOperation(text))]
