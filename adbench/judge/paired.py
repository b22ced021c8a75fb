"""Estimates from pairs of processes, valid however often they are looked at."""

import math
import statistics
from collections.abc import Mapping, Sequence

from adbench.judge.verdicts import ALPHA, Estimate
from adbench.results.model import Pair

FEWEST_PAIRS = 3
_MOST_BORROWED = 4  # degrees of freedom that a row may take from the other rows
_FLOOR = 0.002  # no pair of processes is trusted to agree more closely than this


def estimates(cases: Mapping[str, Sequence[Pair]], family: int) -> dict[str, Estimate]:
    """`family` is the number of rows among which one false alarm in twenty runs is allowed."""
    from scipy.special import stdtrit

    summaries = {name: [_summarise(pair) for pair in pairs] for name, pairs in cases.items()}
    spreads = {
        name: (max(statistics.variance(c for c, _ in pairs), _FLOOR**2), len(pairs) - 1)
        for name, pairs in summaries.items()
        if len(pairs) >= FEWEST_PAIRS
    }
    prior, borrowed = _prior(list(spreads.values()))
    found = {}
    for name, pairs in summaries.items():
        count, centre = len(pairs), statistics.fmean(c for c, _ in pairs)
        if name not in spreads:
            found[name] = Estimate(centre)
            continue
        own, freedom = spreads[name]
        variance = (borrowed * prior + freedom * own) / (borrowed + freedom)
        # Pairs may agree by luck more closely than the noise inside each allows.
        variance = max(variance, statistics.fmean(within for _, within in pairs))
        error = math.sqrt(variance / count)
        # Each look spends its own share of the 5%. The shares of all looks add up to one.
        spent = ALPHA * FEWEST_PAIRS / (count * (count + 1))
        margins = (-stdtrit(freedom + borrowed, spent / 2 / rows) * error for rows in (1, family))
        found[name] = Estimate(centre, error, *map(float, margins))
    return found


def log_ratio(pairs: Sequence[Pair]) -> float:
    return statistics.fmean(_summarise(pair)[0] for pair in pairs)


def _summarise(pair: Pair) -> tuple[float, float]:
    """The median log ratio of a pair's turns, and that median's variance."""
    ratios = [math.log(head / base) for base, head in zip(*pair, strict=True)]
    centre = statistics.median(ratios)
    deviation = 1.4826 * statistics.median(abs(ratio - centre) for ratio in ratios)
    return centre, deviation**2 / len(ratios)


def _prior(spreads: Sequence[tuple[float, int]]) -> tuple[float, int]:
    """The variance typical of these rows, and its worth in degrees of freedom.

    Fitted by the moments of the log variances (Smyth 2004, the moderated t test): the more the
    rows differ beyond what chance explains, the less each borrows.
    """
    from scipy.special import digamma, polygamma

    if len(spreads) < 4:
        return 0, 0
    logs = [math.log(var) - digamma(free / 2) + math.log(free / 2) for var, free in spreads]
    chance = statistics.fmean(float(polygamma(1, free / 2)) for _, free in spreads)
    excess = statistics.variance(map(float, logs)) - chance
    for borrowed in range(min(_MOST_BORROWED, len(spreads) // 2), 0, -1):
        half = borrowed / 2
        if polygamma(1, half) >= excess:
            return math.exp(statistics.fmean(logs) + digamma(half) - math.log(half)), borrowed
    return 0, 0
