"""curl calls a Python server through the bridge."""

import base64
import collections
import io
import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from rig import MIB, PATIENCE, SERVICE, noise

import memlane

NPY = "application/x-npy"
JSON = "application/json"
ARROW = "application/vnd.apache.arrow.stream"

Answer = collections.namedtuple("Answer", "status headers body")


@pytest.fixture(scope="module")
def server():
    with memlane.local(calibrate=False, memory="1Gi") as node:
        server = memlane.Server(SERVICE, socket=node.socket, threads=2)
        server.http_socket = node.status()["bridge"]["httpSocket"]
        server.admin_socket = node.admin_socket
        server.seen, server.next_reply = [], None

        @server.handler("echo")
        def echo(request):
            server.seen.append(request.value)
            return memlane.Reply(request.value, metadata=request.metadata)

        server.handler("next")(lambda request: server.next_reply)
        server.handler("a/b π")(lambda request: request.deadline - time.monotonic())
        server.handler("slow")(lambda request: time.sleep(0.5))
        server.handler("fail")(lambda request: int("café\r\nx: y"))
        server.start()
        yield server
        server.stop()


def curl(server, operation, body=b"", content_type=None, *options, service=SERVICE):
    command = ["curl", "-sS", "--max-time", str(PATIENCE), "--unix-socket", server.http_socket]
    command += ["-D", "/dev/stderr", "--data-binary", "@-", *options]
    if content_type:
        command += ["-H", f"Content-Type: {content_type}"]
    url = f"http://memlane/v1/default/{service}/{operation}"
    environment = {"PATH": os.environ["PATH"]}
    done = subprocess.run(
        [*command, url], input=body, capture_output=True, check=True, env=environment
    )
    status, *lines = done.stderr.decode().strip().split("\r\n\r\n")[-1].split("\r\n")
    return Answer(int(status.split()[1]), dict(line.split(": ", 1) for line in lines), done.stdout)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def ipc(table, new=pa.ipc.new_stream):
    file = io.BytesIO()
    with new(file, table.schema) as writer:
        writer.write_table(table, max_chunksize=1000)
    return file.getvalue()


@pytest.mark.parametrize("protocol", ["--http1.1", "--http2-prior-knowledge"])
@pytest.mark.parametrize("size", [0, 2048, 2049, 5 * MIB + 1])
def test_raw_bytes_come_back_as_they_went(server, size, protocol):
    body = noise(size).tobytes()
    answer = curl(server, "echo", body, None, protocol)
    assert (answer.status, answer.body == body) == (200, True)
    assert answer.headers["content-type"] == "application/octet-stream"
    assert answer.headers["x-memlane-delivery"] == "remote"


RECORD = np.dtype([("it's é", "u1"), ("名", "<f8", (2, 3)), ("in", [("t", "U3")])], align=True)
ARRAYS = {
    "large": np.arange(MIB, dtype="float32").reshape(4, -1, 16),
    "fortran": np.asfortranarray(np.arange(6000).reshape(20, 300)),
    "big-endian": np.arange(5, dtype=">u2"),
    "empty": np.zeros((3, 0)),
    "no dimensions": np.array(1.5 + 2j),
    "text": np.array(["é", "abc"]),
    "times": np.array(["2026-01-01"], "M8[10ms]"),
    "records": np.ones(100, RECORD),
    "wide records": np.ones(3, [(f"column{n}", "i4") for n in range(200)]),
}


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize("framing", [[], ["-H", "Transfer-Encoding: chunked"]])
@pytest.mark.parametrize("name", ARRAYS)
def test_a_npy_file_is_an_array_to_the_handler_and_comes_back_as_one(server, name, framing):
    sent = ARRAYS[name]
    answer = curl(server, "echo", npy(sent), NPY, *framing)
    assert (answer.status, answer.headers["content-type"]) == (200, NPY), answer.body
    for array in (server.seen.pop(), np.load(io.BytesIO(answer.body))):
        np.testing.assert_array_equal(array, sent, strict=True)


