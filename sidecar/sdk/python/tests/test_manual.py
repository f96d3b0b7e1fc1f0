"""What the manual and the type stubs say is true."""

import re
from pathlib import Path

from mypy import stubtest

import memlane

ROOT = Path(__file__).parents[4]
MANUAL = (ROOT / "docs/python.md").read_text()


def first_example(page):
    return re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]


def test_the_first_example_runs(shared_rig):
    assert shared_rig.start(first_example(MANUAL)).communicate()[0] == "(200,) shared\n"


def test_the_readmes_example_runs(shared_rig):
    example = first_example((ROOT / "README.md").read_text())
    assert shared_rig.start(example).communicate()[0] == "[1. 1. 1.]\n[2. 2. 2.]\n"


def test_every_error_is_in_the_manual():
    errors = {error.__name__ for error in memlane.Error.__subclasses__()}
    assert errors <= {*memlane.__all__}
    assert [name for name in errors if f"| `{name}` |" not in MANUAL] == []


def test_the_stubs_match_the_native_module():
    assert stubtest.test_stubs(stubtest.parse_options(["memlane._native", "--concise"])) == 0
