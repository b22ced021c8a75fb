"""Measures two versions together, for `compare`, `bisect` and the nightly run."""

import math
import shutil
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from adbench import judge
from adbench.commands import affected, attribution, dependencies
from adbench.commands.dependencies import Pinned
from adbench.commands.plan import Plan
from adbench.commands.sides import Sides, discovered, with_devices
from adbench.config import Config
from adbench.engine import figures, resuming
from adbench.engine.journal import Journal
from adbench.engine.rows import Row, folded
from adbench.engine.schedule import Goal, estimating_goal
from adbench.engine.selection import Chosen
from adbench.engine.session import Session
from adbench.judge import acceptance
from adbench.judge.paired import PAIRS_FOR_AN_ALARM
from adbench.model.failure import Failure, OutOfTime
from adbench.model.keys import key_of
from adbench.model.profiles import CUT_OFF, Explanation
from adbench.model.reasons import Reason
from adbench.model.records import ColdStart
from adbench.model.redaction import without_secrets
from adbench.model.results import ChangedCode, Comparison, Run, new_id
from adbench.model.specs import Existing, RowSpec
from adbench.reach import changed_code, files, on_devices
from adbench.report import rows
from adbench.results.store import Store
from adbench.system import console
from adbench.system.console import counted
from adbench.versions import packages
from adbench.versions.interpreter import project_python
from adbench.versions.pins import Pin, is_dependency_file
from adbench.versions.workspace import Version, Workspace


def measure(
    space: Workspace,
    session: Session,
    versions: tuple[Version, Version],
    plan: Plan,
    chosen: Chosen | None = None,
) -> Comparison:
    """Stores the comparison too. `chosen` is the head's cases, if they are known already."""
    store = Store.of(space.config)
    pinned = dependencies.on_own_pins(space, session, versions, plan, chosen)
    work = _Work(space, session, pinned, plan)
    goal, tree = work.goal(), work.sides.now.tree
    key, installed = work.key(goal.blank), work.installed()
    with resuming.journal(store.journals, key, installed, tree, plan.resume) as journal:
        measured = session.measure(work.timed, goal, journal)
        measured = work.attributed(work.completed(measured, goal, journal))
        if plan.keep:
            store.save_comparison(measured)
    return measured


