"""Tells whether two sets of repeats differ by more than their noise."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

CONFIDENCE = 0.95
FEWEST_REPEATS = 2

Verdict = Literal["better", "worse", "same", "noise"]


@dataclass(frozen=True)
class Ratio:
    """After over before, with its confidence interval."""

    value: float
    low: float
    high: float

    def verdict(self, tolerance: float, more_is_better: bool) -> Verdict:
        """A change is larger than the tolerance, and its interval leaves out 1."""
        least, most = 1 / (1 + tolerance), 1 + tolerance
        if not self.low <= 1 <= self.high and not least <= self.value <= most:
            return "better" if (self.value > 1) == more_is_better else "worse"
        return "same" if least <= self.low and self.high <= most else "noise"


def ratio(before: Sequence[float], after: Sequence[float], comparisons: int) -> Ratio:
    """Student's interval for the ratio of two geometric means.

    Logarithms suit times, whose noise grows with their size. Both sides are taken to be equally
    noisy, since three repeats are too few to estimate each. The interval is widened by Bonferroni's
    rule, so that all of a report's comparisons hold together at CONFIDENCE.
    """
    from scipy.special import stdtrit

    logs = [[math.log(value) for value in repeats] for repeats in (before, after)]
    difference = statistics.fmean(logs[1]) - statistics.fmean(logs[0])
    freedom = len(before) + len(after) - 2
    variance = sum(statistics.variance(side) * (len(side) - 1) for side in logs) / freedom
    error = math.sqrt(variance * (1 / len(before) + 1 / len(after)))
    margin = float(stdtrit(freedom, 1 - (1 - CONFIDENCE) / 2 / comparisons)) * error
    return Ratio(*(math.exp(min(difference + offset, 700)) for offset in (0, -margin, margin)))
