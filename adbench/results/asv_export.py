"""A run in asv's own formats, for `asv compare` and `asv publish`."""

import math
import statistics
import time
from collections.abc import Mapping
from typing import Any

from adbench.model.results import Figure, Run
from adbench.results.formats.asv import case_name

_STATS = [
    "stats_ci_99_a",
    "stats_ci_99_b",
    "stats_q_25",
    "stats_q_75",
    "stats_number",
    "stats_repeat",
]
COLUMNS = ["result", "params", "version", "started_at", "duration", *_STATS, "samples", "profile"]


def results(run: Run, existing: Mapping[str, Any]) -> dict[str, Any]:
    """The result file. Rows of `existing` that belong to other benchmarks stay as they are."""
    rows = {
        benchmark: dict(zip(existing["result_columns"], row, strict=False))
        for benchmark, row in existing.get("results", {}).items()
    }
    ours = _by_benchmark(run)
    for benchmark, cases in ours.items():
        figures = list(cases.values())
        stats = [_stats(figure) for figure in figures]
        rows[benchmark] = {"started_at": int(time.time() * 1000)} | rows.get(benchmark, {})
        rows[benchmark] |= {
            "result": [math.nan if f.status == "skipped" else f.value for f in figures],
            "params": [list(map(repr, cases))],
            "version": figures[-1].version,
            "samples": [list(figure.samples) or None for figure in figures],
            **{column: [row[index] for row in stats] for index, column in enumerate(_STATS)},
        }
    # A case may have moved to a benchmark of another name, when its suite was renamed.
    moved = [
        b for b, row in rows.items() if b not in ours and set(_cases(row)) & run.figures.keys()
    ]
    python = run.environment.rpartition("-py")[2].partition("-")[0]
    return {"requirements": {}, "env_vars": {}, "durations": {}, "python": python, **existing} | {
        "commit_hash": run.commit,
        "env_name": run.environment,
        "date": run.date,
        "params": {"python": python, **run.machine},
        "result_columns": COLUMNS,
        "results": {b: [row.get(c) for c in COLUMNS] for b, row in rows.items() if b not in moved},
        "version": 2,
    }


def benchmarks(run: Run, existing: Mapping[str, Any]) -> dict[str, Any]:
    """benchmarks.json, with this run's benchmarks added."""
    listed = dict(existing)
    for benchmark, cases in _by_benchmark(run).items():
        before = listed.get(benchmark, {})
        known = [name for name in (before.get("params") or [[]])[0] if case_name(name)]
        listed[benchmark] = {"code": "", **before} | {
            "name": benchmark,
            "param_names": ["case"],
            "params": [list(dict.fromkeys([*known, *map(repr, cases)]))],
            "type": "time",
            "unit": "seconds",
            "version": list(cases.values())[-1].version,
        }
    return listed | {"version": 2}


def _cases(row: Mapping[str, Any]) -> list[str | None]:
    return [case_name(name) for axis in row.get("params") or [] for name in axis]


def _by_benchmark(run: Run) -> dict[str, dict[str, Figure]]:
    found: dict[str, dict[str, Figure]] = {}
    for name, figure in run.figures.items():
        found.setdefault(figure.benchmark, {})[name] = figure
    return found


def _stats(figure: Figure) -> list[float | None]:
    ordered = sorted(figure.samples)
    if not ordered:
        return [None] * len(_STATS)
    count = len(ordered)
    # The order statistics that hold the median 99 times in 100.
    edge = max(0, math.floor(count / 2 - 2.576 * math.sqrt(count) / 2) - 1)
    low, _, high = statistics.quantiles(ordered * (2 if count == 1 else 1), method="inclusive")
    return [ordered[edge], ordered[-1 - edge], low, high, figure.number, count]
