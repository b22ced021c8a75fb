"""Shows a report, writes its files and decides the exit status."""

import math
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from adbench.commands import BROKEN, DONE, GATED, NOT_COMPARED
from adbench.config import Config
from adbench.console import listed, say
from adbench.judge import Change
from adbench.report import render
from adbench.report.build import build
from adbench.report.evidence import Evidence
from adbench.report.numbers import percent


@dataclass(frozen=True)
class Output:
    form: str | None = None
    folder: Path | None = None
    layout: str = "ratio"
    gate: bool = False
    rule_out: float | None = None  # in place of the setting


def present(evidence: Evidence, config: Config, output: Output, *, measured: bool) -> int:
    """A command that has `measured` always writes files, and answers for its failed cases."""
    report = build(evidence, output.layout)
    try:
        sys.stdout.write(render.render(report, output.form or "terminal"))
        sys.stdout.flush()
    finally:  # a reader that has gone, such as `head`, costs no file
        if measured or output.folder or not output.form:
            folder = output.folder or config.reports
            render.write(report, folder)
            say(f"Wrote report.md, report.html and report.json in {shown(folder)}")
    failed = any(change.verdict == "failed" for change in evidence.changes)
    if evidence.missing_shards or (failed and (measured or output.gate)):
        return BROKEN
    if not output.gate:
        return DONE
    if failing := [
        f"{key} of {c.name}" for c in evidence.changes for key in _worse(c, config.gate)
    ]:
        say(f"The gate fails on the {listed(failing, 3)}.")
        return GATED
    limit = output.rule_out or config.rule_out or math.inf
    if vague := [change.name for change in evidence.changes if change.possible_slowdown > limit]:
        say(f"A slowdown of {percent(limit)} was not ruled out in {listed(vague, 3)}.")
    return NOT_COMPARED if vague or _is_incomplete(evidence, config.gate) else DONE


def shown(path: Path) -> str:
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative


def _is_incomplete(evidence: Evidence, gate: Sequence[str]) -> bool:
    """True if passing would vouch for something that was never set against the base."""
    changes = evidence.changes
    unmeasured = (
        metric.verdict == "skipped" or (metric.verdict == "new" and change.compared)
        for change in changes
        for key, metric in change.metrics.items()
        if key in gate
    )
    if evidence.outdated or any(change.missed for change in changes) or any(unmeasured):
        return True
    return bool(changes) and not any(change.compared or change.is_spared for change in changes)


def _worse(change: Change, gate: Sequence[str]) -> list[str]:
    verdicts = {key: metric.verdict for key, metric in change.metrics.items()}
    verdicts |= {"time": change.verdict, "answer": "slower" if change.answer == "differs" else ""}
    return [key for key in gate if verdicts.get(key) == "slower"]
