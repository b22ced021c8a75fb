"""The one timing loop."""

import gc
import resource
import time
from collections.abc import Callable
from itertools import repeat
from typing import Any, NamedTuple

from adbench.model.sampling import HARMLESS_FAULTS_A_SECOND

Clock = Callable[[], float]

_WARM_SECONDS, _WARM_CALLS = 0.02, 1
# cuDNN autotunes in the first calls, CUDA graphs record in the next, and the clocks ramp up.
_GPU_WARM_SECONDS, _GPU_WARM_CALLS = 0.25, 8
# The heap can take several calls to reach its size, and until then each call pays for new pages.
_GROWING_SECONDS, _FEW_FAULTS = 0.4, 64
_SLOW_SECONDS = 0.25


class Warmed(NamedTuple):
    seconds: float  # about how long a call takes
    steady: bool  # warming took one slow call, which was already as good as a sample


def warm(call: Callable[[], Any], gpu: bool, clock: Clock = time.perf_counter) -> Warmed:
    """Calls a step that has run once until it is steady."""
    seconds, calls = (_GPU_WARM_SECONDS, _GPU_WARM_CALLS) if gpu else (_WARM_SECONDS, _WARM_CALLS)
    times: list[float] = []
    start, faults = clock(), 0
    while len(times) < calls or clock() - start < (
        _GROWING_SECONDS if faults > _FEW_FAULTS else seconds
    ):
        before = page_faults()
        times.append(sample(call, 1, clock))
        faults = page_faults() - before
    slow = len(times) == 1 and times[0] >= _SLOW_SECONDS
    return Warmed(min(times), slow and faults < times[0] * HARMLESS_FAULTS_A_SECOND)


def page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def sample(call: Callable[[], Any], number: int, clock: Clock = time.perf_counter) -> float:
    """Seconds per call, over `number` calls."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        # The other side's turn has emptied the caches, which a short call would feel.
        for _ in range(min(number - 1, 1 + number // 8)):
            call()
        calls = repeat(None, number)
        start = clock()
        for _ in calls:
            call()
        return (clock() - start) / number
    finally:
        if collecting:
            gc.enable()
