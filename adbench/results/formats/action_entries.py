"""github-action-benchmark's custom JSON: a list of names, units and values."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from adbench.model.results import Figure, Run
from adbench.results import text, units

NAME = "github-action-benchmark custom JSON"
_NUMBER = r"(\d+(?:\.\d*)?(?:e[+-]?\d+)?+)(?![\d.]\d|\d)"
_SPREAD = re.compile(rf"\s*(?:\u00b1|\+/?-|stddev:)?\s*{_NUMBER}\s*(%?)", re.IGNORECASE)
_ENDS = re.compile(
    rf"[\s\[(]*{_NUMBER}\s*[^\W\d]*\s*(?:[-~\u2013\u2026]|\.{{2,3}}|to|,\s)\s*{_NUMBER}",
    re.IGNORECASE,
)
_MORE_FIGURES = re.compile(r"\s+(\d[\d.e+-]*)\s+(\S+)")  # as in "ns/op  48 B/op  1 allocs/op"
_COUNT = re.compile(r"rounds: (\d+)|(\d+) samples")
# These give the deviation of single samples. Where they do not say of how many, it is at least so.
_FEWEST_SAMPLES = {"pytest": 1, "catch2": 1, "cargo": 10, "benchmarkdotnet": 3}
_NOT_TIMES = ("_stddev", "_cv", "_BigO", "_RMS")  # among Google Benchmark's aggregates
_SETTING = re.compile(
    r"^[ \t]*(\w[\w ]*?)[ \t]*[:=][ \t]*(.*\S)", re.MULTILINE
)  # a line of "extra"
_OF_JULIA = {"memory": "bytes", "allocs": "allocs"}
# The action has no field for the machine, so workflows record it under names like these.
_HARDWARE = {
    **dict.fromkeys(["cpu", "cpu model", "processor"], "cpu"),
    **dict.fromkeys(["runner", "machine", "host"], "runner"),
    "gpu": "gpu",
}


def recognises(document: Any) -> bool:
    return isinstance(document, list) and any(
        isinstance(e, dict) and "value" in e for e in document
    )


def read(document: Any, path: Path) -> Run:
    return Run(figures=figures(document), source=path.name)


def figures(entries: Any, tool: str = "", run: Mapping[str, Any] = {}) -> dict[str, Figure]:
    kept = [e for e in entries if not (tool == "googlecpp" and str(e["name"]).endswith(_NOT_TIMES))]
    given = {str(entry["name"]) for entry in kept}
    split = [part for entry in kept for part in _parts(entry, given, tool)]
    return units.by_name(
        (str(entry["name"]), _with_extras(_figure(entry, tool), entry, run)) for entry in split
    )


def _with_extras(figure: Figure, entry: Any, run: Mapping[str, Any]) -> Figure:
    """With the hardware that the entry or its run records, and BenchmarkTools.jl's allocations."""
    extra = dict(_SETTING.findall(str(entry.get("extra", ""))))
    context = {
        _HARDWARE[key.lower()]: str(value)
        for key, value in {**run, **entry, **extra}.items()
        # Google Benchmark's "cpu" is a time.
        if key.lower() in _HARDWARE and not re.fullmatch(rf"{_NUMBER}\s*\w?s", str(value))
    }
    metrics = {
        key: units.normalised(text.number(extra[key]), unit)
        for key, unit in _OF_JULIA.items()
        if "gctime" in extra and key in extra
    }
    return replace(figure, context=context, metrics=metrics)


def _parts(entry: Any, given: set[str], tool: str) -> list[Any]:
    """Go's figures share one unit field. Later versions of the action also list each apart."""
    unit = str(entry.get("unit") or "")
    if tool == "benchmarkluau":  # the action leaves a lone digit in "5ms"
        return [entry | {"unit": unit.lstrip("0123456789")}]
    if tool != "go" and "/op" not in unit:
        return [entry]
    more = [
        {"name": f"{entry['name']} - {own}", "value": value, "unit": own}
        for value, own in _MORE_FIGURES.findall(unit)
    ]
    first = entry | {"unit": _MORE_FIGURES.sub("", unit)}
    return [first, *(part for part in more if part["name"] not in given)]


def _figure(entry: Any, tool: str) -> Figure:
    try:
        value = text.number(entry["value"])
    except ValueError as cause:
        if not re.search(r"\d", str(entry["value"])):  # such as "n/a"
            return Figure(status="failed", reason=f"its value is {entry['value']!r}")
        raise ValueError(f"in {entry['name']!r}, {cause}") from None
    unit, error = str(entry.get("unit") or "").strip(), None
    # An unknown tool's range is taken for a standard error, the cautious reading.
    spread = str(entry.get("range", ""))
    if value and (ends := _ENDS.match(spread)):
        error = abs(float(ends[2]) - float(ends[1])) / 2
    elif value and (found := _SPREAD.match(spread)):
        error = float(found[1]) * (value / 100 if found[2] else 1)
        if tool == "pytest":  # its value is a rate, but its range is in seconds
            error *= value * value
        if tool == "catch2" and error > value:  # it was in a smaller unit, which the action drops
            error /= 1000
        if tool in _FEWEST_SAMPLES:
            told = _COUNT.search(str(entry.get("extra", "")))
            error /= math.sqrt(max(int(told[1] or told[2]) if told else 0, _FEWEST_SAMPLES[tool]))
    higher = {"customBiggerIsBetter": True, "customSmallerIsBetter": False}.get(tool)
    return units.normalised(value, unit, error=error, higher_is_better=higher)
