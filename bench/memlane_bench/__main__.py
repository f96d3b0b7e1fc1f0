"""`python -m memlane_bench`, which is what `memlane bench` runs."""

import argparse
import sys

import memlane
from memlane.demo.processes import ChildError, unwind_on_signals

from . import chain, clients, prefetch
from .apps import command as apps
from .apps import remote
from .bulk import command as bulk
from .gateway import command as gateway
from .ipc import command as ipc
from .neighbours import command as neighbours
from .reports import command as report
from .reports import compare
from .telemetry import command as telemetry
from .tuner import command as tuner

BENCHMARKS = {
    "bulk": bulk,
    "chain": chain,
    "clients": clients,
    "compare": compare,
    "gateway": gateway,
    "ipc": ipc,
    "neighbours": neighbours,
    "prefetch": prefetch,
    "report": report,
    "run": apps,
    "serve": remote,
    "telemetry": telemetry,
    "tuner": tuner,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="memlane bench")
    subparsers = parser.add_subparsers(dest="benchmark", required=True)
    for name, benchmark in BENCHMARKS.items():
        benchmark.add_arguments(
            subparsers.add_parser(
                name,
                help=benchmark.DESCRIPTION,
                description=benchmark.DESCRIPTION,
                # The CLI reads some flags itself, and knows only their whole names.
                allow_abbrev=False,
                epilog=benchmark.EXAMPLES,
                formatter_class=argparse.RawDescriptionHelpFormatter,
            )
        )
    options = parser.parse_args()
    try:
        with unwind_on_signals():
            status: int = BENCHMARKS[options.benchmark].run(options)
    except (ChildError, memlane.Error) as error:
        print(f"memlane bench {options.benchmark}: {error}", file=sys.stderr)
        return 1
    return status


if __name__ == "__main__":
    sys.exit(main())