class _Work:
    """The rows of one comparison, and the steps before and after their timing."""

    def __init__(self, space: Workspace, session: Session, pinned: Pinned, plan: Plan) -> None:
        self._space, self._session, self._pinned = space, session, pinned
        sides, (base, head) = pinned.sides, pinned.versions
        chosen = with_devices(sides.chosen, sides.now, session)
        self.sides = replace(sides, chosen=chosen)
        console.say(f"Comparing {head} with {base}: {counted(len(chosen.shown), 'case')}.")
        # The rows of unit tests are all affected, and an estimate is quicker than finding that out.
        is_selective = plan.affected and not (chosen.of_tests or sides.now.estimates)
        self._plan = replace(plan, affected=is_selective)
        self._rows, self._traced = affected.worked_out(
            self.sides.row_specs(plan.selection, plan.thresholds),
            chosen.found.packages,
            session if is_selective else None,
        )
        self.timed = [each for each in self._rows if not (is_selective and each.is_unaffected)]
        self._edited = [name for name in sides.now.changed if not is_dependency_file(name)]

    def goal(self) -> Goal:
        plan, sides, config = self._plan, self.sides, self._space.config
        gated, now = config.gate or (), sides.now
        goal = Goal(
            blank=self._blank(),
            rule_out=plan.rule_out or config.rule_out,
            cold_starts=plan.cold_pairs or (PAIRS_FOR_AN_ALARM if "first_result" in gated else 0),
            times_compiling=bool(plan.cold_pairs) or "compile" in gated,
            explain=plan.explain,
        )
        if not sides.chosen.of_tests:  # whose search has seen what each row runs
            statements = changed_code.statements(sides.was.tree, now.tree, now.changed)
            goal = replace(goal, statements=statements)
        if plan.shows_rows and console.is_terminal():
            goal = replace(goal, on_decided=_show)
        return estimating_goal(goal) if now.estimates else goal

    def key(self, blank: Comparison) -> str:
        """Of its journal."""
        base, head = self._pinned.versions
        key = key_of(blank.selection, blank.shard, blank.head.machine, base.python, head.python)
        if not self._plan.label:
            return key
        # A night's shards share one selection, which therefore says less.
        conditions = self._plan.selection.conditions(self._space.config)
        return key_of(key, self.sides.was.tree.digest, self.sides.now.tree.digest, *conditions)

    def installed(self) -> list[dict[str, str]]:
        """The base's packages, and the head's."""
        was, ours = self.sides.was, self.sides.chosen.found
        theirs = self.sides.theirs if was.existing.sources else None
        if was.python != self.sides.now.python and not theirs:
            theirs = discovered(replace(was, existing=Existing()), self._plan)
        return [(theirs or ours).packages, ours.packages]

    def completed(self, measured: Comparison, goal: Goal, journal: Journal) -> Comparison:
        """With the rows that were not timed, and an account of what was left out."""
        plan, sides, used = self._plan, self.sides, self._traced | journal.files
        known = folded(self.timed, journal.records).values()
        spared = Failure(code=Reason.UNAFFECTED)
        # One shard reports them, and no search or night that measures only some of the cases.
        is_first = plan.selection.shard[0] == 1 and not (plan.suites or plan.label)
        lost = sides.lost(plan.selection.patterns) if is_first else {}
        spare = {each.name: figures.absent(each.head.case, spared) for each in self._rows}
        measured = replace(
            measured,
            id=new_id(),
            head=replace(measured.head, figures={**spare, **measured.head.figures, **lost}),
            explanations={**_cut_off(measured, plan, self.timed), **measured.explanations},
            notes=(*measured.notes, *self._notes(known, goal, used)),
            changed_code=_changed_code(goal, known),
            contents=self._space.working.contents(used, self._pinned.versions[1].dirty),
            unpaired_files=sides.unpaired_files(used),
        )
        found = sides.chosen.of_tests
        return found.applied(measured, journal.records) if found else measured

    def attributed(self, measured: Comparison) -> Comparison:
        """Where packages differ, with the one that is behind each changed row."""
        was, now, plan = self.sides.was, self.sides.now, self._plan
        if not plan.attributes or was.python == now.python:
            return measured
        return attribution.attributed(
            measured,
            self._space,
            self._pinned.versions,
            files.any_differs(was.tree, now.tree, self._edited),
            self._compare_step if plan.pins else None,
            self._session.deadline,
        )

    def _compare_step(
        self, one: Version, other: Version, names: Collection[str], explains: bool
    ) -> Comparison:
        if time.monotonic() > self._session.deadline:
            raise OutOfTime
        plan = replace(
            self._plan,
            suites=self._plan.suites or self._pinned.versions[1],
            explain=self._plan.explain if explains else "none",
            keep=False,
            resume=False,
            affected=False,
            attributes=False,
            pins=False,
            shows_rows=False,
        )
        return measure(
            self._space, self._session, (one, other), plan, self.sides.chosen.only(names)
        )

    def _blank(self) -> Comparison:
        pinned, chosen, (base, head) = self._pinned, self.sides.chosen, self._pinned.versions
        blank = _blank(pinned.versions, self.sides, self._plan, self._space.config)
        cases = [
            *chosen.found.declared,
            *(chosen.of_tests.settled if chosen.of_tests else ()),
            *(case.name for case in chosen.found.cases),
        ]
        accepted = acceptance.between(self._space.repo, base.commit.hash, head.commit.hash, cases)
        return replace(
            blank,
            failed_pins=pinned.failed,
            other_dependencies=pinned.not_compared,
            accepted=tuple(name for name in dict.fromkeys(cases) if name in accepted),
            affected={each.name: each.affected for each in self._rows if each.affected is not None},
            family=max(1, blank.family - len(self._rows) + len(self.timed)),
        )

    def _notes(self, known: Collection[Row], goal: Goal, used: Mapping[str, str]) -> Iterator[str]:
        chosen, now = self.sides.chosen, self.sides.now
        changes = self.sides.was.tree, now.tree, self._edited, used
        yield from self._pinned.notes
        if not self._plan.affected:
            yield from changed_code.notes(*changes)
        yield from _of_rows(known, goal)
        yield from chosen.found.notes
        if chosen.of_tests and (ran := chosen.of_tests.unconfined):
            yield f"{console.listed(ran, 3)} ran once without confinement, as under pytest."
        if not (now.estimates or any(case.device.is_gpu for case in chosen.cases)):
            yield from on_devices.notes(*changes)
        if gone := self.sides.gone():
            yield f"Only the base's suites have {console.listed(gone, 3)}."


