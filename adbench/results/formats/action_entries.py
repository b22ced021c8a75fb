"""github-action-benchmark's custom JSON: a list of names, units and values."""

import re
from pathlib import Path
from typing import Any

from adbench.model.results import Figure, Run
from adbench.results import text, units

NAME = "github-action-benchmark custom JSON"
_NUMBER = r"(\d+(?:\.\d*)?(?:e[+-]?\d+)?)(?![\d.]\d|\d)"
_SPREAD = re.compile(rf"\s*(?:\u00b1|\+/?-|stddev:)?\s*{_NUMBER}\s*(%?)", re.IGNORECASE)
_ENDS = re.compile(
    rf"[\s\[(]*{_NUMBER}\s*[^\W\d]*\s*(?:[-~\u2013\u2026]|\.{{2,3}}|to|,\s)\s*{_NUMBER}",
    re.IGNORECASE,
)
_MORE_FIGURES = re.compile(r"\s+([\d.e+]+) (\S+/\S+)")  # as in "ns/op  48 B/op  1 allocs/op"


def recognises(document: Any) -> bool:
    return isinstance(document, list) and any(
        isinstance(e, dict) and "value" in e for e in document
    )


def read(document: Any, path: Path) -> Run:
    return Run(figures=figures(document), source=path.name)


def figures(entries: Any, tool: str = "") -> dict[str, Figure]:
    given = {str(entry["name"]) for entry in entries}
    split = [part for entry in entries for part in _parts(entry, given)]
    return units.by_name((str(entry["name"]), _figure(entry, tool)) for entry in split)


def _parts(entry: Any, given: set[str]) -> list[Any]:
    """Go's figures share one unit field. Later versions of the action also list each apart."""
    unit = str(entry.get("unit") or "")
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
    # Tools differ in what a range is. It is taken for a standard error, the cautious reading.
    spread = str(entry.get("range", ""))
    if value and (ends := _ENDS.match(spread)):
        error = abs(float(ends[2]) - float(ends[1])) / 2
    elif value and (found := _SPREAD.match(spread)):
        error = float(found[1]) * (value / 100 if found[2] else 1)
        if tool == "pytest":  # its value is a rate, but its range is in seconds
            error *= value * value
    higher = {"customBiggerIsBetter": True, "customSmallerIsBetter": False}.get(tool)
    return units.normalised(value, unit, error=error, higher_is_better=higher)
