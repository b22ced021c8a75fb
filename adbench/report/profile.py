"""One version's profile, as tables and as a flame graph."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence

from adbench.judge import Change
from adbench.model.profiles import Breakdown, LayerCost, Part
from adbench.report import numbers
from adbench.report.model import CaseProfile, Flame, Table

_MOST_LAYERS, _MOST_PARTS = 15, 8
_MUCH_FUSED = 0.2  # of a layer's time
_THINNEST = 0.004  # of the whole call


def of_case(change: Change, breakdown: Breakdown) -> CaseProfile:
    whole = change.current or 1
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
        _layers(breakdown, whole),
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


def _layers(breakdown: Breakdown, whole: float) -> Table:
    def row(name: str, forward: float, reverse: float, memory: int | None = None) -> list[str]:
        times = (numbers.quantity(each or None, "seconds") for each in (forward, reverse))
        return [
            name,
            *times,
            f"{(forward + reverse) / whole:.0%}",
            numbers.quantity(memory, "bytes"),
        ]

    def label(layer: LayerCost) -> str:
        is_blurred = layer.fused > _MUCH_FUSED * (layer.forward + layer.reverse)
        return (layer.name or "(the model itself)") + (" (fused)" if is_blurred else "")

    shown, rest = breakdown.layers[:_MOST_LAYERS], breakdown.layers[_MOST_LAYERS:]
    rows = [row(label(each), each.forward, each.reverse, each.memory) for each in shown]
    if rest:
        sums = sum(each.forward for each in rest), sum(each.reverse for each in rest)
        rows.append(row(f"({len(rest)} other layers)", *sums))
    outside = 1 - sum(each.forward + each.reverse for each in breakdown.layers) / whole
    note = "A layer's time leaves out the layers inside it. "
    note += f"{max(outside, 0):.0%} of the call is outside all layers, as a loss is."
    return Table("Layers", ["Layer", "Forward", "Reverse", "Share", "Memory"], rows, note)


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