def _show(change: judge.Change) -> None:
    console.say(f"  {rows.in_brief(change, shutil.get_terminal_size().columns - 2)}")


def _changed_code(goal: Goal, known: Collection[Row]) -> ChangedCode:
    ran = {place for row in known for each in row.coverage for place in each.ran}
    places = [edit.start for edit in goal.statements]
    return ChangedCode(
        tuple(p for p in places if p in ran), tuple(p for p in places if p not in ran)
    )


def _cut_off(
    measured: Comparison, plan: Plan, row_specs: Sequence[RowSpec]
) -> dict[str, Explanation]:
    """For each row that is due an explanation, the one that it has if it never got its own."""
    timed = {each.name for each in row_specs if each.head.case.is_timed and plan.explain != "none"}
    if measured.is_estimate:  # which is explained as it is made
        return {}
    changed = (c.name for c in judge.comparison(measured) if c.verdict in ("slower", "faster"))
    return dict.fromkeys(timed.intersection(changed), Explanation(failure=CUT_OFF))


def _blank(versions: Sequence[Version], sides: Sides, plan: Plan, config: Config) -> Comparison:
    (base, head), chosen = versions, sides.chosen
    declared = frozenset(chosen.found.declared)
    environments = (base.given_python, base.requested) != (head.given_python, head.requested)
    contents = [sides.was.tree.digest, sides.now.tree.digest, chosen.key]
    conditions = plan.selection.conditions(config)
    own = key_of(*contents, base.python != head.python and (base.python, head.python), *conditions)

    def blank_run(version: Version) -> Run:
        releases = packages.releases(version.python) if plan.label else {}
        return replace(version.blank_run(), declared=declared, packages=releases)

    return Comparison(
        id=new_id(),
        base=blank_run(base),
        head=replace(blank_run(head), not_installed=chosen.not_installed),
        thresholds=plan.thresholds,
        family=chosen.family,
        shard=plan.selection.shard,
        # One night's cases may have different bases, and still make one report.
        selection=plan.label + chosen.key if plan.label else own,
        command=_command(base, head, plan, config),
        environments=environments,
        left_out=len(chosen.not_installed),
        is_estimate=plan.selection.estimates,
        has_budget=plan.deadline < math.inf,
    )


def _command(base: Version, head: Version, plan: Plan, config: Config) -> str:
    words = ["adbench", "compare"]
    words += [version.commit.hash[:8] for version in (base, head) if not version.dirty]
    if {base.given_python, head.given_python} != {project_python()}:
        words += ["--base-python", base.given_python, "--head-python", head.given_python]
    words += [word for pin in base.requested for word in ("--base-with", str(pin))]
    # The present environment may have moved on by the time that the command is run again.
    installed = packages.releases(head.python) if base.requested else {}
    pinned = {p.name: Pin(p.name, installed[p.name]) for p in base.requested if p.name in installed}
    pinned |= {pin.name: pin for pin in head.requested}
    words += [word for pin in pinned.values() for word in ("--head-with", str(pin))]
    words += [] if plan.pins else ["--no-pins"]
    if plan.benchmarks_from:
        words += ["--benchmarks-from", plan.benchmarks_from]
    if plan.thresholds.default != config.thresholds.default:
        words += ["--threshold", f"{100 * plan.thresholds.default:g}%"]
    return without_secrets(f"{console.shell_words(words)} {plan.selection.flags}".strip())


def _of_rows(rows: Collection[Row], goal: Goal) -> list[str]:
    notes = []
    shared = {row.name.partition("/")[0] for row in rows if any(t.shared for t in row.timings)}
    if shared and not any(row.spec.in_two_environments for row in rows):
        notes.append(
            f"Both sides share the definition of {', '.join(sorted(shared))}, which loads "
            "nothing of the project: move it out of the suites, or no change to it can be seen."
        )
    if unreached := sum(not row.timings for row in rows):
        notes.append(f"The budget ran out before {counted(unreached, 'case')}: raise --budget.")
    if goal.cold_starts and (short := sum(bool(r.pairs and not r.of(ColdStart)) for r in rows)):
        notes.append(f"The budget left no time for the cold start of {counted(short, 'case')}.")
    return notes
