"""A ranking: each workload's backends and implementations, and which of them wins."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from adbench.judge import Change
from adbench.model import names
from adbench.model.results import Figure
from adbench.report import numbers
from adbench.report.backends import Times
from adbench.report.evidence import Evidence
from adbench.report.model import Table
from adbench.system.console import counted

_FIGURES = {"memory": "Peak memory", "first_result": "First result, cold"}
_COLUMNS = ["Backend", "Time", "Relative", *_FIGURES.values(), "Break-even calls", "Place"]


class _Runner(NamedTuple):
    label: str
    change: Change
    figure: Figure

    @property
    def margin(self) -> float:
        change = self.change
        return math.log(change.high / change.low) / 2 if change.low and change.high else math.inf


class Group(NamedTuple):
    title: str
    runners: Sequence[_Runner]  # the baseline first
    leaders: Sequence[str]  # those that nothing beats; none if nothing was paired
    is_settled: bool  # every runner was compared, and the leaders are known to be level

    @property
    def place(self) -> str:
        """That of each leader."""
        if not (self.leaders and self.is_settled):
            return "undecided"
        return "tie" if self.leaders[1:] else "winner"


def groups(evidence: Evidence) -> list[Group]:
    by_baseline: dict[str, list[Change]] = {}
    for change in evidence.changes if evidence.against else ():
        by_baseline.setdefault(evidence.against.get(change.name, change.name), []).append(change)
    return [_group(evidence, baseline, own) for baseline, own in by_baseline.items()]


def table(group: Group) -> Table:
    rows = []
    for label, change, figure in sorted(group.runners, key=lambda r: r.change.ratio or math.inf):
        place = group.place if label in group.leaders else ""
        if not change.compared:
            place = f"{change.verdict}: {change.reason}"
        elif change.answer == "differs":
            place = "answer differs"
        ratio = numbers.interval(change.ratio, change.low, change.high)
        ratio += " in an ordinary process" if change.is_ordinary else ""
        others = (figure.metrics.get(key, Figure()) for key in _FIGURES)
        rows.append(
            [
                label,
                numbers.quantity(change.current, change.unit),
                "baseline" if label == group.runners[0].label else ratio,
                *(numbers.quantity(each.value, each.unit) for each in others),
                _break_even(change, figure),
                place,
            ]
        )
    outcome = f"{group.leaders[0]} wins" if group.place == "winner" else group.place
    return Table(f"{group.title}: {outcome if group.leaders else 'not ranked'}", _COLUMNS, rows)


def _break_even(change: Change, figure: Figure) -> str:
    """Only a confirmed gain pays for compiling. A smaller one would give any number at all."""
    calls = figure.metrics.get("break_even")
    if calls and change.verdict in ("slower", "same"):
        return "never"
    if calls and change.verdict == "faster" and not change.is_ordinary:
        return numbers.quantity(calls.value, "calls")
    return numbers.MISSING


def conclusion(found: Sequence[Group]) -> str:
    wins = [group.leaders[0] for group in found if group.place == "winner"]
    order = sorted(set(wins), key=lambda label: (-wins.count(label), label))
    parts = [f"{label} wins {wins.count(label)}" for label in order[:6]]
    parts += [f"others win {sum(map(wins.count, order[6:]))}"] if order[6:] else []
    places = [group.place for group in found]
    parts.append(f"{places.count('tie')} tied")
    parts += [f"{places.count('undecided')} undecided"] if "undecided" in places else []
    return f"Of {counted(len(found), 'table')}: {', '.join(parts)}"


def times(found: Sequence[Group]) -> Times:
    """On one level for each baseline, so that any two stand in their paired ratio."""
    return {
        name: runner.change.current
        for group in found
        for runner in group.runners
        if runner.change.current and (name := names.parse(runner.change.name))
    }


def _group(evidence: Evidence, baseline: str, changes: Sequence[Change]) -> Group:
    assert evidence.previous
    base = names.parse(baseline)
    levels = sorted((c.previous, c.name) for c in changes if c.previous and c.ratio)
    level, nearest = levels[len(levels) // 2] if levels else (None, changes[0].name)
    figure = evidence.previous.figures.get(nearest, Figure())
    # Only the rows that compile have timed the baseline's first result.
    others = (evidence.previous.figures.get(change.name, figure) for change in changes)
    figure = figure.with_metrics({k: m for f in (*others, figure) for k, m in f.metrics.items()})
    own = Change(baseline, "seconds", "same", level, level, 1, 1, 1)
    if level is None:
        own = Change(baseline, "seconds", "skipped", reason=figure.reason or "nothing to pair with")
    parsed = list(filter(None, [base, *(names.parse(change.name) for change in changes)]))
    varying = {
        key for key in ("model", "device", "shape") if len({getattr(n, key) for n in parsed}) > 1
    }

    def label(text: str) -> str:
        if not (name := names.parse(text)):
            return text
        precision = re.search(r" (bf16|amp|fp64|tf32)$", name.shape)
        parts = {"model": name.model, "": name.backend, "device": name.device}
        parts["shape"] = precision[1] if precision else "fp32"
        return " ".join(part for key, part in parts.items() if key in {"", *varying})

    runners = [_Runner(label(baseline), own, figure)]
    for change in changes:
        levelled = (
            replace(change, current=level * change.ratio) if level and change.ratio else change
        )
        runners.append(_Runner(label(change.name), levelled, evidence.current.figures[change.name]))
    title = f"{base.model} {base.shape}, {base.device}, {base.pass_}" if base else baseline
    entered = [r for r in runners if r.change.ratio and r.change.answer != "differs"]
    leaders = [r for r in entered if not any(_beats(other, r, own) for other in entered)]
    is_level = all(_is_level(one, other, own) for one, other in combinations(leaders, 2))
    is_settled = is_level and not any(change.missed for change in changes)
    return Group(title, runners, [r.label for r in leaders if entered[1:]], is_settled)


def _is_level(one: _Runner, other: _Runner, baseline: Change) -> bool:
    """Whether the gap between them is known to lie inside the threshold."""
    if one.change is baseline:
        return other.change.verdict == "same"
    gap = abs(math.log((other.change.ratio or 1) / (one.change.ratio or 1)))
    return gap + math.hypot(one.margin, other.margin) <= math.log1p(one.change.threshold or 0)


def _beats(one: _Runner, other: _Runner, baseline: Change) -> bool:
    """Against the baseline that is the row's own verdict. Otherwise the intervals must be apart."""
    if other.change is baseline:
        return one.change.verdict == "faster"
    if one.change is baseline:
        return other.change.verdict == "slower"
    gap = math.log((other.change.ratio or 1) / (one.change.ratio or 1))
    return gap > max(one.margin + other.margin, math.log1p(one.change.threshold or 0))
