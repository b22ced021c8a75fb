"""The one timing loop."""

import gc
import math
import resource
import time
from collections.abc import Callable
from itertools import repeat
from typing import Any, NamedTuple

Clock = Callable[[], float]

SAMPLE_SECONDS = 0.002  # short enough that a core's speed barely drifts within a turn
_WARM_SECONDS, _WARM_CALLS = 0.02, 1
# cuDNN autotunes in the first calls, CUDA graphs record in the next, and the clocks ramp up.
_GPU_WARM_SECONDS, _GPU_WARM_CALLS = 0.25, 8
# The heap can take several calls to reach its size, and until then each call pays for new pages.
_GROWING_SECONDS, _FEW_FAULTS = 0.4, 64
_SLOW_SECONDS = 0.25
HARMLESS_FAULTS_A_SECOND = 2000  # a fault takes up to 5 us, so these cost 1%


class Warmed(NamedTuple):
    seconds: float  # about how long a call takes
    steady: bool  # warming took one slow call, which was already as good as a sample


def method(tune_malloc: bool) -> str:
    """Part of every version. Raise the number when a change here or to the data moves figures."""
    return "adbench-2" + ("" if tune_malloc else "-default-malloc")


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


def rounded(seconds: float) -> float:
    """More digits would be noise, stored for ever."""
    return float(f"{seconds:.6g}")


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
