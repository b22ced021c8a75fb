"""Each case's history: from paired ratios where there are some, and otherwise from raw figures."""

import math
import time
from collections.abc import Sequence
from itertools import pairwise

from adbench.judge import Change, steps
from adbench.judge import history as paired
from adbench.judge.unpaired import FEWEST_TO_MOVE_TOGETHER
from adbench.model import method
from adbench.model.results import HARDWARE, Figure, Run
from adbench.report import numbers
from adbench.report.evidence import Evidence
from adbench.report.model import History, Mark, Trend
from adbench.report.timeline import Timeline
from adbench.system.console import counted
from adbench.system.git import Commit

STEP, UPGRADE = "step", "library upgrade"
_FEWEST_RUNS = 3


def history(evidence: Evidence) -> History:
    timeline, runs = evidence.timeline(), evidence.history()
    followed = timeline.histories() if timeline else {}
    trends, still_open = {}, []
    for name, own in followed.items():
        assert timeline
        trends[name] = _paired(name, own, timeline)
        still_open += [_mark(name, step, timeline) for step in own.open]
    for change in evidence.changes:
        raw, known = _raw(change, runs, evidence.current), trends.get(change.name)
        # Each comparison also leaves raw figures, for both of its commits.
        if raw and (not known or len(raw.commits) > 2 * (len(known.points) - 1)):
            trends[change.name] = raw
    declared = evidence.current.declared
    found = [trend for name, trend in trends.items() if name in declared or not declared]
    still_open = [mark for mark in still_open if mark.name in declared or not declared]
    moves = [mark for trend in found for mark in trend.marks if mark.ratio]
    for marks in (moves, still_open):
        marks.sort(key=lambda mark: mark.commit.date)
    latest = {change.name: change for change in evidence.changes}
    drawn = [trend for trend in found if len(trend.commits) >= _FEWEST_RUNS]
    return History(
        sorted(drawn, key=lambda trend: _interest(trend, latest.get(trend.name)), reverse=True),
        moves,
        still_open if evidence.is_nightly else None,
        _sentences(still_open, len(found)) if evidence.is_nightly else (),
        _sentences(moves, len(found))[::-1],
    )


def day(commit: Commit) -> str:
    """Empty where a file records no date, or an impossible one."""
    is_known = 0 < commit.date < 1e14
    return time.strftime("%Y-%m-%d", time.gmtime(commit.date // 1000)) if is_known else ""


def named(commit: Commit) -> str:
    subject = f'"{commit.subject[:80]}"' if commit.subject else ""
    return " ".join(filter(None, [day(commit), commit.hash[:8], subject]))


def _paired(name: str, own: paired.History, timeline: Timeline) -> Trend:
    def ends(centre: float, margin: float) -> tuple[float, float, float]:
        return math.exp(centre), math.exp(centre - margin), math.exp(centre + margin)

    levels = {point.place: ends(point.level, point.level_margin) for point in own.points}
    index = {place: count for count, place in enumerate(levels)}
    upgrades = [
        Mark(name, timeline.commits[place], UPGRADE, detail=told)
        for place, told in timeline.upgrades(name).items()
        if place in index
    ]
    return Trend(
        name,
        None,
        [timeline.commits[place] for place in levels],
        [(index[point.place], *ends(point.measured, point.margin)) for point in own.points],
        list(levels.values()),
        [*(_mark(name, step, timeline) for step in own.steps), *upgrades],
    )


def _mark(name: str, step: paired.Step, timeline: Timeline) -> Mark:
    base, head = step.reading.base, step.reading.head
    detail = step.reading.upgrade
    if head - base > 1:
        detail = f"or an earlier commit after {timeline.commits[base].hash[:8]}"
    return Mark(name, timeline.commits[head], step.kind, math.exp(step.size), detail)


def _raw(change: Change, runs: Sequence[Run], current: Run) -> Trend | None:
    now = current.figures.get(change.name)
    points = [
        (Commit(run.commit, run.date, run.subject), figure.value)
        for run in (runs if now and now.usable else ())
        if (figure := run.figures.get(change.name)) and figure.value and figure.usable
        if now and _alike(figure, run, now, current)
    ]
    if not now or len(points) < _FEWEST_RUNS:
        return None
    commits, values = zip(*points, strict=True)
    levels, sign = steps.levels(values, change.threshold or 0), -1 if now.higher_is_better else 1
    return Trend(
        change.name,
        change.unit,
        commits,
        [(index, value, value, value) for index, value in enumerate(values)],
        [(value, value, value) for start, stop, value in levels for _ in range(start, stop)],
        [
            Mark(change.name, commits[after.start], STEP, (after.value / before.value) ** sign)
            for before, after in pairwise(levels)
        ],
    )


def _interest(trend: Trend, change: Change | None) -> tuple[float, float]:
    latest = abs(math.log(change.ratio or 1)) if change else 0
    confirmed = latest if change and change.verdict in ("slower", "faster") else 0
    return max([confirmed, *(abs(math.log(mark.ratio or 1)) for mark in trend.marks)]), latest


def _sentences(marks: Sequence[Mark], cases: int) -> list[str]:
    """The cases that moved the same way at one commit share a sentence."""
    groups: dict[object, list[Mark]] = {}
    for mark in marks:
        groups.setdefault((mark.commit, mark.kind, (mark.ratio or 1) > 1), []).append(mark)
    lines = []
    for group in groups.values():
        worst = max(group, key=lambda mark: abs(math.log(mark.ratio or 1)))
        detail = f" ({worst.detail})" if worst.detail else ""
        others = f", and in {counted(len(group) - 1, 'other case')}" if group[1:] else ""
        line = f"{named(worst.commit)}{detail}: {worst.kind} of {numbers.ratio(worst.ratio)}x"
        line += f" in {worst.name}{others}."
        if worst.kind == STEP and cases >= FEWEST_TO_MOVE_TOGETHER and len(group) > cases / 2:
            line += " Most cases moved together, so the machine may be the cause."
        lines.append(line)
    return lines


def _alike(figure: Figure, run: Run, now: Figure, current: Run) -> bool:
    """Other hardware under the same machine name would look like a regression."""
    if figure.quick or figure.unit != now.unit or figure.version != now.version:
        return False
    if method.differs(figure, now):
        return False
    if figure.context and now.context:
        return all(figure.context.get(key) == now.context.get(key) for key in HARDWARE)
    return run.machine.get("cpu") == current.machine.get("cpu")
