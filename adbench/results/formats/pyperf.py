"""pyperf's JSON, from `-o` or pyperformance."""

import statistics
from pathlib import Path
from typing import Any

from adbench.model.results import Figure, Run
from adbench.results import text, units

NAME = "pyperf JSON"


def recognises(document: Any) -> bool:
    found = document.get("benchmarks") if isinstance(document, dict) else None
    return isinstance(found, list) and any(isinstance(b, dict) and "runs" in b for b in found)


def read(document: Any, path: Path) -> Run:
    common, figures = document.get("metadata") or {}, []
    for benchmark in document["benchmarks"]:
        metadata = common | (benchmark.get("metadata") or {})
        figures.append((str(metadata["name"]), _figure(benchmark["runs"], metadata)))
    machine = {"machine": common.get("hostname"), "cpu": common.get("cpu_model_name")}
    return Run(
        commit=str(common.get("commit_id") or ""),
        machine={key: str(value) for key, value in machine.items() if value},
        figures=units.by_name(figures),
        source=path.name,
    )


def _figure(runs: Any, metadata: Any) -> Figure:
    """Each run is a process, whose values share its bias. A run that only calibrates has none."""
    values = [text.numbers(run.get("values") or run.get("samples")) for run in runs]
    processes = [statistics.median(own) for own in values if own]
    unit = str(metadata.get("unit", "second")).replace("integer", "count")
    return units.of_samples(
        processes if processes[1:] else [x for own in values for x in own], unit
    )
