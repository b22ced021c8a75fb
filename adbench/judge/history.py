"""One case's history, from the paired ratios of its comparisons.

Chaining every ratio would add up the errors of hundreds of comparisons that changed nothing. So the
level moves only at a confirmed change, and its uncertainty is that of those changes alone.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

# Two measurements of one large change differ by about this share of it, beyond their intervals.
_REPEATABILITY = 0.05


class Reading(NamedTuple):
    """One paired row. Commits are given by their places in the history, and ratios as logs."""

    base: int
    head: int
    centre: float
    margin: float  # half the 95% interval
    bound: float  # the threshold
    is_confirmed: bool
    upgrade: str = ""  # the libraries that differ, if the two sides are one commit


class Kind(StrEnum):
    REGRESSION = "regression"
    ACCEPTED = "accepted change"
    REPAIR = "repair"
    SPEED_UP = "speed-up"


class Point(NamedTuple):
    """The logs of the time at one commit, relative to the first."""

    place: int
    measured: float
    margin: float
    level: float
    level_margin: float


@dataclass
class Step:
    reading: Reading
    size: float
    kind: Kind
    left: float = 0  # of a regression that is still open


@dataclass
class History:
    points: list[Point] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)

    @property
    def open(self) -> list[Step]:
        return [step for step in self.steps if step.left]


def follow(readings: Iterable[Reading], accepted: Collection[int] = ()) -> History:
    """`readings` come oldest first. `accepted` are the commits that accept a change in the case.

    A commit that was measured again keeps all its points. Its level follows the comparison with the
    nearest base, or the newest of those.
    """
    ordered = sorted(readings, key=lambda each: (each.head, bool(each.upgrade), each.base))
    deciding = {(each.head, each.upgrade): each for each in ordered}
    found = History([Point(min(each.base for each in ordered), 0, 0, 0, 0)])
    level, variance, upgrade = 0.0, 0.0, ""
    for reading in ordered:
        if reading.upgrade and reading.upgrade == upgrade:  # a night may repeat the last one's
            continue
        _accept(found, max((place for place in accepted if place <= reading.base), default=-1))
        spanned = [
            step
            for step in found.steps
            if step.reading.head > reading.base and not step.reading.upgrade
        ]
        size = reading.centre - sum(step.size for step in spanned)
        measured = level + size
        if reading is deciding[reading.head, reading.upgrade]:
            upgrade = reading.upgrade or upgrade
            if _moves(found, reading, size, spanned):
                found.steps.append(_step(found, reading, size))
                level, variance = measured, variance + reading.margin**2
        found.points.append(
            Point(reading.head, measured, reading.margin, level, math.sqrt(variance))
        )
    _accept(found, max(accepted, default=-1))
    return found


def _moves(history: History, reading: Reading, size: float, spanned: list[Step]) -> bool:
    if spanned:  # only the part that those steps do not account for is a new step
        doubt = math.hypot(reading.margin, *map(_margin, spanned))
        return abs(size) > reading.bound + doubt
    if reading.is_confirmed:
        return True
    # Undoing a regression that was just over the threshold can read just under it.
    return size + reading.margin < 0 and any(_undoes(s, reading, -size) for s in history.open)


def _step(history: History, reading: Reading, size: float) -> Step:
    """A gain repairs the open regression of its own size, or else the newest ones first."""
    if size > 0:
        return Step(reading, size, Kind.REGRESSION, left=size)
    gain, regressions = -size, history.open[::-1]
    matching = [step for step in regressions if _undoes(step, reading, gain)]
    for step in sorted(matching, key=lambda step: abs(step.left - gain))[:1] or regressions:
        paid = step.left if gain > step.left or _undoes(step, reading, gain) else max(gain, 0)
        step.left, gain = step.left - paid, gain - paid
    return Step(reading, size, Kind.REPAIR if regressions else Kind.SPEED_UP)


def _undoes(regression: Step, reading: Reading, gain: float) -> bool:
    allowed = reading.bound + math.hypot(_margin(regression), reading.margin)
    return gain > regression.left / 2 and abs(regression.left - gain) <= allowed


def _margin(step: Step) -> float:
    return math.hypot(step.reading.margin, _REPEATABILITY * step.size)


def _accept(history: History, place: int) -> None:
    """The commit at this place accepts the level that the case has there."""
    for step in history.open:
        if step.reading.head <= place:
            step.kind, step.left = Kind.ACCEPTED, 0
