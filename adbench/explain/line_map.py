"""Where each line of the base has gone in the head."""

from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher

from adbench.model.edits import aligned
from adbench.model.profiles import Line

Sources = Mapping[str, Sequence[str]]
_ALIKE = 0.5
_MOST_COMPARISONS = 2500  # within one block of rewritten lines


class LineMap:
    def __init__(self, base: Sources, head: Sources) -> None:
        self._moved: dict[Line, Line] = {}
        self._kept: set[Line] = set()
        for file in base.keys() & head.keys():
            before, now = base[file], head[file]
            for is_kept, old, new in aligned(before, now):
                pairs = zip(old, new, strict=True) if is_kept else _edited(before, now, old, new)
                found = {Line(file, i + 1): Line(file, j + 1) for i, j in pairs}
                self._moved |= found
                self._kept |= set(found.values()) if is_kept else set()

    def in_head(self, line: Line) -> Line:
        """A line that is gone keeps its number, negated."""
        return self._moved.get(line, Line(line.file, -line.number))

    def is_edited(self, line: Line) -> bool:
        return line not in self._kept


def _edited(
    before: Sequence[str], now: Sequence[str], old: range, new: range
) -> list[tuple[int, int]]:
    """Pairs each rewritten line with the one most like it."""
    if len(old) == len(new) == 1:
        return [(old[0], new[0])]
    if len(old) * len(new) > _MOST_COMPARISONS:
        return []
    scores = [
        (SequenceMatcher(None, before[i].strip(), now[j].strip()).ratio(), i, j)
        for i in old
        for j in new
    ]
    found: dict[int, int] = {}
    for score, i, j in sorted(scores, reverse=True):
        if score >= _ALIKE and i not in found and j not in found.values():
            found[i] = j
    return list(found.items())
