"""A pair whose sides cannot both be on the GPU: one runs and ends before the other begins."""

import random
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from adbench.engine.rows import Row
from adbench.engine.servers.plan import Purpose
from adbench.engine.servers.starter import Started, Starter
from adbench.engine.workplace import Workplace
from adbench.model.api import Preparation
from adbench.model.arms import Contrast

_T = TypeVar("_T")


def is_needed(row: Row, place: Workplace) -> bool:
    is_exclusive = place.lane.gpu and place.lane.gpu.gpu.is_exclusive
    return bool(row.contrast.base) and bool(is_exclusive or row.is_in_turn)


def on_both(
    row: Row, place: Workplace, how: Preparation, work: Callable[[Started], _T]
) -> list[_T]:
    """For work that does not need the sides to be alive at once."""
    if is_needed(row, place):
        return each(row, place, how, work)
    with place.start(row.contrast, how) as sides:
        return list(map(work, sides))


def each(row: Row, place: Workplace, how: Preparation, work: Callable[[Started], _T]) -> list[_T]:
    """What `work` gives for the base and for the head, which come in random order."""
    arms, found = place.starter.arms(row.contrast), {}
    place.starter.launcher.stop_kept()
    for side in random.sample(range(2), 2):
        arm = replace(arms[side], fallback=None)
        # Another tool's benchmark must not stay in a process that is kept for its fixtures.
        alone = Contrast(replace(arm, case=replace(arm.case, alone=arm.case.is_existing)))
        own = replace(place, starter=Starter(place.starter.launcher, [alone]))
        purpose = Purpose.ORDINARY if how.plain else Purpose.STEADY
        with own.start(alone, replace(how, alike=not row.contrast.is_ranked), purpose) as (
            started,
        ):
            found[side] = work(started)
    return [found[0], found[1]]
