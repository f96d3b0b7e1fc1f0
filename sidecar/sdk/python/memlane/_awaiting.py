"""`await future`, on any number of asyncio loops."""

import asyncio
import itertools
import os
import weakref

from memlane import _native


class _Listener:
    """Wakes one loop's tasks when their calls end. It lives while the loop watches its bell."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._bell = _native.Bell()
        self._tokens = itertools.count()
        self._waiters: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self._bell.fileno(), self._wake)

    async def wait(self, call: _native.Future) -> None:
        token = next(self._tokens)
        if call._is_done_or_ring(self._bell, token):
            return
        self._waiters[token] = self._loop.create_future()
        try:
            await self._waiters[token]
        except asyncio.CancelledError:
            call.cancel()
            raise
        finally:
            del self._waiters[token]

    def _wake(self) -> None:
        for token in self._bell.take():
            waiter = self._waiters.get(token)
            if waiter is not None and not waiter.done():
                waiter.set_result(None)


# By the loop's id, which cannot be reused while its listener refers to it.
_listeners: weakref.WeakValueDictionary[int, _Listener] = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_listeners.clear)


async def result(call: _native.Future) -> _native.Message:
    loop = asyncio.get_running_loop()
    listener = _listeners.get(id(loop))
    if listener is None:
        listener = _listeners[id(loop)] = _Listener(loop)
    await listener.wait(call)
    return call.result()
