"""A case as a user's own loop would run it: with the collector on, and no help from adbench."""

import gc
import resource
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from adbench.backends.framework import Runtime, imported_runtimes
from adbench.model.profiles import Footprint, Loop
from adbench.model.sampling import SAMPLE_SECONDS, calls_per_sample
from adbench.worker import heap
from adbench.worker.subject import Subject
from adbench.worker.timing import REAL

_LEAK_SECONDS, _MOST_LEAK_CALLS = 0.03, 400
_TRIAL_BYTES = 2**20
_BATCH_ON_A_GPU = 0.05  # seconds of calls that are queued before one wait
_LEAST_GROWTH = 2**13  # bytes; allocators' own caches move by less
_LEAST_GROWTH_A_SECOND = 2**17  # of a slow call, in which XLA's threads move them by more
_FEW_OBJECTS_A_CALL = 0.25


def loop(subject: Subject, seconds: float, fresh: bool) -> Loop:
    """Batches of calls, each about as long as a sample, for about so many seconds."""
    span = _BATCH_ON_A_GPU if subject.on_gpu else 2 * SAMPLE_SECONDS
    number, subject.queueing = calls_per_sample(subject.seconds + subject.overhead, span), 0
    batches: list[tuple[float, int]] = []
    others, before = background(), resource.getrusage(resource.RUSAGE_SELF)
    with collections() as pauses:
        started, computed = REAL.perf_counter(), REAL.process_time()
        ends = started + seconds
        while subject.left and not (batches and REAL.perf_counter() >= ends):
            rounds = int(min(number, subject.left))
            mean = subject.time(rounds, ordinary=True, fresh=fresh)
            batches.append((mean, rounds * subject.timed.iterations))
    after, calls = resource.getrusage(resource.RUSAGE_SELF), sum(count for _, count in batches)
    return Loop(
        calls,
        sum(mean * count for mean, count in batches),
        typical=statistics.median(mean for mean, _ in batches) * calls,
        collecting=sum(end - start for start, end in pauses) / 1e9,
        kernel=after.ru_stime - before.ru_stime,
        faults=after.ru_minflt - before.ru_minflt,
        background=sum(background(others).values()),
        queueing=subject.queueing,
        wall=REAL.perf_counter() - started,
        computing=REAL.process_time() - computed,
    )


def held() -> int | None:
    """Bytes in use, on the host and on a GPU."""
    gc.collect()
    host = heap.in_use()
    if not (host and all(map(_uses_the_heap, imported_runtimes()))):
        return None
    return host + sum(runtime.device_bytes() for runtime in imported_runtimes())


@cache
def _uses_the_heap(runtime: Runtime) -> bool:
    """Some builds of torch bring their own allocator."""
    before, block = heap.in_use() or 0, runtime.allocate(_TRIAL_BYTES)
    return block is None or (heap.in_use() or 0) - before > _TRIAL_BYTES / 2


def growth(subject: Subject) -> Footprint:
    """The leak is the least growth a call in three stretches, since a cache that is filling soon
    stops. Python's objects are counted exactly, so even a few of them show."""
    number = min(
        max(1, int(_LEAK_SECONDS / max(subject.seconds + subject.overhead, 1e-9))), _MOST_LEAK_CALLS
    )
    rates, before = list[float](), held()
    if before is None:
        return Footprint(keeps_objects=True)
    least = max(_LEAST_GROWTH, _LEAST_GROWTH_A_SECOND * subject.seconds)
    keeps = True
    while len(rates) < 3 and (all(rates) or keeps):
        made = int(min(number, subject.left)) * subject.timed.iterations
        objects = sys.getallocatedblocks() + 1  # which is itself one more
        if made:
            subject.time(number, ordinary=True, fresh=True)
        grown = (held() or 0) - before
        keeps &= sys.getallocatedblocks() - objects > _FEW_OBJECTS_A_CALL * made
        rates.append(grown / made if made and grown >= least else 0)
        before += grown
    return Footprint(min(rates), keeps_objects=keeps or all(rates))


@contextmanager
def collections() -> Iterator[list[list[int]]]:
    """When each garbage collection began and ended, by `time.time_ns`."""
    pauses: list[list[int]] = []

    def note(phase: str, details: Any) -> None:
        if phase == "start":
            pauses.append([REAL.time_ns()] * 2)
        elif pauses:
            pauses[-1][1] = REAL.time_ns()

    gc.callbacks.append(note)
    try:
        yield pauses
    finally:
        gc.callbacks.remove(note)


def background(since: dict[int, float] | None = None) -> dict[int, float]:
    """The seconds that each other Python thread has computed."""
    found = {}
    for thread in threading.enumerate():
        with suppress(OSError, AttributeError):  # it has ended, or this is macOS
            if thread.ident and thread.native_id and thread is not threading.current_thread():
                # Linux's clock for a thread. Asking libc for it crashes if the thread has ended.
                total = time.clock_gettime(~thread.native_id << 3 | 6)
                earlier = (since or {}).get(thread.ident, 0)
                found[thread.ident] = total - earlier
    return found
