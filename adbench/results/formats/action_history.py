"""github-action-benchmark's data.js: the history of each suite."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from adbench.model.results import Run
from adbench.results import text
from adbench.results.formats import action_entries

NAME = "github-action-benchmark data.js"


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("entries"), dict)


def read(document: Any, path: Path) -> list[Run]:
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
    return _aligned(series) if len(series) > 1 else next(iter(series.values()))


def _aligned(series: dict[str, list[Run]]) -> list[Run]:
    """Several suites as one history, with their last runs side by side."""
    merged = []
    for back in range(max(map(len, series.values())), 0, -1):
        runs = {suite: runs[-back] for suite, runs in series.items() if len(runs) >= back}
        figures = {f"{s}: {name}": f for s, run in runs.items() for name, f in run.figures.items()}
        newest = max(runs.values(), key=lambda run: run.date)
        apart = {
            suite: run.commit[:8] for suite, run in runs.items() if run.commit != newest.commit
        }
        notes = tuple(f"The suite {suite} is at {commit}." for suite, commit in apart.items())
        merged.append(replace(newest, figures=figures, notes=notes))
    return merged
