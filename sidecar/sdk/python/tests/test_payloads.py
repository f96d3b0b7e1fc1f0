"""Every kind of payload comes back as it was sent, and what cannot be sent says why."""

import array
import collections
import ctypes
import enum
import gc
import mmap

import numpy as np
import pytest
from rig import MIB, noise

import memlane

GRID = np.arange(6 * 500 * 70, dtype=np.float32).reshape(6, 500, 70)
NESTED = np.dtype([("id", ">u2"), ("box", "f4", (2, 2)), ("in", [("t", "M8[ms]"), ("s", "S3")])])
ARRAYS = {
    "c order": GRID,
    "fortran order": np.asfortranarray(GRID),
    "transposed": GRID.transpose(1, 0, 2),
    "stepped": GRID[::2, 1::3, ::5],
    "reversed": GRID[::-1, :, ::-1],
    "small and stepped": np.arange(20)[::3],
    "broadcast": np.broadcast_to(np.arange(700), (900, 700)),
    "unaligned": noise(8001)[1:].view(np.int64),
    "zero dimensions": np.array(2.5),
    "empty": np.empty((3, 0, 2), np.int16),
    "bool": np.array([True, False]),
    "half": np.linspace(0, 1, 9, dtype=np.float16),
    "long double": np.arange(4, dtype=np.longdouble),
    "complex": np.array([1 + 2j], np.complex64),
    "big endian": np.arange(5000, dtype=">i4"),
    "datetime": np.array(["2020-02-29", "NaT"], "M8[ns]"),
    "timedelta": np.array([1, 2], "m8[25s]"),
    "unicode": np.array(["a", "caf\xe9"]),
    "byte strings": np.array([b"a", b"bcd"]),
    "void": noise(21).view("V7"),
    "structured": np.ones(300, NESTED),
    "structured and stepped": np.ones(300, NESTED)[::7],
    "padded": np.ones(4, np.dtype([("a", "u1"), ("b", "f8")], align=True)),
    "titled": np.ones(2, [(("Title", "name"), "i4")]),
}


def echo(client, payload):
    return client.call("echo", payload).value


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, False, 0, -1, 2**63 - 1, 2**63, -(2**63) - 1, -(7**200), 1.5, float("inf")),
        *(1 - 2j, "", "caf\xe9 \U0001f600\0", pytest.param("x" * MIB, id="long text"), [], (), {}),
        {"a": [1, (2.0, None)], 3: {(4, b"k"): "v"}, b"raw": True},
        pytest.param(list(range(100_000)), id="long list"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_plain_values_come_back_equal_and_of_the_same_type(client, value):
    reply = echo(client, value)
    assert repr(reply) == repr(value)


@pytest.mark.parametrize("name", ARRAYS)
def test_arrays_keep_their_values_shape_and_type(client, name):
    sent = ARRAYS[name]
    reply = echo(client, sent)
    assert (type(reply), reply.dtype, reply.shape) == (np.ndarray, sent.dtype, sent.shape)
    np.testing.assert_array_equal(reply, sent)


def test_a_fortran_array_keeps_its_order(client):
    assert echo(client, ARRAYS["fortran order"]).flags.f_contiguous


@pytest.mark.parametrize(
    "scalar",
    [np.float64(1.5), np.float32(2), np.int8(-3), np.True_, np.str_("hi"), np.datetime64("2020")],
    ids=repr,
)
def test_numpy_scalars_stay_scalars(client, scalar):
    assert repr(echo(client, scalar)) == repr(scalar)


@pytest.mark.parametrize("size", [0, 1, 64, 2047, 2048, 2049, 100_000, 9 * MIB + 1])
def test_bytes_of_any_size_come_back_as_a_memoryview(client, size):
    data = noise(size).tobytes()
    reply = client.call("echo", data)
    assert isinstance(reply.value, memoryview)
    assert bytes(reply.value) == bytes(reply.data) == data


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(b"abc"),
        lambda: memoryview(noise(100_000))[::-3],
        lambda: memoryview(np.asfortranarray(GRID)),
        lambda: memoryview(np.ones(2, [("Odd", "i4")])),
        lambda: array.array("d", [1, 2]),
        lambda: mmap.mmap(-1, 8192),
    ],
)
def test_anything_with_the_buffer_protocol_is_sent_as_bytes(client, make):
    source = make()
    assert bytes(echo(client, source)) == memoryview(source).tobytes()


