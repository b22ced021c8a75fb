"""One estimate and one t test for each row of pairs, with a false-discovery rule over the rows."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from adbench.judge import student
from adbench.judge.verdicts import ALPHA, APART, Estimate
from adbench.model.results import Pair

FEWEST_PAIRS, PAIRS_FOR_AN_ALARM = 2, 3
# A single flagged case needs p < 0.005 divided by the number of cases. With more flagged cases the
# false discovery rate may rise to 3%. Both lie well below the promised 5%, because a row is tested
# again after every pair.
_FALSE_IF_SINGLE, _FALSE_AMONG_MANY = 0.005, 0.03
_MOST_BORROWED = 4  # degrees of freedom that a row's variance takes from the median row's
_ALIKE = 3  # a row with more than so many times the median variance borrows that much less
_PAIRS_TO_WINSORISE = 7  # with fewer, the middle pairs too often agree by luck
_FLOOR = 0.002  # no pair of processes is trusted to agree more closely than this
_SERVER_BIAS = 0.003  # the most that was seen between forks of one fork server, on identical code
_DRIFT = 0.03  # the least deviation of a pair whose sides run one after the other
_LAYOUTS = 0.02  # the deviation of a large change between fork servers


class Summary(NamedTuple):
    """Of one row's pairs. Each gives one log ratio: the median over its samples."""

    centre: float  # their mean without a fifth at each end, as a whole process can be far off
    variance: float  # of one pair
    freedom: int
    within: float  # the part of that variance which a typical pair's own samples account for
    between: float  # the variance of the mean over fork servers, whose forks share a bias
    bias: float  # the variance of a bias that all the fork servers may share
    span: tuple[float, float] | None  # their range, if the sides' processes are wholly apart


def summary(pairs: Sequence[Pair], servers: Sequence[str] = (), in_turn: bool = False) -> Summary:
    samples = [[math.log(head / base) for base, head in zip(*pair, strict=True)] for pair in pairs]
    ratios = list(map(statistics.median, samples))
    within = statistics.median(
        (1.4826 * statistics.median(abs(sample - ratio) for sample in own)) ** 2 / len(own)
        for own, ratio in zip(samples, ratios, strict=True)
    )
    cut = len(pairs) // 5
    kept = sorted(ratios)[cut : len(pairs) - cut]
    spread, freedom = ratios, len(pairs) - 1
    if len(pairs) >= _PAIRS_TO_WINSORISE:  # Yuen (1974)
        spread, freedom = kept + [kept[0], kept[-1]] * cut, len(kept) - 1
    groups: dict[object, list[float]] = {}
    for index, (ratio, server) in enumerate(zip(ratios, servers, strict=False)):
        groups.setdefault(server or index, []).append(ratio)
    shared = list(map(statistics.median, groups.values())) if len(groups) < len(pairs) else []
    base, head = (list(map(statistics.median, side)) for side in zip(*pairs, strict=True))
    is_apart = max(min(head) / max(base), min(base) / max(head)) >= APART
    return Summary(
        statistics.fmean(kept),
        _squares(spread) / max(freedom, 1),
        freedom,
        max(within, _DRIFT**2) if in_turn else within,
        _squares(shared) / max(len(shared) * (len(shared) - 1), 1),
        _SERVER_BIAS**2 / len(shared) if shared else 0,
        (min(ratios), max(ratios)) if is_apart else None,
    )


def estimates(
    rows: Mapping[str, Summary], family: int, hidden: Sequence[Summary] = ()
) -> dict[str, Estimate]:
    """`family` is the number of rows in all shards together. The `hidden` rows are tested with the
    others, and get no estimate."""
    return dict(zip(rows, _tested([*rows.values(), *hidden], family), strict=False))


def _tested(rows: Sequence[Summary], family: int) -> list[Estimate]:
    tested = {index: row for index, row in enumerate(rows) if row.freedom}
    # A variance from few pairs is usually below the true one, by about this factor.
    unbiased = [row.variance / (1 - 2 / (9 * row.freedom)) ** 3 for row in tested.values()]
    lent = min(_MOST_BORROWED, (len(tested) - 1) // 2)
    typical = max(statistics.median(unbiased) if lent > 0 else 0, _FLOOR**2)
    tests = {}
    for index, row in tested.items():
        borrowed = lent * min(1, _ALIKE * typical / (row.variance or typical))
        pooled = (row.freedom * row.variance + borrowed * typical) / (row.freedom + borrowed)
        variance = max(pooled, typical, row.within) / (row.freedom + 1)
        tests[index] = math.sqrt(variance + row.bias), row.freedom + borrowed
    level = _level(
        [
            2 * student.tail(df, abs(rows[index].centre) / error)
            for index, (error, df) in tests.items()
        ],
        max(family, len(tests), 1),
    )
    found = [Estimate(row.centre) for row in rows]
    for index, (error, freedom) in tests.items():
        row, count = rows[index], rows[index].freedom + 1
        # A real change can depend on the memory layout, and a few fork servers sample only a few
        # layouts.
        of_layouts = min(abs(row.centre) / 5, _LAYOUTS) * math.sqrt(row.bias) / _SERVER_BIAS
        # Repeated testing can stop on a lucky result, so the interval is widened.
        misses = ALPHA * FEWEST_PAIRS / min(count, 4)
        margin = student.critical_value(freedom, misses / 2) * math.hypot(
            max(error, math.sqrt(row.between)), of_layouts
        )
        alarm = student.critical_value(freedom, level / 2) * error
        found[index] = Estimate(
            *(row.centre, error, margin, alarm),
            span=row.span,
            can_alarm=count >= PAIRS_FOR_AN_ALARM,
            span_suffices=count > PAIRS_FOR_AN_ALARM,
        )
    return found


def _level(chances: Sequence[float], family: int) -> float:
    """The p-value below which a row is flagged, found by stepping up as Benjamini and Hochberg
    (1995) do."""

    def allowed(count: int) -> float:
        return min(count * _FALSE_IF_SINGLE, _FALSE_AMONG_MANY) * count / family

    return allowed(max((k for k, p in enumerate(sorted(chances), 1) if p <= allowed(k)), default=1))


def _squares(values: Sequence[float]) -> float:
    mean = sum(values) / max(len(values), 1)
    return sum((value - mean) ** 2 for value in values)
