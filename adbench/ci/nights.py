"""What earlier nights have compared, case by case."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from adbench import judge
from adbench.model.results import LIBRARIES, Comparison, Figure

ROLES = {
    "previous": "the last commit compared",
    "baseline": "the pinned baseline",
    "environment": "the last night's libraries",
    "estimate": "the last commit, in estimated GPU memory",
}
CULPRIT, ACCEPTED = "culprit", "accepted"  # comparisons that end at an earlier commit than HEAD
_NIGHTS_FOR_A_NEW_CASE = 7  # how far back a case that was never compared begins


class Last(NamedTuple):
    commit: str
    packages: Mapping[str, str] = {}  # the releases that were installed


def label(night: str, role: str) -> str:
    return f"night {night} {role} "


def is_earlier(selection: str, night: str, role: str) -> bool:
    """Tonight's other shards may have saved already, and must not change what this one does."""
    return has_role(selection, role) and not selection.startswith(f"night {night} ")


def has_role(selection: str, role: str) -> bool:
    return selection.startswith("night ") and f" {role} " in selection


def last_compared(
    history: Iterable[Comparison], names: Collection[str], exists: Callable[[str], bool]
) -> dict[str, Last]:
    """Where each case takes up. `history` is this machine's, newest first.

    A row that a night left open, or never reached, keeps its base, so that no slowdown is lost.
    If the repository has none of the earlier nights' commits, the newest is given all the same, so
    that this night fails for want of it.
    """
    found: dict[str, Last] = {}
    recent: dict[str, None] = {}
    newest = ""
    for each in history:
        newest, figures = newest or each.head.commit, each.head.figures
        if not exists(each.head.commit):
            continue
        if len(recent) < _NIGHTS_FOR_A_NEW_CASE:
            recent[each.head.commit] = None
        if wanted := {n for n in names if n not in found and figures.get(n, Figure()).usable}:
            for row in judge.comparison(each):
                in_doubt = row.verdict == "unsure" and row.beyond_threshold and (row.ratio or 0) > 1
                unfinished = row.missed and row.ratio is not None
                if row.name in wanted and not (in_doubt or unfinished):
                    context = figures[row.name].context  # all that version 1 says of packages
                    known = {name: context[name] for name in LIBRARIES if name in context}
                    found[row.name] = Last(each.head.commit, each.head.packages or known)
        if len(found) == len(names):
            break
    oldest = Last([newest, *recent][-1])
    return {name: found.get(name, oldest) for name in names} if newest else {}
