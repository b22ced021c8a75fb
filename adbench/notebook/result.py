"""What `bench` returns."""

import html
import json
import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from adbench.model.results import Comparison
from adbench.report import evidence
from adbench.report.build import build
from adbench.report.render import render, terminal

_ONE_PROCESS = (
    "This saw one process only, whose memory layout can favour a function by a few percent. "
    "`adbench compare` uses many."
)


class Point(NamedTuple):
    function: str
    size: Any


class Result:
    """Prints as a table, and shows as one in Jupyter."""

    def __init__(self, measured: Comparison, first: str, points: Mapping[str, Point]) -> None:
        found = evidence.from_comparisons([measured])
        report = build(
            replace(found, commands=dict.fromkeys(found.commands, ""), notes=[_ONE_PROCESS])
        )
        previous = report.previous and report.previous._replace(commit=None, label=first)
        method = (
            "Paired: the functions ran alternately."
            if previous
            else "One function was timed alone."
        )
        self._report = replace(report, previous=previous, method=method)
        self._first, self._points = first, points

    def to_dict(self) -> dict[str, Any]:
        """The JSON report. A row's `previous` is the first function's time."""
        return json.loads(render(self._report, "json"))

    def plot(self) -> Any:
        """A matplotlib figure of time against size, with a line for each function."""
        from matplotlib.figure import Figure

        lines: dict[str, dict[Any, Any]] = {}
        for row in self._report.rows:
            function, size = self._points[row.change.name]
            if self._report.previous:
                lines.setdefault(self._first, {}).setdefault(size, row.change.previous)
            lines.setdefault(function, {})[size] = row.change.current
        sizes = list(next(iter(lines.values())))
        numeric = all(isinstance(size, numbers.Real) and float(size) > 0 for size in sizes)
        figure = Figure(figsize=(6, 4), layout="constrained")
        axes = figure.subplots()
        drawn = [
            axes.plot(
                sizes if numeric else [_plain(size) for size in sizes], list(times.values()), "o-"
            )[0]
            for times in lines.values()
        ]
        if numeric:
            axes.set_xscale("log")
        axes.set(yscale="log", xlabel="size", ylabel="seconds a call")
        axes.legend(drawn, map(_plain, lines))
        return figure

    def __repr__(self) -> str:
        columns, rows = self._table()
        lines = terminal.grid(columns, rows, left=(0, len(columns) - 1))
        return "\n".join([*(line.plain for line in lines), _ONE_PROCESS])

    def _repr_html_(self) -> str:
        columns, rows = self._table()

        def line(tag: str, cells: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        body = "".join(line("td", row) for row in rows)
        table = f'<table class="tex2jax_ignore">{line("th", columns)}{body}</table>'
        return f"{table}<p>{_ONE_PROCESS}</p>"

    def _table(self) -> tuple[list[str], list[list[str]]]:
        if not self._report.previous:
            return ["Function", "Time"], [list(row.cells[:2]) for row in self._report.rows]
        answers = {"same": ", same answer", None: ", answer not compared"}
        rows = [
            [*row.cells[:-1], row.cells[-1] + answers.get(row.change.answer, f": {row.note}")]
            for row in self._report.rows
        ]
        return ["Function", "Time", self._first, "Ratio", "Verdict"], rows


def _plain(value: Any) -> str:
    """matplotlib would take text between dollars for a formula."""
    return "" if value is None else str(value).replace("$", r"\$")
