"""Starts both sides only to time their tracing and, with empty caches, their compiling."""

import tempfile

from adbench.engine.job_context import JobContext
from adbench.engine.rows import Row
from adbench.engine.tasks import sequential
from adbench.model.api import ForCompiling
from adbench.model.failure import Failure
from adbench.model.records import CompilerRun


def run(row: Row, place: JobContext, is_cold: bool) -> CompilerRun:
    with tempfile.TemporaryDirectory(dir=place.scratch) as folder:
        how = ForCompiling(empty_caches=folder if is_cold else "")
        try:
            found = sequential.on_both(row, place, how, lambda side: side.prepared.compiling)
        except Failure as failure:
            return CompilerRun(row.name, is_cold=is_cold, failure=str(failure), code=failure.code)
    return CompilerRun(row.name, tuple(filter(None, found)) if all(found) else (), is_cold)
