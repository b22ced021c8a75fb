"""The one timing loop."""

import gc
import math
import resource
import time
from collections.abc import Callable
from itertools import repeat
from typing import Any

Clock = Callable[[], float]

SAMPLE_SECONDS = 0.002  # short enough that a core's speed barely drifts within a turn
_WARM_SECONDS, _WARM_CALLS = 0.02, 1
# cuDNN autotunes in the first calls, CUDA graphs record in the next, and the clocks ramp up.
_GPU_WARM_SECONDS, _GPU_WARM_CALLS = 0.25, 8
# The heap can take several calls to reach its size, and until then each call pays for new pages.
_GROWING_SECONDS, _FEW_FAULTS = 0.4, 64


def method(tune_malloc: bool) -> str:
    """Part of every version. Raise the number when a change here or to the data moves figures."""
    return "adbench-1" + ("" if tune_malloc else "-default-malloc")


def warm(call: Callable[[], Any], gpu: bool, clock: Clock = time.perf_counter) -> float:
    """Calls a step that has run once until it is steady. Returns about how long a call takes."""
    seconds, calls = (_GPU_WARM_SECONDS, _GPU_WARM_CALLS) if gpu else (_WARM_SECONDS, _WARM_CALLS)
    times: list[float] = []
    start, growing = clock(), False
    while len(times) < calls or clock() - start < (_GROWING_SECONDS if growing else seconds):
        faults = _page_faults()
        times.append(sample(call, 1, clock))
        growing = _page_faults() - faults > _FEW_FAULTS
    return min(times)


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def calls_per_sample(seconds_per_call: float, span: float = SAMPLE_SECONDS) -> int:
    return math.ceil(span / max(seconds_per_call, 1e-7))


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
