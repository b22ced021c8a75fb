"""Runs a case as a user's own loop would, for the costs that the conditions of steady timing hide.

The first run is a cheap screening. Both sides loop briefly on all the cores. The head then goes on
looping, to meet costs that only some calls have, on one core unless it is much slower there. If
that finds a slowdown, it is measured again with both sides running the same loop.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, replace
from enum import Enum, auto

from adbench.engine.job_context import JobContext
from adbench.engine.rows import Row
from adbench.engine.servers.plan import Purpose
from adbench.engine.servers.starter import Started
from adbench.engine.tasks import sequential
from adbench.engine.workers import Worker
from adbench.model.api import Preparation
from adbench.model.failure import Failure
from adbench.model.profiles import Footprint, Loop, LoopResult
from adbench.model.reasons import Reason
from adbench.model.records import OrdinaryRun
from adbench.model.sampling import REFERENCE, SCREEN, Length

_SHORT, _LONGER = Length(0.06, 1, 0.06), Length(0.2, 2, 0.2)
_PARTS, _SHORT_PARTS = 8, 4  # of a loop. Few, since the first call after a pause is slow
_BESIDE_A_SCREEN = 0.01  # seconds of the base in each part, to show the machine's drift
_ONE_CORE = 0.7, 1.15  # cores kept busy by a case that neither waits nor works in parallel
_MOST_SLOWED_ON_ONE_CORE = 2.5  # times its call on all the cores
_PATIENCE = 4  # times a loop's seconds, where a benchmark must be started again and again


class Kind(Enum):
    SCREEN = auto()
    SHORT = auto()  # for a cost that every call has
    LONG = auto()  # for a cost that only some calls have


def run(row: Row, place: JobContext, kind: Kind, weighs: bool = True) -> OrdinaryRun:
    how = Preparation(ordinary=True, warm=not any(each.steady for each in row.timings))

    def check(sides: Sequence[Started], kind: Kind) -> OrdinaryRun:
        for side in sides:
            side.worker.pause()
        found = _check(row, [side.worker for side in sides], kind, place, weighs)
        # Ending a process takes a core for a while, which would disturb another job's loop.
        ending.enter_context(place.cores(whole=False))
        for side in sides:
            side.worker.resume()
            side.finish()
        return found

    try:
        with ExitStack() as ending:
            if sequential.is_needed(row, place):
                each = sequential.each(row, place, how, lambda side: check([side], Kind.LONG))
                return replace(each[0], results=(*each[0].results, *each[1].results))
            with place.start(row.spec, how, Purpose.ORDINARY, holds_cores=False) as sides:
                return check(sides, kind)
    except Failure as failure:
        if weighs and failure.code == Reason.CRASHED:  # asking the allocator may have caused that
            return run(row, place, kind, weighs=False)
        return OrdinaryRun(row.name, failure=str(failure), code=failure.code)


def _check(
    row: Row, workers: Sequence[Worker], kind: Kind, place: JobContext, weighs: bool
) -> OrdinaryRun:
    sides = [_Side(worker, place.clock) for worker in workers]
    length = {Kind.SCREEN: _SHORT, Kind.SHORT: _LONGER, Kind.LONG: REFERENCE}[kind]
    parts = _PARTS if kind == Kind.LONG else _SHORT_PARTS
    with place.cores(whole=False):
        footprints = [side.footprint() if weighs else Footprint() for side in sides]
    with place.cores(whole=True):
        for part in range(1, parts + 1):
            for side in sides if part % 2 else sides[::-1]:  # so that a steady drift cancels
                side.loop_until(length, part / parts)
        renews = not row.case.traits.is_collected  # the others always get the same inputs
        results = tuple(
            side.result(own, renews) for side, own in zip(sides, footprints, strict=True)
        )
    if kind != Kind.SCREEN:
        return OrdinaryRun(row.name, results, is_long=kind == Kind.LONG)
    results = tuple(
        replace(own, loop=side.without_stalls()) for side, own in zip(sides, results, strict=True)
    )
    steady = row.sides[1].value or 0
    screen = _on_own_core(sides, place, steady) or _on_all_cores(sides, place)
    return OrdinaryRun(row.name, results, screen=screen)


def _on_all_cores(sides: Sequence["_Side"], place: JobContext) -> tuple[Loop, Loop]:
    """The base's loops beside the head's long one, and all of the head's."""
    base, head = sides
    earlier, is_quick = len(base.loops), base.total.wall / base.total.calls < 5 * _BESIDE_A_SCREEN
    with place.cores(whole=True):
        for part in range(1, _PARTS + 1):
            head.loop_until(SCREEN, part / _PARTS)
            if is_quick and part % 2:
                base.loop(_BESIDE_A_SCREEN)
    return _sum(base.loops[earlier:] or base.loops), head.total


