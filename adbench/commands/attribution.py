"""Finds out whether a package or the project's own edit has changed a row, and which package.

The packages go from the base's releases to the head's one at a time, under the base's code, and the
edit comes last. A binary search finds the step at which the row changes.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache

from packaging.utils import canonicalize_name

from adbench import judge
from adbench.commands.binary_search import search
from adbench.judge import Change
from adbench.model.errors import UserError
from adbench.model.failure import OutOfTime
from adbench.model.metrics import LARGE_RISES
from adbench.model.results import Comparison, PackageChange
from adbench.system.console import listed, say
from adbench.versions import packages
from adbench.versions.pins import Pin
from adbench.versions.workspace import Version, Workspace

Compare = Callable[[Version, Version, Collection[str], bool], Comparison]
"""Measures these cases on two versions, and explains them if it is asked to."""

_MOST_SEARCHES = 3  # each of which settles all the rows that have the same cause
_EDIT = "the project's own edit"


def attributed(
    measured: Comparison,
    space: Workspace,
    versions: tuple[Version, Version],
    has_edits: bool,
    compare: Compare | None,
    deadline: float,
) -> Comparison:
    """With its culprits. Without `compare`, a package is named only if nothing else differs."""
    left = {row.name: row for row in judge.comparison(measured) if _figure(row)}
    was, now = (packages.installed(version.python) for version in versions)
    # A figure's context names the loaded packages whose releases differ.
    keys = {canonicalize_name(key) for name in left for key in measured.head.figures[name].context}
    names = [n for n in keys if n in was and n in now and was[n].release != now[n].release]
    if not names:
        return measured
    steps = packages.upgrade_steps(names, was, now)
    changes = [PackageChange(own[0], was[own[0]].release, now[own[0]].release) for own in steps]
    if not (has_edits or steps[1:]):
        return replace(measured, culprits=dict.fromkeys(left, changes[0]))
    labels = [*(" with ".join(own) for own in steps), *([_EDIT] if has_edits else [])]
    path = _Path(space, versions, steps, labels, deadline)
    try:
        for _ in range(_MOST_SEARCHES):
            if not (left and compare):
                break
            row = max(left.values(), key=_size)
            before, after = path.narrow(row, compare)
            step = compare(path.version(before), path.version(after), list(left), True)
            found = [c.name for c in judge.comparison(step) if _repeats(left[c.name], c)]
            if after - before > 1 or row.name not in found:
                labels = labels[before:after] if row.name in found else labels
                break
            why = {name: own for name, own in step.explanations.items() if name in found}
            measured = replace(measured, explanations={**measured.explanations, **why})
            if labels[before] == _EDIT:
                note = f"The change in {listed(found, 3)} comes from {_EDIT}, not from a package."
                measured = replace(measured, notes=(*measured.notes, note))
            else:
                culprits = dict.fromkeys(found, changes[before])
                measured = replace(measured, culprits={**measured.culprits, **culprits})
            left = {name: each for name, each in left.items() if name not in found}
        doubt = "they could not be told apart" if compare else "--no-pins was given"
    except OutOfTime:
        doubt = "the budget ended before they were told apart"
    except UserError as error:
        doubt = str(error)
    note = f"The change in {listed(list(left), 3)} may come from any of {listed(labels)}: {doubt}."
    return replace(measured, notes=(*measured.notes, note)) if left else measured


class _Path:
    """The versions on the way from the base, at index 0, to the head."""

    def __init__(
        self,
        space: Workspace,
        ends: tuple[Version, Version],
        steps: Sequence[Sequence[str]],
        labels: Sequence[str],
        deadline: float,
    ) -> None:
        self._space, self._ends, self._steps, self._labels = space, ends, steps, labels
        self._deadline = deadline

    def version(self, index: int) -> Version:
        base, head = self._ends
        if index in (0, len(self._labels)):
            return head if index else base
        known, releases = {pin.name: pin for pin in head.pins}, packages.releases(head.python)
        moved = [name for own in self._steps[:index] for name in own]
        if unreleased := [name for name in moved if name not in releases]:
            raise UserError(f"{listed(unreleased)} was not installed from an index")
        return self._space.with_pins(
            base, [known.get(n, Pin(n, releases[n])) for n in moved], known, deadline=self._deadline
        )

    def narrow(self, row: Change, compare: Compare) -> tuple[int, int]:
        """The last index without the row's change, and the first with it."""
        say(f"Finding out what changed {row.name}, among {listed(self._labels)}.")

        @cache
        def has_changed(index: int) -> bool | None:
            try:
                measured = compare(self._ends[0], self.version(index), [row.name], False)
            except UserError:
                return None
            (change,) = judge.comparison(measured)
            return _has_most_of(row, change) if change.compared else None

        count = len(self._labels) + 1
        if self._labels[-1] == _EDIT:  # one comparison tells the edit from all the packages
            if has_changed(count - 2) is False:
                return count - 2, count - 1
            count -= bool(has_changed(count - 2))
        return search(count, has_changed)


def _figure(row: Change) -> str:
    """What has changed in a row, if anything has."""
    if row.verdict in ("slower", "faster"):
        return "time"
    worse = (key for key in LARGE_RISES if row.metrics.get(key, row).verdict == "slower")
    return next(worse, "answer" if row.answer == "differs" else "")


def _log_ratio(row: Change, key: str) -> float:
    return math.log(row.metrics.get(key, row).ratio or 1)


def _size(row: Change) -> float:
    return abs(_log_ratio(row, _figure(row)))


def _has_most_of(whole: Change, part: Change) -> bool:
    if (key := _figure(whole)) == "answer":
        return part.answer == "differs"
    return _log_ratio(part, key) / (_log_ratio(whole, key) or 1) > 0.5


def _repeats(whole: Change, part: Change) -> bool:
    """Whether one step confirms a change in the same figure and the same direction."""
    if (key := _figure(whole)) == "answer":
        return part.answer == "differs"
    return part.metrics.get(key, part).verdict == whole.metrics.get(key, whole).verdict
