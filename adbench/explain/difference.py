"""From the profiles of two sides, taken alternately, to the entries of an explanation."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from adbench.explain import diff, edits
from adbench.explain.line_map import LineMap
from adbench.explain.matching import BASE, HEAD, Match, match
from adbench.model.edits import Edit
from adbench.model.profiles import MEMORY, Cost, Entry, Explanation, Line, Profile, Work
from adbench.model.sampling import rounded

_MOST_ENTRIES = 200
_LONGEST_SOURCE = 200
_LEAST_CHANGE = 0.2  # of an entry's own time, where its counts are as before
_LEAST_INTERRUPTION = 0.1  # of the whole call's time
_NAMES = {
    "break": "graph break",
    "compilation": "compilation",
    "collection": "garbage collection",
    "thread": "time in a background thread",
    "memory": MEMORY,
    "process": "time waiting for another process",
}


def explain(
    base: Sequence[Profile],
    head: Sequence[Profile],
    level: tuple[float, float],
    ordinary: bool,
    reached: Sequence[Edit] = (),
    settings: Mapping[str, tuple[str, str]] | None = None,
) -> Explanation:
    """`level` is the row's two times. An ordinary loop's rare costs count, so it uses means."""
    sources = base[-1].sources, head[-1].sources
    line_map, note = LineMap(*sources), base[-1].note or head[-1].note

    def text(line: Line) -> str:
        lines = sources[line.number > 0].get(line.file, ())
        return "".join(lines[abs(line.number) - 1 : abs(line.number)]).strip()

    if not ordinary:
        base, head = _uninterrupted(base, level[BASE]), _uninterrupted(head, level[HEAD])
    levelled = _levelled((base, head), level)
    matches = match(levelled, line_map, text)
    _charge_breaks(matches, line_map)
    entries, callers = [], {**head[-1].callers}
    for called, lines in base[-1].callers.items():  # with the base's numbers, negated
        callers[_negated(called)] = tuple(map(_negated, lines))
    in_base = {
        line_map.in_head(line): _negated(line) for line in (*base[-1].callers, *base[-1].functions)
    }
    functions = {_negated(line): name for line, name in base[-1].functions.items()}
    functions |= head[-1].functions

    @cache
    def edit(line: Line | None, is_gone: bool) -> str | None:
        found = edits.behind(
            in_base.get(line, line) if line and is_gone else line, reached, callers, text, functions
        )
        return found and found.place

    for each in matches:
        # Of a fused kernel's lines, the one that was edited.
        line = max(each.work.lines, key=line_map.is_edited, default=None)
        own = line and Line(line.file, abs(line.number))
        function = (line and (functions.get(line) or functions.get(in_base.get(line, line)))) or ""
        times = (np.mean if ordinary else np.median)(each.seconds, axis=1)
        counted = bool(each.calls.any()) and each.work.kind != "collection"
        entries.append(
            Entry(
                what=_what(each.work, function, has_operators=not note),
                seconds=(rounded(times[BASE]), rounded(times[HEAD])),
                calls=(_tidy(each.calls[BASE]), _tidy(each.calls[HEAD])) if counted else None,
                change=_change(each, matches, counted, times, ordinary),
                place=f"{own.file}:{own.number}" if own else None,
                function=function,
                source=text(line)[:_LONGEST_SOURCE] if line else "",
            )
        )
        if entries[-1].change:
            entries[-1] = replace(entries[-1], edit=edit(line, not each.calls[HEAD]))
    entries = _with_settings(entries, level, settings or {}, reached)
    entries.sort(key=lambda e: (not e.change, -abs(e.seconds[HEAD] - e.seconds[BASE])))
    traces, only = (base[-1].trace, head[-1].trace), edits.only(reached)
    found = Explanation(tuple(entries[:_MOST_ENTRIES]), traces, edit=only and only.place, note=note)
    return replace(found, diff=diff.annotated(*levelled))


def _negated(line: Line) -> Line:
    return Line(line.file, -line.number)


def _with_settings(
    entries: list[Entry],
    level: tuple[float, float],
    settings: Mapping[str, tuple[str, str]],
    reached: Sequence[Edit],
) -> list[Entry]:
    """A changed setting slows unchanged code, so it gets all the time that no other edit accounts
    for."""
    if not settings:
        return entries
    (name, (was, now)), *others = settings.items()
    found = edits.of_setting(name, reached)
    place = found and found.place
    kept = [e for e in entries if e.edit not in (None, place) or (place and e.place == place)]
    before, after = (max(0, level[s] - sum(e.seconds[s] for e in kept)) for s in (BASE, HEAD))
    change = "; ".join([f"changed from {was} to {now}", *(f"{k} now {v[HEAD]}" for k, v in others)])
    setting = Entry(f"the setting of {name}", (before, after), None, change, place, edit=place)
    return [setting, *kept]


def _uninterrupted(samples: Sequence[Profile], whole: float) -> list[Profile]:
    """When another process takes the core, the wait is charged to whatever was running.

    Drift never doubles a time, so where a time has doubled, the median of the other samples
    replaces it.
    """
    times = defaultdict(list)
    for profile in samples:
        for work, cost in profile.costs.items():
            times[work].append(cost.seconds)

    def own(work: Work, cost: Cost) -> Cost:
        least = min(times[work])
        most = least + max(least, _LEAST_INTERRUPTION * whole)
        if cost.seconds <= most:
            return cost
        return Cost(cost.calls, statistics.median(each for each in times[work] if each <= most))

    return [replace(p, costs={work: own(work, c) for work, c in p.costs.items()}) for p in samples]


def _levelled(
    sides: Sequence[Sequence[Profile]], level: tuple[float, float]
) -> list[list[Profile]]:
    """Scales each sample to its side's time in the row, which takes out the machine's drift.

    If the profiles do not show the row's change, that scaling would spread the change over every
    entry. In that case both sides get the same scale, and the change stays unexplained.
    """
    totals = [[sum(c.seconds for c in p.costs.values()) or 1e-12 for p in side] for side in sides]
    seen = statistics.median(math.log(now / before) for before, now in zip(*totals, strict=True))
    measured = math.log(level[HEAD] / level[BASE])
    # If the profiles show more of a change than the row does, that is the profiler's cost on many
    # small calls.
    overstated = abs(measured) > 0.15 and seen / measured > 1
    # Its fixed cost for each call likewise shrinks a large change in a tiny call.
    is_plain = seen * measured > 0 and abs(seen) > math.log(2)
    if abs(seen - measured) > max(0.15, abs(measured) / 2) and not (overstated or is_plain):
        quicker = min(level)
        level = quicker / min(1, math.exp(seen)), quicker * max(1, math.exp(seen))

    def scaled(profile: Profile, factor: float) -> Profile:
        costs = {work: Cost(n, seconds * factor) for work, (n, seconds) in profile.costs.items()}
        return replace(profile, costs=costs)

    return [
        [scaled(profile, wanted / total) for profile, total in zip(side, own, strict=True)]
        for side, own, wanted in zip(sides, totals, level, strict=True)
    ]


def _charge_breaks(matches: list[Match], line_map: LineMap) -> None:
    """A graph break costs the Python that goes in and out of the compiled pieces."""
    breaks = [each for each in matches if each.work.kind == "break" and each.surplus]
    for each in [m for m in matches if m.work.kind == "python"] if breaks else ():
        edited = any(map(line_map.is_edited, each.work.lines))
        if not edited or each.work.lines == breaks[0].work.lines:
            breaks[0].seconds += each.seconds
            matches.remove(each)


def _what(work: Work, function: str, has_operators: bool) -> str:
    if work.kind == "python":
        kind = "Python" if has_operators else "time"
        return f"{kind} in {function}" if function else f"{kind} outside the project"
    return _NAMES.get(work.kind) or f"{work.name} {work.shapes}".strip()


def _change(
    each: Match, matches: Sequence[Match], counted: bool, times: np.ndarray, ordinary: bool
) -> str:
    work, was = each.work, each.was
    if was and was.what != work.what:
        if was.name != work.name:
            return f"in place of {was.name}"
        if was.shapes != work.shapes:
            return f"another shape, previously {was.shapes or 'a scalar'}"
        return f"now on {work.form or 'scalars'}, previously on {was.form or 'scalars'}"
    if not (counted and each.surplus):
        return _slower_or_faster(each, times, ordinary)
    if each.calls.all():
        return "more calls" if each.surplus > 0 else "fewer calls"
    if each.surplus < 0:
        return "removed"
    gone = [
        other
        for other in matches
        if other.work.kind == work.kind == "operator" and not other.calls[HEAD]
        if other.work.lines == work.lines and work.lines and other.work.name != work.name
        if other.seconds.sum() > each.seconds.sum() / 20
    ]
    dearest = max(gone, key=lambda other: other.seconds.sum(), default=None)
    return f"added, in place of {dearest.work.name}" if dearest else "added"


def _slower_or_faster(each: Match, times: np.ndarray, ordinary: bool) -> str:
    gap, samples = times[HEAD] - times[BASE], each.seconds[HEAD] - each.seconds[BASE]
    if ordinary:  # a rare cost may be absent from a sample
        clear = abs(gap) > times.min()
    else:
        error = 1.86 * np.median(abs(samples - gap)) / math.sqrt(len(samples))
        clear = abs(gap) > max(3 * error, _LEAST_CHANGE * times.min())
    return ("slower" if gap > 0 else "faster") if clear else ""


def _tidy(calls: float) -> float:
    return round(calls) if abs(calls - round(calls)) < 1e-6 else round(float(calls), 3)
