"""The places at which torch.compile had to leave its graph."""

from typing import Any

from adbench.model.results import Figure
from adbench.worker.subject import Subject


def measure(subject: Subject, memo: dict[str, Any]) -> dict[str, Figure]:
    count = subject.graph_breaks
    return {} if count is None else {"graph_breaks": Figure(count, "count", exact=True)}
