"""One change as a row of a table."""

import json
import math
import re
import shlex
import statistics
from collections.abc import Sequence
from dataclasses import replace

from adbench.judge import Change
from adbench.model import names
from adbench.model.metrics import labels
from adbench.model.profiles import Explanation
from adbench.model.reasons import Reason
from adbench.model.results import Figure
from adbench.report import numbers, why
from adbench.report.axis import Axis
from adbench.report.evidence import Evidence
from adbench.report.model import Row
from adbench.system.console import as_pattern, counted

COUNTED, WORK = labels("events"), labels("work")
_LARGE = 1.5  # a ratio that is worth a look however weak the evidence
_MANY_PAIRS = 60
_THRESHOLD_STEP = 0.05
_WORTH_SAYING = 2  # a ratio that is also given in words
_LEAST_SHOWN = 0.001  # of a change in a count
_LAST = "Ratio", "Verdict"
_Cell = tuple[str, float | None]


def columns(
    layout: str, current: str, previous: str, ranked: bool, estimated: bool
) -> Sequence[str]:
    if estimated:
        return ["Estimated GPU memory", f"Current: {current}", f"Previous: {previous}", *_LAST]
    if ranked and layout != "ops":
        return ["Benchmark suite", "Time", "Baseline", "Ratio", "Verdict"]
    if layout == "ops":
        return ["Name", "Max", "Mean", "Ops", "Ops on base", "Change", "Verdict"]
    return ["Benchmark suite", f"Current: {current}", f"Previous: {previous}", "Ratio", "Verdict"]


def row(change: Change, evidence: Evidence, layout: str, axis: Axis) -> Row:
    name = change.name
    now = evidence.current.figures.get(name) or Figure()
    before = (evidence.previous and evidence.previous.figures.get(name)) or Figure()
    is_ops = layout == "ops" and not evidence.is_estimate
    middle = _ops(change, before, now) if is_ops else _ratio(change)
    cells = [(name, None), *middle, (verdict(change), None)]
    reproducible = change.verdict in ("slower", "faster") or change.answer == "differs"
    command = evidence.commands.get(name) or _compare_command(evidence, now)
    explanation = evidence.explanations.get(name, Explanation())
    advice, earlier = None, evidence.earlier.get(name)
    if change.verdict == "unsure" and not change.estimated:
        has_budget = bool(evidence.measured and evidence.measured.has_budget)
        advice = _advice(change, name in evidence.commands, has_budget)
    return Row(
        change,
        cells=[text for text, _ in cells],
        order=[key for _, key in cells],
        notes=[*_since(earlier, change), *_notes(change, name in evidence.against)],
        earlier=earlier,
        diff=why.hunks(explanation.diff, change.unit),
        statement=_statement(change),
        advice=advice,
        paired=name in evidence.commands and evidence.previous is not None,
        command=f"{command} -k {as_pattern(name)}" if command and reproducible else None,
        samples=(before.samples if before.usable else (), now.samples if now.usable else ()),
        why=why.sentences(change),
        tree=why.tree(explanation.entries, change.unit),
        traces=explanation.traces,
        interval=axis.interval(change),
        against=evidence.against.get(name),
    )


def verdict(change: Change) -> str:
    word = change.verdict
    if word in ("slower", "faster"):
        word = (
            {"slower": "more memory", "faster": "less memory"}[word] if change.estimated else word
        )
        if change.ratio and max(change.ratio, 1 / change.ratio) >= _WORTH_SAYING:
            word = f"{numbers.times(change.ratio)} {word}"
    if change.answer == "differs":
        word = {"same": "same time"}.get(word, word)
        word += f", {'and' if change.verdict == 'slower' else 'but'} the answer differs"
    return word + (", accepted" if change.accepted and rank(change) else "")


def in_brief(change: Change, width: int) -> str:
    """For a row that is shown before the report is."""
    told = verdict(change)
    told += f", {numbers.ratio(change.ratio)}" if change.ratio and "times" not in told else ""
    return f"{names.shortened(change.name, max(width - len(told) - 2, 30))}: {told}"


def grouped(table: Sequence[Row]) -> list[Row]:
    """The calls of one function come together under its name, where the first of them stood, and
    so do the tests of one file."""
    groups: dict[str, list[Row]] = {}
    for each in table:
        name, origin = each.change.name, each.change.from_test
        heading = re.split(r"\(" if origin.is_call else "::", name)[0] if origin else name
        groups.setdefault(heading, []).append(each)
    return [
        replace(each, group=heading, label=each.change.name.removeprefix(heading).lstrip(":"))
        if own[1:] and each.change.name != heading
        else replace(each, group="", label=each.change.name)
        for heading, own in groups.items()
        for each in own
    ]


def rank(change: Change) -> tuple[int, float] | None:
    """Where a row stands among those that changed, or None if it is not one of them."""
    from_zero = math.inf if change.verdict == "slower" else -math.inf
    size = math.log(change.ratio) if change.ratio else from_zero
    if change.answer == "differs":
        return 0, -size
    if change.verdict in ("failed", "slower", "faster"):
        return {"failed": 1, "slower": 2, "faster": 4}[change.verdict], -size
    if change.missed and change.ratio is None:
        return 3, math.inf
    if change.verdict == "unsure" and change.beyond_threshold:
        spans_one = (
            change.low is not None and change.high is not None and change.low <= 1 <= change.high
        )
        if not spans_one or abs(size) > math.log(_LARGE):
            return 3, -size
    return (5, -size) if moved(change) else None


def moved(change: Change) -> dict[str, Change]:
    """The metrics that have something to say. The row itself reports the ordinary process."""
    return {
        key: metric
        for key, metric in change.metrics.items()
        if metric.verdict in ("slower", "faster") and key != "plain"
        if metric.current is not None and metric.previous is not None
    }


