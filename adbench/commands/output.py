"""Shows a report, writes its files and decides the exit status."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from adbench.commands import BROKEN, DONE, GATED
from adbench.config import Config
from adbench.console import say
from adbench.judge import Change
from adbench.report import render
from adbench.report.build import build
from adbench.report.evidence import Evidence


@dataclass(frozen=True)
class Output:
    form: str | None = None
    folder: Path | None = None
    layout: str = "ratio"
    gate: bool = False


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
    return GATED if output.gate and any(_gates(c, config.gate) for c in evidence.changes) else DONE


def shown(path: Path) -> str:
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative


def _gates(change: Change, gate: Sequence[str]) -> bool:
    verdicts = {key: metric.verdict for key, metric in change.metrics.items()}
    verdicts |= {"time": change.verdict, "answer": "slower" if change.answer == "differs" else ""}
    return any(verdicts.get(key) == "slower" for key in gate)
