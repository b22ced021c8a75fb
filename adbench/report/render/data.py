"""For other programs: JSON, CSV and github-action-benchmark's custom entries."""

import csv
import io
import json
import statistics
from dataclasses import asdict
from typing import Any

from adbench.judge import Change
from adbench.judge.verdicts import Cause
from adbench.model.estimates import MemoryBreakdown
from adbench.model.profiles import Breakdown
from adbench.report.model import Mark, Report
from adbench.system.console import printable

SCHEMA = 1
_FIELDS = (
    "name",
    "unit",
    "current",
    "previous",
    "ratio",
    "low",
    "high",
    "verdict",
    "answer",
    "reason",
)


def as_json(report: Report) -> str:
    previous = report.previous._asdict() if report.previous else {"commit": None}
    history = report.history()
    profiles = {each.name: _profile(each.breakdown) for each in report.profiles}
    document = {
        "schema": SCHEMA,
        "current": report.current._asdict(),
        "previous": previous | {"commits_back": report.distance},
        "paired": bool(report.rows) and all(row.paired for row in report.rows),
        "conclusion": report.conclusion,
        "precision": report.precision,
        "gaps": report.gaps,
        "answers": report.answers,
        "changed_code": report.changed_code and asdict(report.changed_code),
        "method": report.method,
        "findings": report.findings,
        "differences": report.differences,
        "warnings": report.warnings,
        "missing_shards": report.missing_shards,
        "not_compared": report.not_compared,
        "not_installed": report.not_installed,
        **({} if report.untimed is None else {"untimed": report.untimed}),
        **({} if history.open is None else {"open": list(map(_step, history.open))}),
        "steps": list(map(_step, history.steps)),
        "rows": [
            _fields(row.change)
            | {key: getattr(row.change, key) for key in ("threshold", "detectable", "pairs")}
            | {"compared": row.change.compared, "paired": row.paired, "reproduce": row.command}
            | {"accepted": row.change.accepted}
            | ({"estimated": True} if row.change.estimated else {})
            | ({"statement": row.statement} if row.statement else {})
            | ({"ratio_at_last_save": row.earlier.ratio} if row.earlier else {})
            | {"package": row.change.package and row.change.package._asdict()}
            | {"affected": None if row.change.affected is None else bool(row.change.affected)}
            | {
                "affected_by": row.change.affected or None,
                "limit": row.change.limit,
                "advice": row.advice,
            }
            | {"metrics": {key: _metric(metric) for key, metric in row.change.metrics.items()}}
            | ({"from_test": t.test, "grown": t.grown} if (t := row.change.from_test) else {})
            | ({"passes": row.change.passes} if row.change.from_test else {})
            | ({"against": row.against} if row.against else {})
            | {"why": [_cause(cause) for cause in row.change.why]}
            | profiles.get(row.change.name, {})
            for row in report.rows
        ],
    }
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def as_csv(report: Report) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(_FIELDS)
    writer.writerows(map(_inert, _fields(row.change).values()) for row in report.rows)
    return output.getvalue()


def as_action_entries(report: Report) -> str:
    """For the action's `customSmallerIsBetter`. Rows without a figure are left out."""
    entries = []
    for row in report.rows:
        change, samples = row.change, row.samples[1]
        if change.current is not None:
            spread = {"range": f"\u00b1 {statistics.stdev(samples):.3g}"} if samples[1:] else {}
            entries.append(
                {"name": change.name, "unit": change.unit, "value": change.current} | spread
            )
    return json.dumps(entries, indent=1) + "\n"


def _fields(change: Change) -> dict[str, Any]:
    return {key: getattr(change, key) for key in _FIELDS}


def _metric(metric: Change) -> dict[str, Any]:
    return _fields(metric) | ({"why": list(map(_cause, metric.why))} if metric.why else {})


def _profile(found: Breakdown | MemoryBreakdown) -> dict[str, Any]:
    if isinstance(found, MemoryBreakdown):
        return {
            "kinds": found.kinds,
            "layers": [{"name": n, "memory": size, "kind": kind} for n, size, kind in found.layers],
            "lines": [
                {"place": n, "memory": size, "source": text} for n, size, text in found.lines
            ],
            "timeline": found.timeline,
            "profile_note": found.note or None,
        }
    return {
        "lines": [{"place": p.name, "seconds": p.seconds, "source": p.detail} for p in found.lines],
        "operators": [
            {"name": p.name, "seconds": p.seconds, "place": p.detail or None}
            for p in found.operators
        ],
        **({"layers": [layer._asdict() for layer in found.layers]} if found.layers else {}),
        "profile_note": found.note or None,
    }


def _step(mark: Mark) -> dict[str, Any]:
    return {"name": mark.name, "commit": mark.commit.hash, "ratio": mark.ratio}


def _cause(cause: Cause) -> dict[str, Any]:
    keys = ("what", "edit", "place", "change", "calls", "seconds")
    return {key: getattr(cause.entry, key) for key in keys} | {"share": round(cause.share, 4)}


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    value = printable(value)
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
