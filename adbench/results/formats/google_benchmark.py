"""Google Benchmark's JSON, from --benchmark_out or --benchmark_format=json."""

import math
from pathlib import Path
from typing import Any

from adbench.model.results import Figure, Run
from adbench.results import text, units

NAME = "Google Benchmark JSON"


def recognises(document: Any) -> bool:
    found = document.get("benchmarks") if isinstance(document, dict) else None
    return isinstance(found, list) and "context" in document


def read(document: Any, path: Path) -> Run:
    groups: dict[tuple[str, Any], list[Any]] = {}
    for entry in document["benchmarks"]:
        if entry.get("aggregate_name") not in ("BigO", "RMS"):  # these are fits, not times
            name = str(entry.get("run_name") or entry["name"])
            groups.setdefault((name, entry.get("family_index")), []).append(entry)
    context = document["context"] or {}
    machine = {"machine": context.get("host_name"), "cpu": _processor(context)}
    return Run(
        machine={key: str(value) for key, value in machine.items() if value},
        figures=units.by_name((name, _figure(own)) for (name, _), own in groups.items()),
        source=path.name,
    )


def _processor(context: Any) -> str:
    """It names no model. Caches tell models apart better than the clock, which may be scaling."""
    sizes = [text.number(cache.get("size")) or 0 for cache in context.get("caches") or ()]
    caches = sizes and f"caches of {'/'.join(f'{size / 1024:g}' for size in sizes)} KiB"
    clock, count = (text.number(context.get(key)) for key in ("mhz_per_cpu", "num_cpus"))
    return f"{count:g} cores, {caches or f'{(clock or 0) / 1000:.1f} GHz'}" if count else ""


def _figure(entries: list[Any]) -> Figure:
    for entry in entries:
        if entry.get("error_occurred") is True:
            return Figure(status="failed", reason=str(entry.get("error_message") or ""))
        if entry.get("skipped") is True:
            return Figure(status="skipped", reason=str(entry.get("skip_message") or ""))
    unit = str(entries[0].get("time_unit", "ns"))
    if runs := [e["real_time"] for e in entries if e.get("run_type") != "aggregate"]:
        return units.of_samples(text.numbers(runs), unit)
    known = {entry["aggregate_name"]: text.number(entry["real_time"]) for entry in entries}
    repetitions = text.number(entries[0].get("repetitions")) or 1
    error = (known.get("stddev") or 0) / math.sqrt(repetitions)
    return units.normalised(known.get("median") or known["mean"], unit, error=error)