def test_a_bytearray_can_be_resized_after_its_call(client):
    source = bytearray(4 * MIB)
    client.call("checksum", source)
    client.submit("checksum", source).result()
    source.pop()
    client.wait_reusable(source)
    source.pop()
    with pytest.raises(memlane.InvalidPayload):
        client.call("echo", [source, object()])
    source.clear()
    assert not source


def test_subclasses_are_sent_as_their_built_in_type(client):
    ordered = collections.OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    point = collections.namedtuple("Point", "x y")(1, 2)
    number, text = enum.IntEnum("Number", "ONE").ONE, enum.Enum("Text", {"A": "a"}, type=str).A
    assert (
        repr(echo(client, [ordered, point, number, text])) == "[{'b': 2, 'a': 1}, (1, 2), 1, 'a']"
    )
    assert echo(client, np.ma.array([1, 2], mask=False)).tolist() == [1, 2]


def test_a_payload_can_hold_many_arrays(client):
    arrays = {f"layer {index}": noise(index * 37, index) for index in range(400)}
    reply = echo(client, arrays)
    assert {key: bytes(value) for key, value in reply.items()} == {
        key: bytes(value) for key, value in arrays.items()
    }


def cycle():
    outer = []
    outer += [outer, outer]
    return outer


def explosion():
    level = [0]
    for _ in range(40):
        level = [level, level]
    return level


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: np.array([{}, 1]), "holds objects.*astype"),
        (lambda: {"a": [np.zeros(2, [("in", [("o", "O")])])]}, "holds objects"),
        (ctypes.py_object * 2, "holds Python objects"),
        (lambda: memoryview(np.array([None])), "holds Python objects"),
        (lambda: np.zeros(3, []), "no bytes"),
        (lambda: np.ma.array([1, 2], mask=[0, 1]), "lose its mask.*filled"),
        (lambda: {1, 2}, "type set cannot be sent.*convert it"),
        (lambda: "\udc80", "surrogate"),
        (cycle, "contains itself"),
        (explosion, "more than 1048576 values"),
    ],
)
def test_what_cannot_be_sent_is_refused_with_a_remedy(client, make, advice):
    with pytest.raises(memlane.InvalidPayload, match=advice):
        client.call("echo", make())
    assert echo(client, 1) == 1


@pytest.mark.parametrize("size", [16, MIB])
def test_views_cannot_be_made_writable(client, size):
    reply = client.call("echo", noise(size))
    assert reply.data.readonly
    with pytest.raises(ValueError, match="read-only"):
        reply.value[0] = 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        reply.value.flags.writeable = True


@pytest.mark.parametrize("size", [16, 4 * MIB])
def test_views_outlive_their_message_and_client(running, size):
    with running.connect() as client:
        view, data = echo(client, noise(size, 1))[1:], client.call("echo", noise(size, 2)).data
        for seed in range(3, 9):
            echo(client, noise(size, seed))
    del client
    gc.collect()
    assert bytes(view) == bytes(noise(size, 1)[1:])
    assert bytes(data) == bytes(noise(size, 2))


def test_the_value_is_built_once(client):
    reply = client.call("echo", [GRID])
    assert reply.value is reply.value


def test_data_is_only_for_a_payload_that_is_one_buffer(client):
    assert bytes(client.call("echo", GRID).data) == GRID.tobytes()
    with pytest.raises(TypeError, match=r"use \.value"):
        _ = client.call("echo", [GRID]).data


@pytest.mark.parametrize(
    "lie",
    [
        "'scalar', np.zeros(4), '<U100'",
        "'scalar', np.zeros(4), 'O'",
        "'scalar', np.zeros(4), '|S0'",
        '\'scalar\', np.zeros(4), \'{"base": "<f4", "shape": [2]}\'',
        "'scalar', np.zeros(4), field('|O8', 0)",
        "'scalar', np.zeros(4), field('<f8', 2**31 - 4)",
        "'scalar', np.zeros(4), '{\"base\":' * 5000",
        "'table', [b'\\xff' * 64], None",
    ],
    ids=["size", "object", "empty", "subarray", "object field", "offset", "deep", "arrow"],
)
def test_a_peer_that_lies_about_a_type_is_dropped_and_others_go_on(running, client, lie):
    outcome = running.run(f"""
        import json, logging, numpy as np, memlane._adapt
        logging.disable()
        def field(kind, at):
            return json.dumps(dict(names=["a"], formats=[kind], offsets=[at], itemsize=8))
        memlane._adapt.adapt = lambda value: ({lie})
        try:
            memlane.connect("replica").call("echo", object(), timeout=30)
        except memlane.Error as error:
            print(type(error).__name__)
    """)
    assert outcome == "PeerLost"
    assert echo(client, 1) == 1
