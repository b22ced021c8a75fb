"""The page's plots, as SVG that takes its ink from the page, so that it suits light and dark."""

import io
import logging
import math
import re
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib.style
from matplotlib import colors, ticker
from matplotlib.figure import Figure

from adbench.judge.history import Kind
from adbench.report import history, numbers
from adbench.report.model import Grid, Multiples, Report, Row, Scaling, Trend
from adbench.system.console import printable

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
    ("#56b4e9", "X"),
    ("#a6761d", "*"),
    ("#7570b3", "<"),
    ("#66a61e", ">"),
    ("#e7298a", "h"),
]
_WIDTH = 4.6  # inches: legible on a phone, and two or three abreast on a desktop
_MOST_PLOTS, _MOST_MULTIPLES, _MOST_SAMPLES, _MOST_DOTS = 20, 9, 6, 150
_MOST_NIGHTLY_PLOTS, _MOST_MARKS = 100, 5
_MARKS = {
    Kind.REGRESSION: (_RED, "^"),
    Kind.ACCEPTED: (_AMBER, "D"),
    Kind.REPAIR: ("#009e73", "v"),
    Kind.SPEED_UP: ("#56b4e9", "v"),
    history.UPGRADE: ("#cc79a7", "x"),
    history.STEP: (_RED, "o"),
}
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
    changed = [row for section in report.sections for row in section.changed]
    sampled = [row for row in changed if all(row.samples) and not row.against]
    trends = report.history().trends
    histories = _MOST_PLOTS if report.history().open is None else _MOST_NIGHTLY_PLOTS
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        found = {
            "Time against size" + _of(_MOST_PLOTS, len(report.scalings)): [
                _scaling(scaling) for scaling in report.scalings[:_MOST_PLOTS]
            ],
            "Each pass as a multiple of forward" + _of(_MOST_MULTIPLES, len(report.multiples)): [
                _multiples(each) for each in report.multiples[:_MOST_MULTIPLES]
            ],
            "Backends, relative to torch.eager" + _of(_MOST_PLOTS, len(report.grids)): [
                _heat(g) for g in report.grids[:_MOST_PLOTS]
            ],
            "Samples of the changed rows" + _of(_MOST_SAMPLES, len(sampled)): [
                _samples(row) for row in sampled[:_MOST_SAMPLES]
            ],
            "History" + _of(histories, len(trends)): list(map(_history, trends[:histories])),
        }
    return {title: figures for title, figures in found.items() if figures}


def memory(levels: Sequence[int]) -> str:
    with matplotlib.style.context(["default", _STYLE]):
        axes = _axes(2.0)
        axes.fill_between(range(len(levels)), levels, step="post", color=_BLUE, alpha=0.6, lw=0)
        axes.plot(levels.index(max(levels)), max(levels), "v", color=_RED, clip_on=False)
        axes.set(xticks=[], xlabel="allocations, in order", ylim=(0, 1.05 * max(levels) or 1))
        axes.yaxis.set_major_formatter(lambda value, _: numbers.quantity(value, "bytes"))
        return _svg(axes)


def _of(shown: int, total: int) -> str:
    return f" (the first {shown} of {total})" if total > shown else ""


def _multiples(multiples: Multiples) -> Plot:
    backends = sorted({backend for costs in multiples.passes.values() for backend in costs})
    top = 0.25 * math.ceil(len(backends) / 4)
    axes = _axes(0.55 + top + 0.32 * len(multiples.passes), left=0.9, top=top)
    for index, backend in enumerate(backends):
        colour, marker = _look_of(backend, index)
        shift = 0.5 * (index + 0.5) / len(backends) - 0.25
        costs = enumerate(multiples.passes.values())
        points = [(own[backend], y + shift) for y, own in costs if backend in own]
        label = _short(backend, 18)
        axes.semilogx(*zip(*points, strict=True), marker, ms=5, color=colour, label=label)
    axes.axvline(1, color=_GREY, lw=0.6, ls=":")
    axes.set_yticks(range(len(multiples.passes)), list(multiples.passes))
    axes.set_ylim(len(multiples.passes) - 0.5, -0.5)
    _ticks(axes.xaxis, lambda value: f"{value:g}x")
    _legend(axes, 4)
    return multiples.title, _svg(axes)


