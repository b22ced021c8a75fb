"""Decides which stored results `adbench report` is about."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from adbench import machine
from adbench.config import Thresholds
from adbench.errors import UserError
from adbench.git import Commit, Repo
from adbench.report import evidence
from adbench.report.evidence import Evidence
from adbench.results import formats
from adbench.results.model import Comparison, Run
from adbench.results.store import Shelf, Store

_DRIFT_RUNS = 12  # recent enough to describe the machine as it is now
_HISTORY_RUNS = 1000


@dataclass
class Sources:
    store: Store
    repo: Repo | None
    thresholds: Thresholds  # from the configuration
    threshold: float | None = None  # from the command line
    machine: str | None = None
    environment: str | None = None

    def find(
        self, base: str | None = None, head: str | None = None, dirty: bool = False
    ) -> Evidence:
        """Each argument is a revision or a file. `dirty` says that there is uncommitted work."""
        if base and not head and _is_file(base):
            found = self._one_file(Path(base))
        elif base and (_is_file(base) or (head and _is_file(head))):
            previous, current = self._run(base, 0), self._run(head or "HEAD", 1)
            found = evidence.from_runs(previous, current, self._thresholds)
        elif base:
            found = self._between(*self._commits(base, head))
        else:
            found = self._latest(dirty)
        return replace(found, notes=[*found.notes, *self.store.warnings])

    def against_ancestor(self, current: Run) -> Evidence:
        return self.with_history(self._unpaired(self._baseline(current), current))

    def with_history(self, found: Evidence) -> Evidence:
        """Adds the stored runs of the current side's ancestors."""
        shelf = _shelf_of(found.current)

        def history() -> list[Run]:
            runs = self._runs(shelf, found.current.commit, whole=False)
            return list(islice(runs, _HISTORY_RUNS))[::-1]

        order = [commit.hash for commit in self._ancestry(shelf, found.current.commit)]
        previous = found.previous.commit if found.previous else None
        distance = (
            order.index(previous)
            if self._knows(found.current.commit) and previous in order
            else None
        )
        return replace(found, history=history, distance=distance)

    @cached_property
    def _thresholds(self) -> Thresholds:
        return replace(self.thresholds, default=self.threshold or self.thresholds.default)

    def _one_file(self, path: Path) -> Evidence:
        read = formats.read(path)
        if isinstance(read, Comparison):
            return self._paired([read])
        if isinstance(read, Run):
            return evidence.from_runs(None, read, self._thresholds)
        runs = _aligned(read)
        found = evidence.from_runs(
            runs[-2] if runs[1:] else None, runs[-1], self._thresholds, runs[:-1]
        )
        return replace(found, history=lambda: runs[-_HISTORY_RUNS:])

    def _run(self, argument: str, side: int) -> Run:
        if not _is_file(argument):
            commit = self._commit(argument)
            return self._stored(self._shelf(commit), commit)
        read = formats.read(Path(argument))
        if isinstance(read, Comparison):
            return (read.base, read.head)[side]
        return read if isinstance(read, Run) else _aligned(read)[-1]

    def _latest(self, dirty: bool) -> Evidence:
        head = self._head()
        comparisons = self._comparisons("", head)
        if dirty and comparisons and comparisons[-1].head.dirty:
            return self._paired(comparisons)
        clean = [measured for measured in comparisons if not measured.head.dirty]
        shelf = None
        with suppress(UserError):
            shelf = self._shelf(head)
        current = self._stored(shelf, head) if shelf else None
        if clean and not clean[-1].base.commit:  # the shards of a lone run
            shards = self._paired([c for c in clean if c.selection == clean[-1].selection])
            declared = current.declared if current else frozenset()
            found = self.against_ancestor(replace(shards.current, declared=declared))
            return replace(found, missing_shards=shards.missing_shards)
        baseline = current and self._baseline(current)
        bases = {c.base.commit for c in clean if not c.environments} | {
            baseline and baseline.commit
        }
        for commit in self._ancestry(shelf, head)[1:]:
            if commit.hash in bases:
                return self._between(commit.hash, head)
        if clean or (comparisons and not current):
            newest = (clean or comparisons)[-1]
            return self._paired(
                [c for c in clean or comparisons if c.base.commit == newest.base.commit]
            )
        return self.against_ancestor(current or self._stored(self._shelf(head), head))

    def _baseline(self, current: Run) -> Run | None:
        """The nearest ancestor's run on the same machine, hardware and environment."""
        for run in self._runs(_shelf_of(current), current.commit):
            in_earnest = any(f.status != "skipped" and not f.quick for f in run.figures.values())
            if run.commit != current.commit and in_earnest and not run.hardware_differs(current):
                return self._titled(run)
        return None

    def _unpaired(self, previous: Run | None, current: Run) -> Evidence:
        runs = (
            islice(self._runs(_shelf_of(previous), previous.commit), _DRIFT_RUNS)
            if previous
            else ()
        )
        earlier = [
            r for r in runs if r.commit != current.commit and not r.hardware_differs(current)
        ]
        return evidence.from_runs(previous, current, self._thresholds, earlier[::-1])

    def _between(self, base: str, head: str) -> Evidence:
        clean = [c for c in self._comparisons(base, head) if not c.head.dirty]
        paired = self._paired(clean) if clean else None
        if paired and (base == head or clean[-1].environments):
            return paired
        try:
            shelf = self._shelf(head, also=base)
            own = shelf if base[:8] in self.store.shelves[shelf] else self._shelf(base)
            previous, current = self._stored(own, base), self._stored(shelf, head)
        except UserError:
            if paired:
                return paired
            raise
        if paired:
            # What the comparison left out may have been measured on both commits at other times.
            both = {n: f for n, f in current.figures.items() if n in previous.figures}
            rest = {n: f for n, f in both.items() if n not in paired.current.figures}
            if not rest:
                return paired
            current = replace(current, figures=rest)
            previous = replace(previous, figures={name: previous.figures[name] for name in rest})
        found = self._unpaired(previous, current)
        if paired and paired.previous:
            found = replace(
                paired,
                changes=[*paired.changes, *found.changes],
                current=replace(
                    paired.current, figures={**paired.current.figures, **current.figures}
                ),
                previous=replace(
                    paired.previous, figures={**paired.previous.figures, **previous.figures}
                ),
            )
        return self.with_history(found)

    def _paired(self, comparisons: Sequence[Comparison]) -> Evidence:
        newest = comparisons[-1]
        shards = [c for c in comparisons if c.selection == newest.selection]

        def alike(other: Comparison) -> bool:
            if any(c.head.dirty or c.environments for c in (other, newest)):
                return False
            return (other.head.machine, other.head.environment) == (
                newest.head.machine,
                newest.head.environment,
            )

        used = [c for c in comparisons if c.selection == newest.selection or alike(c)]
        found = evidence.from_comparisons(used, self.threshold)
        return self.with_history(replace(found, missing_shards=evidence.missing_shards(shards)))

    def _comparisons(self, base: str, head: str) -> list[Comparison]:
        return [
            measured
            for measured in self.store.comparisons(base, head)
            if self.machine in (None, measured.head.machine.get("machine"))
            if self.environment in (None, measured.head.environment)
        ]

    def _head(self) -> str:
        """HEAD, unless the results belong to some other repository: then their newest commit."""
        dated = sorted((run.date, run.commit) for run in self._samples_of_store())
        if dated and not any(self._knows(commit) for _, commit in dated):
            newest = (self._ancestry(shelf, "")[:1] for shelf in self._shelves)
            return max([*dated, *((c.date, c.hash) for found in newest for c in found)])[1]
        if self.repo is None:
            raise UserError(
                f"there are no results in {self.store.folder}: give result files or --results"
            )
        return self.repo.commit("HEAD").hash

    def _samples_of_store(self) -> Iterator[Run]:
        for shelf in self._shelves:
            for path in islice(self.store.shelves[shelf].values(), 3):
                if run := self.store.run(path, whole=False):
                    yield run
        if not self._shelves:
            yield from (measured.head for measured in self._comparisons("", ""))

    def _commits(self, base: str, head: str | None) -> tuple[str, str]:
        if head is None and self.repo and ".." in base:
            first, second = self.repo.span(base)
            return first.hash, (second or self.repo.commit("HEAD")).hash
        return self._commit(base), self._commit(head) if head else self._head()

    def _commit(self, revision: str) -> str:
        try:
            if self.repo:
                return self.repo.commit(revision).hash
            raise UserError(
                f"{revision!r} is not a file, and this is no git repository: check the path"
            )
        except UserError:
            if re.fullmatch(r"[0-9a-f]{4,64}", revision):  # results outlive a rebase or a clone
                stored = {c for s in self._shelves for c in self.store.shelves[s]}
                found = [commit for commit in stored if commit.startswith(revision[:8])]
                if len(found) == 1:
                    return found[0]
            if Path(revision).suffix in (".json", ".js", ".comparison") or Path(revision).is_dir():
                cause = (
                    "is a folder: use --results"
                    if Path(revision).is_dir()
                    else "does not exist: check the path"
                )
                raise UserError(f"{revision} {cause}") from None
            raise

    @cached_property
    def _shelves(self) -> list[Shelf]:
        return [
            shelf
            for shelf in self.store.shelves
            if self.machine in (None, shelf.machine)
            and self.environment in (None, shelf.environment)
        ]

    def _shelf(self, commit: str, also: str = "") -> Shelf:
        """Preferring one that holds both commits, then this machine's, then this Python's."""
        holding = [shelf for shelf in self._shelves if commit[:8] in self.store.shelves[shelf]]
        if not holding:
            raise UserError(
                f"there are no results for {commit[:8]} in {self.store.folder}: "
                f"measure it with `adbench compare` or `asv run {commit[:8]}^!`"
            )
        here = machine.describe()["machine"]

        def merit(shelf: Shelf) -> tuple[bool, bool, bool]:
            both = also[:8] in self.store.shelves[shelf]
            return both, shelf.machine == here, shelf.environment == machine.ENVIRONMENT

        best = max(holding, key=merit)
        if others := [shelf for shelf in holding if shelf != best and merit(shelf) == merit(best)]:
            rest = ", ".join(map("/".join, others))
            note = f"This is {'/'.join(best)}. Use --machine and --environment for {rest}."
            self.store.warnings += [note] * (note not in self.store.warnings)
        return best

    def _stored(self, shelf: Shelf, commit: str) -> Run:
        run = formats.read(self.store.shelves[shelf][commit[:8]])
        if not isinstance(run, Run):
            raise UserError(
                f"{self.store.shelves[shelf][commit[:8]]} is not an asv result: move it"
            )
        return self._titled(run)

    def _titled(self, run: Run) -> Run:
        known = self.repo and self._knows(run.commit) and self.repo.commit(run.commit)
        return replace(run, subject=known.subject) if known else run

    def _load(self, shelf: Shelf, commit: Commit, whole: bool = True) -> Run | None:
        path = self.store.shelves.get(shelf, {}).get(commit.hash[:8])
        return self.store.run(path, whole) if path else None

    def _runs(self, shelf: Shelf, commit: str, whole: bool = True) -> Iterator[Run]:
        """Of the commit and its ancestors, newest first."""
        loaded = (self._load(shelf, ancestor, whole) for ancestor in self._ancestry(shelf, commit))
        return filter(None, loaded)

    def _ancestry(self, shelf: Shelf | None, commit: str) -> list[Commit]:
        """The commit and its first parents. Without their repository, stored runs by date."""
        if self.repo and self._knows(commit):
            return self.repo.log(commit)
        paths = self.store.shelves.get(shelf, {}).values() if shelf else ()
        runs = filter(None, (self.store.run(path, whole=False) for path in paths))
        commits = sorted((Commit(r.commit, r.date, "") for r in runs), key=lambda c: -c.date)
        start = next((i for i, c in enumerate(commits) if c.hash.startswith(commit)), len(commits))
        return commits[start:]

    def _knows(self, commit: str) -> bool:
        return bool(self.repo and re.fullmatch(r"[0-9a-f]{7,64}", commit) and self.repo.has(commit))


def _shelf_of(run: Run) -> Shelf:
    return Shelf(run.machine.get("machine", ""), run.environment)


def _is_file(argument: str) -> bool:
    try:
        return Path(argument).exists() and not Path(argument).is_dir()
    except OSError:
        return False


def _aligned(series: formats.Series) -> list[Run]:
    """Several suites as one history, with their last runs side by side."""
    if len(series) == 1:
        return next(iter(series.values()))
    merged = []
    for back in range(max(map(len, series.values())), 0, -1):
        runs = {suite: runs[-back] for suite, runs in series.items() if len(runs) >= back}
        figures = {f"{s}: {name}": f for s, run in runs.items() for name, f in run.figures.items()}
        newest = max(runs.values(), key=lambda run: run.date)
        notes = [
            f"The suite {s} is at {r.commit[:8]}."
            for s, r in runs.items()
            if r.commit != newest.commit
        ]
        merged.append(replace(newest, figures=figures, notes=tuple(notes)))
    return merged
