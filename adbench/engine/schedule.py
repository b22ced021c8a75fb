"""Which jobs come next. A pure function of what has been observed."""

import math
import random
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from adbench import judge
from adbench.backends import BACKENDS
from adbench.engine.assembly import assemble
from adbench.engine.second_look import BRIEF, THOROUGH
from adbench.engine.turns import SCRUTINY, SURVEY, Effort
from adbench.judge import hidden, paired
from adbench.model.arms import Contrast
from adbench.model.cases import CaseSpec
from adbench.model.observations import Observation, Task
from adbench.model.results import Comparison, Figure, Pair, Run
from adbench.model.sampling import SAMPLE_SECONDS

_QUICK_PAIRS = 8  # while pairs are few, another one narrows an interval more than a longer one
_MOST_PAIRS = 20  # without a budget, a row that so many leave undecided stays unsure
_MOST_UNSHARED_PAIRS = 12  # likewise, where every round costs new servers
_MOST_PAIRS_IN_A_BUDGET = 60
# While a row's ratio is inside the threshold, more pairs can do little but turn it into `same`.
_MOST_SECONDS_ON_A_QUIET_ROW = 15  # of slow calls, without a budget
_WIDEST_RANKED_INTERVAL = 2  # its upper end over its lower
_MOST_BASE_FAILURES = 2  # after its first pair, for a row to go on
_PAIRS_OF_A_GENERATION = 10  # shared between two servers, after which two new ones take over
_SECONDS_TO_PREPARE = 0.3  # a pair of small workers, about

Stage = Literal["first pairs", "verdicts", "follow-ups", "all"]
"""The part of the work to do now. Only a budget needs them apart, to do first what matters most."""


@dataclass(frozen=True, kw_only=True)
class Goal:
    task: Task = "time"
    blank: Comparison = field(default_factory=lambda: Comparison("", Run(), Run()))
    budgeted: bool = False
    cold_starts: int = 0  # of each case, once all timing is over
    looks: bool = False  # a case that loads changed code gets a second look
    explain: Literal["none", "changed", "all"] = "none"
    until: Callable[[Observation], bool] | None = None  # ends the work as soon as it holds
    stage: Stage = "all"


@dataclass(frozen=True)
class Job:
    contrast: Contrast
    task: Task
    index: int = 0  # the round, which decides the servers that its workers come from
    effort: Effort = SURVEY
    plain: bool = False
    level: tuple[float, float] = (0, 0)  # each side's seconds: of a loop, or in the row to explain


def next_jobs(
    contrasts: Sequence[Contrast],
    observations: Sequence[Observation],
    goal: Goal,
    running: Collection[str] = (),
) -> list[Job]:
    """The jobs that can start now, in order. No contrast has two at once."""
    done = Counter((seen.name, seen.task) for seen in observations)
    idle = [contrast for contrast in contrasts if contrast.name not in running]
    fresh = [Job(contrast, goal.task) for contrast in idle if not done[contrast.name, goal.task]]
    if goal.until:
        cheapest = sorted(fresh, key=lambda job: cost(job.contrast.head.case))[:1]
        return [] if any(map(goal.until, observations)) else cheapest
    if fresh or goal.task != "time":
        return _in_order(fresh, len(observations))

    so_far = assemble(goal.blank, contrasts, observations, goal.looks)
    changes = {change.name: change for change in judge.comparison(so_far)} if so_far.pairs else {}
    ranked: list[tuple[tuple[int, ...], Job]] = []
    for contrast in idle:
        pairs, tried = so_far.pairs.get(contrast.name), done[contrast.name, "time"]
        if not pairs:
            continue
        sound = tried - len(pairs) <= _MOST_BASE_FAILURES
        most = _MOST_PAIRS if contrast.name in so_far.servers else _MOST_UNSHARED_PAIRS
        change = changes[contrast.name]
        vague = contrast.is_ranked and _is_vague(change, pairs, most)
        another = None
        if sound and (vague or _needs_another(change, pairs, goal.budgeted, most)):
            another = Job(contrast, "time", tried, SCRUTINY if tried >= _QUICK_PAIRS else SURVEY)
        follow_up = _follow_up(contrast, change, done, goal)
        if goal.budgeted:
            ranked += _in_a_budget(another, follow_up, change, pairs, goal.stage)
        elif job := another or follow_up:
            ranked.append(((job.index,), job))
    if not ranked and goal.stage == "all":
        for contrast in idle:
            starts = done[contrast.name, "cold"]
            if _needs_cold_start(contrast, so_far, starts, goal.cold_starts):
                ranked.append(((starts,), Job(contrast, "cold", starts)))
    first = min((rank for rank, _ in ranked), default=())
    return _in_order([job for rank, job in ranked if rank == first], len(observations))


