"""One slow call on each side at once, with the core changing hands many times on the way.

A core's speed drifts within one slow call, so whole calls in turn differ by 5 to 15%. Sliced, both
calls meet the same drift, and differ by 1 or 2%.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from adbench.measure import timing
from adbench.measure.process import Failure, Worker

SHORTEST_CALL = 0.25  # seconds, or a dozen slices
_SLICE = 0.02  # each slice refills the caches, which adds up to 6% at 10 ms and 3% at 40 ms
_LEAST_BUSY = 0.98  # the share of its slices that a call must spend computing
_LEAST_OF_WHOLE = 0.6  # a call that spins until a deadline reads half; drift seldom goes so far

Span = tuple[float, float]  # on the monotonic clock, which all processes share


class Sliced(NamedTuple):
    seconds: float  # within the call's own slices
    computing: float
    faults: int

    def stands_for(self, whole: float) -> bool:
        """A wait goes on while its process is paused, so slices would miss part of it."""
        busy = self.computing >= _LEAST_BUSY * self.seconds
        return busy and self.seconds >= _LEAST_OF_WHOLE * whole


def lopsided(base: Sliced, head: Sliced) -> bool:
    """Whether one side paid for many more new pages, as when its heap happened to grow."""
    return abs(base.faults - head.faults) > timing.HARMLESS_FAULTS_A_SECOND * base.seconds


def one_call_each(workers: Sequence[Worker], first: int) -> list[Sliced]:
    """Times the prepared case once in each of two workers that share a core."""
    slices: dict[Worker, list[Span]] = {worker: [] for worker in workers}
    found: dict[Worker, Sliced] = {}
    waiting = [workers[first], workers[1 - first]]
    for worker in waiting:
        worker.pause()
        worker.send("clocked")
    while waiting:
        worker = waiting.pop(0)
        try:
            since = time.monotonic()
            worker.resume()
            if worker.has_replied(within=_SLICE):
                start, end, computing, faults = worker.receive()
                seconds = _overlap([*slices[worker], (since, end)], start, end)
                found[worker] = Sliced(seconds, computing, faults)
            else:
                worker.pause()
                slices[worker].append((since, time.monotonic()))
                waiting.append(worker)
        except Failure:
            for other in waiting:  # its reply would be taken for that of its next request
                other.resume()
                with suppress(Failure):
                    other.receive()
            raise
    return [found[worker] for worker in workers]


def _overlap(slices: Sequence[Span], start: float, end: float) -> float:
    parts = (min(until, end) - max(since, start) for since, until in slices)
    return timing.rounded(sum(part for part in parts if part > 0))
