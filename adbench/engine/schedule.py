"""Which jobs come next: the only place that decides when a row stops, from its records alone."""

import math
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from adbench import judge
from adbench.backends import BACKENDS
from adbench.engine import compile_figures
from adbench.engine.job_context import JobContext
from adbench.engine.rows import Row
from adbench.engine.servers.plan import ROUNDS_OF_A_GENERATION
from adbench.engine.tasks import cold_start, compiling, explaining, ordinary, timing, tracing
from adbench.explain.ordinary import needs_long_loops, short_loops_overstate
from adbench.judge import gate, paired
from adbench.judge.ordinary import MOST_RUNS
from adbench.model.cases import CaseSpec
from adbench.model.devices import Device
from adbench.model.edits import Edit
from adbench.model.metrics import LARGE_RISES, labels
from adbench.model.profiles import Explaining
from adbench.model.records import (
    ColdStart,
    CompilerRun,
    Coverage,
    Explained,
    FigureExplained,
    OrdinaryRun,
    Profiled,
    Record,
)
from adbench.model.results import Comparison, Run
from adbench.model.sampling import SCREEN

Task = Callable[[Row, JobContext], Record]

_PAIRS_TO_CONFIRM = 5  # with fewer, one noisy row can look like a change
_PAIRS_IF_AUTOTUNED = 8  # with fewer, one side may pick the better kernels by luck
_MOST_PAIRS = 20  # without a budget, a row that so many leave undecided stays unsure
_MOST_UNSHARED_PAIRS = 12  # likewise, where every round costs new fork servers
_MOST_PAIRS_IN_A_BUDGET = 60  # also where a slowdown is to be ruled out without one
# If a row's ratio is near 1, more pairs would only turn `unsure` into `same`.
_MOST_SECONDS_ON_A_QUIET_ROW = 12  # without a budget
_WIDEST_RANKED_INTERVAL = 2  # its upper end over its lower
_MOST_BASE_FAILURES = 2  # after its first pair, for a row to go on
_SHARE_FOR_FOLLOW_UPS = 0.2  # at the end of a budget, for explanations and coverage
_WEIGHT_OF_A_LIKELY_CHANGE = 5  # its time, as a multiple of another undecided row's


class Urgency(IntEnum):
    """The lowest goes first, which matters when a budget ends."""

    FIRST_PAIRS = 0
    LIKELY_CHANGE = 1  # up to the pairs that can confirm it
    ORDINARY = 2  # without which the row is not compared
    OPEN = 3
    COVERAGE = 4
    FOLLOW_UP = 5
    COLD_START = 6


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


def seconds_left(rows: Collection[Row], goal: Goal, budgeted: bool) -> float:
    """Of all job slots together, if the rows' ratios stay as they are."""
    seen = [(r.seconds, cost(row.case)) for row in rows for r in row.records]
    pace = sum(seconds for seconds, _ in seen) / sum(cost for _, cost in seen) if seen else 1
    total = 0.0
    for row, change in _judged(rows, goal):
        usual = row.records[-1].seconds if row.records else pace * cost(row.case)
        if not row.records:
            total += usual * (paired.PAIRS_FOR_AN_ALARM if row.spec.base else 1)
        for _, job in _wanted(row, change, goal, 0 if budgeted else None):
            most = (_MOST_PAIRS_IN_A_BUDGET if budgeted else _MOST_UNSHARED_PAIRS) - len(row.pairs)
            pairs = max(1, min(most, replace(change, pairs=len(row.pairs)).pairs_to_settle))
            total += usual * pairs if job.label.startswith("pair") else usual + SCREEN.seconds
    return total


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
        urgency = _another_pair(row, change, goal, budgeted=spent is not None)
        if urgency is not None and (urgency < Urgency.OPEN or (spent or 0) < 1):
            yield urgency, Job(row, _timing(row, goal), f"pair {tried + 1}", tried)
    if pairs and row.case.is_timed and change.previous and change.current:
        runs = row.of(OrdinaryRun)
        measured = ["plain"] if row.spec.is_ranked else labels("ordinary")
        doubts = [
            key for key, each in change.metrics.items() if each.provisional and key in measured
        ]
        explain = goal.explain == "changed" and change.verdict in ("slower", "faster")
        if row.needs_ordinary_run and (not runs or (doubts and len(runs) <= MOST_RUNS)):
            is_long = "plain" in doubts and (needs_long_loops(runs) or short_loops_overstate(runs))
            kind = ordinary.Kind.LONG if is_long else ordinary.Kind.SHORT
            check = partial(ordinary.run, kind=kind if runs else ordinary.Kind.SCREEN)
            is_decided = change.verdict == "slower"
            urgency = Urgency.FOLLOW_UP if is_decided else Urgency.ORDINARY
            yield urgency, Job(row, check, "ordinary process", len(runs), is_ordinary=True)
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