def generation(index: int, shared: bool) -> int:
    """Which server of its recipe a job's workers come from.

    A server's memory layout biases all its forks by some percent. Where both arms share the server
    that cancels, and servers only alternate because a real change can depend on the layout. Arms
    that cannot share one need new servers for every pair.
    """
    return 2 * (index // _PAIRS_OF_A_GENERATION) + index % 2 if shared else index


def cost(case: CaseSpec) -> float:
    """Rough seconds for one job. It depends on the case alone, never on the host."""
    compiling = 2 if case.framework == "torch" and BACKENDS[case.backend].compiles else 0
    return 0.5 + compiling + case.flops / (1e12 if case.device.is_gpu else 5e9)


def _in_a_budget(
    another: Job | None,
    follow_up: Job | None,
    change: judge.Change,
    pairs: Sequence[Pair],
    stage: Stage,
) -> list[tuple[tuple[int, ...], Job]]:
    """A row's next job in this stage, if it has one, with its rank. The lowest goes first."""
    if another and len(pairs) < paired.FEWEST_PAIRS:
        return [((0, another.index), another)]
    if stage == "first pairs":
        return []
    # Without its look a row is not compared, unless it is slower anyway, as a suspect may yet be.
    needed = follow_up and follow_up.task == "look" and change.verdict != "slower"
    suspect = another and change.beyond_threshold and (change.ratio or 0) > 1
    if follow_up and needed and not (suspect and stage == "verdicts"):
        return [((1,), follow_up)]
    if follow_up and (stage == "follow-ups" or (stage == "all" and not another)):
        return [((2,), follow_up)]
    if not another or stage == "follow-ups":
        return []
    # Open rows get about equal time, so cheap ones are decided first. They change servers together.
    samples = [time for pair in pairs for side in pair for time in side if change.unit == "seconds"]
    spent = _SECONDS_TO_PREPARE * len(pairs) + sum(max(time, SAMPLE_SECONDS) for time in samples)
    return [((3, another.index // _PAIRS_OF_A_GENERATION, round(math.log(spent, 1.3))), another)]


def _needs_another(change: judge.Change, pairs: Sequence[Pair], budgeted: bool, most: int) -> bool:
    if change.provisional:
        return True
    if change.is_plain:
        return False
    if change.verdict != "unsure" or change.inside_threshold:
        return False
    if budgeted or len(pairs) < paired.FEWEST_PAIRS:
        return len(pairs) < _MOST_PAIRS_IN_A_BUDGET
    seconds = sum(sum(pair.base) + sum(pair.head) for pair in pairs) * (change.unit == "seconds")
    worth_it = change.beyond_threshold or seconds < _MOST_SECONDS_ON_A_QUIET_ROW
    return worth_it and len(pairs) < most


def _is_vague(change: judge.Change, pairs: Sequence[Pair], most: int) -> bool:
    """A ranking is read for its ratios, so a verdict alone is not enough."""
    wide = change.low and change.high and change.high > _WIDEST_RANKED_INTERVAL * change.low
    return bool(wide) and len(pairs) < most


def _follow_up(
    contrast: Contrast, change: judge.Change, done: Counter[tuple[str, Task]], goal: Goal
) -> Job | None:
    """Its round is that of the last pair, whose servers are still there."""
    index, looks = done[contrast.name, "time"] - 1, done[contrast.name, "look"]
    if not (contrast.head.case.is_timed and change.previous and change.current):
        return None
    if "plain" in change.metrics and goal.looks and looks < hidden.LOOKS:
        doubts = [key for key, metric in change.metrics.items() if metric.provisional]
        if not looks or doubts:
            # Only the head can break the promise. A doubt is settled on loops of equal length.
            thorough = "plain" in doubts or not (looks or change.verdict == "slower")
            head = THOROUGH if thorough else BRIEF
            return Job(
                contrast, "look", index + looks, plain=True, level=(head if looks else BRIEF, head)
            )
    changed = goal.explain == "changed" and change.verdict in ("slower", "faster")
    if (changed or goal.explain == "all") and not done[contrast.name, "explain"]:
        level = change.previous, change.current
        return Job(contrast, "explain", index, plain=change.is_plain, level=level)
    return None


def _needs_cold_start(contrast: Contrast, so_far: Comparison, done: int, wanted: int) -> bool:
    figure = so_far.head.figures.get(contrast.name, Figure())
    if contrast.is_ranked and not any(BACKENDS[a.case.backend].compiles for a in contrast.arms):
        return False
    if contrast.base:
        return figure.usable and contrast.name in so_far.pairs and done < wanted
    return figure.usable and bool(wanted) and "first_result" not in figure.metrics


def _in_order(jobs: list[Job], seed: int) -> list[Job]:
    """At random, so that no case always follows the same other one, but model by model, since a
    model may have servers of its own."""
    shuffled = random.Random(seed).sample(jobs, len(jobs))
    models = {job.contrast.head.case.model: place for place, job in enumerate(shuffled)}
    return sorted(shuffled, key=lambda job: models[job.contrast.head.case.model])
