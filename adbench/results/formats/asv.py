"""asv's result files, formats 1 and 2, from any project."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

from adbench.model import names
from adbench.model.reasons import Reason
from adbench.model.results import Figure, Run
from adbench.results import details, text, units

NAME = "asv results"
_MOST_CELLS = 100_000  # in one benchmark's grid of parameters
_UNITS = {"time": "seconds", "mem": "bytes", "peakmem": "bytes"}


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and "commit_hash" in document and "results" in document


def read(document: Any, path: Path, whole: bool = True) -> Run:
    """Without `whole`, only what a history needs: values, versions and hardware."""
    version = text.number(document.get("version"))
    if version not in (1, 2):
        raise text.Unreadable(path, f"is in asv's format {version}", "use format 1 or 2")
    catalogue = _catalogue(path.resolve().parent)
    found: list[tuple[str, Figure]] = []
    for benchmark, row in (_rows_2 if version == 2 else _rows_1)(document):
        unit = catalogue.get(benchmark) or _unit_by_prefix(benchmark)
        found += _figures(benchmark, row, unit, whole)
    run = Run(
        commit=str(document["commit_hash"] or ""),
        date=int(text.number(document.get("date")) or 0),
        machine={key: str(value) for key, value in (document.get("params") or {}).items()},
        environment=str(document.get("env_name") or path.stem.partition("-")[2]),
        figures=units.by_name(found),
        source=path.name,
    )
    return details.apply(run, path) if whole else run


def _rows_2(document: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    for benchmark, row in document["results"].items():
        yield benchmark, dict(zip(document["result_columns"], row or [], strict=False))


def _rows_1(document: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    for benchmark, entry in document["results"].items():
        row = dict(entry) if isinstance(entry, dict) else {"result": entry}
        if not row.get("params"):  # one cell, which may or may not be in a list
            if not isinstance(row.get("result"), list):
                row["result"] = [row.get("result")]
            if row.get("samples") and not isinstance(row["samples"][0], list | None):
                row["samples"] = [row["samples"]]
        stats = row.get("stats") or []
        intervals = [
            (s or {}).get("ci_99") or [None, None]
            for s in (stats if isinstance(stats, list) else [stats])
        ]
        row["stats_ci_99_a"] = [low for low, _ in intervals]
        row["stats_ci_99_b"] = [high for _, high in intervals]
        yield benchmark, row | {"version": (document.get("benchmark_version") or {}).get(benchmark)}


def _figures(
    benchmark: str, row: Mapping[str, Any], unit: str, whole: bool
) -> Iterator[tuple[str, Figure]]:
    params, version = row.get("params") or [], str(row.get("version") or "")
    if math.prod(map(len, params)) > _MOST_CELLS:
        raise ValueError(f"{benchmark} has over {_MOST_CELLS} combinations of parameters")

    def cell(column: str, index: int) -> Any:
        values = row.get(column)  # one null stands for a whole grid
        return values[index] if values and index < len(values) else None

    for index, combination in enumerate(product(*params)):
        case = case_name(str(combination[0])) if len(combination) == 1 else None
        name = case or benchmark + (f"({', '.join(map(str, combination))})" if params else "")
        try:
            value = text.number(cell("result", index))
        except ValueError:  # a track_ benchmark may return anything
            yield name, Figure(unit=unit, status="failed", reason="the result is not a number")
            continue
        quick = unit == "seconds" and text.number(cell("stats_repeat", index)) == 1
        if value is not None and math.isnan(value):
            figure = Figure.skipped(Reason.SKIPPED, unit=units.normalised(1, unit).unit)
        elif not whole and unit == "seconds" and value is not None:
            yield name, Figure(value, version=version, quick=quick)
            continue
        else:
            low, high = (text.number(cell(f"stats_ci_99_{end}", index)) for end in "ab")
            error = None if low is None or high is None else (high - low) / 2 / 2.576
            samples = [x for x in map(text.number, cell("samples", index) or []) if x is not None]
            figure = units.normalised(value, unit, error=error, samples=samples)
        number = int(text.number(cell("stats_number", index)) or 1)
        yield (
            name,
            replace(figure, version=version, benchmark=benchmark, number=number, quick=quick),
        )


@lru_cache(maxsize=4096)
def case_name(parameter: str) -> str | None:
    """The adbench case that a parameter names, if any. asv stores a parameter as its repr."""
    if parameter[:1] not in ("'", '"') or parameter.count("/") != 4 or len(parameter) > 1000:
        return None
    name = parameter[1:-1]
    if "\\" in name:
        with suppress(ValueError):  # undoes the escapes without evaluating anything
            name = name.encode("latin-1", "backslashreplace").decode("unicode_escape")
    return name if names.parse(name) else None


def _unit_by_prefix(benchmark: str) -> str:
    last = benchmark.rpartition(".")[2].lower()
    return next((unit for prefix, unit in _UNITS.items() if last.startswith(prefix)), "unit")


def _catalogue(folder: Path) -> Mapping[str, str]:
    for candidate in (folder / "benchmarks.json", folder.parent / "benchmarks.json"):
        with suppress(OSError):
            return _units_in(candidate, candidate.stat().st_mtime_ns)
    return {}


@lru_cache(maxsize=8)
def _units_in(path: Path, modified: int) -> Mapping[str, str]:
    with suppress(text.Unreadable, AttributeError):
        listed = text.load(path).items()
        return {name: str(b["unit"]) for name, b in listed if isinstance(b, dict) and "unit" in b}
    return {}
