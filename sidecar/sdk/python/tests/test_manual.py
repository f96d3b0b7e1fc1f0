"""What the manual and the type stubs say is true."""

import re
from pathlib import Path

from mypy import stubtest

import memlane

MANUAL = (Path(__file__).parents[4] / "docs/python.md").read_text()


def test_the_first_example_runs(shared_rig):
    example = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1]
    assert shared_rig.start(example).communicate()[0] == "(200,) shared\n"


def test_every_error_is_in_the_manual():
    errors = {error.__name__ for error in memlane.Error.__subclasses__()}
    assert errors <= {*memlane.__all__}
    assert [name for name in errors if f"| `{name}` |" not in MANUAL] == []


def test_the_stubs_match_the_native_module():
    assert stubtest.test_stubs(stubtest.parse_options(["memlane._native", "--concise"])) == 0
