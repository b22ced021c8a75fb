"""What a case uses of the project: only its files, or every function and changed line too."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from adbench.engine.job_context import JobContext
from adbench.engine.rows import Row
from adbench.engine.servers.starter import Started
from adbench.engine.workers import Worker
from adbench.model.api import ForTrace, Preparation, Traced
from adbench.model.edits import Edit
from adbench.model.failure import Failure
from adbench.model.profiles import Loop
from adbench.model.reasons import Reason
from adbench.model.records import Coverage, OrdinaryRun, Trace
from adbench.model.sampling import SCREEN
from adbench.reach import changed_code, edits
from adbench.reach import files as checkout

_HOW = Preparation(first=True, warm=False)
_MOST_SECONDS, _TOO_SLOW = 20, "tracing slows it too much to follow enough of its calls"
_MOST_CALLS = 100_000
OBSERVED_ROUND = 1
"""Of the pair that is observed and probed. The first takes figures that observing would spoil."""
_A_FEW_CALLS, _MORE_CALLS = 0.02, 0.1  # seconds of a loop


def of_files(row: Row, place: JobContext) -> Trace:
    with place.start(row.spec, _HOW) as (side,):
        failed = side.failure and side.failure.status == "failed"
    doubt = bool(failed or side.loaded.has_children)
    found = Trace(row.name, doubt, uses_gpu=side.loaded.uses_gpu, files=files([side]))
    if side.loaded.has_children and not row.case.traits.is_process:  # whose children are observed
        found = replace(found, has_unseen_children=True)
    return replace(found, modules=side.loaded.modules, failure=str(side.failure or ""))


def of_functions(row: Row, place: JobContext) -> Trace:
    """For as many calls as an ordinary process is given, since only some may run a function."""
    traced = trace(row, place, lambda traced: True)
    return Trace(row.name, not traced, traced)


def of_statements(row: Row, place: JobContext, wanted: Sequence[Edit]) -> Coverage:
    head = row.spec.head.setup.tree

    def is_worth_more_calls(traced: Traced) -> bool:
        return bool(changed_code.may_run_later(wanted, traced, head))

    traced = trace(row, place, is_worth_more_calls)
    found = coverage(row, traced, wanted) if traced else Coverage(row.name)
    return replace(found, later=(), given_up=found.later, edits=None)


def coverage(row: Row, traced: Traced, statements: Sequence[Edit]) -> Coverage:
    base, head = (target.setup for target in row.spec.targets)
    ran = [edit for edit in statements if changed_code.has_run(edit, traced)]
    later = changed_code.may_run_later(statements, traced, head.tree)
    loaded = (n for n in head.changed if changed_code.as_reported(n, traced) in traced.files)
    every = (e for name in loaded for e in edits.of_file(base.tree, head.tree, name))
    return Coverage(
        row.name,
        tuple(edit.start for edit in ran),
        tuple(edit.start for edit in later),
        edits=tuple(edit.key for edit in every if changed_code.has_run(edit, traced)),
    )


def trace(row: Row, place: JobContext, goes_on: Callable[[Traced], bool]) -> Traced | None:
    """Of the head, or None if its case fails. `goes_on` is asked after the first few calls."""
    call_seconds = _unobserved_call_seconds(row, place)
    place.round = OBSERVED_ROUND  # whose fork servers follow the code too
    with place.start(row.spec, ForTrace()) as (side,), suppress(Failure):
        if side.failure and side.failure.code == Reason.SKIPPED:
            return side.loaded.traced
        is_whole = True
        if side.prepared.repeats and not side.prepared.unit:
            first = side.worker.loop(_A_FEW_CALLS, False)
            if (so_far := side.worker.loaded().traced) and goes_on(so_far):
                is_whole = _make_enough_calls(side.worker, first, call_seconds, place.clock)
        side.finish()
        traced = side.worker.loaded().traced
        return traced if is_whole or not traced else replace(traced, doubt=_TOO_SLOW)
    return None


def _unobserved_call_seconds(row: Row, place: JobContext) -> float:
    """The seconds of one of the head's calls when nothing observes it, or 0 if that is unknown.

    On Python 3.11 the observer can slow a call tenfold. Turning it off in the traced process to
    time some calls would miss whatever those calls run, so another process is timed.
    """
    if loops := [run.results[-1].loop for run in row.of(OrdinaryRun) if run.results]:
        return min(loop.undisturbed_call for loop in loops)
    if row.timings:
        return row.sides[1].value or 0
    with place.start(row.spec, _HOW) as sides, suppress(Failure):
        if (side := sides[-1]).prepared.repeats and not side.prepared.unit:
            loop = side.worker.loop(_MORE_CALLS, False)
            side.finish()
            return loop.undisturbed_call
    return 0


def _make_enough_calls(
    worker: Worker, first: Loop, call_seconds: float, clock: Callable[[], float]
) -> bool:
    """As many as an ordinary process would make. False if that takes too long."""
    calls, wall, ends = first.calls, first.wall, clock() + _MOST_SECONDS
    # Each call counts for the time that it would take unobserved. Once there have been very many,
    # the loop only has to last long enough to meet work that is done by the clock.
    while SCREEN.left(calls, wall if calls >= _MOST_CALLS else min(wall, calls * call_seconds)):
        if clock() > ends:
            return False
        loop = worker.loop(_MORE_CALLS, False)
        calls, wall = calls + loop.calls, wall + loop.wall
    return True


def files(sides: Sequence[Started]) -> dict[str, str]:
    """With the digests that they have in the head."""
    used = sorted({name for side in sides for name in side.loaded.files})
    return {name: checkout.digest(sides[-1].target.setup.tree, name) for name in used}


def differ(sides: Sequence[Started]) -> bool:
    """Whether anything that they load can behave differently on the two sides."""
    base, head = sides[0].target.setup, sides[-1].target.setup
    used = [name for s in sides for name in (head.changed if s.loaded.has_children else ())]
    used += [name for side in sides for name in side.loaded.files]
    return any(checkout.differs(base.tree, head.tree, name) for name in used)