def _look_of(backend: str, index: int) -> tuple[str, str]:
    """The core backends look the same in every plot."""
    core = ["torch.eager", "torch.compile", "jax.jit", "torch.func"]
    others = _LINES[len(core) :]
    return _LINES[core.index(backend)] if backend in core else others[index % len(others)]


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
    scale, palette = colors.LogNorm(1 / 8, 8, clip=True), matplotlib.colormaps["RdBu_r"]
    values = [[math.nan if value is None else value for value in row] for row in rows]
    axes.pcolormesh(values, norm=scale, cmap=palette)
    size = 8 if len(grid.backends) < 6 else 5.5
    for y, row in enumerate(rows):
        for x, value in enumerate(row):
            if value is not None:
                ink = "#ffffff" if abs(scale(value) - 0.5) > 0.3 else "#111111"
                label = f"{numbers.digits(value)}x"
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
    for index, (backend, points) in enumerate(sorted(scaling.lines.items())):
        colour, marker = _look_of(backend, index)
        axes.loglog(
            *zip(*points, strict=True), marker=marker, ms=4, color=colour, label=_short(backend, 18)
        )
    for size, seconds, _ in scaling.crossovers:
        axes.plot(size, seconds, "o", ms=11, mfc="none", mec=_INK)
    sizes = sorted({size for points in scaling.lines.values() for size, _ in points})[:12]
    axes.set_xticks(sizes, [f"{size:g}" for size in sizes])
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.set_xlabel(scaling.axis)
    _ticks(axes.yaxis, lambda value: numbers.quantity(value, "seconds"))
    _legend(axes, 4)
    told = "".join(
        f". From {scaling.axis} near {float(f'{size:.1g}'):g}, {backend} takes the least time"
        for size, _, backend in scaling.crossovers
    )
    return scaling.title + told, _svg(axes)


def _history(trend: Trend) -> Plot:
    kinds = list(dict.fromkeys(mark.kind for mark in trend.marks))
    axes = _axes(2.2, bottom=0.45, top=0.05 + 0.16 * math.ceil((4 + len(kinds)) / 3))
    places, values, lows, highs = zip(*trend.points, strict=True)
    levels, level_lows, level_highs = zip(*trend.levels, strict=True)
    dots = "." if len(values) < 80 else ""
    axes.semilogy(places, values, color=_BLUE, lw=0.6, marker=dots, label="measured")
    axes.plot(levels, color=_INK, lw=1.2, drawstyle="steps-post", label="level")
    axes.set_ylim(min(*values, *level_lows) / 1.04, max(*values, *level_highs) * 1.04)
    if trend.unit is None:
        axes.fill_between(places, lows, highs, color=_BLUE, alpha=0.2, lw=0, label="95% interval")
        changes = [
            i for i, x in enumerate(levels) if i in (0, len(levels) - 1) or x != levels[i - 1]
        ]
        label = "95% interval of the level"
        band = ([ends[i] for i in changes] for ends in (level_lows, level_highs))
        axes.fill_between(changes, *band, step="post", color=_GREY, alpha=0.3, lw=0, label=label)
    index = {commit: place for place, commit in enumerate(trend.commits)}
    for kind in kinds:
        own, (colour, marker) = (
            [index[m.commit] for m in trend.marks if m.kind == kind],
            _MARKS[kind],
        )
        axes.plot(own, [levels[place] for place in own], marker, ms=6, color=colour, label=kind)
    ends = sorted({0, len(levels) // 2, len(levels) - 1})
    dated = (f"{history.day(c)}\n{_short(c.hash[:8], 8)}" for c in (trend.commits[i] for i in ends))
    axes.set_xticks(ends, [label.strip() for label in dated], size=7.5)
    unit = trend.unit
    _ticks(axes.yaxis, lambda y: f"{y:.3g}x" if unit is None else numbers.quantity(y, unit))
    _legend(axes, 3)
    lines = [trend.name + (", relative to the first commit" if unit is None else "")]
    for mark in sorted(trend.marks, key=lambda mark: index[mark.commit])[-_MOST_MARKS:]:
        size = f" of {numbers.ratio(mark.ratio)}x" if mark.ratio else ""
        detail = f" ({mark.detail})" if mark.detail else ""
        lines.append(f"{mark.kind.capitalize()}{size} at {history.named(mark.commit)}{detail}.")
    return "\n".join(lines), _svg(axes)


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
