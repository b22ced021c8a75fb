"""Which jobs come next: the only place that decides when a row stops, from its records alone."""

import math
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from adbench import judge
from adbench.backends import BACKENDS
from adbench.engine import compile_figures, stopping
from adbench.engine.job_context import JobContext
from adbench.engine.rows import Row
from adbench.engine.servers.plan import ROUNDS_OF_A_GENERATION
from adbench.engine.stopping import State, Urgency
from adbench.engine.tasks import (
    cold_start,
    compiling,
    estimating,
    explaining,
    ordinary,
    timing,
    tracing,
)
from adbench.judge import gate, paired, unit_tests
from adbench.model.cases import CaseSpec
from adbench.model.devices import Device
from adbench.model.edits import Edit
from adbench.model.metrics import LARGE_RISES, labels
from adbench.model.profiles import Explaining
from adbench.model.records import (
    ColdStart,
    CompilerRun,
    Coverage,
    Doubt,
    Explained,
    FigureExplained,
    Profiled,
    Record,
)
from adbench.model.results import Comparison, Run

Task = Callable[[Row, JobContext], Record]

_MOST_BASE_FAILURES = 2  # after its first pair, for a row to go on
_STARTS_FOR_A_FINDING = 2  # beyond the pairs, for a tracing time that cannot fail the gate
_SHARE_FOR_FOLLOW_UPS = 0.2  # at the end of a budget, for explanations and coverage
_WEIGHT_OF_A_LIKELY_CHANGE = 5  # its time, as a multiple of another undecided row's


@dataclass(frozen=True, kw_only=True)
class Goal:
    blank: Comparison = field(default_factory=lambda: Comparison("", Run(), Run()))
    rule_out: float | None = None  # a slowdown of this share must be excluded, or found
    cold_starts: int = 0  # of each case, once all timing is over
    times_compiling: bool = False  # wherever the programs differ, however little
    profiles: bool = False  # each case is profiled once it has been timed alone
    explain: Explaining = "none"
    only: Task | None = None  # done once for each row, in place of timing it
    label: str = ""  # of that task, if it needs fork servers of its own
    statements: Sequence[Edit] = ()  # that have changed, each of which some case should run
    until: Callable[[Record], bool] | None = None  # ends that as soon as it holds
    on_decided: Callable[[judge.Change], None] = lambda change: None


def estimating_goal(goal: Goal) -> Goal:
    explains = goal.explain != "none"
    task = partial(estimating.run, statements=goal.statements, explains=explains)
    return replace(goal, only=task, label="estimating", cold_starts=0)


class Needs(NamedTuple):
    device: Device
    all_cores: bool


class Job(NamedTuple):
    row: Row
    task: Task
    label: str = ""
    round: int = 0  # which decides the fork servers that its workers come from
    is_ordinary: bool = False

    @property
    def needs(self) -> Needs:
        return Needs(self.row.case.device, self.is_ordinary and self.row.spec.all_cores)


def next_jobs(
    rows: Collection[Row], goal: Goal, spent: float | None = None, busy: Collection[str] = ()
) -> list[Job]:
    """The most urgent jobs, in order. `spent` is the share of the budget, if there is one."""
    idle = [row for row in rows if row.name not in busy]
    fresh = [
        Job(row, goal.only or _timing(row, goal), goal.label) for row in idle if not row.records
    ]
    if goal.until:
        found = any(goal.until(record) for row in rows for record in row.records)
        return [] if found else sorted(fresh, key=lambda job: cost(job.row.case))[:1]
    if fresh or goal.only:
        return _in_order(fresh)

    ranked = [
        (_rank(*each, change, spent), each[1])
        for row, change in _judged(rows, goal)
        if row.name not in busy
        for each in _wanted(row, change, goal, spent)
    ]
    ranked += [
        (_rank(Urgency.COVERAGE, job, None, spent), job) for job in _traces(rows, goal, busy)
    ]
    first = min((rank for rank, _ in ranked), default=())
    return _in_order(list({job.row.name: job for rank, job in ranked if rank == first}.values()))


