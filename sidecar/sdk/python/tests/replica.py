"""The handlers that the tests call."""

import asyncio
import os
import time
import zlib

import numpy as np
from rig import SERVICE, Gate

import memlane

handlers = []
kept = []


def operation(batch=None):
    def register(handler):
        handlers.append((handler, batch))
        return handler

    return register


@operation()
def echo(request):
    return request.value


@operation()
def checksum(request):
    return zlib.crc32(request.data)


@operation()
def digest(request):
    def walk(value):
        match value:
            case dict():
                return walk(list(value.items()))
            case list() | tuple():
                return zlib.crc32(repr([walk(each) for each in value]).encode())
            case np.ndarray() | memoryview():
                return zlib.crc32(value)
        return value

    return walk(request.value)


@operation()
def pid(request):
    return os.getpid()


@operation()
def describe(request):
    path = request.path
    return {
        "operation": request.operation,
        "caller": (request.caller.namespace, request.caller.pod),
        "deadline": request.deadline,
        "metadata": request.metadata,
        "address": np.frombuffer(request.data, np.uint8).ctypes.data,
        **{key: getattr(path, key) for key in ("delivery", "engine", "copies", "page_size")},
        **{key: getattr(path, key) for key in ("inline", "cache_injection", "fallback")},
    }


@operation()
def labelled(request):
    return memlane.Reply(request.value, metadata=request.metadata, cache_injection=False)


@operation()
def fill(request):
    size, value = request.value
    reply = request.empty(size, np.uint8)
    reply[:] = value
    return reply


@operation()
def zeros(request):
    return np.zeros(request.value, np.uint8)


@operation()
def keep(request):
    kept.append(request.value)


@operation()
def release(request):
    checksums = [zlib.crc32(view) for view in kept]
    kept.clear()
    return checksums


@operation()
def fail(request):
    raise {"value": ValueError, "exit": SystemExit}[request.value]("no such frame: caf\xe9 \udc80")


@operation()
def unsendable(request):
    return object()


@operation()
def pause(request):
    time.sleep(0.002)
    return zlib.crc32(request.data)


def _enter(request):
    gate = Gate(request.value if isinstance(request.value, str) else request.value[0])
    gate.mark("entered")
    return gate


@operation()
def wait(request):
    gate = _enter(request)
    while not gate.is_open:
        if request.cancelled:
            gate.mark("cancelled")
            break
        time.sleep(0.002)
    return os.getpid()


@operation()
def wait_regardless(request):
    gate = _enter(request)
    while not gate.is_open:
        time.sleep(0.002)


@operation()
async def async_wait(request):
    gate = _enter(request)
    try:
        while not gate.is_open:
            await asyncio.sleep(0.002)
    except asyncio.CancelledError:
        gate.mark("cancelled")
        raise
    return os.getpid()


@operation()
async def async_describe(request):
    return describe(request)


@operation()
async def async_fail(request):
    await asyncio.sleep(0)
    fail(request)


@operation(batch=4)
def batch(requests):
    return [
        (request.value, len(requests)) if request.value >= 0 else ValueError("negative")
        for request in requests
    ]


@operation(batch=4)
async def async_batch(requests):
    return batch(requests)


@operation(batch=4)
def short_batch(requests):
    return requests[1:]


def build(threads):
    server = memlane.Server(SERVICE, threads=threads)
    for handler, size in handlers:
        server.handler(handler.__name__, batch=size)(handler)
    return server
