"""Times the first result in a fresh process, with empty compile caches."""

import random
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from adbench.backends import BACKENDS
from adbench.backends.framework import FRAMEWORKS
from adbench.engine.cores import Lane
from adbench.engine.starter import Starter
from adbench.model.api import Preparation
from adbench.model.arms import Arm, Contrast, Preload
from adbench.model.failure import Failure
from adbench.model.observations import Observation
from adbench.model.results import Figure, Pair


def observe(starter: Starter, contrast: Contrast, lane: Lane, scratch: Path) -> Observation:
    """One arm straight after the other, in random order."""
    arms = starter.arms(contrast)
    seconds: dict[int, tuple[float, ...]] = {}
    for side in random.sample(range(len(arms)), len(arms)):
        if contrast.is_ranked and not (side or BACKENDS[arms[side].case.backend].compiles):
            continue  # such a baseline has no compile time to show
        try:
            seconds[side - len(arms)] = (_first_result(starter, arms[side], lane, scratch),)
        except Failure as failure:
            failed = Figure(status="failed", reason=str(failure))
            base, head = (None, failed) if side == len(arms) - 1 else (failed, None)
            return Observation(contrast.name, base, head, task="cold")
    return Observation(contrast.name, pair=Pair(seconds.get(-2, ()), seconds[-1]), task="cold")


def _first_result(starter: Starter, arm: Arm, lane: Lane, scratch: Path) -> float:
    with tempfile.TemporaryDirectory(dir=scratch) as folder, ExitStack() as stack:
        recipe = replace(
            starter.recipe(arm),
            modules=FRAMEWORKS[arm.case.framework].modules,
            preload=replace(arm.preload or Preload(), after=()),
            owner=starter.recipe(arm).owner or arm.setup,
            fork=False,
            cold=folder,
        )
        worker = starter.launcher.start(recipe, 0, arm.setup, lane.timing)
        stack.callback(worker.stop)
        how = Preparation(warm=False, adjustments=arm.adjustments)
        return worker.prepare(arm.case, how).first_result
