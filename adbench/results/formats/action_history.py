"""github-action-benchmark's data.js: the history of each suite."""

from pathlib import Path
from typing import Any

from adbench.results import text
from adbench.results.formats import action_entries
from adbench.results.model import Run

NAME = "github-action-benchmark data.js"


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("entries"), dict)


def read(document: Any, path: Path) -> dict[str, list[Run]]:
    series = {}
    for suite, entries in document["entries"].items():
        runs: dict[str, Run] = {}
        for entry in entries:
            commit = str(entry["commit"]["id"])
            runs.pop(commit, None)  # a commit that was run again counts once, at its last run
            runs[commit] = Run(
                commit=commit,
                date=int(text.number(entry.get("date")) or 0),
                subject=str(entry["commit"].get("message") or "").partition("\n")[0],
                figures=action_entries.figures(entry["benches"], str(entry.get("tool"))),
                source=path.name,
            )
        if runs:
            series[suite] = list(runs.values())
    if not series:
        raise text.Unreadable(path, "holds no runs yet", "run the benchmarks first")
    return series
