"""Times the first result in a fresh process, with empty compile caches."""

import random
import tempfile

from adbench.backends import BACKENDS
from adbench.engine.job_context import JobContext
from adbench.engine.rows import Row
from adbench.model.api import Preparation
from adbench.model.failure import Failure
from adbench.model.records import ColdStart
from adbench.model.results import Figure, Pair
from adbench.model.specs import Target


def is_wanted(row: Row, count: int) -> bool:
    row_spec, figure = row.spec, row.sides[1]
    if not (count and figure.usable):
        return False
    if row_spec.is_ranked and not any(BACKENDS[a.case.backend].compiles for a in row_spec.targets):
        return False
    if row_spec.base:
        return bool(row.pairs) and len(row.of(ColdStart)) < count
    return "first_result" not in figure.metrics


def run(row: Row, place: JobContext) -> ColdStart:
    """One side straight after the other, in random order."""
    targets = place.starter.targets(row.spec)
    seconds: dict[int, tuple[float, ...]] = {}
    for side in random.sample(range(len(targets)), len(targets)):
        if row.spec.is_ranked and not (side or BACKENDS[targets[side].case.backend].compiles):
            continue  # such a baseline has no compile time to show
        try:
            seconds[side - len(targets)] = (_first_result(targets[side], place),)
        except Failure as failure:
            failed = Figure(status="failed", reason=str(failure), code=failure.code)
            base, head = (None, failed) if side == len(targets) - 1 else (failed, None)
            return ColdStart(row.name, None, base, head)
    return ColdStart(row.name, Pair(seconds.get(-2, ()), seconds[-1]))


def _first_result(target: Target, place: JobContext) -> float:
    with tempfile.TemporaryDirectory(dir=place.scratch) as folder, place.device():
        server_spec = place.starter.plan.cold(target, place.slot, folder)
        worker = place.starter.launcher.start(server_spec, target.setup, place.slot.timing)
        try:
            how = Preparation(warm=False, adjustments=target.adjustments)
            return worker.prepare(target.case, how).first_result
        finally:
            worker.stop()
