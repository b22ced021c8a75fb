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
from adbench.explain import difference, layers
from adbench.model.api import Preparation, Prepared
from adbench.model.edits import Edit
from adbench.model.failure import Failure
from adbench.model.profiles import Breakdown, Explanation, Profile, Profiling
from adbench.model.records import Coverage, Explained, FigureExplained, Profiled
from adbench.reach import changed_code, edits

_FEWEST_TURNS, _MOST_TURNS, _SECONDS = 3, 9, 0.6
_TURN_SECONDS, _MOST_CALLS = 0.005, 10
_SAMPLED_TURN_SECONDS = 0.06  # which is some 120 samples
_MOST_ENTRIES = 30  # for a figure other than the time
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


def of_figure(
    row: Row, place: Workplace, figure: str, level: tuple[float, float]
) -> FigureExplained:
    """Explains a change in "memory", "trace" or "compile". `level` is each side's figure."""
    how = Preparation(origins=figure != "trace", explains=figure, warm=figure == "memory")

    def profiled(side: Started) -> tuple[Profile, Sequence[str]]:
        return side.worker.profile_of(figure), side.worker.loaded().files

    try:
        (was, base_files), (now, head_files) = in_turn.on_both(row, place, how, profiled)
    except Failure as failure:
        return FigureExplained(row.name, figure, Explanation(failure=str(failure)))
    reached = _edits(row, place, sorted({*base_files, *head_files}), plain=False)
    least = max(level) / 1000  # a side may compile nothing at all
    found = difference.explain(
        [was], [now], (max(level[0], least), max(level[1], least)), False, reached
    )
    return FigureExplained(
        row.name, figure, replace(found, entries=found.entries[:_MOST_ENTRIES], traces=())
    )


def breakdown(row: Row, place: Workplace) -> Profiled:
    """Of a case alone, for `adbench profile`."""
    seconds = row.sides[1].value or 1
    how = Profiling(min(math.ceil(_TURN_SECONDS / seconds), _MOST_CALLS))
    try:
        with place.start(row.contrast, Preparation(origins=True)) as (side,):
            memory = side.worker.find_layers()
            (turns,) = _profiles([side.worker], how, [seconds], place.clock)
    except Failure as failure:
        return Profiled(row.name, Breakdown(note=f"The profile failed: {failure}."))
    return Profiled(row.name, layers.breakdown(turns, seconds, memory))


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
    started, note = clock(), ""
    while len(turns) < _MOST_TURNS:
        turns.append(turn(how))
        # Where one side cannot list its operators, all of the other's would look new.
        if any(each.overflowed or each.note for each in turns[-1]) and not how.sampled:
            note = max(each.note for each in turns[-1])
            number = max(how.number, math.ceil(_SAMPLED_TURN_SECONDS / max(level)))
            turns, how, started = [], replace(how, number=number, sampled=True), clock()
        spent = clock() - started
        if len(turns) >= _FEWEST_TURNS - (spent > 20 * _SECONDS) and spent > _SECONDS:
            break
    return [tuple(replace(each, note=note) for each in own) for own in zip(*turns, strict=True)]
