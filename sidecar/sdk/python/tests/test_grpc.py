"""A generated grpcio stub calls a Python server through the bridge."""

import importlib
import sys
import threading
import time
import types

import grpc
import pytest
from grpc_tools import protoc
from rig import MIB, PATIENCE, eventually, noise

import memlane

PROTO = """
syntax = "proto3";
package vision.v1;
message Frame { bytes pixels = 1; string note = 2; }
service Detector {
  rpc Flip(Frame) returns (Frame);
  rpc Wait(Frame) returns (Frame);
  rpc Fail(Frame) returns (Frame);
  rpc Count(Frame) returns (Frame);
  rpc Missing(Frame) returns (Frame);
  rpc Upload(stream Frame) returns (Frame);
}
"""


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stubs")
    (directory / "detector.proto").write_text(PROTO)
    outputs = [f"--{kind}_out={directory}" for kind in ("python", "grpc_python")]
    assert protoc.main(["protoc", f"-I{directory}", *outputs, "detector.proto"]) == 0
    sys.path.insert(0, str(directory))
    yield [importlib.import_module(name) for name in ("detector_pb2", "detector_pb2_grpc")]
    sys.path.remove(str(directory))


@pytest.fixture(scope="module")
def rpc(generated):
    messages, stubs = generated
    rpc = types.SimpleNamespace(Frame=messages.Frame, waiting=threading.Event(), cancelled=[])
    with memlane.local(calibrate=False, policy={"memory": {"quota": "16Mi"}}) as node:
        server = memlane.Server("detector", socket=node.socket, threads=2)

        @server.handler("Flip")
        def flip(request):
            frame = messages.Frame.FromString(request.data)
            rpc.metadata, rpc.deadline = dict(request.metadata), request.deadline
            frame.pixels = frame.pixels[::-1]
            metadata = {"Model": "é\n", "grpc-status": "5", "not a key": "", "x-bin": "?"}
            return memlane.Reply(frame.SerializeToString(), metadata=metadata)

        @server.handler("Wait")
        def wait(request):
            rpc.waiting.set()
            rpc.cancelled.append(eventually(lambda: request.cancelled))

        @server.handler("Fail")
        def fail(request):
            raise ValueError("é" * 3000 + " 100% wrong\r\n")

        server.handler("Count")(lambda request: 3)
        server.handler("Upload")(lambda request: b"")
        server.start()
        options = [("grpc.max_receive_message_length", -1), ("grpc.default_authority", "memlane")]
        target = f"unix:{node.status()['bridge']['httpSocket']}"
        with grpc.insecure_channel(target, options) as channel:
            rpc.stub = stubs.DetectorStub(channel)
            yield rpc
        server.stop()


@pytest.mark.parametrize("size", [0, 100, 6 * MIB])
def test_a_stub_calls_the_handler_that_is_named_after_its_method(rpc, size):
    pixels = noise(size).tobytes()
    assert rpc.stub.Flip(rpc.Frame(pixels=pixels), timeout=PATIENCE).pixels == pixels[::-1]


def test_metadata_and_the_deadline_carry_over(rpc):
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    sent = {"tenant": "a b", "traceparent": trace}
    others = {"authorization": "Bearer secret", "x-memlane-service": "default/detector"}
    _, call = rpc.stub.Flip.with_call(rpc.Frame(), timeout=600, metadata=[*(sent | others).items()])
    assert rpc.metadata == sent
    assert 600 - PATIENCE < rpc.deadline - time.monotonic() < 610
    assert [pair for pair in call.initial_metadata() if pair[0] != "date"] == [
        ("model", "%C3%A9%0A")
    ]


def test_a_cancelled_call_is_cancelled_for_its_handler(rpc):
    call = rpc.stub.Wait.future(rpc.Frame())
    assert rpc.waiting.wait(PATIENCE)
    call.cancel()
    eventually(lambda: rpc.cancelled, "the handler to hear")


@pytest.mark.parametrize(
    ("method", "size", "options", "code", "text"),
    [
        ("Missing", 0, {}, "UNIMPLEMENTED", "Missing"),
        ("Fail", 0, {}, "UNKNOWN", "éé 100% wrong"),
        ("Count", 0, {}, "UNKNOWN", "serialised message"),
        ("Flip", 17 * MIB, {}, "RESOURCE_EXHAUSTED", "memory.quota"),
        ("Flip", 0, {"metadata": [("x-memlane-service", "nobody")]}, "UNAVAILABLE", "nobody"),
        ("Flip", MIB, {"compression": grpc.Compression.Gzip}, "UNIMPLEMENTED", "compression"),
    ],
)
def test_an_error_has_its_status_and_its_text(rpc, method, size, options, code, text):
    with pytest.raises(grpc.RpcError) as raised:
        getattr(rpc.stub, method)(rpc.Frame(pixels=bytes(size)), timeout=PATIENCE, **options)
    assert raised.value.code().name == code
    assert text in raised.value.details()


def test_a_streaming_method_is_refused(rpc):
    with pytest.raises(grpc.RpcError) as raised:
        rpc.stub.Upload(iter([rpc.Frame(note="a")] * 2), timeout=PATIENCE)
    assert raised.value.code() == grpc.StatusCode.UNIMPLEMENTED
