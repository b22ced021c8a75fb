"""The few entries of an explanation that account for a row's change."""

from collections.abc import Iterator
from dataclasses import replace

from adbench.judge.verdicts import Cause, Change
from adbench.model.profiles import SEVERAL, UNEXPLAINED, Entry, Explanation

_MOST_CAUSES = 10
_WORTH_AN_ENTRY, _LEAST_SHARE = 0.05, 0.02


def causes(row: Change, explanation: Explanation) -> list[Cause]:
    """Largest share first. A row whose time has not changed has only differences in work."""
    if not (row.previous and row.current):
        return []
    whole, changed = (row.current - row.previous) or 1, row.verdict in ("slower", "faster")
    found = [
        Cause(entry, (entry.seconds[1] - entry.seconds[0]) / whole)
        for entry in explanation.entries
        if entry.change and (changed or entry.change not in ("slower", "faster"))
    ]
    found.sort(key=lambda cause: -abs(cause.share))
    if changed:
        alone = min(sum(abs(cause.share) >= _WORTH_AN_ENTRY for cause in found), _MOST_CAUSES // 2)
        found = [*found[:alone], *_by_place(found[alone:])]
        found = [cause for cause in found if abs(cause.share) >= _LEAST_SHARE]
    found = sorted(found, key=lambda cause: -abs(cause.share))[:_MOST_CAUSES]
    rest = (
        max(0, total - sum(cause.entry.seconds[side] for cause in found))
        for side, total in enumerate((row.previous, row.current))
    )
    unexplained = Entry(UNEXPLAINED, (next(rest), next(rest)), change=explanation.failure)
    found.append(Cause(unexplained, 1 - sum(cause.share for cause in found)))
    return sorted(found, key=lambda cause: -cause.share)


def _by_place(small: list[Cause]) -> Iterator[Cause]:
    """One edited line can add many operators, each of which accounts for little."""
    places: dict[str | None, list[Cause]] = {}
    for cause in small:
        places.setdefault(cause.entry.place, []).append(cause)
    for first, *others in places.values():
        if not others:
            yield first
            continue
        entries = [cause.entry for cause in (first, *others)]
        before, now = (sum(entry.seconds[side] for entry in entries) for side in (0, 1))
        what = f"{first.entry.what} and {len(others)} smaller change{'s' * bool(others[1:])}"
        entry = replace(first.entry, what=what, seconds=(before, now), calls=None, change=SEVERAL)
        yield Cause(entry, first.share + sum(cause.share for cause in others))
