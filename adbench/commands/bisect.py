"""`adbench bisect`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from adbench import judge
from adbench.commands import DONE
from adbench.commands.comparing import Plan, measure
from adbench.config import Config
from adbench.console import printable, say
from adbench.engine.session import session
from adbench.errors import UserError
from adbench.git import Commit
from adbench.judge import Change
from adbench.report import numbers
from adbench.versions.workspace import Version, workspace


def bisect(config: Config, good: str, bad: str, plan: Plan) -> int:
    with (
        workspace(config, plan.selection.existing) as space,
        session(space.scratch, plan.jobs) as running,
    ):
        first, last = space.repo.commit(good), space.repo.commit(bad)
        if first == last or space.repo.merge_base(good, bad) != first:
            raise UserError(
                f"{good} is not an ancestor of {bad}: give the older, faster commit first"
            )
        commits = [first, *reversed(space.repo.log(f"{first.hash}..{last.hash}"))]
        plan = replace(plan, suites=Version(last), explain="none")

        def compared(base: Commit, head: Commit) -> list[Change]:
            return judge.comparison(measure(space, running, (Version(base), Version(head)), plan))

        whole = compared(first, last)
        slower = [change for change in whole if change.verdict == "slower"]
        if not slower:
            seen = "; ".join(
                f"{c.name}: {c.verdict}, {c.reason or numbers.ratio(c.ratio)}" for c in whole[:3]
            )
            raise UserError(
                f"no selected case is slower at {bad} than at {good} ({seen}): "
                "choose other commits or cases"
            )
        # The clearest case is enough to steer by, and the others would only cost time.
        case = max(slower, key=lambda change: change.low or 0)
        say(f"Following {case.name}, which is {_told(case)}, through {len(commits) - 1} commits.")
        plan = replace(plan, selection=replace(plan.selection, patterns=[case.name]))

        def is_slow(index: int) -> bool | None:
            try:
                (change,) = compared(first, commits[index])
            except UserError as error:  # the suites do not load against this commit
                change = Change(case.name, case.unit, "failed", reason=str(error))
            outcome = _told(change) if change.ratio else f"stepped over ({change.reason})"
            say(f"{_named(commits[index])}: {outcome}")
            return change.ratio > math.sqrt(case.ratio or 1) if change.ratio else None

        fast, slow = search(len(commits), is_slow)
        plan = replace(plan, explain="changed")
        (step,) = compared(commits[fast], commits[slow])
    if slow - fast == 1:
        print(f"First slow commit: {commits[slow].hash} {printable(commits[slow].subject)}")
    else:
        print("The first slow commit is one of these, of which only the last can be measured:")
        for commit in commits[fast + 1 : slow + 1]:
            print(f"  {commit.hash} {printable(commit.subject)}")
    print(f"Against {commits[fast].hash[:8]}, {case.name} is {_told(step)}: {step.verdict}.")
    if step.verdict != "slower":
        print("That does not confirm it: the slowdown may be spread over several commits.")
    return DONE


def search(count: int, is_slow: Callable[[int], bool | None]) -> tuple[int, int]:
    """The last fast and first slow index, given that the first is fast and the last is slow."""
    fast, slow = 0, count - 1
    unusable: set[int] = set()
    while candidates := [index for index in range(fast + 1, slow) if index not in unusable]:
        index = _nearest(candidates, (fast + slow) / 2)
        verdict = is_slow(index)
        if verdict is None:
            unusable.add(index)
        else:
            fast, slow = (fast, index) if verdict else (index, slow)
    return fast, slow


def _nearest(indices: Sequence[int], middle: float) -> int:
    return min(indices, key=lambda index: abs(index - middle))


def _named(commit: Commit) -> str:
    return f"{commit.hash[:8]} {commit.subject}"


def _told(change: Change) -> str:
    ratio, low, high = map(numbers.ratio, (change.ratio, change.low, change.high))
    return f"{ratio}x ({low} to {high})"
