"""Sets up both versions, finds their cases, and matches the head's with the base's."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

from adbench.commands.plan import Plan
from adbench.engine import devices, unit_tests
from adbench.engine.selection import Chosen, Selection, choose, discover
from adbench.engine.session import Session
from adbench.engine.tasks import tracing
from adbench.model import names
from adbench.model.cases import CaseSpec, Discovery
from adbench.model.devices import GPU
from adbench.model.errors import UserError
from adbench.model.failure import Failure, OutOfTime
from adbench.model.file_kinds import is_test_file
from adbench.model.reasons import Reason
from adbench.model.records import Trace
from adbench.model.results import Figure
from adbench.model.specs import RowSpec, Setup, Target
from adbench.model.thresholds import Thresholds
from adbench.reach import changes, files
from adbench.system import console
from adbench.versions import packages
from adbench.versions.workspace import Version, Workspace

_ABOVE_THE_BIAS_OF_A_SERVER = 0.15  # its memory layout moves all its forks by a few percent


class OutOfBudget(UserError):
    """It ended before there was anything to time."""


@dataclass(frozen=True)
class Sides:
    chosen: Chosen  # of the head
    was: Setup
    now: Setup
    own: Setup | None  # the base with its own suites and benchmarks, where those differ
    theirs: Discovery | None  # what the base holds

    def row_specs(self, selection: Selection, thresholds: Thresholds) -> list[RowSpec]:
        own, theirs, cases = self.own, self.theirs, self.chosen.cases
        found = self.chosen.of_tests

        def target(case: CaseSpec, setup: Setup, **fields: Any) -> Target:
            keeps = bool(found) and thresholds.of(case.name) >= _ABOVE_THE_BIAS_OF_A_SERVER
            return Target(case, setup, keeps_servers=keeps, **fields)

        fallbacks = (
            {case.name: Target(case, own) for case in theirs.cases} if own and theirs else {}
        )
        fallbacks |= {
            case.name: target(case, own)
            for case in cases
            if own and case.traits.is_collected and not case.is_whole_test
        }
        # A library that only one side imports must count towards that side's import time.
        known = {source: set(own) for source, own in theirs.libraries.items()} if theirs else {}
        shared = {
            source: tuple(name for name in ours if name in known.get(source, ()))
            for source, ours in self.chosen.found.libraries.items()
        }
        differs = files.any_differs(self.was.tree, self.now.tree, self.now.changed)
        return [
            RowSpec(
                target(case, self.now, libraries=(both := shared.get(case.source, ()))),
                target(case, self.was, libraries=both, fallback=fallbacks.get(case.name)),
                is_new=bool(own and theirs and not found) and case.name not in fallbacks,
                edits=found.edits.get(case.name) if found else None,
                differs=differs,
                all_cores=not selection.threads
                and (case.device.is_gpu or case.device.threads == 1),
            )
            for case in cases
        ]

    def gone(self) -> list[str]:
        """The cases that only the base has."""
        return (
            sorted({*self.theirs.declared} - {*self.chosen.found.declared}) if self.theirs else []
        )

    def lost(self, patterns: Sequence[str]) -> dict[str, Figure]:
        """The head's figure for each of those that is selected, and is another tool's."""
        gone, found = set(self.gone()), {}
        for case in self.theirs.cases if self.theirs else ():
            selected = any(names.matches(pattern, case.name) for pattern in patterns or [""])
            if case.name in gone and case.traits.is_collected and case.suite and selected:
                failure = self.chosen.found.unloaded.get(case.module)
                found[case.name] = Figure.skipped(*failure or (Reason.REMOVED,))
        return found

    def unpaired_files(self, used: Iterable[str]) -> tuple[str, ...]:
        """Changed files that lie among other tools' benchmarks, so both sides ran the head's."""
        own, now = self.own, self.now
        existing = [case for case in self.chosen.found.cases if case.traits.is_collected]
        if not (own and existing) or self.chosen.of_tests:
            return ()
        folder = os.path.relpath(now.existing.asv_folder or now.tree.root, now.tree.root)
        defining = {os.path.join(folder, *case.module.split(".")) + ".py" for case in existing}
        return tuple(
            name
            for name in used
            if not (name in now.changed or name in defining or is_test_file(name))
            if files.digest(own.tree, name) and files.differs(own.tree, now.tree, name)
        )


def suites_for(space: Workspace, head: Version, plan: Plan) -> Version | None:
    """The version whose suites both sides run, or None for the working tree's."""
    if plan.benchmarks_from == ".":
        return None
    if plan.benchmarks_from:
        named = Version(space.repo.commit(plan.benchmarks_from))
        if not space.has_benchmarks(named):
            raise UserError(
                f"{plan.benchmarks_from} does not hold these benchmarks: name another revision"
            )
        return named
    return next((v for v in [plan.suites or head] if space.has_benchmarks(v)), None)


