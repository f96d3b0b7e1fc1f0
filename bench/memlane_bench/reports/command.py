"""The command line of `memlane bench report`."""

import argparse
import os
import sys
from pathlib import Path

from ..apps import results
from . import text

DESCRIPTION = "Shows an earlier run as a table, JSON, one HTML page or SVG plots."
EXAMPLES = """examples:
  memlane bench report memlane-results/run-20261226-091500-k3xq --html report.html
  memlane bench report run.json -o markdown --svg plots
  memlane bench report benchmarkrun/run-20261226-091500-k3xq -n vision -o json"""
RUN_HELP = "a run's JSON, or the folder with its run.json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=run_file, metavar="RUN", help=RUN_HELP)
    parser.add_argument("-o", "--output", choices=("table", "json", "markdown"), default="table")
    parser.add_argument("--stages", action="store_true", help="add tables of the time by stage")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write the page with plots")
    parser.add_argument("--svg", type=Path, metavar="DIR", help="also write each plot as a file")


def run_file(argument: str) -> Path:
    path = Path(argument)
    return path / "run.json" if os.path.isdir(path) else path


def run(options: argparse.Namespace) -> int:
    try:
        found = results.load(options.run)
        _write_files(found, options)
    except results.FormatError as error:
        return fail("report", str(error))
    except OSError as error:
        return fail("report", f"cannot write {error.filename}: {error.strerror}; give another path")
    show(found, options.output, options.stages)
    return 0


def show(found: results.Run, output: str, with_stages: bool = False) -> None:
    if output == "json":
        emit(results.dumps(found))
    else:
        emit(text.STYLES[output](text.blocks(found, with_stages)))


def _write_files(found: results.Run, options: argparse.Namespace) -> None:
    if not (options.html or options.svg):
        return
    # Every benchmark's start would otherwise import Jinja.
    from . import markup

    files = {options.html: markup.page(found)} if options.html else {}
    if options.svg:
        files |= {options.svg / name: content for name, content in markup.svg_files(found)}
    for path, content in files.items():
        if path.exists() and path.samefile(options.run):
            raise FileExistsError(0, "it is the run itself", path)
        try:
            _write_whole(path, content + "\n")
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None


def _write_whole(path: Path, content: str) -> None:
    """Leaves an earlier file as it was, unless all of the new one can be written."""
    if path.exists() and not path.is_file():
        path.write_text(content, encoding="utf-8")
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    beside = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        beside.write_text(content, encoding="utf-8")
        beside.replace(path)
    finally:
        beside.unlink(missing_ok=True)


def emit(output: str) -> None:
    """Prints for a reader that may stop early, as `head` does."""
    try:
        print(output, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def fail(command: str, reason: str) -> int:
    print(f"memlane bench {command}: {text.printable(reason)}", file=sys.stderr)
    return 1
