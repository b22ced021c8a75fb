"""Turns what a worker says about a case into the figure that is stored."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from adbench import machine
from adbench.measure import cores, timing
from adbench.measure.process import Failure
from adbench.measure.side import Entry, Side
from adbench.results.model import Figure


def measured(
    entry: Entry, side: Side, prepared: Mapping[str, Any], samples: Sequence[float], number: int
) -> Figure:
    context = prepared["context"] | {
        "cpu": machine.cpu(),
        "cores": str(entry.threads),
        "pinned": "yes" if cores.CAN_PIN else "no",
        "precision": entry.dtype,
        "method": timing.method(side.tune_malloc),
    }
    return Figure(
        value=statistics.median(samples) if samples else None,
        samples=tuple(samples),
        number=number,
        version=entry.version,
        benchmark=entry.benchmark,
        context=context,
    )


def absent(entry: Entry, failure: Failure) -> Figure:
    return Figure(
        status=failure.status, reason=str(failure), version=entry.version, benchmark=entry.benchmark
    )


def metrics(entry: Entry, inspected: Mapping[str, Any] | Failure) -> dict[str, Figure]:
    if isinstance(inspected, Failure):  # the case keeps its time
        inspected = {"unknown": dict.fromkeys(["memory", "stalls"], str(inspected))}
    found = {}
    for name in ("memory", "host_memory"):
        if name in inspected:
            note = "estimated by XLA" if entry.framework == "jax" else ""
            found[name] = Figure(inspected[name], "bytes", exact=True, reason=note)
    if inspected.get("graph_breaks") is not None:
        found["graph_breaks"] = Figure(inspected["graph_breaks"], "count", exact=True)
    if "stalls" in inspected:
        for name, kind in [("syncs", "sync"), ("host_tensors", "host tensor")]:
            sites = [
                f"{s['place']} ({s['what']})" for s in inspected["stalls"] if s["kind"] == kind
            ]
            found[name] = Figure(len(sites), "count", exact=True, sites=dict(Counter(sites)))
    for name, reason in inspected.get("unknown", {}).items():
        name, unit = ("syncs", "count") if name == "stalls" else (name, "bytes")
        found[name] = Figure(unit=unit, status="skipped", reason=reason)
    return found


def rates(entry: Entry, seconds: float, peak: float | None) -> dict[str, Figure]:
    """A described model's speed, and its share of the machine's matrix-multiply peak."""
    if not entry.flops:
        return {}
    rate = entry.flops / seconds
    found = {"gflops": Figure(rate / 1e9, "GFLOP/s", higher_is_better=True, derived=True)}
    if peak:
        found["peak_share"] = Figure(rate / peak, "share", higher_is_better=True, derived=True)
    return found
