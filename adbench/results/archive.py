"""The stored runs and comparisons, found by commit and put in the order of the history."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from adbench.model.errors import UserError
from adbench.model.results import Comparison, Run
from adbench.results import formats
from adbench.results.store import Shelf, Store
from adbench.system import machine
from adbench.system.git import Commit, Repo


@dataclass
class Archive:
    store: Store
    repo: Repo | None
    machine: str | None = None  # only this machine's results
    environment: str | None = None
    foreign: bool = False  # the results may belong to another repository
    _ancestries: dict[str, list[Commit]] = field(default_factory=dict)

    def head(self) -> str:
        """HEAD, or the newest commit of results that belong to some other repository."""
        if self.foreign or self.repo is None:
            newest = [commit for shelf in self._shelves for commit in self._by_date(shelf)[:1]]
            heads = [] if newest else [measured.head for measured in self.comparisons("", "")]
            newest += [Commit(run.commit, run.date, "") for run in heads]
            if newest and not any(self._knows(commit.hash) for commit in newest):
                return max(newest, key=lambda commit: commit.date).hash
        if self.repo is None:
            raise UserError(f"{self.store.folder} holds no results: give result files or --results")
        return self.repo.commit("HEAD").hash

    def resolve(self, revision: str) -> str:
        """By git, or else among the stored commits, since results outlive a rebase."""
        try:
            if self.repo is None:
                raise UserError(
                    f"{revision!r} is no file, and this is no repository: check the path"
                )
            return self.repo.commit(revision).hash
        except UserError:
            stored = {commit for shelf in self._shelves for commit in self.store.shelves[shelf]}
            found = [commit for commit in stored if commit.startswith(revision[:8])]
            if len(found) == 1 and re.fullmatch(r"[0-9a-f]{4,64}", revision):
                return found[0]
            raise

    def comparisons(self, base: str, head: str) -> list[Comparison]:
        found = self.store.comparisons(base, head)
        return [measured for measured in found if self._wanted(Shelf.of(measured.head))]

    def has(self, commit: str) -> bool:
        return any(commit[:8] in self.store.shelves[shelf] for shelf in self._shelves)

    def run(self, commit: str, beside: str = "") -> Run:
        """The commit's run: on a shelf with `beside`, else this machine's, else this Python's."""
        files = {shelf: self.store.shelves[shelf] for shelf in self._shelves}
        holding = [shelf for shelf in files if commit[:8] in files[shelf]]
        if not holding:
            raise UserError(
                f"there are no results for {commit[:8]} in {self.store.folder}: "
                f"measure it with `adbench compare` or `asv run {commit[:8]}^!`"
            )
        here = machine.describe()["machine"]

        def merit(shelf: Shelf) -> tuple[bool, bool, bool]:
            both = beside[:8] in files[shelf]
            return both, shelf.machine == here, shelf.environment == machine.ENVIRONMENT

        best = max(holding, key=merit)
        run = _only_run(files[best][commit[:8]])
        if rivals := [shelf for shelf in holding if shelf != best and merit(shelf) == merit(best)]:
            rest = ", ".join(map("/".join, rivals))
            note = f"This is {'/'.join(best)}. Use --machine and --environment for {rest}."
            run = replace(run, notes=(*run.notes, note))
        return self._titled(run)

    def baseline(self, current: Run) -> Run | None:
        """The nearest ancestor's run on the same machine, hardware and environment."""
        for run in self._lineage(current, whole=True):
            in_earnest = any(f.status != "skipped" and not f.quick for f in run.figures.values())
            if run.commit != current.commit and in_earnest and not run.hardware_differs(current):
                return self._titled(run)
        return None

    def history(self, last: Run, count: int, whole: bool) -> list[Run]:
        """Up to so many runs of this run's commit and its ancestors, oldest first."""
        return list(islice(self._lineage(last, whole), count))[::-1]

    def ancestors(self, commit: str) -> list[str]:
        """The commit and its first parents, if the repository has them."""
        if self.repo and commit not in self._ancestries and self._knows(commit):
            self._ancestries[commit] = self.repo.log(commit)
        return [ancestor.hash for ancestor in self._ancestries.get(commit, [])]

    def _lineage(self, last: Run, whole: bool) -> Iterator[Run]:
        shelf = Shelf.of(last)
        files = self.store.shelves.get(shelf, {})
        commits = self.ancestors(last.commit) or [
            commit.hash for commit in self._by_date(shelf) if commit.date <= last.date
        ]
        paths = (files[commit[:8]] for commit in commits if commit[:8] in files)
        return filter(None, (self.store.run(path, whole) for path in paths))

    def _by_date(self, shelf: Shelf) -> list[Commit]:
        """Newest first: the only order there is for commits without their repository."""
        paths = self.store.shelves.get(shelf, {}).values()
        runs = filter(None, (self.store.run(path, whole=False) for path in paths))
        return sorted((Commit(run.commit, run.date, "") for run in runs), key=lambda c: -c.date)

    @cached_property
    def _shelves(self) -> list[Shelf]:
        return list(filter(self._wanted, self.store.shelves))

    def _wanted(self, shelf: Shelf) -> bool:
        return self.machine in (None, shelf.machine) and self.environment in (
            None,
            shelf.environment,
        )

    def _titled(self, run: Run) -> Run:
        if self.repo and self._knows(run.commit):
            return replace(run, subject=self.repo.log(run.commit, 1)[0].subject)
        return run

    def _knows(self, commit: str) -> bool:
        return bool(self.repo and re.fullmatch(r"[0-9a-f]{7,64}", commit) and self.repo.has(commit))


def _only_run(path: Path) -> Run:
    run = formats.read(path)
    if not isinstance(run, Run):
        raise UserError(f"{path} is not an asv result: move it out of the results folder")
    return run
