"""The peak memory of a plain call, and the lines that hold it.

torch reports its own allocations, and tracemalloc those of Python and NumPy. Both are exact. What
XLA and other native code allocate is found by asking the C allocator from a second thread.
"""

import sys
import threading
import tracemalloc
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from itertools import accumulate, islice, pairwise
from types import FrameType
from typing import Any

from adbench.backends.framework import imported_runtimes
from adbench.model.profiles import Cost, Frame, Profile, Work
from adbench.model.reasons import Reason
from adbench.model.results import Figure
from adbench.worker import heap, line_profile, timing
from adbench.worker.project import Project
from adbench.worker.subject import Subject
from adbench.worker.timing import REAL

_Changes = list[tuple[int, int]]
"""Bytes allocated, or freed if negative, each with its `time.time_ns`."""

_POLL_SECONDS = 3e-4
_QUICK_SECONDS = 0.05  # such a call is repeated, since polling can miss its peak
_MARGIN, _POLLED_MARGIN, _POLLED_SHARE = 2**16, 2**20, 0.1  # how far identical code can differ
_MOST_MARKS = 100_000
_JAX_IS_UNCOUNTED = "JAX's arrays can be counted only with the allocator of glibc 2.33 or later"


def peak(subject: Subject) -> Figure | None:
    """None if the benchmark allows no more calls."""
    if "jax" in sys.modules and heap.from_malloc() is None:
        return Figure.skipped(Reason.ERROR, _JAX_IS_UNCOUNTED, "bytes")
    is_quick = subject.seconds < _QUICK_SECONDS
    # A list or a dict that grows is copied now and then, so the least of two calls is taken.
    if not (counted := [_counted(call) for call in _calls(subject, 1 + is_quick)]):
        return None
    exact = min(counted)
    polled = max((_highest(_polled(call)) for call in _calls(subject, 1 + 3 * is_quick)), default=0)
    if not _is_native(polled, exact):
        return Figure(exact, "bytes", exact=True, margin=_MARGIN)
    margin = max(_POLLED_MARGIN, _POLLED_SHARE * polled)
    return Figure(polled, "bytes", exact=True, margin=margin, reason="sampled from the allocator")


def profile(subject: Subject, project: Project) -> Profile:
    """What each line holds when a call is at its peak, on the GPU if it uses one."""
    held: list[tuple[Sequence[Frame], int]] = []
    for call in _calls(subject, 1):
        marks = _Marks(project)
        with _of_frameworks(subject.on_gpu) as allocated, _tracemalloc():
            marks.follow(call)
        held = marks.holding([each for own in allocated for each in own])
        held += [] if subject.on_gpu else marks.holding(marks.of_python)
    exact, tries = sum(size for _, size in held), 1 + 3 * (subject.seconds < _QUICK_SECONDS)
    polled = [] if subject.on_gpu else [_highest(_polled(call)) for call in _calls(subject, tries)]
    for call in _calls(subject, 1) if _is_native(max(polled, default=0), exact) else ():
        marks = _Marks(project)
        changes = _polled(partial(marks.follow, call))
        if _is_native(_highest(changes), exact):
            held = marks.holding(changes)
    costs = ((Work("memory"), stack, Cost(0, size)) for stack, size in held)
    return line_profile.of_stacks(project, costs)


def _is_native(polled: int, exact: int) -> bool:
    return polled > (1 + _POLLED_SHARE) * exact + _POLLED_MARGIN / 4


def _calls(subject: Subject, number: int) -> Iterator[Callable[[], Any]]:
    with timing.uncollected(), closing(subject.calls(number)) as calls:
        yield from islice(calls, number)


