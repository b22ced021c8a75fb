"""The page's plots, as SVG that takes its ink from the page, so that it suits light and dark."""

import io
import logging
import math
import re
import warnings
from collections.abc import Sequence
from itertools import cycle, pairwise
from typing import Any

import matplotlib.style
from matplotlib import colors, ticker
from matplotlib.figure import Figure

from adbench.console import printable
from adbench.report import numbers
from adbench.report.model import Grid, Report, Row, Scaling, Trend

Plot = tuple[str, str]
"""A caption and an SVG element."""

_INK, _GREY = "#010203", "#888888"  # the ink is replaced by the page's text colour
# Okabe and Ito's colours, which colour-blind readers can tell apart. Shapes say the same.
_BLUE, _RED, _AMBER = "#3d9bd9", "#d55e00", "#e69f00"
_LINES = [
    (_BLUE, "o"),
    (_RED, "s"),
    ("#009e73", "^"),
    ("#cc79a7", "D"),
    (_AMBER, "v"),
    (_GREY, "P"),
]
_VERDICTS = {"slower": (_RED, ">"), "faster": (_BLUE, "<"), "unsure": (_AMBER, "D")}
_WIDTH = 4.6  # inches: legible on a phone, and two or three abreast on a desktop
_ROWS_A_PLOT, _MOST_RATIOS, _MOST_PLOTS, _MOST_DOTS = 12, 36, 20, 150
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "adbench",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.unicode_minus": False,
    "axes.edgecolor": _GREY,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], _INK),
}


def galleries(report: Report) -> dict[str, list[Plot]]:
    judged = [row for row in report.rows if row.change.ratio and 1e-9 < row.change.ratio < 1e9]
    changed = [row for section in report.sections for row in section.changed]
    prominent = {id(row) for row in changed}
    judged.sort(key=lambda row: (id(row) not in prominent, -abs(math.log(row.change.ratio or 1))))
    largest = sorted(judged[:_MOST_RATIOS], key=lambda row: -(row.change.ratio or 1))
    sampled = [row for row in changed if all(row.samples)]
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        found = {
            "Ratios, with 95% intervals and the threshold" + _of(len(largest), len(judged)): [
                _ratios(largest[start : start + _ROWS_A_PLOT], largest)
                for start in range(0, len(largest), _ROWS_A_PLOT)
            ],
            "Samples of the changed rows" + _of(_MOST_PLOTS, len(sampled)): [
                _samples(row) for row in sampled[:_MOST_PLOTS]
            ],
            "Backends, relative to the fastest": [
                _heat(grid) for grid in report.grids[:_MOST_PLOTS]
            ],
            "Time against size": [_scaling(scaling) for scaling in report.scalings[:_MOST_PLOTS]],
            "History": [_history(trend) for trend in report.trends()],
        }
    return {title: figures for title, figures in found.items() if figures}


def _of(shown: int, total: int) -> str:
    return f" (the largest {shown} of {total})" if total > shown else ""


def _ratios(rows: Sequence[Row], everything: Sequence[Row]) -> Plot:
    axes = _axes(0.5 + 0.36 * len(rows), left=0.25)
    ends = [x for r in everything for x in (r.change.low, r.change.ratio, r.change.high) if x]
    for position, row in enumerate(rows):
        change = row.change
        colour, marker = _VERDICTS.get(change.verdict, (_GREY, "o"))
        bound = 1 + (change.threshold or 0)
        axes.fill_betweenx(
            [position, position + 0.5], 1 / bound, bound, color=_GREY, alpha=0.2, lw=0
        )
        if change.low:
            axes.plot([change.low, change.high], [position + 0.25] * 2, color=colour, lw=2)
        axes.plot(change.ratio, position + 0.25, marker, color=colour)
        where = axes.get_yaxis_transform()
        axes.text(0, position - 0.08, _short(change.name, 68), transform=where, size=7.5)
        axes.text(
            1, position - 0.08, change.verdict, transform=where, size=7.5, ha="right", weight="bold"
        )
    axes.axvline(1, color=_GREY, lw=0.6, ls=":")
    axes.set(xscale="log", ylim=(len(rows) - 0.3, -0.5), yticks=[])
    axes.set_xlim(max(min(*ends, 0.92) / 1.03, 1e-9), min(max(*ends, 1.08) * 1.03, 1e9))
    axes.spines.left.set_visible(False)
    low, high = axes.get_xlim()
    spacing = (high / low) ** 0.22
    axes.set_xticks(
        [x for power in range(-4, 5) if low <= (x := float(f"{spacing**power:.3g}")) <= high]
    )
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:.3g}x")
    return "", _svg(axes)


def _samples(row: Row) -> Plot:
    axes = _axes(1.8)
    for label, samples, (colour, marker) in zip(
        ("previous", "current"), row.samples, _LINES, strict=False
    ):
        stride = math.ceil(len(samples) / _MOST_DOTS)
        axes.plot(
            range(0, len(samples), stride),
            samples[::stride],
            marker,
            ms=2.5,
            color=colour,
            label=label,
        )
    axes.set_yscale("log")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))
    _ticks(axes.yaxis, lambda value: numbers.quantity(value, row.change.unit))
    _legend(axes, 2)
    return f"{row.change.name}: {row.cells[-1]}", _svg(axes)


