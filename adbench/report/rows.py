"""One change as a row of a table."""

import math
import shlex
import statistics
from collections.abc import Sequence

from adbench.console import counted
from adbench.judge import Change
from adbench.model.metrics import labels
from adbench.model.profiles import Explanation
from adbench.model.reasons import Reason
from adbench.model.results import Figure
from adbench.report import numbers, why
from adbench.report.axis import Axis
from adbench.report.evidence import Evidence
from adbench.report.model import Row

COUNTED, WORK = labels("events"), labels("work")
_LARGE = 1.5  # a ratio that is worth a look however weak the evidence
_MANY_PAIRS = 60
_THRESHOLD_STEP = 0.05
_Cell = tuple[str, float | None]


def columns(layout: str, current: str, previous: str, ranked: bool) -> Sequence[str]:
    if ranked and layout != "ops":
        return ["Benchmark suite", "Time", "Baseline", "Ratio", "Verdict"]
    if layout == "ops":
        return ["Name", "Max", "Mean", "Ops", "Ops on base", "Change", "Verdict"]
    return ["Benchmark suite", f"Current: {current}", f"Previous: {previous}", "Ratio", "Verdict"]


def row(change: Change, evidence: Evidence, layout: str, axis: Axis) -> Row:
    name = change.name
    now = evidence.current.figures.get(name) or Figure()
    before = (evidence.previous and evidence.previous.figures.get(name)) or Figure()
    middle = _ops(change, before, now) if layout == "ops" else _ratio(change)
    verdict = change.verdict + (", answer differs" if change.answer == "differs" else "")
    verdict += ", accepted" if change.accepted and rank(change) else ""
    cells = [(name, None), *middle, (verdict, None)]
    reproducible = change.verdict in ("slower", "faster") or change.answer == "differs"
    command = evidence.commands.get(name) or _compare_command(evidence, now)
    explanation = evidence.explanations.get(name, Explanation())
    advice = _advice(change, name in evidence.commands) if change.verdict == "unsure" else None
    return Row(
        change,
        cells=[text for text, _ in cells],
        order=[key for _, key in cells],
        notes=_notes(change, name in evidence.against),
        advice=advice,
        paired=name in evidence.commands and evidence.previous is not None,
        command=f"{command} -k {shlex.quote(name)}" if command and reproducible else None,
        samples=(before.samples if before.usable else (), now.samples if now.usable else ()),
        why=why.sentences(change),
        tree=why.tree(explanation.entries),
        traces=explanation.traces,
        interval=axis.interval(change),
        against=evidence.against.get(name),
    )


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


def _advice(change: Change, paired: bool) -> str:
    """What would settle an unsure row."""
    if not paired:
        return "to settle it, pair the two versions with `adbench compare`"
    if change.is_ordinary or change.code in (Reason.LOOP_UNDECIDED, Reason.TOO_BUSY):
        return "to settle it, run it again on a quieter machine"
    if change.missed or change.pairs_to_settle <= _MANY_PAIRS:
        return "to settle it, allow more samples with a larger --budget"
    widest = max(change.high or 1, 1 / (change.low or 1)) - 1
    if widest < 1:
        enough = math.ceil(widest / _THRESHOLD_STEP) * _THRESHOLD_STEP
        return f"more samples will hardly settle it, but a --threshold of {enough:.0%} would"
    return "to settle it, make its calls take equal times, or use a quieter machine"


def _moved_by(metric: Change) -> str:
    if metric.unit == "count" or not (metric.ratio and 0.5 < metric.ratio < 2):
        before, now = (numbers.quantity(v, metric.unit) for v in (metric.previous, metric.current))
        return f"from {before} to {now}"
    return "-+"[metric.ratio > 1] + numbers.percent(abs(metric.ratio - 1))


def _compare_command(evidence: Evidence, figure: Figure) -> str | None:
    """For an unpaired row of adbench's own, the comparison that would confirm it."""
    if not (evidence.previous and "method" in figure.context):
        return None
    commits = [run.commit[:8] for run in (evidence.previous, evidence.current)]
    return shlex.join(["adbench", "compare", *commits, "--matrix", "full"])
