"""`adbench ci nightly`: one shard's comparisons for one night."""

import time
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TypeVar

from adbench import judge
from adbench.ci import nights
from adbench.ci.nights import ACCEPTED, CULPRIT, ROLES, label
from adbench.commands import BROKEN, DONE, dependencies
from adbench.commands.bisect import Search
from adbench.commands.pipeline import measure
from adbench.commands.plan import Plan, deadline
from adbench.commands.run import as_shard, reached
from adbench.commands.sides import suites_for
from adbench.config import Config
from adbench.engine.schedule import Goal, estimating_goal
from adbench.engine.selection import Chosen, Selection, choose
from adbench.engine.session import session
from adbench.judge import acceptance
from adbench.model.errors import UserError
from adbench.model.failure import OutOfTime
from adbench.model.reasons import Reason
from adbench.model.redaction import redacted
from adbench.model.results import Comparison, Figure, Run
from adbench.model.specs import RowSpec, Target
from adbench.report.summary import headline
from adbench.results.store import Store
from adbench.system import console
from adbench.system.git import SHALLOW
from adbench.versions import packages
from adbench.versions.pins import Pin
from adbench.versions.workspace import Version, Workspace, workspace

_Key = TypeVar("_Key", bound=Hashable)


def nightly(
    config: Config,
    selection: Selection,
    night: str,
    budget: float | None,
    resume: bool,
    jobs: int | None = None,
    bisect_budget: float = 0,
) -> int:
    """`budget` is for each comparison. A slowdown is for `publish` to report, from all shards."""
    if selection.existing.tests:
        raise UserError(
            "the cases of --tests differ from commit to commit, so they have no nightly history: "
            "use --stmt, --command or a suite here"
        )
    with workspace(config, selection.existing) as space:
        head = Version(space.repo.commit("HEAD"))
        plan = Plan(selection, config.thresholds, resume=resume, jobs=jobs)
        chosen = choose(space.setup(head, suites_for(space, head, plan)), selection)
        shard = _Shard(space, head, chosen, plan, night, budget)
        names, machine = [case.name for case in chosen.cases], head.blank_run().machine["machine"]
        role = "estimate" if selection.estimates else "previous"
        files = shard.store.estimate_files if selection.estimates else shard.store.comparison_files
        history = shard.store.read(
            reversed(files()), partial(nights.is_earlier, night=night, role=role)
        )
        history = (each for each in history if each.head.machine.get("machine") == machine)
        last = nights.last_compared(history, names, cache(space.repo.has))
        for commit, own in _groups({name: each.commit for name, each in last.items()}).items():
            shard.since(role, own, commit)
        if not last:
            shard.alone(role)
        if not selection.estimates:
            if config.baseline and not shard.is_head(config.baseline):
                shard.since("baseline", names, config.baseline)
            shard.against_earlier_packages(last)
            if bisect_budget:
                shard.find_culprits(bisect_budget)
    status = DONE
    for role, comparisons in shard.done.items():
        changes = [change for each in comparisons for change in judge.comparison(each)]
        print(f"Against {ROLES[role]}: {headline(changes)}")
        status = BROKEN if any(change.verdict == "failed" for change in changes) else status
    return status


