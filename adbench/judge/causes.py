"""The few entries of an explanation that account for a row's change."""

from adbench.judge.verdicts import Cause, Change
from adbench.model.profiles import UNEXPLAINED, Entry, Explanation

_MOST_CAUSES = 10
_LEAST_SHARE = 0.02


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
    found = [cause for cause in found if not changed or abs(cause.share) >= _LEAST_SHARE]
    found = sorted(found, key=lambda cause: -abs(cause.share))[:_MOST_CAUSES]
    rest = (
        max(0, total - sum(cause.entry.seconds[side] for cause in found))
        for side, total in enumerate((row.previous, row.current))
    )
    unexplained = Entry(UNEXPLAINED, (next(rest), next(rest)), change=explanation.failure)
    found.append(Cause(unexplained, 1 - sum(cause.share for cause in found)))
    return sorted(found, key=lambda cause: -cause.share)
