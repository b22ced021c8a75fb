"""What earlier nights have compared, case by case."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from adbench import judge
from adbench.model.results import Comparison, Figure

ROLES = {
    "previous": "the last commit compared",
    "baseline": "the pinned baseline",
    "environment": "the last night's libraries",
}
CULPRIT = "culprit"
_NIGHTS_FOR_A_NEW_CASE = 7  # how far back a case that was never compared begins


class Last(NamedTuple):
    commit: str
    figure: Figure | None = None


def label(night: str, role: str) -> str:
    return f"night {night} {role} "


def earlier(comparisons: Sequence[Comparison], night: str, role: str) -> list[Comparison]:
    """Tonight's other shards may have saved already, and must not change what this one does."""
    return [
        each
        for each in comparisons
        if each.selection.startswith("night ") and f" {role} " in each.selection
        if not each.selection.startswith(f"night {night} ")
    ]


def last_compared(
    history: Sequence[Comparison], names: Collection[str], exists: Callable[[str], bool]
) -> dict[str, Last]:
    """Where each case takes up. `history` is this machine's, oldest first.

    A row that a night left open, or never reached, keeps its base, so that no slowdown is lost.
    """
    found: dict[str, Last] = {}
    usable = [each for each in history if exists(each.head.commit)]
    for each in reversed(usable):
        figures = each.head.figures
        if wanted := {n for n in names if n not in found and figures.get(n, Figure()).usable}:
            for row in judge.comparison(each):
                in_doubt = row.verdict == "unsure" and row.beyond_threshold and (row.ratio or 0) > 1
                unfinished = row.missed and row.ratio is not None
                if row.name in wanted and not (in_doubt or unfinished):
                    found[row.name] = Last(each.head.commit, figures[row.name])
    recent = list(dict.fromkeys(each.head.commit for each in usable))[-_NIGHTS_FOR_A_NEW_CASE:]
    return {name: found.get(name, Last(recent[0])) for name in names} if recent else {}