def _on_own_core(
    sides: Sequence["_Side"], place: JobContext, steady: float
) -> tuple[Loop, Loop] | None:
    """The same on one core, which leaves the others to other cases. None if that is too slow."""
    short = sides[1].total
    most = _MOST_SLOWED_ON_ONE_CORE * short.mean
    may_wait = any(side.total.cores < _ONE_CORE[0] for side in sides)  # for a parallel process
    if may_wait or steady > most or not (place.has_other_jobs and place.slot.everything):
        return None
    base, head = own = [side.afresh() for side in sides]
    parallel = [side for side in sides if side.total.cores > _ONE_CORE[1]]
    # It has to make as many calls as it would have made on all the cores, however long they take.
    pace = short.wall / short.calls
    calls = math.ceil(SCREEN.left(short.calls, short.wall) / pace)
    length = Length(SCREEN.seconds - short.wall, calls, _MOST_SLOWED_ON_ONE_CORE * calls * pace)
    if length.seconds <= 0:
        return None
    with ExitStack() as back:
        for side in own:
            side.worker.move(place.slot.timing)
            back.callback(side.worker.move, place.slot.everything)
        for side in parallel:
            if not side.share_one_core(True):
                return None
            back.callback(side.share_one_core, False)
        for part in range(1, _PARTS + 1):
            with place.cores(whole=False):
                if part % 2:
                    base.loop(_BESIDE_A_SCREEN)
                if part == 1 and base.total.typical_call > 2 * most:
                    return None  # another library's threads spin
                head.loop_until(length, part / _PARTS)
        back.pop_all()
    rare = short.seconds - short.typical
    return base.total, replace(head.total, seconds=head.total.seconds + max(rare, 0))


class _Side:
    """A worker that is paused, with any threads of its own, except while it is being asked."""

    def __init__(self, worker: Worker, clock: Callable[[], float]) -> None:
        self.worker, self.loops = worker, list[Loop]()
        self._clock, self._waited = clock, 0.0
        self.total = Loop(0, 0)

    def afresh(self) -> "_Side":
        """The same worker, with none of its loops counted."""
        return _Side(self.worker, self._clock)

    def share_one_core(self, is_shared: bool) -> bool:
        with self._running():
            return self.worker.share_one_core(is_shared)

    def footprint(self) -> Footprint:
        with self._running():
            return self.worker.footprint()

    def loop(self, seconds: float) -> None:
        with self._running():
            started = self._clock()
            self.loops.append(self.worker.loop(seconds, True))
            self._waited += self._clock() - started
        self.total = _sum([self.total, self.loops[-1]])

    def loop_until(self, length: Length, share: float) -> None:
        """Until it has looped for this share of the length, counting its earlier loops."""
        while (left := length.left(self.total.calls, self.total.wall, share)) > 0:
            if self._waited > share * max(_PATIENCE * length.seconds, length.most):
                break
            self.loop(left)

    def result(self, footprint: Footprint, renews: bool) -> LoopResult:
        reused = self.total.typical_call
        if renews and self.total.calls > _PARTS:
            with self._running():
                # The median of so few calls could leave out a cost that only some of them have.
                reused = self.worker.loop(_SHORT.seconds / _PARTS, False).mean
        return LoopResult(self.total, reused, footprint)

    def without_stalls(self) -> Loop:
        """Its loops at the pace of the median one. Whatever else wakes on a core can stall a thread
        pool for 10 ms, which is much of a short loop. Rare costs are left to the long one."""
        middle = sorted(self.loops, key=lambda loop: loop.mean)[(len(self.loops) - 1) // 2]
        calls = self.total.calls
        return replace(self.total, seconds=middle.mean * calls, typical=middle.typical_call * calls)

    @contextmanager
    def _running(self) -> Iterator[None]:
        self.worker.resume()
        try:
            yield
        finally:
            self.worker.pause()


def _sum(loops: Sequence[Loop]) -> Loop:
    return Loop(*map(sum, zip(*map(astuple, loops), strict=True)))
