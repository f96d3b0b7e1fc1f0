"""Runs each case of behaviour.c, with AddressSanitizer watching for double frees and leaks."""

import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).with_name("behaviour.c")


@pytest.fixture(scope="module")
def program(sdk):
    return sdk.compile(SOURCE, "-g", "-pthread", "-fsanitize=address,undefined")


@pytest.mark.parametrize("case", re.findall(r"^ +CASE\((\w+)\)", SOURCE.read_text(), re.MULTILINE))
def test_c(node, program, case):
    assert node.run(program, case) == "passed\n"
