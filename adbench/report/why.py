"""An explanation as sentences, and as a tree to explore."""

from collections.abc import Callable, Sequence

from adbench.judge import Change
from adbench.model.profiles import MEMORY, SEVERAL, UNEXPLAINED, DiffLine, Entry
from adbench.report import numbers
from adbench.report.model import Branch, Hunk

_MOST_LINES, _WORTH_A_LINE = 3, 0.1
_OUTSIDE = "outside the project"
_LEVELS: Sequence[Callable[[Entry], str]] = (
    lambda entry: (entry.place or "").rpartition(":")[0] or _OUTSIDE,
    lambda entry: entry.function,
    lambda entry: entry.place or "",
)


def sentences(change: Change) -> list[str]:
    """Shares are given only if the time has changed, since shares of noise would mislead."""
    changed = change.verdict in ("slower", "faster")
    known = [cause for cause in change.why if cause.entry.what != UNEXPLAINED]
    # Lines that moved the other way are not listed, so shares are of those that moved with the row.
    whole = sum(max(cause.share, 0) for cause in change.why) or 1
    if changed:
        known = [c for i, c in enumerate(known) if c.share > (_WORTH_A_LINE * whole if i else 0)]
    shown = known[:_MOST_LINES]
    lines = [(f"{c.share / whole:.0%}: " if changed else "") + _told(c.entry) for c in shown]
    for entry, share in change.why:
        if entry.what == UNEXPLAINED and entry.change:
            lines.append(f"There is no explanation: {entry.change}")
        elif entry.what == UNEXPLAINED and changed:
            rest = 1 - sum(cause.share for cause in shown) / whole
            if entry.edit and share > whole / 2:
                only = (
                    f"probably the edit at {entry.edit}, the only changed code that this case runs"
                )
                lines.insert(0, f"{rest:.0%}: {only}")
            elif rest >= _WORTH_A_LINE:
                lines.append(f"Other: {rest:.0%}" if shown else "The cause was not found")
    return lines


def in_brief(metric: Change) -> str:
    """The end of a sentence about a change in memory, tracing or compiling."""
    entry = metric.why[0].entry if metric.why else Entry("", (0, 0))
    edit = f", probably from the edit at {entry.edit}" if entry.edit else ""
    verb = "allocated" if metric.unit == "bytes" else "spent"
    return edit + (
        f" (mostly {verb} at {entry.place})" if entry.place not in (None, entry.edit) else ""
    )


def hunks(diff: Sequence[DiffLine], unit: str) -> list[Hunk]:
    found, last = list[Hunk](), (0, 0)
    for file, (was, now), text, costs in diff:
        follows = found and found[-1].file == file and (was == last[0] + 1 or now == last[1] + 1)
        follows = follows or (found and found[-1].file == file and not (was and now) and 0 in last)
        found += [] if follows else [Hunk(file, lines := [])]
        before, after = (numbers.quantity(cost, unit) if cost else "" for cost in costs)
        lines.append((" " if was and now else "+" if now else "-", now or was, text, before, after))
        last = (was or last[0], now or last[1]) if follows else (was, now)
    return found


def tree(entries: Sequence[Entry], unit: str) -> list[Branch]:
    """By file, function and line. The way to the largest change is open."""

    def gap(own: Sequence[Entry]) -> float:
        return sum(entry.seconds[1] - entry.seconds[0] for entry in own)

    largest = max([abs(gap(entries)), *(abs(gap([entry])) for entry in entries)]) or 1

    def branches(own: Sequence[Entry], depth: int) -> list[Branch]:
        groups: dict[object, list[Entry]] = {}
        is_leaf = depth == len(_LEVELS) or not _LEVELS[depth](own[0])
        shows_line = depth == len(_LEVELS) - 1 or (is_leaf and depth < len(_LEVELS))
        for index, entry in enumerate(own):
            groups.setdefault(index if is_leaf else _LEVELS[depth](entry), []).append(entry)
        found: list[Branch] = []
        for label, group in sorted(groups.items(), key=lambda item: -abs(gap(item[1]))):
            before, now = (
                numbers.quantity(total, unit) if total else numbers.MISSING
                for total in map(sum, zip(*(entry.seconds for entry in group), strict=True))
            )
            first = group[0]
            calls = "{:g} to {:g} calls".format(*first.calls) if first.calls else ""
            found.append(
                Branch(
                    first.what if is_leaf else str(label),
                    first.source if shows_line else "",
                    before,
                    now,
                    f"{first.change}, {calls}".strip(", ") if is_leaf and first.change else "",
                    round(min(max(gap(group) / largest, -1), 1), 3),
                    not found,
                    [] if is_leaf else branches(group, depth + 1),
                )
            )
        return found

    return branches(entries, 0) if entries else []


def _told(entry: Entry) -> str:
    text = f"{entry.what}, {entry.change}"
    if entry.change == SEVERAL:
        text = entry.what
    elif entry.what == MEMORY:
        rise = entry.seconds[1] - entry.seconds[0]
        text = (
            f"{numbers.quantity(abs(rise), 'bytes')} {'more' if rise > 0 else 'less'} at the peak"
        )
    elif entry.what.startswith(("Python", "time ")):
        direction = "more" if entry.change in ("added", "more calls", "slower") else "less"
        text = f"{direction} {entry.what.replace('Python', 'Python time', 1)}"
    elif entry.calls and entry.change.startswith(("added", "removed", "more ", "fewer ")):
        more = entry.calls[1] - entry.calls[0]
        text = f"{abs(more):.3g} {'more' if more > 0 else 'fewer'} {entry.what}"
        text += entry.change.removeprefix("added") if entry.change.startswith("added") else ""
    if entry.place == entry.edit:
        return f"{text}, at the edited line {entry.edit}" if entry.edit else text
    where = "allocated at" if entry.what.startswith(MEMORY) else "time spent:"
    places = filter(
        None, [entry.edit and f"edit: {entry.edit}", entry.place and f"{where} {entry.place}"]
    )
    return f"{text} ({'; '.join(places)})"
