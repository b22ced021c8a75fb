"""Result files, recognised by their content.

A format is a module with `NAME`, `recognises(document)` and `read(document, path)`.
"""

from importlib import import_module
from pathlib import Path
from typing import Any

from adbench.model.results import Comparison, Run
from adbench.results import text

_MODULES = [  # in the order in which they are tried
    "comparison",
    "hyperfine",
    "asv",
    "codspeed",
    "pytest_benchmark",
    "pyperf",
    "google_benchmark",
    "action_history",
    "benchmarktools",
    "action_entries",
]


def read(path: Path) -> Run | list[Run] | Comparison:
    """A list is a history, oldest first."""
    return of_document(text.load(path), path)


def of_document(document: Any, path: Path) -> Run | list[Run] | Comparison:
    forms = [import_module(f"{__name__}.{name}") for name in _MODULES]
    for form in forms:
        if form.recognises(document):
            with text.understood(path, form.NAME):
                return form.read(document, path)
    known = ", ".join(form.NAME for form in forms)
    raise text.Unreadable(path, "is in no format that adbench knows", f"give one of: {known}")
