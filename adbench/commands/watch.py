"""`adbench compare --watch`. One session lasts throughout, so the frameworks stay imported and the
base stays ready. Each save costs only a new copy of the working tree, and its own fork servers."""

import gc
import math
import shutil
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import watchfiles

from adbench import config as configuration
from adbench.commands import INTERRUPTED, compare, detection
from adbench.commands.output import Output, present
from adbench.commands.pipeline import measure
from adbench.commands.plan import Plan, deadline
from adbench.commands.sides import suites_for
from adbench.config import Config
from adbench.engine.selection import Chosen, choose
from adbench.engine.session import Session, session
from adbench.judge import Change
from adbench.model.errors import UserError
from adbench.model.failure import OutOfTime
from adbench.model.file_kinds import is_code
from adbench.model.redaction import note_secrets
from adbench.report import evidence
from adbench.results.store import Store
from adbench.system import console
from adbench.versions.changes import WorkingTree
from adbench.versions.workspace import Version, Workspace, workspace

_QUIET_MILLISECONDS = 60  # an editor may write a file in several steps
_MILLISECONDS_BETWEEN_LOOKS = 2000  # for a folder that has no events, as on a network
_SECONDS_TO_FINISH = 8  # before a save may end a comparison
_State = tuple[str, dict[str, str], dict[str, int]]  # HEAD, the edits' digests, the write times
_KEYED_BY_A_COPY = ("adbench.reach.", "adbench.versions.tests")  # modules with such caches


def watch(
    config: Config, asked: compare.Asked, plan: Plan, output: Output, budget: float | None
) -> int:
    base, head = asked.revisions
    if head or (base and ".." in base and not base.endswith("..")):
        raise UserError("--watch compares the working tree, so name only a base")
    output, stored = replace(output, is_one_of_many=True), list[Path]()
    try:
        while True:
            base, new = _until_settings_change(config, asked, plan, output, stored, budget)
            console.say("The settings have changed, so the workers are started anew.")
            config, plan = _with_settings(config, plan, new)
            asked = asked._replace(revisions=(base, None))
    except KeyboardInterrupt:
        return INTERRUPTED


def _until_settings_change(
    config: Config,
    asked: compare.Asked,
    plan: Plan,
    output: Output,
    stored: list[Path],
    budget: float | None,
) -> tuple[str, Config]:
    """Returns the base's commit, and the new settings."""
    with (
        workspace(config, plan.selection.existing) as space,
        session(space.scratch, plan.jobs) as running,
    ):
        seen, settings = _state(space), _settings(config.root)
        working, commit = space.working, space.repo.commit("HEAD")
        # Uncommitted work is what will be edited, so it is never set against an older commit.
        if not asked.revisions[0] and (working.is_dirty or not space.repo.log(commit.hash, 2)[1:]):
            asked = asked._replace(revisions=(commit.hash, None))
        base, head, _ = compare.resolved(space, running, asked, plan)
        loop = _Loop(space, running, replace(plan, keep=False), output, stored)
        while True:
            head = replace(head, commit=space.repo.commit("HEAD"), dirty=space.working.is_dirty)
            loop.report(base, head, budget, seen)
            console.say(f"Waiting for a save, to compare with {base}. Ctrl-C ends.")
            with console.doing(""):
                seen = _wait_for_a_save(space, seen, threading.Event())
            console.restart_clock()
            if (new := _settings(config.root)) and new != settings:
                return base.commit.hash, new
            loop.forget_the_head(base)