def decided(rows: Collection[Row], goal: Goal, spent: float | None) -> Iterator[judge.Change]:
    """The rows that have been started, and whose verdicts no further job is wanted for."""
    for row, change in _judged(rows, goal):
        jobs = () if goal.only else _wanted(row, change, goal, spent)
        if row.records and all(urgency > Urgency.OPEN for urgency, _ in jobs):
            yield change


def _judged(rows: Collection[Row], goal: Goal) -> Iterator[tuple[Row, judge.Change]]:
    summaries = {row.name: row.summary for row in rows if row.pairs and row.sides[1].usable}
    estimates = paired.estimates(summaries, goal.blank.family)
    for row in rows:
        own = {"time": estimates[row.name]} if row.name in estimates else {}
        yield row, judge.row(row.name, *row.sides, own, goal.blank.thresholds.of(row.name))


def cost(case: CaseSpec) -> float:
    """Rough seconds for one job. It depends on the case alone, never on the host."""
    compiling = 2 if case.framework == "torch" and BACKENDS[case.backend].compiles else 0
    return 0.5 + compiling + case.flops / (1e12 if case.device.is_gpu else 5e9)


def _wanted(
    row: Row, change: judge.Change, goal: Goal, spent: float | None
) -> Iterator[tuple[Urgency, Job]]:
    pairs, tried = len(row.pairs), len(row.timings)
    if change.ratio and pairs and tried - pairs <= _MOST_BASE_FAILURES:
        urgency = stopping.another_pair(State(row, change, spent is not None, goal.rule_out))
        if urgency < Urgency.OPEN or (urgency == Urgency.OPEN and (spent or 0) < 1):
            yield urgency, Job(row, _timing(row, goal), f"pair {tried + 1}", tried)
    if pairs and row.case.is_timed and change.previous and change.current:
        explain = goal.explain == "changed" and change.verdict in ("slower", "faster")
        if job := _in_ordinary_processes(row, change):
            yield Urgency.FOLLOW_UP if change.verdict == "slower" else Urgency.ORDINARY, job
        elif (explain or goal.explain == "all") and not row.of(Explained):
            level = change.previous, change.current
            why = partial(explaining.run, level=level, ordinary=change.is_ordinary)
            yield Urgency.FOLLOW_UP, Job(row, why, "explaining", is_ordinary=change.is_ordinary)
    if pairs and change.metrics and not row.spec.is_ranked:
        yield from _for_other_figures(row, change, goal)
    if goal.profiles and row.case.is_timed and row.sides[1].usable and not row.of(Profiled):
        yield Urgency.FOLLOW_UP, Job(row, explaining.breakdown, "profiling")
    if cold_start.is_wanted(row, goal.cold_starts):
        yield Urgency.COLD_START, Job(row, cold_start.run, "cold start", len(row.of(ColdStart)))


def _in_ordinary_processes(row: Row, change: judge.Change) -> Job | None:
    """A probe on all the cores, or another pair of the measurement that a probe has called for."""
    is_settled = change.verdict == "slower" and row.is_a_slower_test
    is_settled |= row.case.traits.is_confined and unit_tests.hides_too_little(change)
    if not row.may_differ or row.ordinary_failure or is_settled:
        return None
    count = len(row.ordinary_pairs)
    if row.lacks_ordinary_probe:
        # Only lost threads, or another footprint, would add to a `slower` row.
        is_needed = change.verdict != "slower" or Doubt.THREADS in row.doubts
        is_needed |= row.footprints_differ
        task = partial(ordinary.run, is_probe=True)
        return (
            Job(row, task, "probing an ordinary process", is_ordinary=True) if is_needed else None
        )
    judged = ["plain"] if row.spec.is_ranked else labels("ordinary")
    is_open = any(change.metrics[key].provisional for key in judged if key in change.metrics)
    is_due = is_open or (row.is_suspect and count < paired.PAIRS_FOR_AN_ALARM)
    task, label = partial(ordinary.run, is_probe=False), f"ordinary pair {count + 1}"
    return Job(row, task, label, count + 1, is_ordinary=True) if is_due else None


