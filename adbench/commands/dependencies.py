"""Gives each side of a comparison its own releases of the pinned packages that its cases load."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name

from adbench.commands.plan import Plan
from adbench.commands.sides import Sides, sides_of
from adbench.engine.selection import CannotLoad, Chosen, NotInstalled
from adbench.engine.session import Session
from adbench.engine.tasks import tracing
from adbench.model.cases import CaseSpec
from adbench.model.errors import UserError
from adbench.model.records import Trace
from adbench.model.specs import Setup, Target
from adbench.system import console
from adbench.system.console import listed, say
from adbench.versions import packages
from adbench.versions.index import NotInstallable
from adbench.versions.pin_changes import Changes
from adbench.versions.pins import Pin
from adbench.versions.workspace import Version, Workspace

Versions = tuple[Version, Version]
_MOST_SURVEYS = 3  # a case that fails for want of one package has not yet loaded the others
_MOST_NAMED = 10
_NEVER_CURED = re.compile(r"\b(Syntax|Indentation|Tab)Error\b")  # by another release of a package


@dataclass(frozen=True)
class Pinned:
    versions: Versions
    sides: Sides
    failed: Mapping[str, str] = field(default_factory=dict)  # pins, each with the cause
    not_compared: tuple[str, ...] = ()  # sentences
    notes: tuple[str, ...] = ()


def on_own_pins(
    space: Workspace,
    session: Session,
    versions: Versions,
    plan: Plan,
    chosen: Chosen | None,
) -> Pinned:
    def find_sides(versions: Versions) -> Sides:
        with console.progress("copying both versions, and finding their cases"):
            return sides_of(space, session, versions, plan, chosen)

    files, may_install = space.dependency_files(*versions), plan.pins
    if files and not (may_install and versions[0].given_python == versions[1].given_python):
        cause = "each side has its own Python" if may_install else "--no-pins was given"
        named = _left_alone(space, versions, files)
        left = f"The changes to {named} were not compared, since {cause}."
        return Pinned(versions, find_sides(versions), not_compared=(left,))
    changes = space.pin_changes(*versions, files)
    conflicts = (
        packages.dependents_in_conflict(v.python, v.given_python) for v in versions if v.pins
    )
    installer = _Installer(space, versions, changes, session.deadline)
    if not (changes.pinned or any(conflicts)):
        return installer.outcome(find_sides(versions))
    say("Finding out which packages the cases load.")
    for _ in range(_MOST_SURVEYS):
        try:
            sides = find_sides(installer.versions)
        except CannotLoad as error:  # the suites may need the pinned releases even to be imported
            if not _NEVER_CURED.search(str(error)) and installer.add(changes.pinned):
                continue
            raise installer.with_failures(error) from None
        of_tests = sides.chosen.of_tests  # tests too may fail for want of the pinned releases
        if of_tests and (of_tests.settled or of_tests.blocked) and installer.add(changes.pinned):
            continue
        cases, used = (
            sides.chosen.cases,
            zip(installer.versions, (sides.was, sides.now), strict=True),
        )
        seen = [(v, trace) for v, setup in used for trace in survey(session, setup, cases)]
        loaded = {name for v, trace in seen for name in packages_of(trace, v.python)}
        if any(_may_lack_a_package(trace) for _, trace in seen):
            loaded |= {n for n in changes.pinned if n not in packages.installed(versions[1].python)}
        if not installer.add(loaded):
            return installer.outcome(sides)
        if not any(trace.failure for _, trace in seen):
            break
    return installer.outcome(find_sides(installer.versions))


def survey(session: Session, setup: Setup, cases: Collection[CaseSpec]) -> list[Trace]:
    """Starts each case once, to see what it loads."""
    known = session.memos.setdefault(("loaded", setup.python, setup.tree), {})
    records = session.survey(
        (Target(c, setup) for c in cases if c.name not in known), tracing.of_files
    )
    known |= {record.name: record for record in records if isinstance(record, Trace)}
    return [known[case.name] for case in cases if case.name in known]


def packages_of(trace: Trace, python: str) -> set[str]:
    """Those that a case may load. A module that was not found is taken to have the name of its
    package, and a child process that is not observed may load any package."""
    found = packages.owners(python, trace.modules) | set(map(canonicalize_name, trace.modules))
    return found | {*packages.installed(python)} if trace.has_unseen_children else found


def _may_lack_a_package(trace: Trace) -> bool:
    """Why a child process failed is not known."""
    if trace.has_unseen_children:
        return bool(trace.failure)
    return "ModuleNotFoundError" in trace.failure


def _left_alone(space: Workspace, versions: Versions, files: Sequence[str]) -> str:
    try:
        changes = space.pin_changes(*versions, files)
    except UserError:
        return listed(files)
    return listed([*changes.pinned, *changes.others] or files, _MOST_NAMED)


class _Installer:
    def __init__(
        self, space: Workspace, versions: Versions, changes: Changes, deadline: float
    ) -> None:
        self.versions, self._given = versions, versions
        self._space, self._changes, self._deadline = space, changes, deadline
        self._loaded, self._failed = set[str](), dict[Pin, str]()

    def with_failures(self, error: CannotLoad) -> CannotLoad:
        """A pin that is missing is the likelier cause."""
        for pin, cause in self._failed.items():
            return NotInstalled(f"{pin} could not be installed ({cause}), and {error}")
        return error

    def add(self, loaded: Collection[str]) -> bool:
        """Installs what these packages call for. Returns whether that has changed either side."""
        self._loaded |= {*loaded}
        before = [version.python for version in self.versions]
        base, head = self._given
        self.versions = (
            self._pinned(base, self._changes.base),
            self._pinned(head, self._changes.head),
        )
        return before != [version.python for version in self.versions]

    def outcome(self, sides: Sides) -> Pinned:
        changed, failed = self._changes.pinned, {pin.name for pin in self._failed}
        used = [name for name in changed if name in self._loaded and name not in failed]
        was, now = (packages.installed(v.python) if used else {} for v in self.versions)
        kinds = {
            "adbench installs only releases that are pinned": self._changes.others,
            "another pin of the same package was used": self._changes.outranked,
            "the installed release suits both versions": [
                name
                for name in used
                if name in was.keys() & now and was[name].place == now[name].place
            ],
        }
        told = tuple(
            f"The changes to {listed(names, _MOST_NAMED)} were not compared, since {cause}."
            for cause, names in kinds.items()
            if names
        )
        notes = []
        if unused := [name for name in changed if name not in self._loaded]:
            notes.append(f"No case loads {listed(unused)}, so the changed pins were not installed.")
        causes = {str(pin): cause for pin, cause in self._failed.items()}
        return Pinned(self.versions, sides, causes, told, tuple(notes))

    def _pinned(self, version: Version, own: Mapping[str, Pin]) -> Version:
        """A pin that cannot be installed is left out, so that the others are still compared."""
        names = {*self._changes.pinned} & self._loaded - {pin.name for pin in version.requested}
        wanted = [pin for name, pin in own.items() if name in names and pin not in self._failed]
        try:
            return self._space.with_pins(version, wanted, own, self._loaded, self._deadline)
        except NotInstallable as error:
            if not wanted[1:]:
                self._failed |= dict.fromkeys(wanted or version.requested, str(error))
                return version
        for pin in wanted:
            try:
                version = self._space.with_pins(version, [pin], own, self._loaded, self._deadline)
            except NotInstallable as error:
                self._failed[pin] = str(error)
        return version
