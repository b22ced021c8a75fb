"""Decides which results a report is about."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from adbench.judge import acceptance
from adbench.model.errors import UserError
from adbench.model.results import Comparison, Run
from adbench.model.thresholds import Thresholds
from adbench.report import evidence
from adbench.report.evidence import Evidence
from adbench.report.timeline import Timeline
from adbench.results import formats
from adbench.results.archive import Archive
from adbench.results.store import Shelf
from adbench.system.console import listed

_DRIFT_RUNS = 12  # recent enough to describe the machine as it is now
_HISTORY_RUNS = 1000
_HISTORY_COMPARISONS = 200  # each takes some 10 ms to read and judge


@dataclass(frozen=True)
class Sources:
    archive: Archive
    configured: Thresholds
    threshold: float | None = None  # from the command line; it also replaces a comparison's own

    def find(
        self, base: str | None = None, head: str | None = None, dirty: bool = False
    ) -> Evidence:
        """Each argument is a revision or a file. `dirty` says that there is uncommitted work."""
        if base is None:
            found = self._latest(dirty)
        elif head is None and _is_file(base):
            found = self._one_file(Path(base))
        elif _is_file(base) or (head and _is_file(head)):
            previous, current = self._side(base, 0), self._side(head or "HEAD", 1)
            found = evidence.from_runs(previous, current, self._thresholds)
        else:
            found = self._between(*self._commits(base, head))
        return replace(found, notes=[*found.notes, *self.archive.store.warnings])

    def against_ancestor(self, current: Run) -> Evidence:
        return self.with_history(self._unpaired(self.archive.baseline(current), current))

    def with_history(self, found: Evidence) -> Evidence:
        order = self.archive.ancestors(found.current.commit)
        previous = found.previous.commit if found.previous else ""
        return replace(
            found,
            distance=order.index(previous) if previous in order else None,
            history=lambda: self.archive.history(found.current, _HISTORY_RUNS, whole=False),
            timeline=lambda: self._timeline(found.current, order),
        )

    def in_history(self, path: Path, base: str | None, head: str | None) -> Evidence:
        """Two commits of a file that holds a history. By default, the last two."""
        runs = formats.read(path)
        if not isinstance(runs, list):
            raise UserError(f"--results {path} holds no history: give a folder or a data.js")
        if base and ".." in base and not head:
            base, _, head = base.partition("..")
        everything, runs = runs, runs[: self._place(head, runs, path) + 1] if head else runs
        if not base:
            return self._last_of(runs)
        earlier = everything[: self._place(base, everything, path) + 1]
        found = evidence.from_runs(earlier[-1], runs[-1], self._thresholds, earlier)
        return replace(found, history=lambda: runs[-_HISTORY_RUNS:])

    def _place(self, revision: str, runs: Sequence[Run], path: Path) -> int:
        starts = [revision.lower()]
        with suppress(UserError):
            starts.append(self.archive.resolve(revision))
        for start in starts:
            places = [place for place, run in enumerate(runs) if run.commit.startswith(start)]
            if len(places) == 1:
                return places[0]
        raise UserError(
            f"{revision!r} names no single commit of {path}: give more of its hash, as in "
            f"{listed([run.commit[:8] for run in reversed(runs)], 3)}"
        )

    def _timeline(self, current: Run, first_parents: Sequence[str]) -> Timeline | None:
        store, line = self.archive.store, {commit[:8] for commit in first_parents}
        paths = [path for path in store.comparison_files() if path.stem.rpartition("-")[2] in line]
        if not (self.archive.repo and paths[1:]):  # one comparison is no history
            return None
        timeline = Timeline(self.archive.repo, current)
        for measured in store.read(paths[-_HISTORY_COMPARISONS:]):
            if Shelf.of(measured.head) == Shelf.of(current) and not measured.environments:
                timeline.add(measured)
        return timeline

    @property
    def _thresholds(self) -> Thresholds:
        return self.configured.with_default(self.threshold)

    def _one_file(self, path: Path) -> Evidence:
        read = formats.read(path)
        if isinstance(read, Comparison):
            return self._paired([read])
        return self._last_of([read] if isinstance(read, Run) else read)

    def _last_of(self, runs: Sequence[Run]) -> Evidence:
        """A case that the run before the last lacks is set against its latest figure."""
        *earlier, current = runs
        previous = earlier[-1] if earlier else None
        for run in reversed(earlier):
            assert previous
            names = [n for n in current.figures if n in run.figures and n not in previous.figures]
            if names:
                note = f"The previous commit is {run.commit[:8]} for {listed(names, 2)}."
                figures = {**previous.figures, **run.only(names).figures}
                previous = replace(previous, figures=figures, notes=(*previous.notes, note))
        found = evidence.from_runs(previous, current, self._thresholds, earlier)
        return replace(found, history=lambda: runs[-_HISTORY_RUNS:])

    def _side(self, argument: str, index: int) -> Run:
        if not _is_file(argument):
            return self.archive.run(self._commit(argument))
        read = formats.read(Path(argument))
        if isinstance(read, Comparison):
            return (read.base, read.head)[index]
        return read if isinstance(read, Run) else read[-1]

    def _latest(self, dirty: bool) -> Evidence:
        head = self.archive.head()
        comparisons = self.archive.comparisons("", head)
        if dirty and comparisons and comparisons[-1].head.dirty:
            return self._paired(comparisons)
        clean = [measured for measured in comparisons if not measured.head.dirty]
        current = self.archive.run(head) if self.archive.has(head) or not comparisons else None
        if clean and not clean[-1].base.commit:
            return self._sharded_run(clean, current or Run())

        bases = {measured.base.commit for measured in clean if not measured.environments}
        if bases and current and (baseline := self.archive.baseline(current)):
            bases.add(baseline.commit)
        if order := [commit for commit in self.archive.ancestors(head)[1:] if commit in bases]:
            return self._with_earlier_bases(self._between(order[0], head), order[1:], head)
        # What is left compares HEAD with itself, or with a commit off its first-parent line.
        if current and (not clean or self.archive.baseline(current)):
            return self.against_ancestor(current)
        newest = (clean or comparisons)[-1]
        return self._paired(
            [c for c in clean or comparisons if c.base.commit == newest.base.commit]
        )

    def _with_earlier_bases(self, found: Evidence, bases: Sequence[str], head: str) -> Evidence:
        """A case that was not compared with the nearest ancestor keeps its row against another."""
        for base in bases:
            known, other = {c.name for c in found.changes if c.compared}, self._between(base, head)
            added = [c for c in other.changes if c.compared and c.name not in known]
            if names := [change.name for change in added]:
                assert other.previous
                own = replace(
                    other,
                    changes=added,
                    current=other.current.only(names),
                    previous=other.previous.only(names),
                    commands={n: other.commands[n] for n in names if n in other.commands},
                    explanations={n: e for n, e in other.explanations.items() if n in names},
                    notes=[f"The previous commit is {base[:8]} for {listed(names, 2)}."],
                )
                found = evidence.joined(found, own)
        return found

    def _sharded_run(self, comparisons: Sequence[Comparison], stored: Run) -> Evidence:
        newest = comparisons[-1]
        shards = [measured for measured in comparisons if measured.selection == newest.selection]
        figures = {name: f for shard in shards for name, f in shard.head.figures.items()}
        current = replace(
            newest.head, figures={**figures, **stored.figures}, declared=stored.declared
        )
        # A run without shards may have measured everything since.
        missing = evidence.missing_shards(shards) if len(stored.figures) < newest.family else []
        return replace(self.against_ancestor(current), missing_shards=missing)

    def _between(self, base: str, head: str) -> Evidence:
        clean = [c for c in self.archive.comparisons(base, head) if not c.head.dirty]
        paired = self._paired(clean) if clean else None
        both_stored = base != head and self.archive.has(base) and self.archive.has(head)
        if paired and (clean[-1].environments or not both_stored):
            return paired
        previous, current = self.archive.run(base, beside=head), self.archive.run(head, beside=base)
        if paired is None:
            return self.with_history(self._unpaired(previous, current))
        # Cases that the comparison left out may have been measured by a run at another time.
        rest = [name for name in current.figures if name not in paired.commands]
        if not rest:
            return paired
        return evidence.joined(paired, self._unpaired(previous.only(rest), current.only(rest)))

    def _unpaired(self, previous: Run | None, current: Run) -> Evidence:
        runs = self.archive.history(previous, _DRIFT_RUNS, whole=True) if previous else []
        earlier = [
            r for r in runs if r.commit != current.commit and not r.hardware_differs(current)
        ]
        found, repo = (
            evidence.from_runs(previous, current, self._thresholds, earlier),
            self.archive.repo,
        )
        if previous and repo and repo.has(previous.commit) and repo.has(current.commit):
            cases = sorted({*current.declared, *current.figures})
            accepted = acceptance.between(repo, previous.commit, current.commit, cases)
            found = replace(found, changes=acceptance.applied(found.changes, accepted))
        return found

    def _paired(self, comparisons: Sequence[Comparison]) -> Evidence:
        """The newest comparison's shards, and the rows that older ones of its kind add."""
        newest = comparisons[-1]

        def belongs(other: Comparison) -> bool:
            plain = not any(c.head.dirty or c.environments for c in (other, newest))
            alike = plain and Shelf.of(other.head) == Shelf.of(newest.head)
            return alike or other.selection == newest.selection

        found = evidence.from_comparisons(list(filter(belongs, comparisons)), self.threshold)
        missing = evidence.missing_shards(
            [c for c in comparisons if c.selection == newest.selection]
        )
        return self.with_history(replace(found, missing_shards=missing))

    def _commits(self, base: str, head: str | None) -> tuple[str, str]:
        if head is None and self.archive.repo and ".." in base and not _looks_like_a_file(base):
            first, second = self.archive.repo.span(base)
            return first.hash, second.hash if second else self.archive.head()
        return self._commit(base), self._commit(head) if head else self.archive.head()

    def _commit(self, argument: str) -> str:
        try:
            return self.archive.resolve(argument)
        except UserError:
            if os.path.isdir(argument):
                raise UserError(f"{argument} is a folder: give it as --results") from None
            if _looks_like_a_file(argument):
                raise UserError(f"{argument} does not exist: check the path") from None
            raise


def _is_file(argument: str) -> bool:
    return os.path.exists(argument) and not os.path.isdir(argument)  # a pipe counts too


def _looks_like_a_file(argument: str) -> bool:
    return argument.endswith((".json", ".js", ".comparison"))
