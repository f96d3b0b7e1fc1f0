"""C++, Rust and Python, each a process, call one another.

Every peer sends the same dict: `frame`, float32 of 3 x 224 x 224; `boxes`, int64 of 300 x 4, with
gaps; and `mask`, 7 of uint8. Each counts from 0 to 99 over and over. A server doubles them. A
client sends them in each mode and then in place, and checks each reply's types, shapes and values.
"""

import itertools

import numpy as np
import pyarrow as pa
import pytest

import memlane

LANGUAGES = {"c++": "cpp", "rust": "rust", "python": "python"}
TABLE = pa.table({"id": range(1000), "name": ["é"] * 1000})
CUBE = np.arange(24 * 500).reshape(2, 3, -1)


@pytest.fixture(scope="module")
def servers(node, peers):
    for language, service in LANGUAGES.items():
        node.start(*peers[language], "serve", service)
    for service in LANGUAGES.values():
        node.connect(service).close()


@pytest.fixture
def cpp(node, servers):
    with node.connect("cpp") as client:
        yield client


@pytest.mark.usefixtures("servers")
@pytest.mark.parametrize(("client", "server"), list(itertools.permutations(LANGUAGES, 2)))
def test_each_language_calls_the_others(node, peers, client, server):
    assert node.run(*peers[client], "call", LANGUAGES[server]) == "4 replies are right\n"


@pytest.mark.parametrize(
    "payload",
    [
        None,
        True,
        -(2**63),
        -(3**100),
        0.1,
        1 - 2j,
        "nul\0é",
        b"",
        [1, (2.5, "x"), {"a": {(1, "k"): None, b"raw": []}}],
        np.float32(1.5),
        TABLE,
        TABLE.to_batches()[0],
    ],
    ids=lambda payload: type(payload).__name__,
)
def test_every_kind_of_value_passes_through_cpp_unchanged(cpp, payload):
    echoed = cpp.call("echo", payload).value
    assert echoed == payload
    assert type(echoed) is (memoryview if isinstance(payload, bytes) else type(payload))


@pytest.mark.parametrize("dtype", ["?", "e", ">i4", "c16", "M8[ns]", "U7", "i2,f8"])
@pytest.mark.parametrize("array", [CUBE, CUBE.T, CUBE[:, ::-1], CUBE[:, :0], CUBE[0, 0, 1, ...]])
def test_every_array_passes_through_cpp_unchanged(cpp, array, dtype):
    array = array.astype(dtype, order="K")
    np.testing.assert_array_equal(cpp.call("echo", array).value, array, strict=True)


def test_cpp_makes_every_scalar_and_passes_metadata(cpp):
    assert cpp.call("scalars", None).value == [None, True, -3, 2**64 - 1, 0.5, "é", b"ab"]
    assert cpp.call("echo", 1, metadata={"tag": "é"}).metadata == {"seen": "é"}


def test_a_reply_that_cpp_built_in_place_is_not_copied(cpp):
    tensors = {
        "frame": np.ones(9999, "f4"),
        "boxes": np.ones(9999, "i8"),
        "mask": np.ones(9999, "u1"),
    }
    assert cpp.call("double", tensors).path.copies == 0


@pytest.mark.parametrize(
    ("operation", "payload", "error", "words"),
    [
        ("throw", None, memlane.HandlerError, "no such row"),
        ("triple", None, memlane.UnknownOperation, "try double"),
        ("double", {}, memlane.InvalidPayload, 'no key "frame"'),
        ("sum", np.ones(3, "f4"), memlane.InvalidPayload, "holds float32; send float64"),
        ("sum", np.ones((3, 2)).T, memlane.InvalidPayload, "Fortran order"),
    ],
)
def test_an_exception_in_cpp_fails_only_its_own_call(cpp, operation, payload, error, words):
    with pytest.raises(error, match=words):
        cpp.call(operation, payload)
    assert cpp.call("sum", np.ones((3, 2))).value == 6
