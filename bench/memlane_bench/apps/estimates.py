"""From a cell's repeats to its figures."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import astuple

import numpy as np

from .results import Estimate, Repeat, Stages, Summary

CONFIDENCE = 0.95
Figure = Callable[[Repeat], float]


def throughput(repeat: Repeat) -> float:
    return repeat.throughput


def transport_seconds(repeat: Repeat) -> float:
    return statistics.median(request.transport for request in repeat.requests)


def latency_seconds(repeat: Repeat) -> float:
    return statistics.median(request.latency for request in repeat.requests)


def estimate(values: Sequence[float]) -> Estimate:
    """The geometric mean, with Student's interval: the noise of a time grows with its size."""
    from scipy.special import stdtrit

    logs = [math.log(value) for value in values]
    mean = statistics.fmean(logs)
    if len(logs) < 2:
        return Estimate(math.exp(mean), None, None)
    error = statistics.stdev(logs) / math.sqrt(len(logs))
    margin = float(stdtrit(len(logs) - 1, (1 + CONFIDENCE) / 2)) * error
    return Estimate(*(math.exp(mean + offset) for offset in (0, -margin, margin)))


def ratio(figure: Figure, over: Sequence[Repeat], under: Sequence[Repeat]) -> Estimate:
    """Pairs the repeats that ran next to each other, so that a drift in speed cancels."""
    return estimate([figure(a) / figure(b) for a, b in zip(over, under, strict=True)])


def summarise(repeats: Sequence[Repeat], bytes_per_request: int) -> Summary:
    requests = [request for repeat in repeats for request in repeat.requests]
    latencies = [request.latency for request in requests]
    gigabytes = len(requests) * bytes_per_request / 1e9

    def over_repeats(figure: Figure) -> Estimate:
        return estimate([figure(repeat) for repeat in repeats])

    def per_request(counts: list[int | None]) -> float | None:
        return None if None in counts else sum(filter(None, counts)) / len(requests)

    return Summary(
        requests=len(requests),
        throughput=over_repeats(throughput),
        transport_seconds=over_repeats(transport_seconds),
        latency_seconds=over_repeats(latency_seconds),
        latency_p50_seconds=statistics.median(latencies),
        latency_p99_seconds=float(np.percentile(latencies, 99, method="higher")),
        stages=Stages(*map(statistics.median, zip(*map(astuple, requests), strict=True))),
        cpu_seconds_per_gb=sum(repeat.cpu_seconds for repeat in repeats) / gigabytes,
        peak_memory_bytes=max(repeat.peak_memory_bytes for repeat in repeats),
        instructions_per_request=per_request([repeat.instructions for repeat in repeats]),
        cache_misses_per_request=per_request([repeat.cache_misses for repeat in repeats]),
    )
