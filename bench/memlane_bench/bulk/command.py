"""The command line of `memlane bench bulk`."""

import argparse

from .. import rows
from . import operations, preload, streaming

PARTS = {"operations": operations, "streaming": streaming, "preload": preload}

DESCRIPTION = "Times bulk memory operations, streaming delivery and the preload library."
EXAMPLES = """examples:
  memlane bench bulk --check
  memlane bench bulk --part operations -o json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--part", choices=PARTS, action="append", help="measure only this; may be repeated"
    )
    rows.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    parts = dict.fromkeys(options.part or PARTS)
    return rows.report(
        "bulk", options, [row for p in parts for row in PARTS[p].measure(options.scale)]
    )
