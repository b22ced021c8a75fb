"""Profiles both sides alternately, in other workers than those that were timed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from adbench.engine import figures
from adbench.engine.job_context import JobContext
from adbench.engine.rows import Row
from adbench.engine.servers.starter import Started
from adbench.engine.tasks import sequential, tracing
from adbench.engine.workers import Worker, alone
from adbench.explain import difference, layers
from adbench.explain.edits import outermost
from adbench.model.api import ForProfile, Prepared
from adbench.model.edits import Edit
from adbench.model.failure import Failure
from adbench.model.profiles import Breakdown, Explanation, Profile, Profiling
from adbench.model.records import Explained, FigureExplained, Profiled
from adbench.reach import changed_code, edits

_FEWEST_SAMPLES, _MOST_SAMPLES, _SECONDS = 3, 9, 0.6
_SAMPLE_SECONDS, _MOST_CALLS = 0.005, 10
_STACK_SAMPLING_SECONDS = 0.06  # which is some 120 samples
_MOST_ENTRIES = 30  # for a figure other than the time
_ORDINARY_SAMPLE_SECONDS, _MOST_ORDINARY_CALLS = 0.7, 200


class _Profiled(NamedTuple):
    prepared: Prepared
    samples: Sequence[Profile]
    files: Sequence[str]


def run(row: Row, place: JobContext, level: tuple[float, float], ordinary: bool) -> Explained:
    """`level` is each side's time in the row. If this fails, the row keeps its verdict."""
    span, most = (
        (_ORDINARY_SAMPLE_SECONDS, _MOST_ORDINARY_CALLS)
        if ordinary
        else (_SAMPLE_SECONDS, _MOST_CALLS)
    )
    how = ForProfile(ordinary=ordinary, packages=row.spec.in_two_environments)
    sample = Profiling(min(math.ceil(span / max(level)), most), ordinary)

    def profiled(sides: Sequence[Started]) -> list[_Profiled]:
        libraries = figures.differing(sides[0].prepared, sides[-1].prepared)
        workers, own = [side.worker for side in sides], replace(sample, libraries=libraries)
        found = zip(sides, _profiles(workers, own, level, place.clock), strict=True)
        return [
            _Profiled(side.prepared, samples, side.worker.loaded().files) for side, samples in found
        ]

    try:
        if sequential.is_needed(row, place):
            base, head = sequential.each(row, place, how, lambda side: profiled([side])[0])
        else:
            with place.start(row.spec, how) as sides:
                base, head = profiled(sides)
    except Failure as failure:
        return Explained(row.name, Explanation(failure=str(failure)))
    reached = _edits(row, place, sorted({*base.files, *head.files}), ordinary)
    was, now = zip(*zip(base.samples, head.samples, strict=False), strict=True)
    settings = figures.settings(base.prepared, head.prepared)
    return Explained(row.name, difference.explain(was, now, level, ordinary, reached, settings))


def of_figure(
    row: Row, place: JobContext, figure: str, level: tuple[float, float]
) -> FigureExplained:
    """Explains a change in "memory", "trace" or "compile". `level` is each side's figure."""
    how = ForProfile(figure=figure, warm=figure == "memory")

    def profiled(side: Started) -> tuple[Profile, Sequence[str]]:
        return side.worker.profile_of(figure), side.worker.loaded().files

    try:
        (was, base_files), (now, head_files) = sequential.on_both(row, place, how, profiled)
    except Failure as failure:
        return FigureExplained(row.name, figure, Explanation(failure=str(failure)))
    reached = _edits(row, place, sorted({*base_files, *head_files}), ordinary=False)
    if figure != "memory" and (first := row.timings[0].compiling):
        is_recompiled = first[-1].causes and first[-1].count > first[0].count
        reached = outermost(reached, now) if is_recompiled else reached
    least = max(level) / 1000  # a side may compile nothing at all
    found = difference.explain(
        [was], [now], (max(level[0], least), max(level[1], least)), False, reached
    )
    return FigureExplained(
        row.name, figure, replace(found, entries=found.entries[:_MOST_ENTRIES], traces=())
    )


def breakdown(row: Row, place: JobContext) -> Profiled:
    """Of a case alone, for `adbench profile`."""
    seconds = row.sides[1].value or 1
    how = Profiling(min(math.ceil(_SAMPLE_SECONDS / seconds), _MOST_CALLS))
    try:
        with place.start(row.spec, ForProfile()) as (side,):
            known = side.worker.find_layers()
            (samples,) = _profiles([side.worker], how, [seconds], place.clock)
    except Failure as failure:
        return Profiled(row.name, Breakdown(note=f"The profile failed: {failure}."))
    return Profiled(row.name, layers.breakdown(samples, seconds, known))


def _edits(row: Row, place: JobContext, loaded: Sequence[str], ordinary: bool) -> list[Edit]:
    """Those in the loaded files that the case has run. An ordinary loop's cost may be rare."""
    base, head = (target.setup.tree for target in row.spec.targets)
    found = [edit for name in loaded for edit in edits.of_file(base, head, name)]
    found = [edit for edit in found if not edits.is_unused_constant(edit, head, loaded)] or found
    if (seen := row.spec.edits) is not None:
        # A build installs src/pkg/a.py as pkg/a.py.
        ran = {*seen, *(edit._replace(file=edit.file.removeprefix("src/")) for edit in seen)}
        return [edit for edit in found if edit in ran or not edit.file.endswith(".py")]
    for keys in (each.edits for each in row.coverage if each.edits is not None):
        if not ordinary or all(edit.key in keys for edit in found):
            return [edit for edit in found if edit.key in keys]
    traced = tracing.trace(row, place, lambda traced: ordinary)
    return [edit for edit in found if not traced or changed_code.has_run(edit, traced)]


def _profiles(
    workers: Sequence[Worker], how: Profiling, level: Sequence[float], clock: Callable[[], float]
) -> list[tuple[Profile, ...]]:
    def sample(how: Profiling) -> list[Profile]:
        found = []
        for worker in workers:
            with alone(worker, workers):
                found.append(worker.profile(how))
        return found

    if max(level) < _SECONDS:  # a profiler is slow the first time
        sample(replace(how, number=1))
    samples: list[list[Profile]] = []
    started, note = clock(), ""
    while len(samples) < _MOST_SAMPLES:
        samples.append(sample(how))
        # Where one side cannot list its operators, all of the other's would look new.
        if any(each.overflowed or each.note for each in samples[-1]) and not how.sampled:
            note = max(each.note for each in samples[-1])
            number = max(how.number, math.ceil(_STACK_SAMPLING_SECONDS / max(level)))
            samples, how, started = [], replace(how, number=number, sampled=True), clock()
        spent = clock() - started
        if len(samples) >= _FEWEST_SAMPLES - (spent > 20 * _SECONDS) and spent > _SECONDS:
            break
    return [tuple(replace(each, note=note) for each in own) for own in zip(*samples, strict=True)]