def _for_other_figures(row: Row, change: judge.Change, goal: Goal) -> Iterator[tuple[Urgency, Job]]:
    runs, first = row.of(CompilerRun), row.timings[0].compiling
    if first[1:] and all(each.compiling for each in runs):
        is_cold = change.metrics["compile"].provisional
        if not any(each.is_cold for each in runs):
            is_cold |= compile_figures.needs_cold_start(first, goal.times_compiling)
        if is_cold or change.metrics["trace"].provisional:
            task = partial(compiling.run, is_cold=is_cold)
            yield Urgency.OPEN, Job(row, task, "timing the compiler", len(runs))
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
    """The quickest case that loads a changed file, for as long as a changed statement is left."""
    ran = {place for row in rows for each in row.of(Coverage) for place in each.ran}
    left = [edit for edit in goal.statements if edit.start not in ran]
    untraced = [
        row
        for row in (rows if left else ())
        if row.timings and row.name not in busy and not row.of(Coverage)
        if row.timings[0].touched and row.sides[1].usable
    ]
    task = partial(tracing.of_statements, wanted=left)
    quickest = sorted(untraced, key=lambda row: row.timings[0].seconds)[:1]
    return [Job(row, task, "tracing changed code") for row in quickest]


def _timing(row: Row, goal: Goal) -> Task:
    """A pair's target error is a quarter of the threshold, but at least the bias of a process."""
    matters = min(goal.blank.thresholds.of(row.name), goal.rule_out or math.inf)
    return partial(timing.run, error=min(max(matters / 4, 0.005), 0.02))


def _another_pair(row: Row, change: judge.Change, goal: Goal, budgeted: bool) -> Urgency | None:
    pairs = len(row.pairs)
    if not (change.low and change.high) and pairs < paired.PAIRS_FOR_AN_ALARM:
        return Urgency.FIRST_PAIRS
    if row.doubts_answer and pairs < _PAIRS_TO_CONFIRM:
        return Urgency.LIKELY_CHANGE
    if not (change.low and change.high):
        return None
    if change.is_ordinary:  # more steady pairs would not change its verdict
        return None
    is_command = row.case.traits.is_process
    most = _MOST_PAIRS if any(row.servers) or is_command else _MOST_UNSHARED_PAIRS
    bound = 1 + (change.threshold or 0)
    is_open = change.verdict == "unsure" and not 1 / bound <= change.low <= change.high <= bound
    is_alarm = change.verdict in ("slower", "faster") and not change.is_obvious
    if (
        pairs < _PAIRS_IF_AUTOTUNED
        and row.timings[0].autotunes
        and change.verdict in ("slower", "faster")
    ):
        return Urgency.LIKELY_CHANGE
    if pairs < _PAIRS_TO_CONFIRM and (is_alarm or is_open) and _is_likely_change(change):
        return Urgency.LIKELY_CHANGE
    if is_open and change.low > 1 and change.beyond_threshold and pairs < most:
        return Urgency.LIKELY_CHANGE  # only the correction for many rows stands in the way
    if goal.rule_out and change.low - 1 <= goal.rule_out < change.possible_slowdown:
        return Urgency.OPEN if budgeted or pairs < _MOST_PAIRS_IN_A_BUDGET else None
    if row.spec.is_ranked and change.high > _WIDEST_RANKED_INTERVAL * change.low:
        return Urgency.OPEN if pairs < most else None  # a ranking is read for its ratios
    if not (is_open or gate.is_too_vague(replace(change, pairs=pairs))):
        return None
    leans = (
        change.beyond_threshold and abs(row.summary.centre) > math.log(change.high / change.low) / 4
    )
    seconds = sum(each.seconds for each in row.timings)
    worth_it = budgeted or leans or gate.is_too_vague(replace(change, pairs=pairs))
    worth_it = worth_it or seconds < _MOST_SECONDS_ON_A_QUIET_ROW
    # One pair of a command can outlast those seconds, so its interval decides.
    worth_it = worth_it or (is_command and change.high > 1 + 2 * (change.threshold or 0))
    most = _MOST_PAIRS_IN_A_BUDGET if budgeted else most
    return Urgency.OPEN if worth_it and pairs < most else None


def _is_likely_change(change: judge.Change) -> bool:
    """Its ratio is beyond the threshold, or over half of the way to a slowdown."""
    return change.beyond_threshold or (change.ratio or 1) > 1 + (change.threshold or 0) / 2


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
            _WEIGHT_OF_A_LIKELY_CHANGE if change and _is_likely_change(change) else 1
        )
        return urgency, round(math.log(share, 1.3)), job.round // ROUNDS_OF_A_GENERATION
    return urgency, 0, job.round


def _in_order(jobs: list[Job]) -> list[Job]:
    """At random, so that no case always follows the same other one, but model by model, since a
    model may have fork servers of its own. Cases that no change reaches come last."""
    shuffled = random.Random(sum(len(job.row.records) for job in jobs)).sample(jobs, len(jobs))
    models = {job.row.case.model: place for place, job in enumerate(shuffled)}
    return sorted(shuffled, key=lambda j: (j.row.spec.is_unaffected, models[j.row.case.model]))
