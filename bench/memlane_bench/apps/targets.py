"""memlane's targets for whole applications, and Rocket's claims, beside a run's figures."""

from collections.abc import Callable, Iterator, Sequence

from . import estimates
from .cells import CLIENTS_PER_CORE, PEERS
from .estimates import Figure
from .results import Cell, Claim, Estimate, Summary, Verdict, WorkloadResult

# Each peer, and the cell of memlane's that is used in the same way.
LIKE_FOR_LIKE = dict.fromkeys(PEERS, "memlane") | {"iceoryx2-in-place": "memlane-in-place"}
SHARED_MEMORY_PEERS = ("iceoryx2", "iceoryx2-in-place", "ray")
# Equal throughputs measure a little apart, so one this close to a peer's counts as level, unless
# its whole interval is below.
LEVEL = 0.95


def judge(workload: WorkloadResult) -> Iterator[Verdict]:
    cells = {cell.name: cell for cell in workload.cells if cell.status == "ok"}
    subscriptions = {cell.setting.subscription for cell in workload.cells}

    def ratio(figure: Figure, over: str, under: str) -> Estimate | None:
        if over in cells and under in cells:
            return estimates.ratio(figure, cells[over].repeats, cells[under].repeats)
        return None

    def at_least(target: str, bound: float, figure: Estimate | None) -> Verdict:
        met = figure.value >= bound if figure else None
        return Verdict(workload.name, target, f"at least {bound:g}", figure, met)

    def level(target: str, figure: Estimate | None) -> Verdict:
        met = figure.value >= LEVEL and (figure.high or figure.value) >= 1 if figure else None
        return Verdict(workload.name, target, f"at least 1, or {LEVEL} within noise", figure, met)

    if "unpinned" in subscriptions:
        for peer, bound in {"grpc": 10, **dict.fromkeys(SHARED_MEMORY_PEERS, 1)}.items():
            figure = ratio(estimates.transport_seconds, peer, LIKE_FOR_LIKE[peer])
            yield at_least(f"transport time: {peer} over {LIKE_FOR_LIKE[peer]}", bound, figure)
        for peer, own in LIKE_FOR_LIKE.items():
            yield level(f"throughput: {own} over {peer}", ratio(estimates.throughput, own, peer))

    for subscription in CLIENTS_PER_CORE:
        if subscription not in subscriptions:
            continue
        default = f"{subscription}/memlane-map"
        pinned = [cell for cell in cells.values() if cell.setting.subscription == subscription]
        own_best, peer_best = (
            _fastest([cell for cell in pinned if cell.setting.transport in transports])
            for transports in (("memlane",), PEERS)
        )
        target = f"throughput, {subscription}: defaults over the best"
        yield at_least(f"{target} cell", 0.9, ratio(estimates.throughput, default, own_best))
        yield level(f"{target} peer", ratio(estimates.throughput, default, peer_best))


def claims(workloads: Sequence[WorkloadResult]) -> list[Claim]:
    """Rocket's gains are its best over the synchronous CPU copy, and so are these."""
    pairs = [
        (f"{workload.name}, {cell.name}", cell.summary, baseline.summary)
        for workload in workloads
        for cell in workload.cells
        if cell.summary and cell.path and cell.path["engine"] == "dsa"
        for baseline in workload.cells
        if baseline.summary
        and baseline.setting.role == "cpu-baseline"
        and baseline.setting.subscription == cell.setting.subscription
    ]
    if not pairs:
        return []

    def best(gain: Callable[[Summary, Summary], float | None]) -> tuple[float | None, str]:
        gains = [(gain(dsa, cpu), source) for source, dsa, cpu in pairs]
        known = [(value, source) for value, source in gains if value is not None]
        return max(known) if known else (None, "the machine gave no counters")

    def speed_up(dsa: Summary, cpu: Summary) -> float:
        return dsa.throughput.value / cpu.throughput.value

    def saving(dsa: float | None, cpu: float | None) -> float | None:
        return 100 * (1 - dsa / cpu) if dsa and cpu else None

    latency = best(lambda dsa, cpu: saving(dsa.latency_seconds.value, cpu.latency_seconds.value))
    instructions = best(
        lambda dsa, cpu: saving(dsa.instructions_per_request, cpu.instructions_per_request)
    )
    gain = best(lambda dsa, cpu: 100 * (speed_up(dsa, cpu) - 1))
    return [
        Claim("throughput", "x", 2.1, *best(speed_up)),
        Claim("lower latency", "%", 72, *latency),
        Claim("fewer instructions", "%", 22, *instructions),
        Claim("more throughput, as in its introduction", "%", 15, *gain),
    ]


def _fastest(cells: Sequence[Cell]) -> str:
    speeds = {cell.name: cell.summary.throughput.value for cell in cells if cell.summary}
    return max(speeds, key=speeds.__getitem__, default="")
