"""hyperfine's JSON, from --export-json."""

from pathlib import Path
from typing import Any

from adbench.model.results import Figure, Run
from adbench.results import text, units

NAME = "hyperfine JSON"


def recognises(document: Any) -> bool:
    found = document.get("results") if isinstance(document, dict) else None
    return isinstance(found, list) and any(isinstance(r, dict) and "command" in r for r in found)


def read(document: Any, path: Path) -> Run:
    figures = ((each["command"].strip(), _figure(each)) for each in document["results"])
    return Run(figures=units.by_name(figures), source=path.name)


def _figure(result: Any) -> Figure:
    """With --ignore-failure, a command that fails at once would otherwise read as faster."""
    if codes := [code for code in result.get("exit_codes") or () if text.number(code) != 0]:
        return Figure(status="failed", reason=f"the command exited with {codes[0] or 'a signal'}")
    return units.of_samples(text.numbers(result.get("times") or [result["mean"]]), "s")
