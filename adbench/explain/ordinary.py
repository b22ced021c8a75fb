"""The figures from ordinary processes, and which of the conditions of steady timing hid a cost."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

from adbench.model.metrics import METRICS
from adbench.model.profiles import PAGE_FAULTS, Footprint, Loop, LoopResult
from adbench.model.reasons import Reason
from adbench.model.results import Figure
from adbench.model.sampling import rounded

_UNCOUNTED = "not counted: that takes the allocator of glibc 2.33 or later, for all arrays"
_FEWER_CORES = 1.25  # the ratio of the cores that the sides keep busy
_MANY_FAULTS = 8  # in a call

Pairs = Sequence[Sequence[LoopResult]]
"""The base's result and the head's, for each pair of processes."""


def of_loops(pairs: Pairs) -> list[dict[str, Figure]]:
    """The base's figures and the head's."""
    found = []
    for loops in ([pair[side].loop for pair in pairs] for side in (0, 1)):
        own = {"plain": _figure("plain", [loop.mean for loop in loops])}
        if all(loop.wall for loop in loops):  # which journals up to version 3 lack
            own["collecting"] = _figure("collecting", [x.collecting / x.calls for x in loops])
            own["faults"] = _figure("faults", [loop.faults / loop.calls for loop in loops])
            own["cores"] = _figure("cores", [loop.cores for loop in loops])
            own["background"] = _figure("background", [x.background / x.wall for x in loops])
        found.append(own)
    told = cause(pairs)
    code = None if told else Reason.CAUSE_UNKNOWN
    found[1]["plain"] = replace(found[1]["plain"], reason=told, code=code)
    return found


def of_footprints(pairs: Sequence[Sequence[Footprint]]) -> list[dict[str, Figure]]:
    pools: list[Mapping[str, int]] = [each.threads for each in pairs[-1]]
    shared = [name for name in pools[1] if name in pools[0]]
    pool = max(shared, key=lambda name: pools[0][name] != pools[1][name], default="")
    found = []
    for side in (0, 1):
        own = {
            "leak": _figure("leak", [pair[side].leak for pair in pairs]),
            "resident": _figure("resident", [pair[side].resident for pair in pairs]),
            "import": _figure("import", [pair[side].importing for pair in pairs]),
        }
        if pool:
            own["threads"] = Figure(pools[side][pool], "count", reason=pool, derived=True)
        found.append(own)
    return found


def cause(results: Pairs) -> str:
    """Empty if none is found."""
    base, head = (_parts([pair[side] for pair in results]) for side in (0, 1))
    change = head.pop("") - base.pop("")
    sign = 1 if change > 0 else -1
    was, now = (_cores([pair[side].loop for pair in results]) for side in (0, 1))
    if max(was, now) > _FEWER_CORES and sign * (was - now) > (_FEWER_CORES - 1) * min(was, now):
        return f"parallel work: it keeps {now:.1f} cores busy, and the base {was:.1f}"
    # Collections and other threads also make some calls slow, so they are asked about first.
    return next((text for text in head if sign * (head[text] - base[text]) > abs(change) / 3), "")


def _cores(loops: Sequence[Loop]) -> float:
    return statistics.median(loop.cores for loop in loops)


def _parts(results: Sequence[LoopResult]) -> dict[str, float]:
    """Seconds a call. The whole is under ""."""
    calls = sum(result.loop.calls for result in results)

    def mean(key: str) -> float:
        return sum(getattr(result.loop, key) for result in results) / calls

    reused = sum(result.reused * result.loop.calls for result in results) / calls
    mapping = mean("kernel") if mean("faults") > _MANY_FAULTS else 0
    return {
        "": mean("seconds"),
        "a busy background thread": mean("background"),
        "garbage collection": mean("collecting"),
        PAGE_FAULTS: mapping,
        "how far the host can run ahead of the GPU": mean("queueing"),
        "work that only some calls do": mean("seconds") - mean("typical"),
        "work that is skipped only when the input is the same object": mean("typical") - reused,
    }


def _figure(key: str, values: Sequence[float | None]) -> Figure:
    if not (samples := tuple(rounded(value) for value in values if value is not None)):
        return Figure.skipped(Reason.SKIPPED, _UNCOUNTED, METRICS[key].unit)
    middle, is_derived = statistics.median(samples), METRICS[key].rule == "derived"
    return Figure(middle, METRICS[key].unit, samples=samples, exact=not middle, derived=is_derived)
