"""The clocks, the innermost loop, and warming."""

import gc
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import pairwise, repeat
from types import SimpleNamespace
from typing import Any, NamedTuple

from adbench.model.sampling import HARMLESS_FAULTS_A_SECOND

Clock = Callable[[], float]
REAL = SimpleNamespace(**vars(time))
"""The clocks as they were before any test could freeze them."""

_WARM_SECONDS, _WARM_CALLS = 0.015, 1
# cuDNN autotunes in the first calls, CUDA graphs record in the next, and the clocks ramp up.
_GPU_WARM_SECONDS, _GPU_WARM_CALLS = 0.25, 8
# The heap can take several calls to reach its size, and until then each call pays for new pages.
_GROWING_SECONDS, _FEW_FAULTS = 0.4, 64
_KILOBYTES_CLEARED_IN_A_FAULT = 64  # about, in the time that a small page's fault takes
_SLOW_SECONDS = 0.25
_MOST_IDLE = 0.02  # of a call that hands work to other threads, for it to count as never waiting


class Warmed(NamedTuple):
    seconds: float  # about how long a call takes
    overhead: float  # untimed seconds that go with each call
    steady: bool  # warming took one slow call, which was already as good as a sample
    computes: bool  # it has one core, and kept that busy


class Usage(NamedTuple):
    computing: float  # seconds, in all threads
    waits: int  # times that a thread has given up its core


def elapsed(call: Callable[[], Any], number: int, clock: Clock | None = None) -> float:
    """The seconds of so many calls. Without a `clock`, time that others took is left out."""
    calls, now = repeat(None, number), clock or REAL.perf_counter
    before = None if clock else _usage()
    start = now()
    for _ in calls:
        call()
    return own_share(now() - start, before, before and _usage())


def own_share(seconds: float, before: Usage | None, after: Usage | None) -> float:
    """If a process never blocked, any wall time beyond its CPU time was taken by another process on
    its core or by the host of its virtual machine, and is left out."""
    if before and after and before.waits == after.waits:
        return min(seconds, after.computing - before.computing)
    return seconds


def warm(once: Callable[[], float], gpu: bool, clock: Clock = REAL.perf_counter) -> Warmed:
    """Calls something that has run once until it is steady. `once` times one call."""
    seconds, calls = (_GPU_WARM_SECONDS, _GPU_WARM_CALLS) if gpu else (_WARM_SECONDS, _WARM_CALLS)
    times: list[float] = []
    start, growing = clock(), False
    while len(times) < calls or clock() - start < (_GROWING_SECONDS if growing else seconds):
        before, used, began = page_faults(), _usage(), clock()
        times.append(once())
        faults = page_faults() - before
        growing = faults > max(_FEW_FAULTS, times[-1] * HARMLESS_FAULTS_A_SECOND)
    last, after = clock() - began, _usage()
    computing = after.computing - used.computing if used and after else 0
    computes = computing > (1 - _MOST_IDLE) * own_share(last, used, after)
    slow = len(times) == 1 and times[0] >= _SLOW_SECONDS
    overhead = max(clock() - start - sum(times), 0) / len(times)
    return Warmed(min(times), overhead, slow and not growing, computes)


def page_faults() -> int:
    """In units of one small page's fault. A huge page is one fault too, but takes far longer to
    clear."""
    used = resource.getrusage(resource.RUSAGE_SELF)
    peak = used.ru_maxrss if sys.platform == "linux" else 0
    return used.ru_minflt + peak // _KILOBYTES_CLEARED_IN_A_FAULT


@contextmanager
def uncollected() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def _usage() -> Usage | None:
    """None unless the process is pinned to one core, since only then do CPU time and waiting add up
    to the wall time."""
    pinned = hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == 1
    if not (pinned and _counts_finely()):
        return None
    return Usage(REAL.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw)


@cache
def _counts_finely() -> bool:
    """Some sandboxes count a process's time in ticks of many milliseconds."""
    readings = [REAL.process_time() for _ in range(9)]
    return all(before < after for before, after in pairwise(readings))
