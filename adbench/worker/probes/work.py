"""The operators, floating-point operations and bytes moved in one call."""

from contextlib import closing
from typing import Any

from adbench.backends.framework import Counts, imported_runtimes
from adbench.model.results import Figure
from adbench.worker.calls import CallSubject
from adbench.worker.subject import Subject

UNITS = {"operators": "count", "flops": "FLOP", "traffic": "bytes"}
_QUICK_SECONDS = 0.1  # a slower call is counted only once


def measure(subject: Subject | CallSubject, memo: dict[str, Any]) -> dict[str, Figure]:
    step = subject.step if isinstance(subject, Subject) else None
    runtimes = [subject.runtime] if isinstance(subject, Subject) else imported_runtimes()
    found: list[Counts] = []
    for runtime in runtimes:
        with closing(subject.calls(1 + (subject.seconds < _QUICK_SECONDS))) as calls:
            found = [counts for call in calls if (counts := runtime.count(call, step))]
        if found:
            break
    if not found or not (step or found[0].operators):
        return {}
    if len(set(found)) > 1:
        reason = "the work differs from one call to the next"
        return {name: Figure(None, unit, "skipped", reason) for name, unit in UNITS.items()}
    return {
        name: Figure(getattr(found[0], name), unit, exact=True, reason=found[0].note)
        for name, unit in UNITS.items()
    }
