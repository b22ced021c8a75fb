"""The history of the cases that changed most."""

import math
from itertools import pairwise

from adbench.judge import steps
from adbench.model import method
from adbench.model.results import HARDWARE, Figure, Run
from adbench.report.evidence import Evidence
from adbench.report.model import Trend

MOST = 20
_FEWEST_RUNS = 3


def trends(evidence: Evidence) -> list[Trend]:
    history, scored = evidence.history(), []
    for change in evidence.changes:
        now = evidence.current.figures.get(change.name)
        if now is None or not now.usable:
            continue
        points = [
            (run.commit, figure.value)
            for run in history
            if (figure := run.figures.get(change.name)) and figure.value and figure.usable
            if _alike(figure, run, now, evidence.current)
        ]
        if len(points) >= _FEWEST_RUNS:
            commits, values = zip(*points, strict=True)
            levels = steps.levels(values, change.threshold or 0)
            moves = [
                abs(math.log(after.value / before.value)) for before, after in pairwise(levels)
            ]
            latest = abs(math.log(change.ratio or 1))
            confirmed = latest if change.verdict in ("slower", "faster") else 0
            trend = Trend(change.name, change.unit, [c[:8] for c in commits], values, levels)
            scored.append(((max([confirmed, *moves]), latest), trend))
    return [trend for _, trend in sorted(scored, key=lambda item: item[0], reverse=True)[:MOST]]


def _alike(figure: Figure, run: Run, now: Figure, current: Run) -> bool:
    """Other hardware under the same machine name would look like a regression."""
    if figure.quick or figure.unit != now.unit or figure.version != now.version:
        return False
    if method.differs(figure, now):
        return False
    if figure.context and now.context:
        return all(figure.context.get(key) == now.context.get(key) for key in HARDWARE)
    return run.machine.get("cpu") == current.machine.get("cpu")