def _heat(grid: Grid) -> Plot:
    rows = grid.relative[:60]
    axes = _axes(0.85 + 0.27 * len(rows), left=2.0, bottom=0.05, top=0.8)
    scale, palette = colors.LogNorm(1, 10, clip=True), matplotlib.colormaps["cividis_r"]
    values = [[math.nan if value is None else value for value in row] for row in rows]
    axes.pcolormesh(values, norm=scale, cmap=palette)
    size = 8 if len(grid.backends) < 6 else 5.5
    for y, row in enumerate(rows):
        for x, value in enumerate(row):
            if value is not None:
                ink = "#ffffff" if scale(value) > 0.42 else "#111111"
                label = "best" if value == 1 else f"{numbers.digits(value)}x"
                axes.text(x + 0.5, y + 0.5, label, ha="center", va="center", color=ink, size=size)
    axes.set_xticks(
        [x + 0.5 for x in range(len(grid.backends))],
        [_short(b, 18) for b in grid.backends],
        rotation=60,
        size=8,
    )
    axes.set_yticks(
        [y + 0.5 for y in range(len(rows))], [_short(w, 40) for w in grid.workloads[:60]], size=7
    )
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    axes.invert_yaxis()
    return grid.title, _svg(axes)


def _scaling(scaling: Scaling) -> Plot:
    axes = _axes(2.5, bottom=0.45, top=0.25 * math.ceil(len(scaling.lines) / 4))
    for (backend, points), (colour, marker) in zip(sorted(scaling.lines.items()), cycle(_LINES)):
        axes.loglog(
            *zip(*points, strict=True), marker=marker, ms=4, color=colour, label=_short(backend, 18)
        )
    sizes = sorted({size for points in scaling.lines.values() for size, _ in points})[:12]
    axes.set_xticks(sizes, [f"{size:g}" for size in sizes])
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.set_xlabel(scaling.axis)
    _ticks(axes.yaxis, lambda value: numbers.quantity(value, "seconds"))
    _legend(axes, 4)
    return scaling.title, _svg(axes)


def _history(trend: Trend) -> Plot:
    axes = _axes(1.8)
    axes.semilogy(trend.values, color=_BLUE, lw=0.8, marker="." if len(trend.values) < 80 else "")
    for start, stop, value in trend.levels:
        axes.plot([start, stop - 1], [value, value], color=_INK, lw=1)
    steps = [(after[0], after[2] / before[2]) for before, after in pairwise(trend.levels)]
    for start, _ in steps:
        axes.axvline(start - 0.5, color=_RED, lw=1, ls="--")
    ends = sorted({0, len(trend.values) // 2, len(trend.values) - 1})
    axes.set_xticks(ends, [_short(trend.commits[index], 8) for index in ends], size=7.5)
    _ticks(axes.yaxis, lambda value: numbers.quantity(value, trend.unit))
    told = "".join(f" Step of {numbers.ratio(r)}x at {trend.commits[at]}." for at, r in steps[-5:])
    return f"{trend.name}.{told}", _svg(axes)


def _axes(height: float, left: float = 0.75, bottom: float = 0.3, top: float = 0.22) -> Any:
    """Margins are in inches. Fixed ones are several times quicker than a layout engine."""
    box = left / _WIDTH, bottom / height, 1 - (left + 0.3) / _WIDTH, 1 - (bottom + top) / height
    return Figure((_WIDTH, height)).add_axes(box)


def _ticks(axis: Any, label: Any) -> None:
    low, high = sorted(axis.get_view_interval())
    locator = (
        ticker.MaxNLocator(4)
        if high < 5 * low
        else ticker.LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,), numticks=7)
    )
    axis.set_major_locator(locator)
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: _short(label(value), 14))


def _legend(axes: Any, columns: int) -> None:
    spacing = {"borderpad": 0, "handletextpad": 0.3, "columnspacing": 0.8, "handlelength": 1.2}
    axes.legend(
        loc="lower left",
        bbox_to_anchor=(-0.02, 1),
        ncols=columns,
        frameon=False,
        fontsize=7.5,
        **spacing,
    )


def _short(label: str, most: int) -> str:
    label = printable(label)
    return label if len(label) <= most else f"{label[: most - 1]}\u2026"


def _svg(axes: Any) -> str:
    output = io.StringIO()
    no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    axes.figure.savefig(output, format="svg", transparent=True, metadata=no_metadata)
    svg = output.getvalue()
    svg = re.sub(
        r"<defs>\s*<style.*?</defs>", "", svg[svg.index("<svg") :], count=1, flags=re.DOTALL
    )

    def tag(found: re.Match[str]) -> str:
        bare = re.sub(r'^<g id="[^"]*"', "<g", found[0]).replace(_INK, "currentColor")
        return re.sub(r"font-family: [^;\"]*;?", "", bare)

    return re.sub(r"<[^>]*>", tag, svg)  # tags alone: the text between them is the user's
