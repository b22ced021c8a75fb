"""`adbench bisect`."""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from adbench import judge
from adbench.commands import DONE
from adbench.commands.binary_search import search
from adbench.commands.pipeline import measure
from adbench.commands.plan import Plan
from adbench.commands.sides import sides_of, suites_for
from adbench.config import Config
from adbench.engine.selection import Chosen, choose
from adbench.engine.session import Session, session
from adbench.judge import Change
from adbench.model.errors import UserError
from adbench.model.failure import OutOfTime
from adbench.model.results import Comparison
from adbench.report import numbers, rows, why
from adbench.system.console import printable, say
from adbench.system.git import Commit
from adbench.versions.workspace import Version, Workspace, workspace

_WORTH_A_SEARCH = 0.1  # a slowdown that remains after a culprit is searched for if it is this large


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
        commits, head = space.repo.between(first, last), Version(last)
        plan = replace(plan, suites=head)
        if plan.selection.existing.tests:
            chosen = sides_of(space, running, (Version(first), head), plan).chosen
        else:
            chosen = choose(space.setup(head, suites_for(space, head, plan)), plan.selection)
        finder = Search(space, running, plan, chosen)
        # Unlike `chosen.shown`, these include an estimate's extra rows.
        names = [case.name for case in chosen.cases if case.is_shown]
        whole = finder.changes(first, last, names)
        if (case := clearest(whole)) is None:
            seen = "; ".join(
                f"{c.name}: {c.verdict}, {c.reason or numbers.ratio(c.ratio)}" for c in whole[:3]
            )
            reasons = chosen.of_tests.reasons if chosen.of_tests else {}
            seen = seen or "; ".join([f"{label}: {why}" for label, why in reasons.items()][:3])
            raise UserError(
                f"no selected case is slower at {bad} than at {good} ({seen or 'none was found'}): "
                "choose other commits or cases"
            )
        fast, slow = finder.narrow(commits, case)
        (step,) = judge.comparison(finder.explained(commits[fast], commits[slow], [case.name]))
        if slow - fast == 1:
            what = "commit with more memory" if step.estimated else "slow commit"
            print(f"First {what}: {commits[slow].hash} {printable(commits[slow].subject)}")
        else:
            print("The first slow commit is one of these. Only the last one runs:")
            for commit in commits[fast + 1 : slow + 1]:
                print(f"  {commit.hash} {printable(commit.subject)}")
        earlier = commits[fast].hash[:8]
        word = rows.verdict(step) if step.estimated else step.verdict
        print(f"Against {earlier}, {case.name} is {with_interval(step)}: {word}.")
        for line in filter(None, [step.reason if step.is_ordinary else "", *why.sentences(step)]):
            print(f"    {printable(line)}")
        if step.package:
            print("    The cause is {} {} to {}.".format(*step.package))
        if step.verdict != "slower":
            print("That does not confirm it: the slowdown may be spread over several commits.")
        return DONE


@dataclass(frozen=True)
class Search:
    """Raises OutOfTime once the plan's deadline has passed."""

    space: Workspace
    session: Session
    plan: Plan
    chosen: Chosen

    def changes(self, base: Commit, head: Commit, names: Collection[str]) -> list[Change]:
        return judge.comparison(
            self._measure(base, head, names, replace(self.plan, explain="none", attributes=False))
        )

    def explained(self, base: Commit, head: Commit, names: Collection[str]) -> Comparison:
        return self._measure(base, head, names, self.plan)

    def narrow(self, commits: Sequence[Commit], case: Change) -> tuple[int, int]:
        """The places of the last fast commit and the first slow one."""
        say(f"Following {case.name}, at {with_interval(case)}, through {len(commits) - 1} commits.")

        def is_slow(index: int) -> bool | None:
            try:
                (change,) = self.changes(commits[0], commits[index], [case.name])
            except UserError as error:
                change = Change(case.name, case.unit, "failed", reason=str(error))
            outcome = with_interval(change) if change.ratio else f"stepped over ({change.reason})"
            say(f"{_named(commits[index])}: {outcome}")
            return change.ratio > math.sqrt(case.ratio or 1) if change.ratio else None

        return search(len(commits), is_slow)

    def culprits(self, commits: Sequence[Commit], whole: Sequence[Change]) -> Iterator[Comparison]:
        """Each commit that slowed a case, against its parent. `whole` is from end to end."""
        if (case := clearest(whole)) is None:
            return
        slower = {change.name: change for change in whole if change.verdict == "slower"}
        fast, slow = self.narrow(commits, case)
        step = self.explained(commits[fast], commits[slow], slower)
        found = {c.name: c.ratio or 1 for c in judge.comparison(step) if c.verdict == "slower"}
        if found:
            skipped = f"Any of the {slow - fast - 1} commits before it may be the cause instead."
            yield replace(step, notes=(skipped,) if slow - fast > 1 else ())
        left = [
            name
            for name, change in slower.items()
            if name not in found
            or (change.ratio or 1) / found[name] > 1 + max(_WORTH_A_SEARCH, change.threshold or 0)
        ]
        for part in (commits[: fast + 1], commits[slow:]):
            if left and part[1:]:
                yield from self.culprits(part, self.changes(part[0], part[-1], left))

    def _measure(
        self, base: Commit, head: Commit, names: Collection[str], plan: Plan
    ) -> Comparison:
        if time.monotonic() > plan.deadline:
            raise OutOfTime
        versions, plan = (Version(base), Version(head)), replace(plan, keep=not plan.label)
        return measure(self.space, self.session, versions, plan, self.chosen.only(names))


def clearest(changes: Sequence[Change]) -> Change | None:
    """The case with the clearest slowdown. A search follows only this one, to save time."""
    slower = (change for change in changes if change.verdict == "slower")
    return max(slower, key=lambda change: change.low or change.ratio or 0, default=None)


def _named(commit: Commit) -> str:
    return f"{commit.hash[:8]} {commit.subject}"


def with_interval(change: Change) -> str:
    ratio, low, high = map(numbers.ratio, (change.ratio, change.low, change.high))
    if change.estimated:
        return f"{ratio}x in estimated GPU memory"
    return f"{ratio}x ({low} to {high})"
