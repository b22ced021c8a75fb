"""Estimates from runs made at different times, whose drift no sample within them shows."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from adbench.judge import student
from adbench.judge.verdicts import ALPHA, Estimate, log_ratio, obstacle
from adbench.model.results import Figure, Run
from adbench.model.thresholds import Thresholds

ASSUMED_DRIFT = 0.25
"""The standard deviation of a log ratio between runs of the same code on a shared machine."""
_ASSUMED_WITHOUT_SPREAD = 0.65  # likewise, between two single measurements
FEWEST_STEPS = 3  # between earlier runs, before they are trusted over the assumption
FEWEST_TO_MOVE_TOGETHER = 4  # rows; of fewer, one edit often changes most
_FLOOR = 0.005
# Of a paired time against an unpaired one, from huge pages and shared caches.
_BIAS_OF_PAIRING = 0.03
_NORMAL = statistics.NormalDist()


def estimates(previous: Run, current: Run, history: Sequence[Run]) -> dict[str, Estimate]:
    """A figure with no spread gets an estimate only from its history, or for a huge change."""
    rows = _comparable(previous, current)
    steps = {name: _steps(name, now, history) for name, (_, now) in rows.items()}
    # A count is taken to be exact, unless its history moves in most runs.
    for name, (before, now) in list(rows.items()):
        moving = sum(map(bool, steps[name])) >= max(FEWEST_STEPS, len(steps[name]) / 2)
        if before.exact and now.exact and not moving:
            del rows[name], steps[name]
    everything = [abs(step) for own in steps.values() for step in own]
    typical = 1.4826 * statistics.median(everything) if everything else ASSUMED_DRIFT
    moved = previous.hardware_differs(current)
    found = {}
    for name, (before, now) in rows.items():
        centre, errors = log_ratio(before, now), (_error(before), _error(now))
        if moved or before.quick or now.quick:
            found[name] = Estimate(centre)
        elif None not in errors or len(steps[name]) >= FEWEST_STEPS:
            mixed = now.unit == "seconds" and bool(before.comparison) != bool(now.comparison)
            noise = math.hypot(errors[0] or 0, errors[1] or 0, _BIAS_OF_PAIRING if mixed else 0)
            found[name] = _estimate(centre, noise, steps[name], typical, len(rows))
        else:
            wide = _estimate(centre, _ASSUMED_WITHOUT_SPREAD, (), typical, len(rows))
            found |= {name: wide} if abs(centre) > wide.family_margin else {}
    return found


def common_shift(previous: Run, current: Run, thresholds: Thresholds) -> float:
    """The median log ratio of the times, if most of them moved the same way. Otherwise 0."""
    ratios = {
        name: log_ratio(before, now)
        for name, (before, now) in _comparable(previous, current).items()
        if not now.exact
    }
    if len(ratios) < FEWEST_TO_MOVE_TOGETHER:
        return 0
    shift = statistics.median(ratios.values())
    moved = sum(r * shift > 0 and abs(r) > math.log1p(thresholds.of(n)) for n, r in ratios.items())
    return shift if moved > len(ratios) / 2 else 0


def beyond(shift: float, estimate: Estimate) -> Estimate:
    """The machine may have caused a common shift, so only what exceeds it can be confirmed."""
    if estimate.centre * shift <= 0:
        return estimate
    return replace(estimate, family_margin=estimate.family_margin + abs(shift))


def _comparable(previous: Run, current: Run) -> dict[str, tuple[Figure, Figure]]:
    return {
        name: (before, now)
        for name, now in current.figures.items()
        if (before := previous.figures.get(name)) and not obstacle(before, now)
        if before.value and now.value
    }


def _estimate(
    centre: float, noise: float, steps: Sequence[float], typical: float, family: int
) -> Estimate:
    tails = ALPHA / 2, ALPHA / 2 / family
    if len(steps) < FEWEST_STEPS:
        error = max(ASSUMED_DRIFT, noise)  # the assumption was measured with such noise in it
        return Estimate(centre, error, *(-_NORMAL.inv_cdf(tail) * error for tail in tails))
    # Real changes are among the steps too, so the largest are clipped.
    scale = max(1.4826 * statistics.median(map(abs, steps)), typical, _FLOOR)
    own = math.sqrt(statistics.fmean(min(abs(step), 3 * scale) ** 2 for step in steps))
    error = max(own, typical, noise, _FLOOR)
    freedom = 2 * len(steps) / 3  # neighbouring steps share a run
    # A short history is never held to be worse than none, unless it shows more drift.
    margins = (
        min(
            student.critical_value(freedom, tail) * error,
            -_NORMAL.inv_cdf(tail) * max(error, ASSUMED_DRIFT),
        )
        for tail in tails
    )
    return Estimate(centre, error, *map(float, margins))


def _steps(name: str, now: Figure, history: Sequence[Run]) -> list[float]:
    """The changes between neighbouring runs, except where the two were measured as a pair."""
    figures = [f for run in history if (f := run.figures.get(name)) and not obstacle(f, now)]
    return [
        log_ratio(before, after)
        for before, after in pairwise(
            figure for figure in figures if figure.value and not figure.quick
        )
        if not (before.comparison and before.comparison == after.comparison)
    ]


def _error(figure: Figure) -> float | None:
    """The relative standard error within one run."""
    assert figure.value
    if len(figure.samples) < 2:
        return figure.error
    deviation = 1.4826 * statistics.median(abs(x - figure.value) for x in figure.samples)
    return 1.253 * deviation / figure.value / math.sqrt(len(figure.samples))