@pytest.mark.parametrize(
    ("new", "kind"), [(pa.ipc.new_stream, "stream"), (pa.ipc.new_file, "file")]
)
def test_arrow_ipc_is_a_table_to_the_handler_and_comes_back_as_a_stream(server, new, kind):
    table = pa.table({"n": range(5000), "tag": pa.array(["a", "é"] * 2500).dictionary_encode()})
    answer = curl(server, "echo", ipc(table, new), f"application/vnd.apache.arrow.{kind}")
    assert (answer.status, answer.headers["content-type"]) == (200, ARROW), answer.body
    assert server.seen.pop() == table == pa.ipc.open_stream(answer.body).read_all()


def test_json_is_a_value_to_the_handler(server):
    value = {"big": 2**63, "list": [None, True, -1, 0.5, {}], "text": "é" * 5000}
    answer = curl(server, "echo", json.dumps(value).encode(), f"{JSON}; charset=utf-8")
    assert server.seen.pop() == value == json.loads(answer.body)


def test_a_reply_that_is_not_one_buffer_is_json(server):
    grid = np.arange(-30000, 30000, dtype="int16").reshape(200, 300)
    halves = np.array([0.5, -2, 6e-8, np.inf], "float16")
    server.next_reply = {
        "rows": grid,
        "columns": np.asfortranarray(grid),
        "halves": halves,
        "score": np.float32(0.1),
        "flags": np.array([True, False]),
        "bytes": b"\xff\0",
        "words": np.array([b"ab"]),
        "nothing": np.zeros((10**9, 0)),
        7: (1 + 2j, -(2**70), float("nan")),
    }
    answer = curl(server, "next")
    reply = json.loads(answer.body)
    assert answer.headers["content-type"] == JSON
    assert list(reply) == [str(key) for key in server.next_reply]
    assert reply["rows"] == reply["columns"] == grid.tolist()
    assert np.array_equal(np.float16(reply["halves"][:3]), halves[:3])
    assert (reply["halves"][3], reply["score"], reply["flags"]) == (None, 0.1, [True, False])
    assert base64.b64decode(reply["bytes"]) == b"\xff\0"
    assert reply["words"] == {"dtype": "|S2", "shape": [1], "order": "C", "data": "YWI="}
    assert reply["nothing"]["shape"] == [10**9, 0]
    assert reply["7"] == [[1, 2], -(2**70), None]


def test_an_array_is_json_for_a_caller_that_accepts_only_that(server):
    server.next_reply = np.eye(2)
    assert (
        curl(server, "next", b"", None, "-H", f"Accept: {JSON}").body == b"[[1.0,0.0],[0.0,1.0]]\n"
    )


def test_an_array_that_npy_cannot_describe_comes_as_bytes_with_its_type(server):
    union = np.dtype({"names": ["a", "b"], "formats": ["u4", "u2"], "offsets": [0, 0]})
    server.next_reply = np.zeros((2, 3), union)
    answer = curl(server, "next")
    assert (answer.body, answer.headers["x-memlane-shape"]) == (bytes(24), "2,3")
    assert json.loads(answer.headers["x-memlane-dtype"])["offsets"] == [0, 0]


def test_metadata_and_trace_context_travel_in_headers_and_stay_text(server):
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    note = "caf%C3%A9%0D%0Aset-cookie: 100%25"
    headers = [f"x-memlane-meta-note: {note}", f"traceparent: {trace}", "cookie: secret"]
    answer = curl(server, "echo", b"", None, *(f"-H{header}" for header in headers))
    echoed = {name: value for name, value in answer.headers.items() if "meta" in name}
    assert echoed == {"x-memlane-meta-note": note, "x-memlane-meta-traceparent": trace}
    assert "set-cookie" not in answer.headers


def test_the_handler_sees_the_operation_and_the_timeout(server):
    answer = curl(server, "a/b%20%CF%80", b"", None, "-H", "x-memlane-timeout: 10m")
    assert 600 - PATIENCE < json.loads(answer.body) < 600


TABLE = ipc(pa.table({"n": range(5000)}))
WHOLE = npy(np.zeros(5000))