def _counted(call: Callable[[], Any]) -> int:
    with _of_frameworks() as allocated, _tracemalloc():
        before = tracemalloc.get_traced_memory()[0]
        call()
        of_python = tracemalloc.get_traced_memory()[1] - before
    return sum(map(_highest, allocated)) + -(-of_python // 4096) * 4096


@contextmanager
def _of_frameworks(on_gpu: bool = False) -> Iterator[list[_Changes]]:
    with ExitStack() as stack:
        yield [stack.enter_context(runtime.allocations(on_gpu)) for runtime in imported_runtimes()]


@contextmanager
def _tracemalloc() -> Iterator[None]:
    was_on = tracemalloc.is_tracing()
    tracemalloc.start()
    tracemalloc.reset_peak()
    try:
        yield
    finally:
        if not was_on:
            tracemalloc.stop()


def _polled(call: Callable[[], Any]) -> _Changes:
    levels, has_ended = list[tuple[int, int]](), threading.Event()

    def read() -> None:
        levels.append((REAL.time_ns(), heap.from_malloc() or 0))

    def poll() -> None:
        while not has_ended.wait(_POLL_SECONDS):
            read()

    (poller := threading.Thread(target=poll)).start()
    try:
        levels.clear()
        read()
        result = call()
        read()
        del result
    finally:
        has_ended.set()
        poller.join()
    return [(moment, now - before) for (_, before), (moment, now) in pairwise(levels)]


def _highest(changes: Iterable[tuple[int, int]]) -> int:
    return max(accumulate((size for _, size in changes), initial=0))


class _Marks:
    """The project's stack at each moment of a call, and what tracemalloc counts meanwhile."""

    def __init__(self, project: Project) -> None:
        self._owns = cache(project.imports.owns)
        self._moments, self._stacks = [0], list[tuple[Frame, ...]]([()])
        self._known: dict[tuple[int, int, int], tuple[Frame, ...]] = {}
        self.of_python: _Changes = []

    def follow(self, call: Callable[[], Any]) -> None:
        outer, level = list[tuple[Frame, ...]](), tracemalloc.get_traced_memory()[0]

        def on_event(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal level
            if event == "call" and not self._owns(frame.f_code.co_filename):
                return None
            now, most = tracemalloc.get_traced_memory()
            if most != level or now != level:
                self.of_python += [
                    (self._moments[-1], most - level),
                    (self._moments[-1], now - most),
                ]
            if event == "call":
                outer.append(self._stacks[-1])
            stack = outer.pop() if event == "return" else self._stack(frame, outer[-1])
            self._moments.append(REAL.time_ns())
            self._stacks.append(stack)
            if len(self._moments) > _MOST_MARKS:
                sys.settrace(None)
            tracemalloc.reset_peak()  # what these marks take is not the call's
            level = tracemalloc.get_traced_memory()[0]
            return on_event

        sys.settrace(on_event)
        try:
            call()
        finally:
            sys.settrace(None)

    def _stack(self, frame: FrameType, outer: tuple[Frame, ...]) -> tuple[Frame, ...]:
        """Each is made only once, since tracemalloc makes every allocation slow."""
        code, line = frame.f_code, frame.f_lineno
        if (key := (id(outer), id(code), line)) not in self._known:
            self._known[key] = (Frame(code.co_filename, line, code.co_qualname), *outer)
        return self._known[key]

    def holding(self, changes: _Changes) -> list[tuple[Sequence[Frame], int]]:
        """The allocations that are live at the peak. A release ends the newest one of its size,
        or else as many of the newest as it amounts to."""
        levels = list(accumulate(size for _, size in changes))
        live: list[list[int]] = []
        for moment, size in changes[: levels.index(max(levels)) + 1] if levels else ():
            if size > 0:
                live.append([moment, size])
            elif same := [each for each in live[-50:] if each[1] == -size]:
                same[-1][1] = 0
            else:
                while size < 0 and live:
                    live[-1][1], size = max(live[-1][1] + size, 0), size + live[-1][1]
                    del live[len(live) - (not live[-1][1]) :]
        return [
            (self._stacks[bisect_right(self._moments, moment) - 1], size) for moment, size in live
        ]
