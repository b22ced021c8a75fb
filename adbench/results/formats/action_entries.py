"""github-action-benchmark's custom JSON: a list of names, units and values."""

import re
from pathlib import Path
from typing import Any

from adbench.model.results import Figure, Run
from adbench.results import text, units

NAME = "github-action-benchmark custom JSON"
_RANGE = re.compile(
    r"\s*(?:\u00b1|\+/?-|stddev:)?\s*(\d[\d.]*(?:e[+-]?\d+)?)\s*(%?)", re.IGNORECASE
)


def recognises(document: Any) -> bool:
    return isinstance(document, list) and any(
        isinstance(e, dict) and "value" in e for e in document
    )


def read(document: Any, path: Path) -> Run:
    return Run(figures=figures(document), source=path.name)


def figures(entries: Any, tool: str = "") -> dict[str, Figure]:
    return units.by_name((str(entry["name"]), _figure(entry, tool)) for entry in entries)


def _figure(entry: Any, tool: str) -> Figure:
    try:
        value = text.number(entry["value"])
    except ValueError as cause:
        if not re.search(r"\d", str(entry["value"])):  # such as "n/a"
            return Figure(status="failed", reason=f"its value is {entry['value']!r}")
        raise ValueError(f"in {entry['name']!r}, {cause}") from None
    unit, error = str(entry.get("unit") or "").strip(), None
    # Tools differ in what a range is. It is taken for a standard error, the cautious reading.
    if value and (found := _RANGE.match(str(entry.get("range", "")))) and found[1].count(".") < 2:
        error = float(found[1]) * (value / 100 if found[2] else 1)
        if tool == "pytest":  # its value is a rate, but its range is in seconds
            error *= value * value
    is_rate = bool(re.search(r"(/|\bper )(s|sec|second)$", unit, re.IGNORECASE))
    higher = tool == "customBiggerIsBetter" or (tool != "customSmallerIsBetter" and is_rate)
    return units.normalised(value, unit, error=error, higher_is_better=higher)
