"""Times the first result in a fresh process, with empty compile caches."""

import random
import tempfile

from adbench.backends import BACKENDS
from adbench.engine.rows import Row
from adbench.engine.servers.plan import Purpose
from adbench.engine.workplace import Workplace
from adbench.model.api import Preparation
from adbench.model.arms import Arm
from adbench.model.failure import Failure
from adbench.model.records import ColdStart
from adbench.model.results import Figure, Pair


def is_wanted(row: Row, count: int) -> bool:
    contrast, figure = row.contrast, row.sides[1]
    if not (count and figure.usable):
        return False
    if contrast.is_ranked and not any(BACKENDS[a.case.backend].compiles for a in contrast.arms):
        return False
    if contrast.base:
        return bool(row.pairs) and len(row.of(ColdStart)) < count
    return "first_result" not in figure.metrics


def run(row: Row, place: Workplace) -> ColdStart:
    """One arm straight after the other, in random order."""
    arms = place.starter.arms(row.contrast)
    seconds: dict[int, tuple[float, ...]] = {}
    for side in random.sample(range(len(arms)), len(arms)):
        if row.contrast.is_ranked and not (side or BACKENDS[arms[side].case.backend].compiles):
            continue  # such a baseline has no compile time to show
        try:
            seconds[side - len(arms)] = (_first_result(arms[side], place),)
        except Failure as failure:
            failed = Figure(status="failed", reason=str(failure), code=failure.code)
            base, head = (None, failed) if side == len(arms) - 1 else (failed, None)
            return ColdStart(row.name, None, base, head)
    return ColdStart(row.name, Pair(seconds.get(-2, ()), seconds[-1]))


def _first_result(arm: Arm, place: Workplace) -> float:
    with tempfile.TemporaryDirectory(dir=place.scratch) as folder, place.device():
        recipe = place.starter.plan.recipe(arm, Purpose.COLD, place.lane, folder)
        worker = place.starter.launcher.start(recipe, arm.setup, place.lane.timing)
        try:
            how = Preparation(warm=False, adjustments=arm.adjustments)
            return worker.prepare(arm.case, how).first_result
        finally:
            worker.stop()
