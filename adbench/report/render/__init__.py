"""A Report as text. Each format is a function from the one to the other."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from adbench import files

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
_SECONDS_TO_WRITE = 30  # all three, of which the plots take the longest


def render(report: Report, form: str) -> str:
    module, function = FORMATS[form].split(":")
    return getattr(import_module(f"{__name__}.{module}"), function)(report)


def write(report: Report, folder: Path) -> dict[str, Path]:
    """Returns the file of each format. Its name differs if a user's file has the usual one."""
    return {
        form: files.write_own(folder / name, render(report, form), _is_an_unlisted_report)
        for name, form in _FILES.items()
    }


def _is_an_unlisted_report(path: Path) -> bool:
    """Reports of schema 1 were once written with no list of digests. Such a file is recognised by
    the JSON report that was written with it, whose conclusion it holds."""
    twin = path.with_name("report.json")
    with suppress(OSError, ValueError, KeyError, TypeError, IndexError, AttributeError):
        if path.name in (*_FILES, "index.html") and not path.is_symlink():
            document = json.loads(twin.read_bytes())
            is_report = document["schema"] == 1 and {"rows", "missing_shards"} <= document.keys()
            start = re.match(r"[\w ]+", document["conclusion"])
            is_unedited = abs(path.stat().st_mtime - twin.stat().st_mtime) < _SECONDS_TO_WRITE
            return bool(
                is_report and is_unedited and start and start[0].encode() in path.read_bytes()
            )
    return False
