"""What an earlier release saved is still read. The fixture is a real run, cut short."""

import json
from pathlib import Path

from memlane_bench.apps import results

FIRST = Path(__file__).with_name("stored") / "run.v1.json"


def leaves(value, path=""):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {leaf for key, item in items for leaf in leaves(item, f"{path}.{key}")}
    return {(path, value)}


def test_the_first_format_of_a_run_loses_nothing():
    rewritten = json.loads(results.dumps(results.load(FIRST)))
    assert leaves(json.loads(FIRST.read_text())) - leaves(rewritten) == set()


def test_a_run_that_a_shell_or_an_editor_saved_is_the_same():
    text = FIRST.read_text().replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        assert results.loads(text.encode(encoding)) == results.load(FIRST)
