"""A case as a user's own loop would run it: with the collector on, and no help from adbench."""

import gc
import resource
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, Protocol

from adbench.backends.framework import imported_runtimes
from adbench.model.profiles import Loop
from adbench.worker import heap, timing

_LEAK_SECONDS, _MOST_LEAK_CALLS = 0.03, 400
_LEAST_GROWTH = 2**13  # bytes; allocators' own caches move by less


class Source(Protocol):
    def __call__(self, number: int, fresh: bool = False) -> timing.Calls: ...


def loop(calls: Source, seconds: float, fresh: bool) -> Loop:
    if gc.get_freeze_count():  # in an ordinary process, a full collection walks the framework too
        gc.unfreeze()
        gc.collect()
    times: list[float] = []
    clock, others = time.perf_counter, background()
    before, used = resource.getrusage(resource.RUSAGE_SELF), timing.usage()
    with collections() as pauses, closing(calls(sys.maxsize, fresh)) as each:
        began = clock()
        for call in each:
            start = clock()
            call()
            times.append((end := clock()) - start)
            if end - began >= seconds:
                break
    elapsed, after = clock() - began, resource.getrusage(resource.RUSAGE_SELF)
    own = timing.own_share(elapsed, used, timing.usage()) / elapsed
    return Loop(
        len(times),
        own * sum(times),
        typical=statistics.median(times) * len(times),
        collecting=sum(end - start for start, end in pauses) / 1e9,
        kernel=after.ru_stime - before.ru_stime,
        faults=after.ru_minflt - before.ru_minflt,
        background=sum(background(others).values()),
    )


def held() -> int | None:
    """Bytes in use, on the host and on a GPU."""
    gc.collect()
    host = heap.in_use()
    return host and host + sum(runtime.device_bytes() for runtime in imported_runtimes())


def leak(calls: Source, seconds_per_call: float) -> float | None:
    """The least growth a call in three stretches, since a cache that is filling soon stops."""
    number = min(max(1, int(_LEAK_SECONDS / max(seconds_per_call, 1e-9))), _MOST_LEAK_CALLS)
    rates, before = list[float](), held()
    while before is not None and len(rates) < 3:
        made = sum(_make(call) for call in calls(number, fresh=True))
        growth = (held() or 0) - before
        if not made or growth < _LEAST_GROWTH:
            return 0
        rates.append(growth / made)
        before += growth
    return min(rates, default=None)


@contextmanager
def collections() -> Iterator[list[list[int]]]:
    """When each garbage collection began and ended, by `time.time_ns`."""
    pauses: list[list[int]] = []

    def note(phase: str, details: Any) -> None:
        if phase == "start":
            pauses.append([time.time_ns()] * 2)
        elif pauses:
            pauses[-1][1] = time.time_ns()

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
            if thread.ident and thread is not threading.current_thread():
                total = time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
                earlier = (since or {}).get(thread.ident, 0)
                found[thread.ident] = total - earlier
    return found


def _make(call: Callable[[], Any]) -> int:
    call()
    return 1
