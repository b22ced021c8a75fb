"""Looks, in the workers of a row's second pair, for a cost that the steady timing hides.

Exact facts come first. Only if they leave room for the sides to behave differently does the head
run the long loop, with the collector on and fresh inputs, and the base too if it may get quicker
as it goes on. A probe never gives a verdict: whatever it sees is measured again in ordinary
processes.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from adbench.engine import compile_figures, resources
from adbench.engine.job_context import JobContext
from adbench.engine.rows import Row
from adbench.engine.servers.starter import Started
from adbench.engine.tasks import loops
from adbench.engine.tasks.loops import Looping
from adbench.engine.tasks.tracing import OBSERVED_ROUND
from adbench.judge import ordinary
from adbench.judge.verdicts import APART
from adbench.model.api import Traced
from adbench.model.profiles import Loop
from adbench.model.records import Doubt, Probe
from adbench.model.results import Figure, Pair
from adbench.model.sampling import REFERENCE, SCREEN, Length
from adbench.reach import later
from adbench.reach.later import Reached

_PARTS, _BESIDE_A_PART = 6, 0.01  # seconds of the base beside each, which show the machine's drift
_SLOW_CALL = 0.05  # seconds, beside which the base makes no calls
_SECOND_LOOK = Length(0.15, 1, 0.15)
# Below this, an operator gains nothing from more threads: torch's own limit is 32,768 elements.
_LEAST_BYTES_IN_PARALLEL = 2**17
_LEAST_SECONDS_IN_PARALLEL = 1e-4  # of a whole call. Waking other threads would take most of it
_MAY_HAVE_CHANGED = 1.03  # the ratio of one pair
_MOST_SPEED_UP = 4  # that a longer loop on one core makes up for


def is_due(row: Row, round_: int) -> bool:
    return row.may_differ and round_ >= OBSERVED_ROUND and not (row.probe or row.is_a_slower_test)


def probe(row: Row, place: JobContext, sides: Sequence[Started], pair: Pair) -> Probe:
    traced, is_same_work = sides[1].loaded.traced, _is_same_work(row)
    reached = _reached(row, traced)
    doubts = _from_facts(row, sides, reached, is_same_work) if reached else set()
    is_all_framework = traced and row.case.traits.is_workload and not _calls_own_code(row, traced)
    if not reached or (
        reached == Reached.SET_UP and is_same_work and is_all_framework and not doubts
    ):
        return Probe()
    speed_up = _most_speed_up(row) if is_same_work else 1
    if reached >= Reached.PROCESS or not is_same_work or speed_up > _MOST_SPEED_UP:
        doubts.add(Doubt.CONDITIONS)
        speed_up = 1
    times = [statistics.median(samples) for samples in pair]
    paired = statistics.median(head / base for base, head in zip(*pair, strict=True))
    with loops.looping([side.worker for side in sides], place.clock) as (base, head):
        found = base.footprint(), head.footprint()
        # An ordinary process can make the long loop itself, but it takes all the cores. So this
        # one is still made where other jobs can run beside it, and for a slower row, which may get
        # no ordinary process.
        if Doubt.CONDITIONS not in doubts or place.has_other_jobs or paired > _MAY_HAVE_CHANGED:
            doubts |= _from_loops(base, head, times[0], paired, speed_up)
        # A cache of plain numbers keeps no objects, so any difference in work counts as a sign too.
        # A call from a unit test fills none, since it starts from the same state each time.
        may_fill_a_cache = found[0].keeps_objects or not is_same_work
        is_open = paired < APART and Doubt.RARE_COST not in doubts
        if is_open and may_fill_a_cache and not row.case.traits.is_confined:
            doubts |= _from_the_bases_loop(base, head, times[0], paired, speed_up)
    # Shared libraries were imported before either side, so this says only whether to look closer.
    footprints = tuple(
        replace(own, importing=seconds)
        for own, seconds in zip(found, row.timings[0].importing or (0, 0), strict=True)
    )
    if ordinary.footprints_differ(*footprints):
        doubts.add(Doubt.CONDITIONS)
    return Probe(frozenset(doubts), footprints, head.total.calls)


def _reached(row: Row, traced: Traced | None) -> Reached:
    row_spec = row.spec
    if row_spec.is_ranked or row_spec.in_two_environments:
        return Reached.PROCESS
    if row_spec.edits is not None:  # the search for its test has seen that it runs a change
        is_on_import = any(not edit.part for edit in row_spec.edits) or not row_spec.edits
        return Reached.PROCESS if is_on_import else Reached.CALLS
    if not traced:
        return Reached.PROCESS
    base, head = (target.setup for target in row_spec.targets)
    return later.reached(base.tree, head.tree, head.changed, traced, " ".join(head.existing.typed))


def _from_facts(
    row: Row, sides: Sequence[Started], reached: Reached, is_same_work: bool
) -> set[Doubt]:
    base, head = (side.prepared.conditions for side in sides)
    has_other_operators = not is_same_work and _count(row, "operators")
    may_differ_in_pools = base != head or reached == Reached.THREADS or has_other_operators
    if base.threads != head.threads:
        return {Doubt.CONDITIONS, Doubt.CORES, Doubt.THREADS}
    if base.is_concurrent or (may_differ_in_pools and _most_speed_up(row) > 1):
        return {Doubt.CONDITIONS, Doubt.CORES}
    return {Doubt.CONDITIONS} if base != head else set()


def _count(row: Row, key: str) -> float | None:
    return row.sides[1].metrics.get(key, Figure()).value


def _is_same_work(row: Row) -> bool:
    """Whether both sides are known to run the same operators or programs, in the same memory."""
    first = row.timings[0]
    if not (first.base and first.head):
        return False
    was, now = first.base.metrics, first.head.metrics

    def is_equal(key: str) -> bool:
        base, head = was.get(key, Figure()), now.get(key, Figure())
        margin = max(base.margin, head.margin)
        is_whole = base.usable and head.usable and not (base.code or head.code)
        return is_whole and abs((base.value or 0) - (head.value or 0)) <= margin

    if first.compiling:
        return compile_figures.is_same_program(*first.compiling) and is_equal("memory")
    return all(map(is_equal, ("operators", "flops", "traffic", "memory")))


def _calls_own_code(row: Row, traced: Traced) -> bool:
    """Where the project is adbench itself, its code only passes the call on to the framework."""
    is_adbench = row.spec.head.setup.tree.is_adbench
    return any(not (is_adbench and name.startswith("adbench/")) for name in traced.called)


def _most_speed_up(row: Row) -> int:
    """That the cores of an ordinary process could give. It would make as many times the calls, and
    a cost that only some of them have would weigh as many times more."""
    operators, traffic = _count(row, "operators"), _count(row, "traffic")
    is_small = operators and traffic is not None and traffic < operators * _LEAST_BYTES_IN_PARALLEL
    is_small = is_small or (row.sides[1].value or math.inf) < _LEAST_SECONDS_IN_PARALLEL
    is_parallel = row.spec.all_cores and not (is_small or row.case.device.is_gpu)
    return resources.usable() if is_parallel else 1


def _from_loops(
    base: Looping, head: Looping, base_call: float, paired: float, speed_up: int
) -> set[Doubt]:
    """Each step is taken only if the last has left the head looking slower than in the pair."""
    length = SCREEN.times(speed_up)
    parts = _PARTS if base_call < _SLOW_CALL else 1
    for part in range(1, parts + 1):
        if parts > 1:
            base.loop(_BESIDE_A_PART)
        head.loop_until(length, part / parts)
    usual = head.total.typical_call / base_call
    if parts > 1:  # part by part, since the machine's speed drifts
        beside = zip(base.loops, head.loops, strict=False)
        usual = statistics.fmean(h.typical_call / b.typical_call for b, h in beside)
    rare = _with_rare_calls(head.total, speed_up)
    may_be_slower = ordinary.is_hidden_cost(usual * rare, paired)
    if not (may_be_slower or _has_lost_its_gain(base.total, head.total, base_call, paired)):
        return set()
    base.forget()  # its short loops have met neither a rare cost nor a full collection
    for part in range(1, parts + 1):
        base.loop_until(length, part / parts)
    if _has_lost_its_gain(base.total, head.total, base_call, paired):
        return {Doubt.COST}
    if not may_be_slower:
        return set()
    rare /= _with_rare_calls(base.total, speed_up)
    if ordinary.is_hidden_cost(paired * rare, paired):
        return {Doubt.RARE_COST}
    was, now = _second_look(base, head)
    rare *= max(head.total.typical_call / now / loops.MOST_DRIFT, 1)
    return {Doubt.RARE_COST} if ordinary.is_hidden_cost(now / was * rare, paired) else set()


def _from_the_bases_loop(
    base: Looping, head: Looping, base_call: float, paired: float, speed_up: int
) -> set[Doubt]:
    """A base that is still filling a cache is as slow in the pairs as a head that has lost it."""
    base.loop_until(REFERENCE.times(speed_up))
    if not ordinary.is_hidden_cost(base_call / base.loop(_BESIDE_A_PART).mean, 1):
        return set()
    was, now = _second_look(base, head)
    return {Doubt.RARE_COST} if ordinary.is_hidden_cost(now / was, paired) else set()


def _second_look(base: Looping, head: Looping) -> tuple[float, float]:
    """The seconds that their usual calls take by now. The head keeps its earlier total."""
    whole = head.total
    for side in (base, head):
        side.forget()
    loops.alternately([base, head], _SECOND_LOOK, _PARTS)
    latest, head.total = head.total, whole
    return base.total.typical_call, latest.typical_call


def _with_rare_calls(loop: Loop, speed_up: int) -> float:
    """The factor by which the calls that take longer than the median raise its time."""
    return 1 + speed_up * max(loop.seconds / loop.typical - 1, 0)


def _has_lost_its_gain(base: Loop, head: Loop, base_call: float, paired: float) -> bool:
    """The pairs run without the collector, so work that is left to it looks like a gain."""
    collecting = head.collecting / head.calls - (base.collecting / base.calls if base.calls else 0)
    return paired < 1 / _MAY_HAVE_CHANGED and collecting > (1 - paired) / 2 * base_call
