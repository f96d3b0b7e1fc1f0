"""`python -m memlane demo`: two processes work on photographs, through memlane and through gRPC."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import memlane

from .processes import ChildError, unwind_on_signals

_EXTRA = {"grpc": "grpcio", "PIL": "pillow", "skimage": "scikit-image"}
_MOST = 1000


def main(argv: Sequence[str]) -> int:
    """Runs the demo with these arguments, and returns its exit status."""
    options = _parser().parse_args(argv)
    if missing := [package for module, package in _EXTRA.items() if not find_spec(module)]:
        return _fail(
            "the demo extra is not installed. Run:\n"
            f"  {sys.executable} -m pip install {' '.join(missing)}"
        )

    from . import driver, photos

    try:
        with unwind_on_signals():
            return driver.run(options.folder, options.batches, options.crops)
    except (photos.PhotoError, ChildError, memlane.Error, OSError) as error:
        return _fail(str(error))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m memlane demo",
        description="Sends batches of photographs from a preprocessing process to a model "
        "process, through memlane and through gRPC, and compares the two.",
    )
    parser.add_argument(
        "folder",
        nargs="?",
        type=lambda name: Path(os.path.expanduser(name)),
        help="of your photographs (default: scikit-image's samples)",
    )
    parser.add_argument(
        "--batches", type=_count, default=12, metavar="N", help="per route (default: 12)"
    )
    parser.add_argument(
        "--crops", type=_count, default=200, metavar="N", help="per batch (default: 200, or 120 MB)"
    )
    return parser


def _count(argument: str) -> int:
    if not (argument.isdecimal() and 1 <= int(argument) <= _MOST):
        raise argparse.ArgumentTypeError(f"{argument!r} is not a whole number from 1 to {_MOST}")
    return int(argument)


def _fail(reason: str) -> int:
    print(f"memlane demo: {reason}", file=sys.stderr)
    return 1
