"""The peak memory of one call, without the weights, the inputs or anything that set-up left."""

from typing import Any

from adbench.model.results import Figure
from adbench.worker.subject import Subject


def measure(subject: Subject, memo: dict[str, Any]) -> dict[str, Figure]:
    peaks = subject.runtime.peak_memory(subject.step, subject.case.hardware)
    note = subject.runtime.memory_note
    return {name: Figure(int(n), "bytes", exact=True, reason=note) for name, n in peaks.items()}
