"""The one timing loop."""

import gc
import os
import resource
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import pairwise, repeat
from typing import Any, NamedTuple

from adbench.model.sampling import HARMLESS_FAULTS_A_SECOND

Clock = Callable[[], float]
Calls = Generator[Callable[[], Any], None, None]
"""Yields the timed call so many times, and does the untimed work in between."""

_WARM_SECONDS, _WARM_CALLS = 0.02, 1
# cuDNN autotunes in the first calls, CUDA graphs record in the next, and the clocks ramp up.
_GPU_WARM_SECONDS, _GPU_WARM_CALLS = 0.25, 8
# The heap can take several calls to reach its size, and until then each call pays for new pages.
_GROWING_SECONDS, _FEW_FAULTS = 0.4, 64
_KILOBYTES_CLEARED_IN_A_FAULT = 64  # about, in the time that a small page's fault takes
_SLOW_SECONDS = 0.25


class Warmed(NamedTuple):
    seconds: float  # about how long a call takes
    steady: bool  # warming took one slow call, which was already as good as a sample


class Usage(NamedTuple):
    computing: float  # seconds, in all threads
    waits: int  # times that a thread has given up its core


def warm(once: Callable[[], float], gpu: bool, clock: Clock = time.perf_counter) -> Warmed:
    """Calls something that has run once until it is steady. `once` times one call."""
    seconds, calls = (_GPU_WARM_SECONDS, _GPU_WARM_CALLS) if gpu else (_WARM_SECONDS, _WARM_CALLS)
    times: list[float] = []
    start, faults = clock(), 0
    while len(times) < calls or clock() - start < (
        _GROWING_SECONDS if faults > _FEW_FAULTS else seconds
    ):
        before = page_faults()
        times.append(once())
        faults = page_faults() - before
    slow = len(times) == 1 and times[0] >= _SLOW_SECONDS
    return Warmed(min(times), slow and faults < times[0] * HARMLESS_FAULTS_A_SECOND)


def page_faults() -> int:
    """Counted in small pages' worth of cost. A huge page is one fault, but is slow to clear."""
    used = resource.getrusage(resource.RUSAGE_SELF)
    peak = used.ru_maxrss if sys.platform == "linux" else 0
    return used.ru_minflt + peak // _KILOBYTES_CLEARED_IN_A_FAULT


def sample(call: Callable[[], Any], number: int, clock: Clock = time.perf_counter) -> float:
    """Seconds per call, over `number` calls."""
    with uncollected():
        # The other side's turn has emptied the caches, which a short call would feel.
        for _ in range(min(number - 1, 1 + number // 8)):
            call()
        calls, before = repeat(None, number), usage(clock)
        start = clock()
        for _ in calls:
            call()
        return own_share(clock() - start, before, usage(clock)) / number


def own_share(seconds: float, before: Usage | None, after: Usage | None) -> float:
    """A process that never waited has lost whatever it did not compute to others: to another
    process on its core, or to the host of its virtual machine."""
    if before and after and before.waits == after.waits:
        return min(seconds, after.computing - before.computing)
    return seconds


def sample_rounds(
    call: Callable[[], Any],
    before: Callable[[], None],
    after: Callable[[], None] | None,
    iterations: int,
    rounds: int,
    clock: Clock = time.perf_counter,
) -> float:
    """Seconds per call, for calls that have untimed work around every so many of them."""
    total = 0.0
    for _ in range(rounds):
        before()
        with uncollected():
            calls = repeat(None, iterations)
            start = clock()
            for _ in calls:
                call()
            total += clock() - start
        if after:
            after()
    return total / (rounds * iterations)


@contextmanager
def uncollected() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def usage(clock: Clock = time.perf_counter) -> Usage | None:
    """Only on one core, where computing and waiting add up to the whole."""
    pinned = hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == 1
    if clock is not time.perf_counter or not (pinned and _counts_finely()):
        return None
    return Usage(time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw)


@cache
def _counts_finely() -> bool:
    """Some sandboxes count a process's time in ticks of many milliseconds."""
    readings = [time.process_time() for _ in range(9)]
    return all(before < after for before, after in pairwise(readings))