@dataclass
class _Shard:
    space: Workspace
    head: Version
    chosen: Chosen
    plan: Plan
    night: str
    budget: float | None
    done: dict[str, list[Comparison]] = field(default_factory=dict)

    @property
    def store(self) -> Store:
        return Store.of(self.space.config)

    def pair(self, role: str, names: Collection[str], base: Callable[[], Version]) -> None:
        """A base that cannot be had costs its own rows their verdicts, and nothing else."""
        plan = replace(self.plan, label=label(self.night, role), deadline=deadline(self.budget))
        try:
            versions = base(), self.head
            with session(self.space.scratch, plan.jobs, plan.deadline) as running:
                measured = measure(self.space, running, versions, plan, self.chosen.only(names))
        except UserError as error:
            console.say(f"Warning: {error}.")
            absent = dict.fromkeys(names, Figure.skipped(Reason.NO_BASE, redacted(str(error))))
            blank = self.head.blank_run()
            measured = as_shard(
                replace(blank, figures=absent), plan.selection, self.chosen, plan.label
            )
            self.store.save_comparison(measured := replace(measured, base=blank))
        self.done.setdefault(role, []).append(measured)

    def since(self, role: str, names: Collection[str], revision: str) -> None:
        """A commit that accepts a change in a case becomes that case's base, so that what follows
        it is judged again."""
        head, accepting = self.head.commit.hash, {}
        with suppress(UserError):  # pairing reports a revision that does not exist
            base = self.space.repo.commit(revision).hash
            accepting = acceptance.between(self.space.repo, base, head, self.chosen.found.declared)
        bases = {n: revision if accepting.get(n, head) == head else accepting[n] for n in names}
        for commit, own in _groups(bases).items():
            if commit != revision and role == "previous":
                self._accepted(own, revision, commit)
            self.pair(role, own, partial(_version, self.space, commit, role))

    def _accepted(self, names: Collection[str], base: str, accepting: str) -> None:
        """Measures an accepted change for the history alone, so a failure here holds up nothing."""
        plan = replace(
            self.plan, label=label(self.night, ACCEPTED), suites=self.head, explain="none"
        )
        first, last = (Version(self.space.repo.commit(each)) for each in (base, accepting))
        with (
            suppress(UserError),
            session(self.space.scratch, plan.jobs, deadline(self.budget)) as running,
        ):
            measure(self.space, running, (first, last), plan, self.chosen.only(names))

    def alone(self, role: str) -> None:
        head = replace(self.head.blank_run(), packages=packages.releases(self.head.python))
        setup, blank = self.space.setup(self.head), Comparison("", Run(), head)
        row_specs = [RowSpec(Target(case, setup)) for case in self.chosen.cases]
        goal = estimating_goal(Goal(blank=blank)) if setup.estimates else Goal(blank=blank)
        with session(self.space.scratch) as running:
            current = reached(running.measure(row_specs, goal))
        measured = as_shard(current, self.plan.selection, self.chosen, label(self.night, role))
        self.store.save_comparison(measured)
        self.done[role] = [measured]

    def is_head(self, revision: str) -> bool:
        with suppress(UserError):
            return self.space.repo.commit(revision) == self.head.commit
        return False

    def against_earlier_packages(self, last: Mapping[str, nights.Last]) -> None:
        """Pairs HEAD with itself under the releases that each case had on its last night. Those
        that tonight's base has pinned have been compared already."""
        tonight = packages.releases(self.head.python)
        bases = {n: c.base.packages for c in self.done["previous"] for n in c.head.figures}
        older = {
            name: {
                package: release
                for package, release in own.packages.items()
                if release not in (tonight.get(package, release), bases[name].get(package))
            }
            for name, own in last.items()
            if name in bases
        }
        if not (cases := [case for case in self.chosen.cases if older.get(case.name)]):
            return
        with session(self.space.scratch, self.plan.jobs) as running:
            setup = self.space.setup(self.head, suites_for(self.space, self.head, self.plan))
            traces = dependencies.survey(running, setup, cases)
        loaded = {each.name: dependencies.packages_of(each, self.head.python) for each in traces}
        pins = {n: tuple(Pin(*p) for p in older[n].items() if p[0] in loaded[n]) for n in loaded}
        for own, names in _groups(pins).items():
            base = partial(self.space.with_requested, self.head, own, deadline(self.budget))
            self.pair("environment", names, base)

    def find_culprits(self, seconds: float) -> None:
        end, repo = time.monotonic() + seconds, self.space.repo
        plan = replace(self.plan, deadline=end, resume=False, label=label(self.night, CULPRIT))
        with suppress(OutOfTime), session(self.space.scratch, plan.jobs, end) as running:
            search = Search(self.space, running, replace(plan, suites=self.head), self.chosen)
            for whole in self.done["previous"]:
                if whole.base.commit and whole.base.commit != self.head.commit.hash:
                    commits = repo.between(repo.commit(whole.base.commit), self.head.commit)
                    for step in search.culprits(commits, judge.comparison(whole)):
                        self.store.save_comparison(step)


def _version(space: Workspace, revision: str, role: str) -> Version:
    if role == "previous" and not space.repo.has(revision):
        cause = "the history was rewritten: the next night will start from this one"
        raise UserError(
            f"the last night's commit {revision[:8]} is not in this repository, since "
            + (SHALLOW if space.repo.shallow else cause)
        )
    return Version(space.repo.commit(revision))


def _groups(keys: Mapping[str, _Key]) -> dict[_Key, list[str]]:
    """The names that share each key. An empty key has no group."""
    found: dict[_Key, list[str]] = {}
    for name, key in keys.items():
        if key:
            found.setdefault(key, []).append(name)
    return found
