"""Estimates from pairs of processes, valid however often they are looked at."""

import math
import statistics
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from adbench.judge import borrowing
from adbench.judge.verdicts import ALPHA, APART, Estimate
from adbench.model.results import Pair

FEWEST_PAIRS = 3
_FLOOR = 0.002  # no pair of processes is trusted to agree more closely than this
_SERVER_BIAS = 0.003  # the most that was seen between forks of one server, on identical code
_PAIRS_FOR_A_RANGE = 6  # from so many on, the pairs' range holds their median 97 times in 100


def estimates(
    cases: Mapping[str, Sequence[Pair]],
    family: int,
    servers: Mapping[str, Sequence[str]] | None = None,
) -> dict[str, Estimate]:
    """`family` is the number of rows among which one false alarm in twenty runs is allowed."""
    rows = {name: _combine(pairs) for name, pairs in cases.items()}
    prior = borrowing.prior([(row.variance, row.kept - 1) for row in rows.values() if row.variance])
    found = {}
    for name, row in rows.items():
        pairs = cases[name]
        if not row.variance:
            found[name] = Estimate(row.centre)
            continue
        between, shared = _of_servers(pairs, (servers or {}).get(name, ()))
        # Pairs may agree by luck more closely than the noise inside each allows.
        errors = [
            c._replace(variance=max(max(c.variance, row.within) / row.kept, between) + shared)
            for c in borrowing.mixture(row.variance, row.kept - 1, prior)
        ]
        # Each look spends its own share of the 5%. The shares of all looks add up to one.
        spent = ALPHA * FEWEST_PAIRS / (len(pairs) * (len(pairs) + 1))
        # The interval is that of the likelier kind of row. An alarm must hold against either.
        likelier = max(errors)._replace(weight=1)
        margin = borrowing.margin([likelier], spent / 2)
        found[name] = Estimate(
            row.centre,
            math.sqrt(likelier.variance),
            margin,
            max(margin, borrowing.margin(errors, spent / 2 / family)),
            span=_span(pairs),
            provisional=len(pairs) < _PAIRS_FOR_A_RANGE,
        )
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


@lru_cache(maxsize=2**14)  # the schedule judges the same pairs again and again
def _summarise(pair: Pair) -> tuple[float, float]:
    """The median log ratio of a pair's turns, and that median's variance."""
    ratios = [math.log(head / base) for base, head in zip(*pair, strict=True)]
    centre = statistics.median(ratios)
    deviation = 1.4826 * statistics.median(abs(ratio - centre) for ratio in ratios)
    return centre, deviation**2 / len(ratios)


def _of_servers(pairs: Sequence[Pair], servers: Sequence[str]) -> tuple[float, float]:
    """Pairs forked from one server share its memory layout, which more of them cannot average out.

    Returns the variance of the mean over servers, and that of the bias which servers can have.
    """
    groups: dict[object, list[float]] = {}
    for index, (pair, server) in enumerate(zip(pairs, servers, strict=False)):
        groups.setdefault(server or index, []).append(_summarise(pair)[0])
    if len(groups) in (0, len(pairs)):
        return 0, 0
    centres = list(map(statistics.median, groups.values()))
    between = statistics.variance(centres) / len(centres) if centres[1:] else 0
    return between, _SERVER_BIAS**2 / len(centres)


def _span(pairs: Sequence[Pair]) -> tuple[float, float] | None:
    """The least and greatest log ratio, if every process of one side was far slower than every
    process of the other."""
    base, head = (list(map(statistics.median, side)) for side in zip(*pairs, strict=True))
    if max(min(head) / max(base), min(base) / max(head)) < APART:
        return None
    ratios = [_summarise(pair)[0] for pair in pairs]
    return min(ratios), max(ratios)