def _ratio(change: Change) -> list[_Cell]:
    ratio = numbers.interval(change.ratio, change.low, change.high)
    values = [(numbers.quantity(v, change.unit), v) for v in (change.current, change.previous)]
    return [*values, (ratio, change.ratio)]


def _ops(change: Change, before: Figure, now: Figure) -> list[_Cell]:
    """The rates, and so the change, are those of the judged figures, not of the means."""
    mean = now.mean or (statistics.fmean(now.samples) if now.samples else change.current)
    most = now.maximum or max(now.samples, default=None)
    cells: list[_Cell] = [(numbers.quantity(v, change.unit), v) for v in (most, mean)]
    for value in (change.current, change.previous):
        if change.unit == "seconds" and value:
            cells.append((numbers.quantity(1 / value, "ops"), 1 / value))
        else:
            cells.append((numbers.quantity(value, change.unit), value))
    gain = 1 / change.ratio - 1 if change.ratio else None
    return [*cells, (numbers.MISSING if gain is None else f"{gain:+.2%}", gain)]


def _notes(change: Change, ranked: bool) -> list[str]:
    is_obvious = change.code in (Reason.NO_PREVIOUS, Reason.NO_CURRENT)
    parts = [change.reason] if change.reason and not is_obvious else []
    if change.package:
        parts.append("caused by {} {} to {}".format(*change.package))
    for key, noun in COUNTED.items() if change.verdict == "new" else ():
        if (
            key != "compilations"
            and key in change.metrics
            and (count := change.metrics[key].current)
        ):
            parts.append(counted(count, noun))
    work = {key: metric for key, metric in moved(change).items() if key in WORK and not ranked}
    if work:
        told = ", ".join(f"{WORK[key]} {_moved_by(metric)}" for key, metric in work.items())
        incomplete = (m.reason for m in work.values() if m.code == Reason.INCOMPLETE_COUNT)
        parts += [told, *dict.fromkeys(filter(None, incomplete))]
    if change.limit and change.verdict in ("slower", "faster"):
        parts.append(f"limited by the {'GPU' if change.limit == 'device' else 'host'}")
    if (origin := change.from_test) and origin.is_call and rank(change):
        parts.append(f"arguments {'grown from those of' if origin.grown else 'from'} {origin.test}")
    if change.affected and change.verdict != "failed":
        parts.append(change.affected)
    return parts


def _since(earlier: Change | None, change: Change) -> list[str]:
    """Both are ratios to the same base, so their quotient is free of the machine's drift."""
    if not (earlier and earlier.ratio and change.ratio):
        return []
    lows, highs = zip(
        *((c.low or c.ratio, c.high or c.ratio) for c in (earlier, change)), strict=True
    )
    step, was = change.ratio / earlier.ratio, numbers.ratio(earlier.ratio)
    if max(lows) <= min(highs) or max(step, 1 / step) <= 1 + (change.threshold or 0):
        return [f"as at the last save ({was})"]
    words = ("more", "less") if change.estimated else ("slower", "faster")
    factor = max(step, 1 / step)
    size = numbers.times(step) if factor >= _WORTH_SAYING else numbers.percent(factor - 1)
    return [f"{size} {words[step < 1]} than at the last save ({was})"]


def _statement(change: Change) -> str:
    """Empty for an estimate, since its arguments may be too large to run for real."""
    if change.estimated or not (change.from_test and change.from_test.statement):
        return ""
    name = re.sub(r"[^A-Za-z0-9_]", "_", change.from_test.function.rpartition(".")[2])
    setup, call = change.from_test.statement
    lines = "".join(f"    {json.dumps(line, ensure_ascii=False)},\n" for line in setup.splitlines())
    stmt = json.dumps(call, ensure_ascii=False)
    return f"[tool.adbench.statements.{name}]\nsetup = [\n{lines}]\nstmt = {stmt}"


def _advice(change: Change, paired: bool, has_budget: bool) -> str:
    """What would settle an unsure row."""
    if not paired:
        return "to settle it, pair the two versions with `adbench compare`"
    if change.is_ordinary or change.code in (Reason.LOOP_UNDECIDED, Reason.TOO_BUSY):
        return "to settle it, run it again on a quieter machine"
    if has_budget and (change.missed or change.pairs_to_settle <= _MANY_PAIRS):
        return "to settle it, allow more samples with a larger --budget"
    widest = max(change.high or 1, 1 / (change.low or 1)) - 1
    if change.missed or not change.high:
        return "to settle it, run it again"
    if widest < 1:
        enough = math.ceil(widest / _THRESHOLD_STEP) * _THRESHOLD_STEP
        return f"to settle it, use a quieter machine, or a --threshold of {enough:.0%}"
    return "to settle it, make its calls take equal times, or use a quieter machine"


def _moved_by(metric: Change) -> str:
    if metric.unit == "count" or not (metric.ratio and 0.5 < metric.ratio < 2):
        before, now = (numbers.quantity(v, metric.unit) for v in (metric.previous, metric.current))
        return f"from {before} to {now}"
    if abs(metric.ratio - 1) < _LEAST_SHOWN:
        return f"{'rose' if metric.ratio > 1 else 'fell'} by under {_LEAST_SHOWN:.1%}"
    return "-+"[metric.ratio > 1] + numbers.percent(abs(metric.ratio - 1))


def _compare_command(evidence: Evidence, figure: Figure) -> str | None:
    """For an unpaired row of adbench's own, the comparison that would confirm it."""
    if not (evidence.previous and "method" in figure.context):
        return None
    commits = [run.commit[:8] for run in (evidence.previous, evidence.current)]
    return shlex.join(["adbench", "compare", *commits, "--matrix", "full"])
