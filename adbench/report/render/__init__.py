"""A Report as text. Each format is a function from the one to the other."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from adbench.system import files

if TYPE_CHECKING:  # `--help` lists the formats, and must not wait for the rest
    from adbench.report.model import Report

FORMATS = {
    "terminal": "terminal:render",
    "markdown": "markdown:render",
    "html": "html:render",
    "json": "data:as_json",
    "csv": "data:as_csv",
    "github-action-benchmark": "data:as_action_entries",
}
_FILES = {"report.md": "markdown", "report.html": "html", "report.json": "json"}


def render(report: Report, form: str) -> str:
    module, function = FORMATS[form].split(":")
    return getattr(import_module(f"{__name__}.{module}"), function)(report)


def write(report: Report, folder: Path) -> dict[str, Path]:
    """Returns the file of each format. Its name differs if a user's file has the usual one."""
    return {
        form: files.write_own(folder / name, render(report, form)) for name, form in _FILES.items()
    }