def sides_of(
    space: Workspace,
    session: Session,
    versions: tuple[Version, Version],
    plan: Plan,
    chosen: Chosen | None = None,
) -> Sides:
    """`chosen` is the head's cases, if they are known already."""
    space.keep_libraries_apart(*versions)
    if plan.selection.existing.tests and not chosen:
        return _of_unit_tests(space, session, versions, plan)
    was, now, own = _setups(space, versions, plan)
    if chosen and chosen.of_tests:
        return Sides(chosen, was, now, own, chosen.found)
    # Which benchmarks another tool collects can depend on the project's code too.
    listed = own or (was if was.existing.sources else None)
    with ThreadPoolExecutor(1) as helper:
        listing = helper.submit(_of_the_base, session, listed, plan) if listed else None
        chosen = chosen or choose(now, plan.selection)
    return Sides(chosen, was, now, own, listing.result() if listing else None)


def _setups(
    space: Workspace, versions: tuple[Version, Version], plan: Plan
) -> tuple[Setup, Setup, Setup | None]:
    """The base, the head, and the base with its own benchmarks if those differ."""
    (base, head), suites = versions, suites_for(space, versions[1], plan)
    if suites is None and not (plan.suites or plan.benchmarks_from) and space.has_own_benchmarks:
        console.say(f"{head} does not hold the benchmarks, so the working tree's are used.")
    was, now = (space.setup(version, suites) for version in versions)
    changed = changes.with_submodules(was.tree, now.tree, space.changed(base, head))
    own = None
    if (not suites or space.benchmarks_differ(base, suites)) and space.has_benchmarks(base):
        own = replace(space.setup(base, base), changed=changed)
    return replace(was, changed=changed), replace(now, changed=changed), own


def _of_unit_tests(
    space: Workspace, session: Session, versions: tuple[Version, Version], plan: Plan
) -> Sides:
    packages = _differing_packages(space, versions, plan.pins)
    while True:
        setups, holds = _setups(space, versions, plan), space.benchmarks.holds
        tests = list(filter(holds, space.differing(*versions)))
        modules = {name: holds(name) for name in space.differing_modules(*versions)}
        differences = unit_tests.Differences(tests, modules, packages)
        try:
            with _on_a_locked_gpu(session, setups[1]):
                chosen, theirs = unit_tests.find(session, setups, differences, plan.selection)
        except unit_tests.Misjudged as found:
            space.reclassify(found.is_test)
        except OutOfTime:
            raise OutOfBudget("the budget ended while tests were run: raise --budget") from None
        else:
            return Sides(chosen, *setups, theirs)


def _on_a_locked_gpu(session: Session, setup: Setup) -> AbstractContextManager[object]:
    """Tests and rehearsals may use a GPU, which would disturb another command's timing."""
    may_use_one = setup.existing.device != "cpu" and not setup.estimates and devices.has_driver()
    return session.lease(GPU, 1, False, session.deadline) if may_use_one else nullcontext()


def _of_the_base(session: Session, setup: Setup, plan: Plan) -> Discovery | None:
    """A watch, a bisection and a night each come back to the same base."""
    known = session.memos.setdefault(("cases", replace(setup, changed=())), {})
    return known.get("found") or known.setdefault("found", discovered(setup, plan))


def discovered(setup: Setup, plan: Plan) -> Discovery | None:
    with suppress(Failure):  # its cases meet the same fault, and report it
        return discover(setup, replace(plan.selection, matrix="full"))
    return None


def with_devices(chosen: Chosen, setup: Setup, session: Session) -> Chosen:
    """Without --device, each existing benchmark is started once to see if it uses the GPU."""
    cases = [
        replace(case, device=GPU)
        for case in chosen.cases
        if case.traits.is_collected and case.suite
    ]
    cases = [case for case in cases if not case.traits.is_process]  # which always has all the cores
    if setup.estimates or setup.existing.device or not (cases and devices.has_driver()):
        return chosen
    console.say("Finding out which benchmarks use the GPU. --device would spare that.")
    records = session.survey((Target(case, setup) for case in cases), tracing.of_files)
    on_cpu = {r.name for r in records if isinstance(r, Trace) and not r.uses_gpu}
    moved = {case.name: case for case in cases if case.name not in on_cpu}
    return replace(chosen, cases=[moved.get(case.name, case) for case in chosen.cases])


def _differing_packages(
    space: Workspace, versions: tuple[Version, Version], may_install: bool
) -> set[str]:
    """The packages of which the two sides have other releases, or will once they are installed."""
    base, head = versions
    found = {pin.name for version in versions for pin in version.requested}
    if base.given_python != head.given_python:
        was, now = (packages.releases(version.given_python) for version in versions)
        return found | {name for name in was.keys() & now.keys() if was[name] != now[name]}
    files = space.dependency_files(*versions) if may_install else ()
    return found | {*space.pin_changes(*versions, files).pinned}