class _Loop:
    def __init__(
        self, space: Workspace, running: Session, plan: Plan, output: Output, stored: list[Path]
    ) -> None:
        """`stored` holds the file of the last report, once there has been one."""
        self._space, self._session, self._plan, self._output = space, running, plan, output
        self._chosen: Chosen | None = None
        self._chosen_from: Mapping[str, str] | None = None  # the uncommitted benchmarks
        self._earlier: dict[str, Change] = {}
        self._stored = stored

    def report(self, base: Version, head: Version, budget: float | None, seen: _State) -> None:
        """Only the first report may end the command, since its flags may be what is wrong."""
        space, plan = self._space, replace(self._plan, deadline=deadline(budget))
        self._session.deadline = plan.deadline
        self._session.launcher.renew((), plan.deadline)
        try:
            with self._ended_by_a_save(seen) as is_outdated:
                measured = measure(space, self._session, (base, head), plan, self._cases(head))
        except (UserError, OutOfTime) as error:
            if not (self._stored or is_outdated.is_set()):
                raise
            if not is_outdated.is_set():
                console.say(f"adbench: {error}")
            return
        if is_outdated.is_set():
            return
        self._stored.append(Store.of(space.config).save_comparison(measured))
        if self._stored[1:]:
            self._stored.pop(0).unlink(missing_ok=True)
        found = replace(evidence.from_comparisons([measured]), earlier=self._earlier)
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

    @contextmanager
    def _ended_by_a_save(self, seen: _State) -> Iterator[threading.Event]:
        """A short comparison is left to finish, since ending one costs the fork servers."""
        has_ended, is_outdated = threading.Event(), threading.Event()

        def wait() -> None:
            if not has_ended.wait(_SECONDS_TO_FINISH):
                _wait_for_a_save(self._space, seen, has_ended)
            if not has_ended.is_set():
                console.say("A file has been saved, so this comparison is dropped.")
                is_outdated.set()
                self._session.deadline = -math.inf
                self._session.launcher.cancel()

        (waiting := threading.Thread(target=wait, daemon=True)).start()
        try:
            yield is_outdated
        finally:
            has_ended.set()
            waiting.join()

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


def _settings(root: Path) -> Config | None:
    try:
        path = configuration.locate(root)
        return configuration.load(path) if path else configuration.default(root)
    except UserError as error:
        console.say(f"The earlier settings stay, since {error}.")
        return None


def _with_settings(config: Config, plan: Plan, new: Config) -> tuple[Config, Plan]:
    """Those that no flag has replaced, and that say what is compared and how it is judged."""
    own = plan.selection.existing
    if own.saved:
        note_secrets((own := replace(own, saved=new.statements or own.saved)).typed)
    thresholds = plan.thresholds
    if thresholds == config.thresholds:
        thresholds = detection.with_default_threshold(new, own).thresholds
        config = replace(config, thresholds=thresholds)
    plan = replace(plan, selection=replace(plan.selection, existing=own), thresholds=thresholds)
    return replace(config, gate=new.gate, timeout=new.timeout, memory_gb=new.memory_gb), plan


def _state(space: Workspace) -> _State:
    """With the times of the last writes: a file may be copied between a save and its undoing."""
    working, written = WorkingTree(space.config, space.repo), {}
    outputs = [folder.resolve() for folder in space.config.outputs]
    for name in {*working.tracked, *working.edits}:
        path = space.repo.root / name
        with suppress(OSError):
            if is_code(name) or not any(map(path.is_relative_to, outputs)):
                written[name] = path.lstat().st_ctime_ns
    return space.repo.commit("HEAD").hash, working.edits, written


def _wait_for_a_save(space: Workspace, seen: _State, stop: threading.Event) -> _State:
    """A save since `seen` counts. Only the folders that hold the project's files are watched, since
    an ignored one, such as an environment, may have very many."""
    while not stop.is_set():
        with suppress(FileNotFoundError):  # an editor or git has just replaced it
            if (state := _state(space)) != seen:
                return state
            working = WorkingTree(space.config, space.repo)
            folders = {(space.repo.root / n).parent for n in [*working.tracked, *working.untracked]}
            events = watchfiles.watch(
                *filter(Path.is_dir, {space.repo.root, *folders}),
                recursive=False,
                step=_QUIET_MILLISECONDS,
                stop_event=stop,
                rust_timeout=_MILLISECONDS_BETWEEN_LOOKS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            )
            next(events, None)
            events.close()
    return seen
