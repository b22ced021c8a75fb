"""One version's profile, as tables and as a flame graph."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from adbench.judge import Change
from adbench.model.estimates import MemoryBreakdown, Share
from adbench.model.profiles import Breakdown, LayerCost, Part
from adbench.report import numbers
from adbench.report.model import CaseProfile, Flame, Table

_MOST_LAYERS, _MOST_PARTS = 15, 8
_MUCH_FUSED = 0.2  # of a layer's time
_THINNEST = 0.004  # of the whole call
_INDEX = re.compile(
    r"(?<![^._])\d+(?=\.)"
)  # of a block in a list, as in blocks.3.mlp or Block_3.mlp
_L = TypeVar("_L", LayerCost, Share)


def of_case(change: Change, breakdown: Breakdown | MemoryBreakdown) -> CaseProfile:
    whole = change.current or 1
    if isinstance(breakdown, MemoryBreakdown):
        return _of_estimate(change.name, breakdown, whole)
    others = (
        f"{label} {numbers.quantity(metric.current, metric.unit)}"
        for key, label in {
            "memory": "peak memory",
            "trace": "tracing",
            "compile": "compiling",
        }.items()
        if (metric := change.metrics.get(key)) and metric.current
    )
    tables = [
        *_layers(breakdown, whole),
        _parts("Lines", ["Line", "Source"], breakdown.lines, whole),
        _parts("Operators", ["Operator", "Mostly at"], breakdown.operators, whole),
    ]
    return CaseProfile(
        change.name,
        ", ".join([f"{numbers.quantity(whole, 'seconds')} a call", *others]) + ".",
        breakdown,
        [table for table in tables if table.rows],
        _flames(breakdown.stacks, whole, whole),
    )


def _of_estimate(name: str, breakdown: MemoryBreakdown, whole: float) -> CaseProfile:
    def table(title: str, column: str, sizes: Mapping[str, int], most: int) -> Table:
        ordered = sorted((item for item in sizes.items() if item[1]), key=lambda item: -item[1])
        rest = sum(size for _, size in ordered[most:])
        shown = [*ordered[:most], *([(f"({len(ordered) - most} others)", rest)] if rest else [])]
        rows = [[key, numbers.quantity(n, "bytes"), f"{n / whole:.0%}"] for key, n in shown]
        return Table(title, [column, "At the peak", "Share"], rows)

    by_path, by_class = (
        {label: sum(each.memory for each in own) for label, own in groups.items()}
        for groups in _groups(breakdown.layers, lambda layer: layer.detail)
    )
    lines = [
        [place, numbers.quantity(size, "bytes"), f"{size / whole:.0%}", source[:80]]
        for place, size, source in breakdown.lines[:_MOST_PARTS]
        if size > whole / 200
    ]
    tables = [
        table("Kinds", "Kind", breakdown.kinds, len(breakdown.kinds)),
        table("Layers", "Layer", by_path, _MOST_LAYERS),
        table("Classes", "Class of layer", by_class, _MOST_PARTS),
        Table("Lines", ["Line", "At the peak", "Share", "Source"], lines, ends_in_text=True),
    ]
    summary = f"An estimated peak of {numbers.quantity(whole, 'bytes')} on a GPU."
    tables = [each for each in tables if each.rows]
    return CaseProfile(name, summary, breakdown, tables, [], breakdown.timeline)


def _groups(
    layers: Sequence[_L], kind: Callable[[_L], str]
) -> tuple[dict[str, list[_L]], dict[str, list[_L]]]:
    """Those that repeat in each block, and those of each class, unless no class repeats."""
    by_path, by_class = (
        defaultdict[tuple[str, str], list[_L]](list),
        defaultdict[str, list[_L]](list),
    )
    for layer in layers:
        by_path[_INDEX.sub("*", layer.name), kind(layer)].append(layer)
        by_class[kind(layer)].append(layer)
    patterns = [pattern for pattern, _ in by_path]

    def label(pattern: str, own: Sequence[_L]) -> str:
        if not own[1:]:
            return own[0].name or "(the model itself)"
        return f"{pattern} ({len(own)}{f' {kind(own[0])}' if patterns.count(pattern) > 1 else ''})"

    classes = {f"{name} ({len(own)})": own for name, own in by_class.items() if name}
    is_telling = 1 < len(classes) < len(by_path)
    return {label(key[0], own): own for key, own in by_path.items()}, classes if is_telling else {}


def _layers(breakdown: Breakdown, whole: float) -> list[Table]:
    def seconds(own: Sequence[LayerCost]) -> float:
        return sum(each.forward + each.reverse for each in own)

    def row(name: str, own: Sequence[LayerCost], has_memory: bool = True) -> list[str]:
        is_blurred = has_memory and sum(each.fused for each in own) > _MUCH_FUSED * seconds(own)
        passes = sum(each.forward for each in own), sum(each.reverse for each in own)
        return [
            name + (" (fused)" if is_blurred else ""),
            *(numbers.quantity(each or None, "seconds") for each in passes),
            f"{seconds(own) / whole:.0%}",
            numbers.quantity(max(each.memory for each in own) if has_memory else None, "bytes"),
        ]

    def rows(groups: Mapping[str, Sequence[LayerCost]], most: int) -> list[list[str]]:
        ordered = sorted(groups.items(), key=lambda item: -seconds(item[1]))
        rest = [layer for _, own in ordered[most:] for layer in own]
        others = [row(f"({len(rest)} other layers)", rest, has_memory=False)] if rest else []
        return [*(row(*item) for item in ordered[:most]), *others]

    by_path, by_class = _groups(breakdown.layers, lambda layer: layer.kind)
    note = (
        "A layer's time leaves out the layers inside it. Of several, the memory is the largest's. "
    )
    note += (
        f"{max(1 - seconds(breakdown.layers) / whole, 0):.0%} of the call is outside all layers."
    )
    columns = ["Forward", "Reverse", "Share", "Memory"]
    return [
        Table("Layers", ["Layer", *columns], rows(by_path, _MOST_LAYERS), note),
        Table("Classes", ["Class of layer", *columns], rows(by_class, _MOST_PARTS)),
    ]


def _parts(title: str, columns: Sequence[str], parts: Sequence[Part], whole: float) -> Table:
    rows = [
        [
            textwrap.shorten(part.name, 80, placeholder=" ..."),
            numbers.quantity(part.seconds, "seconds"),
            f"{part.seconds / whole:.0%}",
            part.detail[:80],
        ]
        for part in parts[:_MOST_PARTS]
        if part.seconds > whole / 200
    ]
    return Table(title, [columns[0], "Time", "Share", columns[1]], rows, ends_in_text=True)


def _flames(stacks: Mapping[tuple[str, ...], float], outer: float, whole: float) -> list[Flame]:
    groups = defaultdict[str, dict[tuple[str, ...], float]](dict)
    for stack, seconds in stacks.items():
        if stack:
            groups[stack[0]][stack[1:]] = seconds
    found = []
    for name, inner in groups.items():
        if (seconds := sum(inner.values())) > _THINNEST * whole:
            title = f"{name}: {numbers.quantity(seconds, 'seconds')}, {seconds / whole:.0%}"
            found.append(
                Flame(name, title, min(seconds / outer, 1), _flames(inner, seconds, whole))
            )
    return sorted(found, key=lambda flame: -flame.share)
