"""The figures of second looks, and which of the things that steady the timing has hidden a cost."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

from adbench.model.metrics import METRICS, labels
from adbench.model.profiles import Look
from adbench.model.reasons import Reason
from adbench.model.records import SecondLook
from adbench.model.results import Figure
from adbench.model.sampling import rounded

_UNCOUNTED = "not counted: that takes the allocator of glibc 2.33 or later, for all arrays"


def metrics(records: Sequence[SecondLook]) -> list[Mapping[str, Figure]]:
    """The base's figures and the head's, from one case's looks."""
    looks = [each.looks for each in records if each.looks]
    if not looks:
        absent = Figure.skipped(Reason.LOOP_NOT_RUN)
        if records:
            absent = Figure.skipped(Reason.LOOP_FAILED, records[0].failure)
        return [{}, dict.fromkeys(labels("look"), absent)]
    base, head = map(_figures, zip(*looks, strict=True))
    told, unknown = cause(looks), "something that only a plain loop has"
    code = None if told else Reason.CAUSE_UNKNOWN
    plain = replace(head["plain"], reason=told or unknown, code=code)
    return [base, head | {"plain": plain}]


def cause(looks: Sequence[Sequence[Look]]) -> str:
    """`looks` holds the base's and the head's, for each pair of workers."""
    base, head = (_parts([pair[side] for pair in looks]) for side in (0, 1))
    change = head.pop("") - base.pop("")
    sign = 1 if change > 0 else -1
    # Collections and other threads also make some calls slow, so they are asked about first.
    for text in head:
        if sign * (head[text] - base[text]) > abs(change) / 3:
            return text
    return ""


def _parts(looks: Sequence[Look]) -> dict[str, float]:
    """Seconds a call. The whole is under ""."""
    calls = sum(look.loop.calls for look in looks)

    def mean(key: str) -> float:
        return sum(getattr(look.loop, key) for look in looks) / calls

    reused = sum(look.reused * look.loop.calls for look in looks) / calls
    mapping = mean("kernel") if mean("faults") > 8 else 0
    return {
        "": mean("seconds"),
        "a busy background thread": mean("background"),
        "garbage collection": mean("collecting"),
        "page faults on memory that each call maps afresh": mapping,
        "how far the host can run ahead of the GPU": mean("queueing"),
        "work that only some calls do": mean("seconds") - mean("typical"),
        "work that is spared only if the input is the same object": mean("typical") - reused,
    }


def _figures(looks: Sequence[Look]) -> dict[str, Figure]:
    values: dict[str, list[float | None]] = {
        "plain": [look.loop.seconds / look.loop.calls for look in looks],
        "leak": [look.footprint.leak for look in looks],
        "resident": [look.footprint.resident for look in looks],
        "import": [look.footprint.importing for look in looks],
    }
    found = {}
    for key, own in values.items():
        found[key] = Figure(None, METRICS[key].unit, "skipped", _UNCOUNTED)
        if samples := tuple(rounded(value) for value in own if value is not None):
            middle = statistics.median(samples)
            found[key] = Figure(middle, METRICS[key].unit, samples=samples, exact=middle == 0)
    return found
