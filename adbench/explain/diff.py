"""The edit itself as a diff, with what each line costs on both sides."""

from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from adbench.model.profiles import DiffLine, Line, Profile
from adbench.model.redaction import redacted
from adbench.model.sampling import rounded

_CONTEXT, _MOST_LINES, _LONGEST_LINE = 2, 60, 200


def annotated(base: Sequence[Profile], head: Sequence[Profile]) -> tuple[DiffLine, ...]:
    """Of the files in which both sides spent something. The hunks that changed most are kept."""
    was, now = _by_line(base), _by_line(head)

    def hunks(file: str) -> Iterator[list[DiffLine]]:
        old, new = base[-1].sources[file], head[-1].sources[file]

        def line(before: int, after: int) -> DiffLine:
            text = new[after - 1] if after else old[before - 1]
            costs = rounded(was[Line(file, before)]), rounded(now[Line(file, after)])
            return DiffLine(file, (before, after), redacted(text.rstrip()[:_LONGEST_LINE]), costs)

        for group in SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT):
            found: list[DiffLine] = []
            for tag, *ends in group:
                olds, news = range(ends[0] + 1, ends[1] + 1), range(ends[2] + 1, ends[3] + 1)
                if tag == "equal":
                    found += map(line, olds, news)
                else:
                    found += [*(line(n, 0) for n in olds), *(line(0, n) for n in news)]
            yield found[:_MOST_LINES]

    def change(hunk: list[DiffLine]) -> float:
        return abs(sum(each.costs[1] - each.costs[0] for each in hunk))

    files = sorted(base[-1].sources.keys() & head[-1].sources.keys())
    every = [hunk for file in files for hunk in hunks(file)]
    kept, room = list[list[DiffLine]](), _MOST_LINES
    for hunk in sorted(every, key=change, reverse=True):
        if len(hunk) <= room:
            kept.append(hunk)
            room -= len(hunk)
    return tuple(line for hunk in every if hunk in kept for line in hunk)


def _by_line(samples: Sequence[Profile]) -> Counter[Line]:
    totals = Counter[Line]()
    for profile in samples:
        for work, cost in profile.costs.items():
            for line in work.lines:
                totals[line] += cost.seconds / len(work.lines) / len(samples)  # type: ignore[assignment]
    return totals
