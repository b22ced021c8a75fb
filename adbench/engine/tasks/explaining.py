"""Profiles a pair of workers in turns, apart from their timing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from adbench.engine import figures
from adbench.engine.rows import Row
from adbench.engine.servers.plan import Purpose
from adbench.engine.servers.starter import Started
from adbench.engine.tasks import in_turn, tracing
from adbench.engine.workers import Worker, alone
from adbench.engine.workplace import Workplace
from adbench.explain import difference
from adbench.model.api import Preparation, Prepared
from adbench.model.edits import Edit
from adbench.model.failure import Failure
from adbench.model.profiles import Explanation, Profile, Profiling
from adbench.model.records import Coverage, Explained
from adbench.reach import changed_code, edits

_FEWEST_TURNS, _MOST_TURNS, _SECONDS = 3, 9, 0.6
_TURN_SECONDS, _MOST_CALLS = 0.005, 10
_SAMPLED_TURN_SECONDS = 0.06  # which is some 120 samples
_PLAIN_TURN_SECONDS, _MOST_PLAIN_CALLS = 0.7, 200


class _Profiled(NamedTuple):
    prepared: Prepared
    turns: Sequence[Profile]
    files: Sequence[str]


def run(row: Row, place: Workplace, level: tuple[float, float], plain: bool) -> Explained:
    """`level` is each side's time in the row. If this fails, the row keeps its verdict."""
    span, most = (_PLAIN_TURN_SECONDS, _MOST_PLAIN_CALLS) if plain else (_TURN_SECONDS, _MOST_CALLS)
    how = Preparation(plain=plain, origins=True, packages=row.contrast.in_two_environments)
    turn = Profiling(min(math.ceil(span / max(level)), most), plain)

    def profiled(sides: Sequence[Started]) -> list[_Profiled]:
        libraries = figures.differing(sides[0].prepared, sides[-1].prepared)
        workers, own = [side.worker for side in sides], replace(turn, libraries=libraries)
        found = zip(sides, _profiles(workers, own, level, place.clock), strict=True)
        return [
            _Profiled(side.prepared, turns, side.worker.loaded().files) for side, turns in found
        ]

    try:
        if in_turn.is_needed(row, place):
            base, head = in_turn.each(row, place, how, lambda side: profiled([side])[0])
        else:
            with place.start(
                row.contrast, how, Purpose.ORDINARY if plain else Purpose.STEADY
            ) as sides:
                base, head = profiled(sides)
    except Failure as failure:
        return Explained(row.name, Explanation(failure=str(failure)))
    reached = _edits(row, place, sorted({*base.files, *head.files}), plain)
    was, now = zip(*zip(base.turns, head.turns, strict=False), strict=True)
    settings = figures.settings(base.prepared, head.prepared)
    return Explained(row.name, difference.explain(was, now, level, plain, reached, settings))


def _edits(row: Row, place: Workplace, loaded: Sequence[str], plain: bool) -> list[Edit]:
    """Those in the loaded files that the case has run. A `plain` loop's cost may be a rare one."""
    base, head = (arm.setup.tree for arm in row.contrast.arms)
    found = [edit for name in loaded for edit in edits.of_file(base, head, name)]
    known = {place for each in row.of(Coverage) for place in each.ran}
    if all(edit.spans[1] and edit.start in known for edit in found):
        return found
    traced = tracing.trace(row, place, lambda traced: plain)
    return [edit for edit in found if not traced or changed_code.has_run(edit, traced)]


def _profiles(
    workers: Sequence[Worker], how: Profiling, level: Sequence[float], clock: Callable[[], float]
) -> list[tuple[Profile, ...]]:
    def turn(how: Profiling) -> list[Profile]:
        found = []
        for worker in workers:
            with alone(worker, workers):
                found.append(worker.profile(how))
        return found

    if max(level) < _SECONDS:  # a profiler is slow the first time
        turn(replace(how, number=1))
    turns: list[list[Profile]] = []
    started = clock()
    while len(turns) < _MOST_TURNS:
        turns.append(turn(how))
        if any(profile.overflowed for profile in turns[-1]):
            number = max(how.number, math.ceil(_SAMPLED_TURN_SECONDS / max(level)))
            turns, how, started = [], replace(how, number=number, sampled=True), clock()
        spent = clock() - started
        if len(turns) >= _FEWEST_TURNS - (spent > 20 * _SECONDS) and spent > _SECONDS:
            break
    return list(zip(*turns, strict=True))
