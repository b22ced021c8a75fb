"""A pair whose sides cannot both be on the GPU: one runs and ends before the other begins."""

import random
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from adbench.engine.job_context import JobContext
from adbench.engine.rows import Row
from adbench.engine.servers.starter import Started, Starter
from adbench.model.api import Preparation
from adbench.model.specs import RowSpec

_T = TypeVar("_T")


def is_needed(row: Row, place: JobContext) -> bool:
    is_exclusive = place.slot.gpu and place.slot.gpu.gpu.is_exclusive
    return bool(row.spec.base) and bool(is_exclusive or row.is_sequential)


def on_both(
    row: Row, place: JobContext, how: Preparation, work: Callable[[Started], _T]
) -> list[_T]:
    """For work that does not need the sides to be alive at once."""
    if is_needed(row, place):
        return each(row, place, how, work)
    with place.start(row.spec, how) as sides:
        return list(map(work, sides))


def each(row: Row, place: JobContext, how: Preparation, work: Callable[[Started], _T]) -> list[_T]:
    """What `work` gives for the base and for the head, which come in random order."""
    targets, found = place.starter.targets(row.spec), {}
    place.starter.launcher.stop_kept()
    for side in random.sample(range(2), 2):
        target = replace(targets[side], fallback=None)
        # Another tool's benchmark must not stay in a process that is kept for its fixtures.
        alone = RowSpec(
            replace(target, case=replace(target.case, alone=target.case.traits.is_collected))
        )
        own = replace(place, starter=Starter(place.starter.launcher, [alone]))
        with own.start(alone, replace(how, alike=not row.spec.is_ranked)) as (started,):
            found[side] = work(started)
    return [found[0], found[1]]
