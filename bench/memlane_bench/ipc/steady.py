"""What memlane still asks of the kernel once it is warm, and what it costs while idle."""

import time

from memlane.demo import text
from memlane.demo.processes import cpu_seconds

from .. import procfs
from ..syscalls import count_syscalls
from ..transports.memlane import Memlane
from .measure import Settings, recording_failure, show_progress
from .pair import Pair, open_pair
from .results import Results, SteadyState
from .worker import Turn

CALLS = 200
DELIVERIES = ("shared", "isolated")


def run(settings: Settings, results: Results) -> None:
    for size in settings.sizes:
        show_progress(f"steady, {text.size(size)}")
        for delivery in DELIVERIES:
            with (
                recording_failure(results, "steady", delivery, size),
                open_pair(Memlane({"delivery": delivery}), size) as pair,
                pair.running(),
            ):
                results.steady_states.append(_observe(delivery, pair, settings.turn_seconds))


def _observe(name: str, pair: Pair, turn_seconds: float) -> SteadyState:
    turn = Turn(calls=CALLS, reading="pages")
    pair.ask(Turn(seconds=turn_seconds, calls=CALLS // 10, reading=turn.reading))
    path = pair.ask("path")
    pair.ask(Turn(calls=CALLS // 10, reading=turn.reading))

    faults = -procfs.page_faults(pair.pids)
    pair.ask(turn)
    faults += procfs.page_faults(pair.pids)

    # Apart from the faults, as tracing changes who waits for whom.
    with count_syscalls(pair.pids) as syscalls:
        pair.ask(turn)
    sidecar_bytes = procfs.unshared_bytes(pair.daemons)

    idle_seconds = 8 * turn_seconds
    before = {pid: cpu_seconds([pid]) for pid in pair.pids}
    time.sleep(idle_seconds)
    busiest = max(cpu_seconds([pid]) - seconds for pid, seconds in before.items())

    return SteadyState(
        name=name,
        size=pair.size,
        calls=CALLS,
        page_faults_per_call=faults / CALLS,
        mappings_per_call=(syscalls["mmap"] + syscalls["mremap"] + syscalls["munmap"]) / CALLS,
        segment_allocations_per_call=(syscalls["memfd_create"] + syscalls["fallocate"]) / CALLS,
        idle_core_percent=100 * busiest / idle_seconds,
        sidecar_mb=sidecar_bytes / 1e6,
        path=path,
    )
