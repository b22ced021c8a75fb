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
    trimmed = {name: _combine(pairs, _trim(pairs)) for name, pairs in cases.items()}
    whole = {
        name: _combine(pairs, 0) if _trim(pairs) else trimmed[name] for name, pairs in cases.items()
    }
    priors = [
        borrowing.prior([(row.variance, row.kept - 1) for row in rows.values() if row.variance])
        for rows in (trimmed, whole)
    ]
    found = {}
    for name, pairs in cases.items():
        centre = trimmed[name].centre
        if not trimmed[name].variance:
            found[name] = Estimate(centre)
            continue
        # Each look spends its own share of the 5%. The shares of all looks add up to one.
        tail = ALPHA * FEWEST_PAIRS / (len(pairs) * (len(pairs) + 1)) / 2
        # Trimming sheds a process that is far off, but leaves few pairs to judge the spread by. So
        # an alarm may come from the trimmed pairs or from all, at half the level each.
        ways = [trimmed[name], whole[name]] if _trim(pairs) else [trimmed[name]]
        of_servers = _of_servers(pairs, (servers or {}).get(name, ()))
        errors = [
            _errors(row, prior, *of_servers) for row, prior in zip(ways, priors, strict=False)
        ]
        # The interval is that of the likelier kind of row. An alarm must hold against either.
        likelier = max(errors[0])._replace(weight=1)
        margin = borrowing.margin([likelier], tail)
        alarm = min(
            abs(row.centre - centre) + borrowing.margin(own, tail / family / len(ways))
            for row, own in zip(ways, errors, strict=True)
        )
        found[name] = Estimate(
            centre,
            math.sqrt(likelier.variance),
            margin,
            max(margin, alarm),
            span=_span(pairs),
            provisional=len(pairs) < _PAIRS_FOR_A_RANGE,
        )
    return found


def log_ratio(pairs: Sequence[Pair]) -> float:
    return _combine(pairs, _trim(pairs)).centre


class _Row(NamedTuple):
    centre: float
    kept: int  # pairs left after trimming
    variance: float  # of one kept pair; 0 while there are too few to say
    within: float  # the part of that which a typical pair's own turns account for


def _errors(
    row: _Row, prior: borrowing.Prior, between: float, shared: float
) -> list[borrowing.Component]:
    """How the row's centre may vary. Pairs may agree by luck more closely than the noise inside
    each allows."""
    return [
        c._replace(variance=max(max(c.variance, row.within) / row.kept, between) + shared)
        for c in borrowing.mixture(row.variance, row.kept - 1, prior)
    ]


def _trim(pairs: Sequence[Pair]) -> int:
    """How many to drop at each end. Now and then a whole process is far off, which would otherwise
    leave its row unsure for good."""
    return len(pairs) // 5


def _combine(pairs: Sequence[Pair], cut: int) -> _Row:
    """The trimmed mean and its winsorised variance (Yuen 1974)."""
    centres, withins = zip(*sorted(map(_summarise, pairs)), strict=True)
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
