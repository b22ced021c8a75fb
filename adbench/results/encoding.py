"""Figures and runs as JSON values, for adbench's own files. Defaults are left out."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from adbench.results.model import Figure, Run

_BLANK = Figure()
_FIELDS = [field.name for field in dataclasses.fields(Figure)]
_NUMBERS = ("value", "error", "mean", "maximum")


def figure_to_plain(figure: Figure, without: tuple[str, ...] = ()) -> dict[str, Any]:
    plain = {
        key: dict(value) if isinstance(value, Mapping) else value
        for key in _FIELDS
        if (value := getattr(figure, key)) != getattr(_BLANK, key) and key not in without
    }
    if "metrics" in plain:
        plain["metrics"] = {key: figure_to_plain(item) for key, item in figure.metrics.items()}
    return plain | {"status": figure.status}


def figure_from_plain(plain: Mapping[str, Any]) -> Figure:
    """Unknown keys are passed over; a value of the wrong type raises TypeError or ValueError."""
    fields = {key: plain[key] for key in _FIELDS if plain.get(key) is not None}
    for key, value in fields.items():
        if key == "metrics":
            fields[key] = {name: figure_from_plain(item) for name, item in value.items()}
        elif key in ("context", "sites"):
            kind = str if key == "context" else int
            fields[key] = {name: kind(item) for name, item in value.items()}
        elif key == "samples":
            fields[key] = tuple(map(float, value))
        elif not isinstance(value, (int, float) if key in _NUMBERS else type(getattr(_BLANK, key))):
            raise TypeError(f"{key} cannot be {value!r}")
    return Figure(**fields)


def run_to_plain(run: Run, paired: Mapping[str, Any]) -> dict[str, Any]:
    """Samples of `paired` cases are left out, since their pairs hold them."""
    return {
        "commit": run.commit,
        "dirty": run.dirty,
        "date": run.date,
        "subject": run.subject,
        "machine": dict(run.machine),
        "environment": run.environment,
        "figures": {
            name: figure_to_plain(figure, ("samples",) if name in paired else ())
            for name, figure in run.figures.items()
        },
    }


def run_from_plain(plain: Mapping[str, Any]) -> Run:
    return Run(
        commit=str(plain["commit"]),
        dirty=bool(plain["dirty"]),
        date=int(plain["date"]),
        subject=str(plain["subject"]),
        machine={key: str(value) for key, value in plain["machine"].items()},
        environment=str(plain["environment"]),
        figures={name: figure_from_plain(item) for name, item in plain["figures"].items()},
    )
