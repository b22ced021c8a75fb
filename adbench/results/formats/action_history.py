"""github-action-benchmark's data.js: the history of each suite."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from adbench.model.results import Figure, Run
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
    newest = max((runs[-1] for runs in series.values()), key=lambda run: run.date)
    for runs in series.values():
        if (last := runs[-1]).commit != newest.commit:
            reason = f"its suite was last run at {last.commit[:8]}"
            absent = {n: Figure(None, f.unit, "skipped", reason) for n, f in last.figures.items()}
            runs.append(replace(newest, figures=absent, date=last.date - 1))
    merged = []
    for back in range(max(map(len, series.values())), 0, -1):
        own = {suite: runs[-back] for suite, runs in series.items() if len(runs) >= back}
        figures = {f"{s}: {name}": f for s, run in own.items() for name, f in run.figures.items()}
        shown = max(own.values(), key=lambda run: run.date)
        notes = [
            f"The previous figures of the suite {suite} are from {run.commit[:8]}."
            for suite, run in own.items()
            if run.commit != shown.commit
        ]
        merged.append(replace(shown, figures=figures, notes=tuple(notes)))
    return merged
