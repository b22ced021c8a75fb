"""One slow call on each side at once, with the core changing hands many times on the way.

A core's speed drifts within one slow call, so whole calls in turn differ by 5 to 15%. Sliced, both
calls meet the same drift, and differ by 1 or 2%.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from adbench.engine.workers import Worker, WorkerFailed
from adbench.model import sampling
from adbench.model.failure import Failure

SHORTEST_CALL = 0.25  # seconds, or a dozen slices
_SLICE = 0.02  # each slice refills the caches, which adds up to 6% at 10 ms and 3% at 40 ms
_MOST_IDLE, _MOST_IDLE_GAP = 0.1, 0.02  # as shares of a call's slices
_LEAST_OF_WHOLE = 0.6  # a call that spins until a deadline reads half; drift seldom goes so far
_TRIES_FOR_A_GROWN_HEAP = 4  # each side's heap can grow in a few steps, a call apart

Span = tuple[float, float]  # on the monotonic clock, which all processes share


class Sliced(NamedTuple):
    seconds: float  # within the call's own slices
    computing: float
    faults: int

    @property
    def idle(self) -> float:
        return 1 - self.computing / self.seconds


def turn(take: Callable[[], list[Sliced]], whole: Sequence[float]) -> list[float] | None:
    """Each side's time, or None if slices would misread it. `whole` is its least time unsliced."""
    for _ in range(_TRIES_FOR_A_GROWN_HEAP):  # a gap in page faults that stays belongs to the code
        base, head = calls = take()
        if abs(base.faults - head.faults) <= sampling.HARMLESS_FAULTS_A_SECOND * base.seconds:
            break
    seconds = [call.seconds for call in calls]
    if any(took < _LEAST_OF_WHOLE * least for took, least in zip(seconds, whole, strict=True)):
        return None
    # A wait goes on while its process is paused, so slices miss as much of it as they see. Time
    # that a virtual machine loses to its host looks like a wait too, but falls on both sides alike.
    alike = abs(base.idle - head.idle) <= _MOST_IDLE_GAP
    return seconds if alike and max(base.idle, head.idle) <= _MOST_IDLE else None


def one_call_each(workers: Sequence[Worker], first: int) -> list[Sliced]:
    """Times the prepared case once in each of two workers that share a core."""
    slices: dict[Worker, list[Span]] = {worker: [] for worker in workers}
    found: dict[Worker, Sliced] = {}
    waiting = [workers[first], workers[1 - first]]
    for worker in waiting:
        worker.pause()
        worker.begin_call()
    while waiting:
        worker = waiting.pop(0)
        try:
            since = time.monotonic()
            worker.resume()
            if call := worker.end_call(within=_SLICE):
                start, end, computing, faults = call
                seconds = _overlap([*slices[worker], (since, end)], start, end)
                found[worker] = Sliced(seconds, computing, faults)
            else:
                worker.pause()
                slices[worker].append((since, time.monotonic()))
                waiting.append(worker)
        except Failure as failure:
            for other in waiting:  # its reply would be taken for that of its next request
                other.resume()
                with suppress(Failure):
                    other.end_call(within=math.inf)
            raise WorkerFailed(worker, failure) from None
    return [found[worker] for worker in workers]


def _overlap(slices: Sequence[Span], start: float, end: float) -> float:
    parts = (min(until, end) - max(since, start) for since, until in slices)
    return sampling.rounded(sum(part for part in parts if part > 0))
