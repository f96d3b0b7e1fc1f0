"""`python -m memlane COMMAND`."""

import contextlib
import os
import signal
import sys

from memlane import _local, _native

USAGE = """usage: python -m memlane COMMAND [ARGUMENTS]

commands:
  demo      run a model on photographs through memlane and through gRPC
  sidecar   run the embedded sidecar
  version   print the release

Each of demo and sidecar takes --help."""


def main(arguments: list[str]) -> int:
    match arguments:
        case ["demo", *rest]:
            from memlane.demo import main as run_demo

            return run_demo(rest)
        case ["sidecar", *rest]:
            return _run_sidecar(rest)
        case ["version" | "--version"]:
            print(_native.VERSION)
            return 0
        case ["-h" | "--help"]:
            print(USAGE)
            return 0
        case _:
            print(USAGE, file=sys.stderr)
            return 2


def _run_sidecar(arguments: list[str]) -> int:
    # The sidecar handles Ctrl-C, and would also pass it to Python's handler.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    status = _native.run_sidecar(["memlane-sidecar", *arguments])
    # A parent that was killed cannot remove the directory that it made.
    if directory := os.environ.get(_local.DIRECTORY_VARIABLE):
        with contextlib.suppress(OSError):
            os.rmdir(directory)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
