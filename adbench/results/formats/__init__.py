"""Result files, recognised by their content.

A format is a module with `NAME`, `recognises(document)` and `read(document, path)`.
"""

from pathlib import Path
from typing import Any

from adbench.results import text
from adbench.results.formats import (
    action_entries,
    action_history,
    asv,
    benchmarktools,
    comparison,
    pytest_benchmark,
)
from adbench.results.model import Comparison, Run

_FORMATS: list[Any] = [
    comparison,
    asv,
    pytest_benchmark,
    action_history,
    benchmarktools,
    action_entries,
]


def read(path: Path) -> Run | list[Run] | Comparison:
    """A list is a history, oldest first."""
    document = text.load(path)
    for form in _FORMATS:
        if form.recognises(document):
            with text.understood(path, form.NAME):
                return form.read(document, path)
    known = ", ".join(form.NAME for form in _FORMATS)
    raise text.Unreadable(path, "is in no format that adbench knows", f"give one of: {known}")
