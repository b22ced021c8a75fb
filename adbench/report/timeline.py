"""Keeps what a history needs of each stored comparison, which is a few numbers for each row."""

import math
from collections.abc import Iterable
from itertools import pairwise

from adbench import judge
from adbench.judge import acceptance
from adbench.judge.history import History, Reading, follow
from adbench.model.results import LIBRARIES, Comparison, Figure, Run
from adbench.system.git import Commit, Repo


class Timeline:
    """The comparisons of one machine, among the ancestors of one commit."""

    def __init__(self, repo: Repo, current: Run) -> None:
        self._repo, self._machine = repo, current.machine.get("machine")
        self.commits: list[Commit] = repo.ancestors(current.commit)  # oldest first
        self._places = {commit.hash: place for place, commit in enumerate(self.commits)}
        self._readings: dict[str, list[Reading]] = {}
        self._libraries: dict[str, dict[int, tuple[tuple[str, str], ...]]] = {}
        self._shared: dict[object, tuple[tuple[str, str], ...]] = {}

    def add(self, measured: Comparison) -> None:
        """Oldest first."""
        base, head = (self._places.get(side.commit) for side in (measured.base, measured.head))
        is_dirty = measured.base.dirty or measured.head.dirty
        if base is None or head is None or base > head or is_dirty:
            return
        if measured.head.machine.get("machine") != self._machine:
            return
        # Two sides of one commit in one environment can differ only by noise.
        for row in judge.comparison(measured) if base < head or measured.environments else ():
            if not (row.ratio and row.low and row.high):
                continue
            was, now = (self._loaded(s.figures[row.name]) for s in (measured.base, measured.head))
            self._libraries.setdefault(row.name, {})[head] = now
            reading = Reading(
                base,
                head,
                math.log(row.ratio),
                math.log(row.high / row.low) / 2,
                math.log1p(row.threshold or 0),
                row.verdict in ("slower", "faster"),
                _difference(was, now) or "other libraries" if measured.environments else "",
            )
            self._readings.setdefault(row.name, []).append(reading)

    def histories(self) -> dict[str, History]:
        if not self._readings:
            return {}
        first = min(reading.base for own in self._readings.values() for reading in own)
        span, accepted = (self.commits[first].hash, self.commits[-1].hash), dict[str, list[int]]()
        for commit, name in acceptance.each(self._repo, *span, list(self._readings)):
            accepted.setdefault(name, []).append(self._places[commit])
        return {name: follow(own, accepted.get(name, ())) for name, own in self._readings.items()}

    def upgrades(self, name: str) -> dict[int, str]:
        """The commits at which the case first ran on other libraries, and on which."""
        seen = sorted(self._libraries[name].items())
        found = {
            place: told
            for (_, was), (place, now) in pairwise(seen)
            if (told := _difference(was, now))
        }
        return found | {each.head: each.upgrade for each in self._readings[name] if each.upgrade}

    def _loaded(self, figure: Figure) -> tuple[tuple[str, str], ...]:
        own = tuple((key, figure.context[key]) for key in LIBRARIES if key in figure.context)
        return self._shared.setdefault(own, own)


def _difference(was: Iterable[tuple[str, str]], now: Iterable[tuple[str, str]]) -> str:
    before = dict(was)
    return ", ".join(f"{k} {before[k]} to {v}" for k, v in now if before.get(k, v) != v)
