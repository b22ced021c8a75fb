"""The peak memory of one call, without the weights, the inputs or anything that set-up left."""

from dataclasses import replace
from typing import Any

from adbench.model.results import Figure
from adbench.worker.subject import Subject

_AUTOTUNED = "not exact, since the workspace follows autotuning"


def measure(subject: Subject, memo: dict[str, Any]) -> dict[str, Figure]:
    peaks = subject.runtime.peak_memory(subject.step, subject.case.hardware)
    note = subject.runtime.memory_note
    found = {name: Figure(int(n), "bytes", exact=True, reason=note) for name, n in peaks.items()}
    if subject.case.hardware.is_gpu and peaks.get("memory"):
        found["memory"] = replace(found["memory"], exact=False, reason=_AUTOTUNED)
    return found
