"""The second look: plain loops on a pair of workers, for the costs that steady timing hides."""

from collections.abc import Callable, Sequence
from dataclasses import astuple

from adbench.engine.rows import Row
from adbench.engine.starter import Started
from adbench.engine.tasks import in_turn
from adbench.engine.workers import Worker, alone
from adbench.engine.workplace import Workplace
from adbench.model.api import Preparation
from adbench.model.failure import Failure
from adbench.model.profiles import Footprint, Look, Loop
from adbench.model.reasons import Reason
from adbench.model.records import SecondLook

# If rare costs make a two-second loop 1.5 times slower, the first begins within 1.33 seconds.
THOROUGH, BRIEF = 1.4, 0.08
_TURNS = 8


def run(row: Row, place: Workplace, seconds: Sequence[float], weighs: bool = True) -> SecondLook:
    def look(sides: Sequence[Started], seconds: Sequence[float]) -> tuple[Look, ...]:
        looks = _look([side.worker for side in sides], seconds, place.clock, weighs)
        for side in sides:
            side.finish()
        return looks

    how = Preparation(plain=True)
    try:
        if in_turn.is_needed(row, place):
            both = in_turn.each(row, place, how, lambda side: look([side], seconds[1:])[0])
            return SecondLook(row.name, tuple(both))
        with place.start(row.contrast, how) as sides:
            return SecondLook(row.name, look(sides, seconds))
    except Failure as failure:
        if weighs and failure.code == Reason.CRASHED:  # asking the allocator may have caused that
            return run(row, place, seconds, weighs=False)
        return SecondLook(row.name, failure=str(failure), code=failure.code)


def _look(
    workers: Sequence[Worker], seconds: Sequence[float], clock: Callable[[], float], weighs: bool
) -> tuple[Look, ...]:
    """Each side loops for so many seconds in all, in turns, so that both meet the same drift."""
    footprints, spent, found = [], [0.0] * len(workers), []
    loops: list[list[Loop]] = [[] for _ in workers]
    for worker in workers:
        with alone(worker, workers):
            footprints.append(worker.footprint() if weighs else Footprint())
    for turn in range(1, _TURNS + 1):
        for side, worker in enumerate(workers):
            if (left := seconds[side] * turn / _TURNS - spent[side]) > 0:
                with alone(worker, workers):
                    started = clock()
                    loops[side].append(worker.loop(left, True))
                    spent[side] += clock() - started
    for worker, own, footprint in zip(workers, loops, footprints, strict=True):
        reused = total = Loop(*map(sum, zip(*map(astuple, own), strict=True)))
        if total.calls > _TURNS:
            with alone(worker, workers):
                reused = worker.loop(BRIEF / _TURNS, False)
        found.append(Look(total, reused.typical / reused.calls, footprint))
    return tuple(found)
