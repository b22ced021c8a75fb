"""Estimates from pairs of processes, valid however often they are looked at."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from adbench.judge.verdicts import ALPHA, Estimate
from adbench.results.model import Pair

FEWEST_PAIRS = 3
_MOST_BORROWED = 4  # degrees of freedom that a row may take from the other rows
_FLOOR = 0.002  # no pair of processes is trusted to agree more closely than this


def estimates(cases: Mapping[str, Sequence[Pair]], family: int) -> dict[str, Estimate]:
    """`family` is the number of rows among which one false alarm in twenty runs is allowed."""
    from scipy.special import stdtrit

    rows = {name: _combine(pairs) for name, pairs in cases.items()}
    prior, borrowed = _prior(
        [(row.variance, row.kept - 1) for row in rows.values() if row.variance]
    )
    found = {}
    for name, row in rows.items():
        if not row.variance:
            found[name] = Estimate(row.centre)
            continue
        freedom = borrowed + row.kept - 1
        variance = (borrowed * prior + (row.kept - 1) * row.variance) / freedom
        # Pairs may agree by luck more closely than the noise inside each allows.
        error = math.sqrt(max(variance, row.within) / row.kept)
        # Each look spends its own share of the 5%. The shares of all looks add up to one.
        count = len(cases[name])
        spent = ALPHA * FEWEST_PAIRS / (count * (count + 1))
        margins = (-stdtrit(freedom, spent / 2 / tests) * error for tests in (1, family))
        found[name] = Estimate(row.centre, error, *map(float, margins))
    return found


def log_ratio(pairs: Sequence[Pair]) -> float:
    return _combine(pairs).centre


class _Row(NamedTuple):
    centre: float
    kept: int  # pairs left after trimming
    variance: float  # of one kept pair; 0 while there are too few to say
    within: float  # the part of that which a typical pair's own turns account for


def _combine(pairs: Sequence[Pair]) -> _Row:
    """The 20% trimmed mean and its winsorised variance (Yuen 1974).

    Now and then a whole process is far off. Untrimmed, it leaves its row unsure for good.
    """
    centres, withins = zip(*sorted(map(_summarise, pairs)), strict=True)
    cut = len(pairs) // 5
    kept = centres[cut : len(pairs) - cut]
    variance = 0.0
    if len(pairs) >= FEWEST_PAIRS:
        winsorised = [kept[0]] * cut + [*kept] + [kept[-1]] * cut
        variance = max(
            statistics.variance(winsorised) * (len(pairs) - 1) / (len(kept) - 1), _FLOOR**2
        )
    return _Row(statistics.fmean(kept), len(kept), variance, statistics.median(withins))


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
