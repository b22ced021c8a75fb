"""`adbench compare --watch`. One session lasts throughout, so the frameworks stay imported and the
base stays ready. Each save costs only a new copy of the working tree, and its own fork servers."""

import gc
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import watchfiles

from adbench import config as configuration
from adbench import console
from adbench.commands import INTERRUPTED, compare
from adbench.commands.output import Output, present
from adbench.commands.pipeline import Plan, deadline, measure, suites_for
from adbench.config import Config
from adbench.engine.selection import Chosen, choose
from adbench.engine.session import Session, session
from adbench.errors import UserError
from adbench.judge import Change
from adbench.report import evidence
from adbench.results.store import Store
from adbench.versions.changes import WorkingTree
from adbench.versions.pins import Pin
from adbench.versions.workspace import Version, Workspace, workspace

_QUIET_MILLISECONDS = 60  # an editor may write a file in several steps
_MILLISECONDS_BETWEEN_LOOKS = 2000  # for a folder that has no events, as on a network
_KEYED_BY_A_COPY = ("adbench.reach.", "adbench.versions.tests")  # modules with such caches


def watch(
    config: Config,
    revisions: tuple[str | None, str | None],
    pythons: tuple[str | None, str | None],
    pins: tuple[Sequence[Pin], Sequence[Pin]],
    plan: Plan,
    output: Output,
    budget: float | None,
) -> int:
    if revisions[1] or (".." in (revisions[0] or "") and not (revisions[0] or "").endswith("..")):
        raise UserError("--watch compares the working tree, so name only a base")
    with (
        workspace(config, plan.selection.existing) as space,
        session(space.scratch, plan.jobs) as running,
    ):
        working, commit = space.working, space.repo.commit("HEAD")
        # Uncommitted work is what will be edited, so it is never set against an older commit.
        if not revisions[0] and (working.is_dirty or not space.repo.log(commit.hash, 2)[1:]):
            revisions = commit.hash, None
        base, head, _ = compare.resolved(space, running, revisions, pythons, pins, plan)
        loop = _Loop(
            space, running, replace(plan, keep=False), replace(output, is_one_of_many=True)
        )
        try:
            while True:
                seen = _state(space.working)
                loop.report(
                    base, replace(head, commit=commit, dirty=space.working.is_dirty), budget
                )
                console.say(f"Waiting for a save, to compare with {base}. Ctrl-C ends.")
                with console.doing(""):
                    _wait_for_a_save(space, seen)
                console.restart_clock()
                commit = space.repo.commit("HEAD")
                loop.forget_the_head(base)
        except KeyboardInterrupt:
            return INTERRUPTED


class _Loop:
    def __init__(self, space: Workspace, running: Session, plan: Plan, output: Output) -> None:
        self._space, self._session, self._plan, self._output = space, running, plan, output
        self._chosen: Chosen | None = None
        self._chosen_from: Mapping[str, str] | None = None  # the uncommitted benchmarks
        self._earlier: dict[str, Change] = {}
        self._stored: Path | None = None
        self._has_reported = False

    def report(self, base: Version, head: Version, budget: float | None) -> None:
        """Only the first report may end the command, since its flags may be what is wrong."""
        space, plan = self._space, replace(self._plan, deadline=deadline(budget))
        self._session.deadline = plan.deadline
        self._session.launcher.renew((), plan.deadline)
        try:
            measured = measure(space, self._session, (base, head), plan, self._cases(head))
        except UserError as error:
            if not self._has_reported:
                raise
            console.say(f"adbench: {error}")
            return
        earlier, self._stored = self._stored, Store.of(space.config).save_comparison(measured)
        if earlier:
            earlier.unlink(missing_ok=True)
        found = replace(evidence.from_comparisons([measured]), earlier=self._earlier)
        self._has_reported = True
        present(found, space.config, self._output, measured=True)
        self._earlier = self._earlier | {row.name: row for row in found.changes if row.ratio}

    def forget_the_head(self, base: Version) -> None:
        space, running = self._space, self._session
        roots = space.refresh(keeping=base)
        running.launcher.renew(roots, running.deadline)
        for folder in [*roots, str(running.scratch / "answers")]:
            shutil.rmtree(folder, ignore_errors=True)
        for key in [k for k in running.memos if k == "answers" or any(r in repr(k) for r in roots)]:
            del running.memos[key]
        for name in [name for name in sys.modules if name.startswith(_KEYED_BY_A_COPY)]:
            for value in vars(sys.modules[name]).values():
                getattr(value, "cache_clear", tuple)()
        gc.collect()
        if _settings(space.config.root) != _settings(space.config.root, space.config):
            console.say("The settings have changed. To use the new ones, start the command again.")

    def _cases(self, head: Version) -> Chosen | None:
        """They are looked for again only if they can have changed. If a broken edit hides them, the
        last ones are kept, so that each fails with its cause."""
        space, existing = self._space, self._plan.selection.existing
        if existing.tests:
            return None
        files = {n: own for n, own in space.working.edits.items() if space.benchmarks.holds(n)}
        if not self._chosen or existing.pytest or existing.asv or files != self._chosen_from:
            try:
                with console.progress("finding the cases"):
                    setup = space.setup(head, suites_for(space, head, self._plan))
                    self._chosen, self._chosen_from = choose(setup, self._plan.selection), files
            except UserError:
                if not self._chosen:
                    raise
        return self._chosen


def _settings(root: Path, known: Config | None = None) -> object:
    try:
        path = configuration.locate(root)
        config = known or (configuration.load(path) if path else configuration.default(root))
    except UserError as error:
        return error
    return config.statements, config.gate, config.timeout


def _state(working: WorkingTree) -> tuple[str, dict[str, str]]:
    return working.repo.commit("HEAD").hash, working.edits


def _wait_for_a_save(space: Workspace, seen: tuple[str, dict[str, str]]) -> None:
    """A save during the last comparison counts. Only the folders that hold the project's files are
    watched, since an ignored one, such as an environment, may have very many."""
    while True:
        working = WorkingTree(space.config, space.repo)
        try:
            if _state(working) != seen:
                return
            folders = {(space.repo.root / n).parent for n in [*working.tracked, *working.untracked]}
            events = watchfiles.watch(
                *filter(Path.is_dir, {space.repo.root, *folders}),
                recursive=False,
                step=_QUIET_MILLISECONDS,
                rust_timeout=_MILLISECONDS_BETWEEN_LOOKS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            )
            next(events)
            events.close()
        except FileNotFoundError:  # an editor or git has just replaced it
            continue