def _for_other_figures(row: Row, change: judge.Change, goal: Goal) -> Iterator[tuple[Urgency, Job]]:
    runs, first = row.of(CompilerRun), row.timings[0].compiling
    if first[1:] and all(each.compiling for each in runs):
        is_cold = change.metrics["compile"].provisional
        if not any(each.is_cold for each in runs):
            is_cold |= compile_figures.needs_cold_start(first, goal.times_compiling)
        trace = change.metrics["trace"]
        may_gate = is_cold or gate.is_a_large_rise(trace)
        if is_cold or (trace.provisional and (may_gate or len(runs) < _STARTS_FOR_A_FINDING)):
            task = partial(compiling.run, is_cold=is_cold)
            yield (
                Urgency.OPEN if may_gate else Urgency.FOLLOW_UP,
                Job(row, task, "timing the compiler", len(runs)),
            )
            return
    done = {each.figure for each in row.of(FigureExplained)}
    for key in LARGE_RISES if goal.explain != "none" else ():
        own = change.metrics.get(key)
        if own and own.verdict in ("slower", "faster") and key not in done:
            why = partial(
                explaining.of_figure, figure=key, level=(own.previous or 0, own.current or 0)
            )
            yield Urgency.FOLLOW_UP, Job(row, why, f"explaining its {key}")


def _traces(rows: Collection[Row], goal: Goal, busy: Collection[str]) -> list[Job]:
    """For the changed statements that no observed pair has run. One that only a later call may
    reach is looked for in a single case, the quickest."""
    seen = [each for row in rows for each in row.coverage]
    done = {place for each in seen for place in (*each.ran, *each.given_up)}
    left = [edit for edit in goal.statements if edit.start not in done]
    places, waiting = {edit.start for edit in left}, []
    for row in rows if left else ():
        is_usable = row.timings and row.timings[0].touched and row.sides[1].usable
        may_run = all(not places.isdisjoint(each.later) for each in row.coverage)
        if is_usable and may_run and row.name not in busy and not row.of(Coverage):
            waiting.append(row)
    task = partial(tracing.of_statements, wanted=left)
    quickest = sorted(waiting, key=lambda row: row.timings[0].seconds)[:1]
    return [Job(row, task, "tracing changed code") for row in quickest]


def _timing(row: Row, goal: Goal) -> Task:
    """A pair's target error is a quarter of the threshold, but at least the bias of a process."""
    matters = min(goal.blank.thresholds.of(row.name), goal.rule_out or math.inf)
    error = min(max(matters / 4, 0.005), 0.02)
    return partial(timing.run, error=error, statements=goal.statements)


def _rank(
    urgency: Urgency, job: Job, change: judge.Change | None, spent: float | None
) -> tuple[int, ...]:
    row = job.row
    is_follow_up = urgency in (Urgency.COVERAGE, Urgency.FOLLOW_UP)
    if is_follow_up and (spent or 0) > 1 - _SHARE_FOR_FOLLOW_UPS:
        return Urgency.ORDINARY, 1, job.round
    if (
        urgency == Urgency.OPEN
        and spent is not None
        and any(row.servers)
        and not row.case.traits.is_collected
    ):
        # Open rows get about equal time, so cheap ones are decided first.
        seconds = sum(each.seconds or 1 for each in row.timings)
        share = seconds / (
            _WEIGHT_OF_A_LIKELY_CHANGE if change and stopping.is_likely_change(change) else 1
        )
        return urgency, round(math.log(share, 1.3)), job.round // ROUNDS_OF_A_GENERATION
    return urgency, 0, job.round


def _in_order(jobs: list[Job]) -> list[Job]:
    """At random, so that no case always follows the same other one, but model by model, since a
    model may have fork servers of its own. Cases that no change reaches come last."""
    shuffled = random.Random(sum(len(job.row.records) for job in jobs)).sample(jobs, len(jobs))
    models = {job.row.case.model: place for place, job in enumerate(shuffled)}
    return sorted(shuffled, key=lambda j: (j.row.spec.is_unaffected, models[j.row.case.model]))
