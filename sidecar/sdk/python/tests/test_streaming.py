"""Handlers that start on a request while it is being copied."""

import contextlib
import queue
import zlib

import numpy as np
import pytest
from rig import MIB, PATIENCE, noise

import memlane

# Maps a file and cuts its second half off, so that the copy meets SIGBUS exactly there.
_HALF_A_CALL = """
    import ctypes, mmap, resource, signal, tempfile
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGBUS, {on_fault})
    file = tempfile.TemporaryFile()
    file.write(b"x" * (16 << 20))
    file.flush()
    source = mmap.mmap(file.fileno(), 0)
    file.truncate(8 << 20)
    client = memlane.connect("streams", timeout=30)
    client.empty(16 << 20, "uint8")
    client.call({operation!r}, source, engine="cpu", timeout={timeout})
"""


@contextlib.contextmanager
def serving(rig, handler):
    """A replica that has `handler` as "early", which streams, and as "late"."""
    server = memlane.Server("streams", socket=rig.socket)
    server.handler("early", stream=True)(handler)
    server.handler("late")(handler)
    with server, memlane.connect("streams", socket=rig.socket) as client:
        yield client


@pytest.mark.parametrize("operation", ["early", "late"])
def test_chunks_of_any_layout_add_up_to_the_payload(running, operation):
    def join(request):
        chunks = [np.array(chunk) for chunk in request.chunks("frames", 0, size=MIB)]
        axis = request.part("axis")
        return np.concatenate(chunks, axis), len(chunks), request.path.streamed

    frames = noise(12 * MIB).reshape(96, 512, 256)
    layouts = [(frames, 0, 12), (frames[::2], 0, 6), (frames.T, -1, 12), (frames.tobytes(), 0, 12)]
    with serving(running, join) as client:
        for sent, axis, count in layouts:
            joined, *rest = client.call(operation, {"frames": [sent], "axis": axis}).value
            assert np.array_equal(joined, memoryview(sent))
            assert rest == [count, operation == "early"]


def test_the_ordinary_accessors_wait_for_the_whole_payload(running):
    def digest(request):
        return zlib.crc32(getattr(request, request.metadata["by"]))

    with serving(running, digest) as client:
        for seed, accessor in enumerate(["value", "data"]):
            sent = noise(32 * MIB, seed)
            assert client.call("early", sent, metadata={"by": accessor}).value == zlib.crc32(sent)


@pytest.mark.parametrize(
    ("on_fault", "timeout", "error"),
    [("0", None, memlane.PeerLost), ("libc.pause", 3, memlane.DeadlineExceeded)],
    ids=["dies", "stalls"],
)
def test_a_handler_starts_early_and_is_told_when_its_sender_stops(
    shared_rig, on_fault, timeout, error
):
    shared_rig.start_sidecar({"copyThreads": 1})
    outcomes = queue.SimpleQueue()

    def follow(request):
        seen = bytearray()
        try:
            for chunk in request.chunks():
                seen += chunk
        except memlane.Error as raised:
            outcomes.put((request.operation, seen, type(raised)))

    with serving(shared_rig, follow):
        # A handler that did not ask never hears of half a payload.
        late = shared_rig.start(_HALF_A_CALL.format(on_fault="0", operation="late", timeout=None))
        assert late.wait(PATIENCE) < 0
        shared_rig.start(_HALF_A_CALL.format(on_fault=on_fault, operation="early", timeout=timeout))
        assert outcomes.get(timeout=PATIENCE) == ("early", b"x" * 8 * MIB, error)


def test_what_cannot_stream_is_refused_with_the_reason(running):
    async def coroutine(_):
        pass

    server = memlane.Server("streams")
    with pytest.raises(ValueError, match="batch"):
        server.handler("both", stream=True, batch=2)
    with pytest.raises(ValueError, match="async"):
        server.handler("loop", stream=True)(coroutine)
    with serving(running, lambda request: list(request.chunks("frames"))) as client:
        for payload, complaint in [({}, "no 'frames'"), ({"frames": 1}, "not one buffer")]:
            with pytest.raises(memlane.HandlerError, match=complaint):
                client.call("early", payload)
