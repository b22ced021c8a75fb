"""The file that pytest-codspeed writes to .codspeed/ in its walltime mode."""

from pathlib import Path
from typing import Any

from adbench.model.results import Run
from adbench.results import text, units
from adbench.results.formats import pytest_benchmark

NAME = "CodSpeed walltime JSON"
_STATS = {"median": "median_ns", "mean": "mean_ns", "max": "max_ns", "stddev": "stdev_ns"}


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and {"creator", "instrument"} <= document.keys()


def read(document: Any, path: Path) -> Run:
    if (mode := document["instrument"]["type"]) != "walltime":
        raise text.Unreadable(
            path, f"is from CodSpeed's {mode} mode, which stores no times", "use its walltime mode"
        )
    figures = [
        (
            str(each.get("uri") or each["name"]),
            pytest_benchmark.figure(
                {key: each["stats"].get(own) for key, own in _STATS.items()} | each["stats"], "ns"
            ),
        )
        for each in document["benchmarks"]
    ]
    return Run(figures=units.by_name(figures), source=path.name)
