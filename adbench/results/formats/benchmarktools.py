"""BenchmarkTools.jl's JSON: trials, estimates and nested groups of them, in nanoseconds."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from adbench.model.results import Figure, Run
from adbench.results import text, units

NAME = "BenchmarkTools.jl JSON"
_KINDS = ("BenchmarkGroup", "Trial", "TrialEstimate")


def recognises(document: Any) -> bool:
    if not isinstance(document, list) or len(document) != 2:
        return False
    return document[0] in _KINDS or (isinstance(document[0], dict) and "Julia" in document[0])


def read(document: Any, path: Path) -> Run:
    bare = document[0] in _KINDS
    saved = [document] if bare else document[1]
    context = {} if bare else {"julia": str(document[0]["Julia"])}
    found = [
        (name, replace(figure, context=context))
        for index, item in enumerate(saved, 1)
        for name, figure in _figures(item, [str(index)] if len(saved) > 1 else [])
    ]
    return Run(figures=units.by_name(found), source=path.name)


def _figures(item: Any, path: list[str]) -> Iterator[tuple[str, Figure]]:
    kind, fields = item
    if kind == "BenchmarkGroup":
        for key, child in fields["data"].items():
            yield from _figures(child, [*path, key])
    elif kind in _KINDS:
        times = [x for x in map(text.number, fields.get("times", [])) if x is not None]
        value = statistics.median(times) if times else text.number(fields.get("time"))
        metrics = {
            key: units.normalised(text.number(fields[key]), unit)
            for key, unit in [("memory", "bytes"), ("allocs", "allocs")]
            if key in fields
        }
        figure = units.normalised(value, "ns", samples=times)
        yield "/".join(path) or "benchmark", replace(figure, metrics=metrics)
    elif kind != "Parameters":
        raise ValueError(f"it holds a {kind!r}, not one of {', '.join(_KINDS)}")
