"""The commits that a night has traced its slowdowns to, as markdown."""

from collections.abc import Sequence

from adbench import judge
from adbench.ci import nights
from adbench.model.results import Comparison
from adbench.report import numbers, why
from adbench.report.render.markdown import code, text
from adbench.system.console import counted

_MOST_CASES = 5  # for each commit


def told(comparisons: Sequence[Comparison], night: str) -> str:
    """A commit that was reported before, and has only been rebased since, is said to be so."""
    before = {
        (each.head.date, each.head.subject, name): each.head.commit
        for each in comparisons
        if nights.is_earlier(each.selection, night, nights.CULPRIT)
        for name in _slower(each)
    }
    by_commit: dict[str, list[Comparison]] = {}
    for each in comparisons:
        if each.selection.startswith(nights.label(night, nights.CULPRIT)):
            by_commit.setdefault(each.head.commit, []).append(each)
    lines = []
    for commit, steps in by_commit.items():
        head, rows = steps[0].head, {n: row for s in steps for n, row in _slower(s).items()}
        known = [before.get((head.date, head.subject, name), commit) for name in rows]
        if commit not in known and known:
            lines.append(
                f"- {code(head.subject)} was reported as {code(known[0][:8])}, and rebased."
            )
            continue
        notes = " ".join(dict.fromkeys(text(note) for step in steps for note in step.notes))
        lines.append(f"- {code(commit[:8])} {code(head.subject)} {notes}".rstrip())
        for row in sorted(rows.values(), key=lambda row: -(row.ratio or 0))[:_MOST_CASES]:
            lines.append(f"  - {code(row.name)}: {numbers.interval(row.ratio, row.low, row.high)}")
            lines += [f"    - {code(sentence)}" for sentence in why.sentences(row)]
        if len(rows) > _MOST_CASES:
            lines.append(f"  - and {counted(len(rows) - _MOST_CASES, 'more case')}")
    return "\n".join(["## The commits behind it", "", *lines, ""]) if lines else ""


def _slower(step: Comparison) -> dict[str, judge.Change]:
    return {row.name: row for row in judge.comparison(step) if row.verdict == "slower"}
