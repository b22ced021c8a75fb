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
                figures=action_entries.figures(entry["benches"], str(entry.get("tool")), entry),
                source=path.name,
            )
        if runs:
            series[suite] = list(runs.values())
    if not series:
        raise text.Unreadable(path, "holds no runs yet", "run the benchmarks first")
    return _merged(series) if len(series) > 1 else next(iter(series.values()))


def _merged(series: dict[str, list[Run]]) -> list[Run]:
    """Several suites as one history. A suite that the last commit lacks is skipped there."""
    merged: dict[str, Run] = {}
    # Where dates are equal or missing, the suites are lined up from their ends.
    order = [(r.date, i - len(runs), s) for s, runs in series.items() for i, r in enumerate(runs)]
    for _, index, suite in sorted(order):
        run = series[suite][index]
        known = merged.get(run.commit, Run()).figures
        own = {f"{suite}: {name}": figure for name, figure in run.figures.items()}
        merged[run.commit] = replace(run, figures={**known, **own})
    *earlier, newest = merged.values()
    absent = {
        f"{suite}: {name}": Figure(None, figure.unit, "skipped", reason)
        for suite, runs in series.items()
        if (reason := f"its suite was last run at {runs[-1].commit[:8]}")
        for name, figure in runs[-1].figures.items()
    }
    return [*earlier, replace(newest, figures=absent | dict(newest.figures))]
