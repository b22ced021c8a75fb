"""`adbench compare`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from adbench.commands import INTERRUPTED, INTERRUPTED_LINE
from adbench.commands.output import Output, present
from adbench.commands.pipeline import measure
from adbench.commands.plan import Plan
from adbench.commands.sides import suites_for
from adbench.config import Config
from adbench.engine.selection import Chosen, choose
from adbench.engine.session import Interrupted, Session, session
from adbench.engine.tasks import tracing
from adbench.model.errors import UserError
from adbench.model.records import Record, Trace
from adbench.model.specs import Target
from adbench.reach import changes
from adbench.report import evidence
from adbench.report.sources import Sources
from adbench.results.archive import Archive
from adbench.results.store import Store
from adbench.system import console
from adbench.versions import interpreter
from adbench.versions.pins import Pin, is_dependency_file
from adbench.versions.workspace import Version, Workspace, workspace


class Asked(NamedTuple):
    """What the command line says of the base and of the head."""

    revisions: tuple[str | None, str | None] = None, None
    pythons: tuple[str | None, str | None] = None, None
    pins: tuple[Sequence[Pin], Sequence[Pin]] = (), ()


def compare(config: Config, asked: Asked, plan: Plan, output: Output) -> int:
    store, interrupted = Store.of(config), False
    with (
        workspace(config, plan.selection.existing) as space,
        session(space.scratch, plan.jobs, plan.deadline) as running,
    ):
        with console.progress("finding the two versions"):
            base, head, chosen = resolved(space, running, asked, plan)
        try:
            measured = measure(space, running, (base, head), plan, chosen)
            store.export(measured)
        except Interrupted as stop:
            measured, interrupted = stop.partial, True
            console.say(INTERRUPTED_LINE)
        found = Sources(Archive(store, space.repo), config.thresholds).with_history(
            evidence.from_comparisons([measured])
        )
        status = present(found, config, output, measured=True)
        return INTERRUPTED if interrupted else status


def resolved(
    space: Workspace, running: Session, asked: Asked, plan: Plan
) -> tuple[Version, Version, Chosen | None]:
    """The base, the head, and the head's cases if they had to be found to choose the base."""
    revisions, pythons, pins = asked
    base, head = _versions(space, *revisions, same_by_default=any([*pythons, *pins]))
    base, head = (
        space.with_requested(
            replace(each, python=interpreter.at(python)) if python else each, own, plan.deadline
        )
        for each, python, own in zip((base, head), pythons, pins, strict=True)
    )
    if not head.dirty or any([*revisions, *pythons, *pins]):
        return base, head, None
    if plan.selection.existing.tests:
        return _base_of_any_code(space, head), head, None
    chosen = choose(space.setup(head, suites_for(space, head, plan)), plan.selection)
    return _base_of_edits(space, running, head, chosen), head, chosen


def _versions(
    space: Workspace, base: str | None, head: str | None, same_by_default: bool
) -> tuple[Version, Version]:
    repo = space.repo
    first = last = None
    if base and ".." in base:
        if head:
            raise UserError(f"{base} is already a range: leave out {head}, or write A...B")
        first, last = repo.span(base)
    elif base:
        first, last = repo.commit(base), repo.commit(head) if head else None
    current = Version(last) if last else Version(repo.commit("HEAD"), space.working.is_dirty)
    if first:
        return Version(first), current
    if same_by_default:
        return current, current
    return Version(current.commit if current.dirty else repo.parent(current.commit)), current


def _base_of_edits(space: Workspace, running: Session, head: Version, chosen: Chosen) -> Version:
    """HEAD, unless no case uses anything uncommitted. Then HEAD would be the same code, so the
    last commit is taken to be the change in question."""
    working, parents = space.working, space.repo.log(head.commit.hash, 2)[1:]
    edits = [name for name in working.edits if not space.benchmarks.holds(name)]

    def uses_an_edit(seen: Record) -> bool:
        return (isinstance(seen, Trace) and seen.is_in_doubt) or bool(
            working.bearing(edits, seen.files)
        )

    if not parents or working.bearing(edits, ()):
        return Version(head.commit)
    setup = space.setup(head, head)
    targets = [Target(case, setup) for case in chosen.cases if edits]
    records = running.survey(targets, tracing.of_files, until=uses_an_edit)
    if len(records) < len(targets) or any(map(uses_an_edit, records)):
        return Version(head.commit)
    console.say("No case runs any uncommitted change to the project, so the base is HEAD's parent.")
    return Version(parents[0])


def _base_of_any_code(space: Workspace, head: Version) -> Version:
    """The same for unit tests, which have no cases until the base is known. New files alone, such
    as a stray script, have nothing in HEAD to be compared with."""
    parents = space.repo.log(head.commit.hash, 2)[1:]
    edits, tree = space.working.edits, space.setup(head, head).tree
    old = edits.keys() & space.repo.files(head.commit)
    is_edited = any(changes.may_be_used(tree, name) for name in old)
    if not parents or is_edited or any(map(is_dependency_file, edits)):
        return Version(head.commit)
    console.say("None of the committed code has been edited, so the base is HEAD's parent.")
    return Version(parents[0])