@pytest.mark.parametrize(
    ("arguments", "status", "code", "text"),
    [
        (["missing"], 404, "unknownOperation", "missing"),
        (["fail"], 500, "handlerError", "café"),
        (["slow", b"", None, "-Hx-memlane-timeout: 20ms"], 504, "deadlineExceeded", "deadline"),
        (["echo", b"", None, "-Hx-memlane-timeout: 5"], 400, "invalidPayload", "unit"),
        (["echo", b"", None, "-XPUT"], 405, "invalidPayload", "POST"),
        (["echo", b"", None, "-HContent-Encoding: gzip"], 415, "invalidPayload", "Encoding"),
        (["echo", b"", None, "-Hx-memlane-meta-a: " + "a" * 9000], 400, "invalidPayload", "8192"),
        ([""], 400, "invalidPayload", "operation"),
        (["echo", b"", NPY], 400, "invalidPayload", "numpy.save"),
        (["echo", WHOLE[:-1], NPY], 400, "invalidPayload", "ended before"),
        (["echo", WHOLE + b"x", NPY], 400, "invalidPayload", "goes on after"),
        (["echo", npy(np.array([{}])), NPY], 400, "invalidPayload", "|O"),
        (["echo", TABLE[:-100], ARROW], 400, "invalidPayload", "whole Arrow"),
        (["echo", WHOLE, ARROW], 400, "invalidPayload", "whole Arrow"),
        (["echo", b"{", JSON], 400, "invalidPayload", "not JSON"),
        (["echo", b" " * (MIB + 1), JSON], 413, "quotaExceeded", "1 MiB"),
        (["echo", b"[" * 100 + b"]" * 100, JSON], 400, "invalidPayload", "flatten it"),
        (["echo", b"[" * MIB, JSON], 400, "invalidPayload", "recursion limit"),
        (["echo", WHOLE[:6] + b"\2\0\xff\xff\xff\xff", NPY], 400, "invalidPayload", ".npy"),
        (["x" * 256], 400, "invalidPayload", "255 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_has_its_status_and_names_its_cause(server, arguments, status, code, text):
    answer = curl(server, *arguments)
    error = json.loads(answer.body)
    assert (answer.status, answer.headers["x-memlane-error"], error["code"]) == (status, code, code)
    assert text in error["error"]


def test_a_table_that_is_damaged_inside_fails_only_its_own_call(server):
    whole = ipc(pa.table({"text": ["caf\xe9"]}))
    answer = curl(server, "echo", whole.replace("\xe9".encode(), b"\xff\xff"), ARROW)
    assert (answer.status, b"malformed Arrow" in answer.body) == (400, True), answer.body
    assert curl(server, "echo", whole, ARROW, "-Hx-memlane-timeout: 60s").status == 200


def test_a_mistyped_service_is_unavailable(server):
    answer = curl(server, "echo", service="nobody")
    assert (answer.status, b"default/nobody" in answer.body) == (503, True)


def test_memlane_call_sends_a_file_and_saves_the_reply(server, tmp_path):
    program = Path(__file__).parents[4] / "bin" / "memlane"
    if not program.exists():
        pytest.skip("bin/memlane is not built; `make build` builds it")
    command = [program, "call", SERVICE, "echo", "--admin-socket", server.admin_socket]
    sent, saved = tmp_path / "sent.npy", tmp_path / "saved.npy"
    np.save(sent, ARRAYS["large"])
    options = [f"--data=@{sent}", f"--save={saved}", "-m", "Note=é %", "--timeout=1m", "-ojson"]
    report = json.loads(subprocess.check_output([*command, *options]))
    assert (report["contentType"], report["bytes"]) == (NPY, saved.stat().st_size)
    assert report["metadata"] == {"note": "é %"}
    for array in (server.seen.pop(), np.load(saved)):
        np.testing.assert_array_equal(array, ARRAYS["large"], strict=True)

    piped = noise(3 * MIB).tobytes()
    assert subprocess.check_output([*command, "--data", "@-"], input=piped) == piped
