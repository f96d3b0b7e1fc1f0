"""Runs the job over every route, checks the answers and prints the comparison."""

import statistics
import sys
import tempfile
import textwrap
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import memlane

from . import grpc_peer, photos, text
from .model import CROP, CROP_SHAPE, GRID, Batch
from .processes import Child, cpu_seconds
from .routes import PIPELINE_DEPTH, ROUTES
from .worker import PHOTOS_FILE

# Enough to have used every buffer, on both sides.
WARM_UP_BATCHES = PIPELINE_DEPTH + 1
_SKIPS_SHOWN = 10
_BAR_WIDTH = 20


@dataclass(frozen=True)
class Outcome:
    outputs: Batch
    correct: int
    latencies: list[float]
    seconds: float
    cpu_seconds: float


def run(folder: Path | None, batches: int, crops: int) -> int:
    album = _load(folder)
    batch_bytes = crops * np.empty(CROP_SHAPE, np.float32).nbytes
    _say(
        f"One process cuts random {CROP}x{CROP} crops from them, into {batches} batches of {crops} "
        f"({batch_bytes / 1e6:.0f} MB each, float32). A second tells which photograph each crop is "
        f"from, by the nearest neighbour of its {GRID}x{GRID} colour layout."
    )
    with tempfile.TemporaryDirectory(prefix="memlane-demo-") as directory, memlane.local() as node:
        np.save(Path(directory, PHOTOS_FILE), np.stack(album.photos))
        print()
        outcomes = {name: _measure(name, node, directory, batches, crops) for name in ROUTES}
        pages = _describe_pages(node)

    print(f"\n{_table(outcomes, batch_bytes)}\n")
    _say(
        "Latency runs from handing a batch over to collecting its answer, so it includes the "
        "model, and in async and pipelined modes the making of the next batches. Throughput and "
        "CPU cover the whole job, in every process. gRPC sends raw bytes over a Unix socket; "
        "tuned, it has large frames and keeps its heap."
    )
    print()
    _say(pages)
    return compare(outcomes, batches * crops)


def _say(paragraph: str) -> None:
    print(textwrap.fill(paragraph, 100, break_long_words=False, break_on_hyphens=False), flush=True)


def _load(folder: Path | None) -> photos.Album:
    album = photos.load_folder(folder) if folder else photos.load_samples()
    for path, reason in album.skipped[:_SKIPS_SHOWN]:
        print(f"Skipped {str(path)!r}: {reason}", file=sys.stderr)
    if len(album.skipped) > _SKIPS_SHOWN:
        print(f"Skipped {len(album.skipped) - _SKIPS_SHOWN} more.", file=sys.stderr)

    count, source = len(album.photos), repr(str(folder)) if folder else "scikit-image's samples"
    if count < photos.FEWEST:
        raise photos.PhotoError(
            f"the model needs at least {photos.FEWEST} photographs to tell apart, and could read "
            f"{count} from {source}; name a folder of JPEG, PNG, WebP or TIFF files"
        )
    if folder:
        _say(f"Using {'the first ' if album.truncated else ''}{count} photographs from {source}.")
    else:
        credit = ", ".join(dict.fromkeys(photos.SAMPLES.values()))
        _say(f"Using {count} photographs from {source}, by {credit}.")
    return album


@contextmanager
def _start(
    name: str, node: memlane.Node, directory: str, crops: int
) -> Iterator[tuple[Child, Child | None]]:
    transport = ROUTES[name].transport
    environment = {"MEMLANE_SOCKET": str(node.socket)}
    if transport == "grpc-tuned":
        environment |= grpc_peer.TUNED_ENVIRONMENT
    with ExitStack() as children:

        def start(role: str) -> Child:
            command = [sys.executable, "-m", f"{__package__}.worker", role, name, directory]
            child = Child(f"the {role} process for {name!r}", [*command, str(crops)], environment)
            return children.enter_context(child)

        model = None
        if transport != "none":
            model = start("model")
            model.receive()
        yield start("preprocessing"), model


def _measure(name: str, node: memlane.Node, directory: str, batches: int, crops: int) -> Outcome:
    _show_progress(name, 0, batches)
    with _start(name, node, directory, crops) as (sender, model):
        sender.send(WARM_UP_BATCHES)
        for _ in range(WARM_UP_BATCHES):
            sender.receive(model)

        pids = [sender.pid, *([model.pid] if model else [])]
        if ROUTES[name].transport == "memlane":
            pids.append(node.pid)
        answers = []
        cpu_before, started = cpu_seconds(pids), time.perf_counter()
        sender.send(batches)
        for done in range(1, batches + 1):
            answers.append(sender.receive(model))
            _show_progress(name, done, batches)
        seconds, cpu = time.perf_counter() - started, cpu_seconds(pids) - cpu_before
    outputs, correct, latencies = zip(*answers, strict=True)
    return Outcome(np.concatenate(outputs), sum(correct), list(latencies), seconds, cpu)


def _show_progress(name: str, done: int, total: int) -> None:
    """A terminal gets a moving bar, and a log gets only the finished one."""
    live = sys.stderr.isatty()
    if live or done == total:
        bar = "#" * (_BAR_WIDTH * done // total)
        line = f"{name:<{max(map(len, ROUTES))}}  [{bar:<{_BAR_WIDTH}}] {done}/{total}"
        print("\r" * live + line, end="\n" * (done == total), file=sys.stderr, flush=True)


def _describe_pages(node: memlane.Node) -> str:
    hugepages = node.status()["pool"]["hugepages"]
    if hugepages["state"] == "active" and not hugepages["fallbacks"]:
        return "memlane used hugepages."
    reason = hugepages.get("reason", "too few hugepages were free for a while")
    return f"memlane fell back to ordinary pages, which are slower: {reason}."


def _table(outcomes: dict[str, Outcome], batch_bytes: int) -> str:
    rows = [["Route", "Median latency", "Worst", "Batches/s", "GB/s", "CPU s/GB"]]
    for name, outcome in outcomes.items():
        batches = len(outcome.latencies)
        gigabytes = batches * batch_bytes / 1e9
        rows.append(
            [
                name,
                text.duration(statistics.median(outcome.latencies)),
                text.duration(max(outcome.latencies)),
                text.figure(batches / outcome.seconds),
                text.figure(gigabytes / outcome.seconds),
                text.figure(outcome.cpu_seconds / gigabytes),
            ]
        )
    return text.table(rows)


def compare(outcomes: dict[str, Outcome], crops: int) -> int:
    reference, *_ = outcomes.values()
    differing = [
        repr(name)
        for name, outcome in outcomes.items()
        if not np.array_equal(outcome.outputs, reference.outputs)
    ]
    if differing:
        print(f"Answers differ from one process's for {', '.join(differing)}.", file=sys.stderr)
        return 1
    _say(
        f"Every route gave the same answers, bit for bit, for all {crops:,} crops. "
        f"The model named the right photograph for {reference.correct / crops:.1%} of them."
    )
    return 0
