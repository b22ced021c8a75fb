"""The few entries of an explanation that account for a row's change."""

from collections.abc import Iterator
from dataclasses import replace

from adbench.judge.verdicts import Cause, Change
from adbench.model.profiles import SEVERAL, UNEXPLAINED, Entry, Explanation

_MOST_CAUSES, _MOST_LINES = 10, 7
_LEAST_SHARE, _MOST_OF_A_LINE = 0.02, 0.7


def causes(row: Change, explanation: Explanation) -> list[Cause]:
    """Largest share first. A row whose time has not changed has only differences in work."""
    if row.previous is None or row.current is None:
        return []
    whole, changed = (row.current - row.previous) or 1, row.verdict in ("slower", "faster")
    found = [
        Cause(entry, (entry.seconds[1] - entry.seconds[0]) / whole)
        for entry in explanation.entries
        if entry.change and (changed or entry.change not in ("slower", "faster"))
    ]
    found.sort(key=lambda cause: -abs(cause.share))
    if changed:
        found = sorted(_by_place(found), key=lambda cause: -abs(cause.share))
        large = min(_MOST_LINES, sum(abs(cause.share) >= _LEAST_SHARE for cause in found))
        found[large:] = _by_edit(found[large:])
        found = [cause for cause in found if abs(cause.share) >= _LEAST_SHARE]
    found = sorted(found, key=lambda cause: -abs(cause.share))[:_MOST_CAUSES]
    rest = (
        max(0, total - sum(cause.entry.seconds[side] for cause in found))
        for side, total in enumerate((row.previous, row.current))
    )
    seconds = next(rest), next(rest)
    unexplained = Entry(UNEXPLAINED, seconds, change=explanation.failure, edit=explanation.edit)
    if changed and (total := sum(cause.share for cause in found)) > 1:
        # The shares are scaled down, so that the unexplained share is never negative.
        found = [Cause(entry, share / total) for entry, share in found]
    found.append(Cause(unexplained, round(1 - sum(cause.share for cause in found), 9) + 0))
    return sorted(found, key=lambda cause: -cause.share)


def _by_place(found: list[Cause]) -> Iterator[Cause]:
    """One line can add many operators. It is named after the one that did most of its change."""
    places: dict[object, list[Cause]] = {}
    for cause in found:
        places.setdefault(cause.entry.place or cause.entry.what, []).append(cause)
    for own in places.values():
        share = sum(cause.share for cause in own)
        first, *others = (cause.entry for cause in sorted(own, key=lambda c: -c.share * share))
        before, now = (sum(entry.seconds[side] for entry in (first, *others)) for side in (0, 1))
        entry = replace(first, seconds=(before, now))
        if abs(first.seconds[1] - first.seconds[0]) < _MOST_OF_A_LINE * abs(now - before):
            what = f"{first.what} and {len(others)} other change{'s' if others[1:] else ''}"
            entry = replace(entry, what=what, calls=None, change=SEVERAL)
        yield Cause(entry, share)


def _by_edit(small: list[Cause]) -> Iterator[Cause]:
    """One edit can change the time of many lines a little. Those changes become one entry."""
    yield from (cause for cause in small if not cause.entry.edit)
    for edit in dict.fromkeys(filter(None, (cause.entry.edit for cause in small))):
        own = [cause for cause in small if cause.entry.edit == edit]
        before, now = (sum(cause.entry.seconds[side] for cause in own) for side in (0, 1))
        entry = Entry(
            f"small changes spread over {len(own)} lines", (before, now), None, SEVERAL, edit=edit
        )
        yield Cause(entry, sum(cause.share for cause in own)) if own[1:] else own[0]
