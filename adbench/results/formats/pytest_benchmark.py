"""pytest-benchmark's JSON, from --benchmark-json or --benchmark-save."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from adbench.model.results import Figure, Run
from adbench.results import text, units

NAME = "pytest-benchmark JSON"


def recognises(document: Any) -> bool:
    if not isinstance(document, dict) or not isinstance(document.get("benchmarks"), list):
        return False
    first = (document["benchmarks"] or [None])[0]
    return "machine_info" in document or (isinstance(first, dict) and "stats" in first)


def read(document: Any, path: Path) -> Run:
    commit, info = document.get("commit_info") or {}, document.get("machine_info") or {}
    machine = {
        "machine": info.get("node"),
        "cpu": (info.get("cpu") or {}).get("brand_raw"),
        "python": info.get("python_version"),
    }
    # The full name is the only one that is unique whatever other tests a run holds.
    figures = [
        (str(b.get("fullname") or b["name"]), figure(b["stats"])) for b in document["benchmarks"]
    ]
    return Run(
        commit="" if commit.get("id") in (None, "unversioned", "unknown") else str(commit["id"]),
        dirty=commit.get("dirty") is True,
        machine={key: str(value) for key, value in machine.items() if value},
        figures=units.by_name(figures),
        source=path.name,
    )


def figure(stats: Any, unit: str = "s") -> Figure:
    median, mean, most, deviation, rounds = (
        text.number(stats.get(key)) for key in ("median", "mean", "max", "stddev", "rounds")
    )
    error = 1.253 * deviation / math.sqrt(rounds) if deviation and rounds and rounds > 1 else None
    samples = text.numbers(stats.get("data"))
    found = units.normalised(mean if median is None else median, unit, error=error, samples=samples)
    mean, most = (units.normalised(value, unit).value for value in (mean, most))
    return replace(found, mean=mean, maximum=most)
