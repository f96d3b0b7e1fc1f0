"""What the manual and the type stubs say is true."""

import re
from pathlib import Path

import pytest
from mypy import stubtest

import memlane

ROOT = Path(__file__).parents[4]
MANUAL = (ROOT / "docs/python.md").read_text()
OUTPUTS = {
    "README.md": "[1. 1. 1.]\n[2. 2. 2.]\n",
    "docs/python.md": "(200,) shared\n",
    "docs/chains.md": "2.0 server\n",
    "docs/streaming.md": "(4096.0, True)\n",
    "docs/bulk.md": "b'\\x01\\x01'\n67108862\n",
    "docs/cache.md": "4194308.0\n",
}


@pytest.mark.parametrize("page", OUTPUTS)
def test_the_first_example_runs(shared_rig, page):
    example = re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]
    process = shared_rig.start(example)
    assert (process.communicate()[0], process.returncode) == (OUTPUTS[page], 0)


def test_every_error_is_in_the_manual():
    errors = {error.__name__ for error in memlane.Error.__subclasses__()}
    assert errors <= {*memlane.__all__}
    assert [name for name in errors if f"| `{name}` |" not in MANUAL] == []


def test_the_stubs_match_the_native_module():
    assert stubtest.test_stubs(stubtest.parse_options(["memlane._native", "--concise"])) == 0


# What the manual's fragments take for granted.
CONTEXT = """

import numpy as np
from opentelemetry import trace

tracer, images, batch = trace.get_tracer("manual"), [np.ones((512, 512))] * 2, np.ones((2, 3))
model, video, served = np.negative, np.ones(8), []
async def fetch(key): return key
memlane.Server.serve = lambda server: served.append(server.start())

standing = memlane.Server("standing")
standing.handler("infer")(lambda request: request.value)
standing.handler("decode")(lambda request: request.value)
standing.start(30)
client, decoder, detector = (memlane.connect("standing", timeout=30) for _ in range(3))
server = memlane.Server("detector")
def call(operation, payload):
    if not served: server.start(30)
    return memlane.connect("detector", timeout=30).call(operation, payload).value
"""


@pytest.mark.parametrize(
    ("page", "first_words", "outcome"),
    [
        ("python", "server = ", "call('embed', batch)[0, 0] == -1 and call('lookup', 7) == 7"),
        ("python", "batch = ", "batch.shape == (2, 512, 512) and allocator.fallbacks == 0"),
        ("chains", "frames = ", "labels.result().value.sum() == 8"),
        ("remote", "reply = ", "reply.path.delivery == 'shared'"),
        ("telemetry", "with tracer", "call('infer', batch).sum() == -6"),
    ],
)
def test_a_fragment_runs_in_its_context(shared_rig, page, first_words, outcome):
    text = (ROOT / f"docs/{page}.md").read_text()
    fragment = re.search(rf"```python\n({first_words}.*?)```", text, re.DOTALL)[1]
    shared_rig.start_sidecar()
    assert shared_rig.start(f"{CONTEXT}\n{fragment}\nprint({outcome})").communicate()[0] == "True\n"
