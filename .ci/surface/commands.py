"""Commands and flags, as the built programs' help gives them."""

import re
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from surface.facts import Fact

# A line of cobra's, clap's or argparse's help. A value's name follows a flag after one space.
_FLAG = re.compile(r"^ {2,6}(?:(-\w)(?: \S+)?, )?(--[\w-]+)( \S|\[=)?", re.MULTILINE)
_COMMANDS = re.compile(r"^(?:Available )?Commands:\n((?:  .*\n)+)", re.MULTILINE)
# These come with the library that parses the flags.
_BUILT_IN = ("help", "completion")


@cache
def describe(root: Path) -> list[Fact]:
    return [
        *walk("memlane", [str(root / "bin/memlane")]),
        *walk("memlane-sidecar", [str(root / "bin/memlane-sidecar")]),
        *walk("python -m memlane demo", [sys.executable, "-m", "memlane", "demo"]),
    ]


def walk(name: str, command: list[str], parents_help: str = "") -> Iterator[Fact]:
    text = subprocess.run([*command, "--help"], capture_output=True, text=True, check=False).stdout
    # A name that is no command gets its parent's help.
    if text == parents_help:
        return
    yield Fact(name, "is a command")
    for short, flag, value in _FLAG.findall(text):
        if flag != "--help":
            for spelling in filter(None, (short, flag)):
                yield Fact(name, f"takes {spelling}{' VALUE' if value.startswith(' ') else ''}")
    for listing in _COMMANDS.findall(text):
        for inner in re.findall(r"^  (\S+)", listing, re.MULTILINE):
            if inner not in _BUILT_IN:
                yield from walk(f"{name} {inner}", [*command, inner], text)
