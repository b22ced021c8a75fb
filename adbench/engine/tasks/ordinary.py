"""One pair of ordinary processes, which have none of the conditions of steady timing.

The first may be a probe, for lost parallelism and for costs of allocating, which a pinned worker
cannot show. The others measure a cost that a probe has seen, and are judged as any pairs are.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from adbench.engine.job_context import JobContext
from adbench.engine.rows import Row
from adbench.engine.servers.starter import Started
from adbench.engine.tasks import loops, sequential
from adbench.engine.tasks.loops import Looping
from adbench.judge import ordinary
from adbench.model.api import Preparation
from adbench.model.failure import Failure
from adbench.model.profiles import Footprint, Loop, LoopResult
from adbench.model.reasons import Reason
from adbench.model.records import Doubt, OrdinaryRun
from adbench.model.sampling import REFERENCE, SCREEN, Length

_GLANCE, _SHORT = Length(0.06, 1, 0.06), Length(0.3, 2, 0.3)
_PARTS = 4  # of a short loop
# Work that falls due by the clock piles up while a side is paused, so a long loop has few pauses.
_PARTS_OF_A_LONG_LOOP = 2
_ON_THE_SAME_INPUT = 0.01  # seconds
_MORE_CALLS = 1.15  # times those of the pinned loop, for which a long loop is worth repeating


def run(row: Row, place: JobContext, is_probe: bool, weighs: bool = True) -> OrdinaryRun:
    """On a busy machine it has one core, where the time that others take can be left out."""
    launcher, cores = place.starter.launcher, place.slot.everything
    with place.exclusively(()):
        is_busy = len(cores) > 1 and (row.found_machine_busy or launcher.is_busy(cores))
    if is_busy:
        place.slot, cores = place.slot._replace(everything=()), ()
    how = Preparation(ordinary=True, warm=not any(each.steady for each in row.timings))

    def measure(started: Sequence[Started]) -> OrdinaryRun:
        workers = [side.worker for side in started]
        with place.exclusively(workers), loops.looping(workers, place.clock) as sides:
            footprints = [side.footprint() if weighs else Footprint() for side in sides]
            found = _probe(row, sides) if is_probe and sides[1:] else _pair(row, sides)
            results = (_result(row, *each) for each in zip(sides, footprints, strict=True))
            found = replace(found, results=tuple(results), on_one_core=is_busy)
            is_disturbed = len(cores) > 1 and launcher.is_busy(cores)
        for side in started:
            side.finish()
        return OrdinaryRun(row.name, on_one_core=True) if is_disturbed else found

    try:
        if sequential.is_needed(row, place):
            base, head = sequential.each(row, place, how, lambda side: measure([side]))
            both = (*base.results, *head.results) if base.results and head.results else ()
            return replace(base, results=both, on_one_core=base.on_one_core or head.on_one_core)
        # Pools of threads that share their cores spin for each other, and a call can then take
        # seconds. So only a job that compiles prepares beside another.
        lock = None if row.timings[0].compiling else place.slot.cores
        with (
            lock or nullcontext(),
            place.start(row.spec, how, holds_cores=False) as started,
        ):
            return measure(started)
    except Failure as failure:
        if weighs and failure.code == Reason.CRASHED:  # asking the allocator may have caused that
            return run(row, place, is_probe, weighs=False)
        return OrdinaryRun(row.name, failure=str(failure), code=failure.code)


def _pair(row: Row, sides: Sequence[Looping]) -> OrdinaryRun:
    is_long = Doubt.RARE_COST in row.doubts or not sides[1:]
    loops.alternately(sides, *((REFERENCE, _PARTS_OF_A_LONG_LOOP) if is_long else (_SHORT, _PARTS)))
    return OrdinaryRun(row.name, is_long=is_long)


def _probe(row: Row, sides: Sequence[Looping]) -> OrdinaryRun:
    base, head = sides
    paired, doubts = row.paired_ratio, set[Doubt]()
    for length in (_GLANCE, _SHORT):  # the first is so short that one stall can fill it
        for side in sides:
            side.forget()
        loops.alternately(sides, length, _PARTS)
        ratio = head.total.mean / base.total.mean
        if not (
            is_slower := ordinary.is_hidden_cost(ratio, paired)
            or ordinary.lacks_gain(ratio, paired)
        ):
            break
    short, pace = head.total, head.total.wall / head.total.calls
    made = row.probe.calls if row.probe else 0
    if SCREEN.left(short.calls, short.wall) / pace + short.calls > _MORE_CALLS * made:
        # With more cores it gets further in the same time, and may meet a cost that comes late.
        head.loop_until(SCREEN)
        if ordinary.is_hidden_cost(ratio * _rare(head.total), ratio):
            base.loop_until(SCREEN)
            if ordinary.is_hidden_cost(ratio * _rare(head.total) / _rare(base.total), ratio):
                doubts.add(Doubt.RARE_COST)
        else:
            head.total = short
    doubts |= {Doubt.COST} if is_slower else set()
    return OrdinaryRun(row.name, is_probe=True, doubts=frozenset(doubts))


def _rare(loop: Loop) -> float:
    return loop.seconds / loop.typical


def _result(row: Row, side: Looping, footprint: Footprint) -> LoopResult:
    total, reused = side.total, side.total.typical_call
    if not row.case.traits.is_collected and total.calls > 2 * _PARTS:  # whose inputs are its own
        reused = side.loop(_ON_THE_SAME_INPUT, fresh=False).mean
    return LoopResult(total, reused, footprint)
