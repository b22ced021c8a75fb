"""A `Call` as something to time, and any plain call's result as an answer."""

import enum
import functools
import inspect
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from adbench.answers import reading
from adbench.backends import live_objects, seeds, step
from adbench.backends.framework import imported_runtimes
from adbench.model.answers import Answer
from adbench.model.compiling import CompileLog
from adbench.model.devices import Device
from adbench.model.failure import Failure
from adbench.sources.timed import Timed
from adbench.worker.subject import Subject
from adbench.workloads import Call

_MOST_COMPILING_CALLS = 12  # more than torch's recompile limit
_SHORTEST_MISS, _LONGEST_HIT = 3e-4, 2e-5  # seconds
_SURELY_A_MISS = 0.02
_A_FEW_CALLS, _A_FEW_SECONDS, _SLOW_FIRST_CALL = 20, 0.005, 0.1
_CACHE_HIT = (
    "after its first call it returns the same object at once, so probably only a cache hit is "
    "timed. Clear that cache before each call"
)


def timed(call: Call, device: Device) -> Timed:
    def build() -> Callable[[], Any]:
        seeds.reset_all()
        try:
            return step.build(call.setup, device.kind, **call.parameters)
        except step.NotCallable as error:
            raise Failure(
                f"the setup of {call.name} returned {error.returned}: "
                "return a function with no arguments"
            ) from None

    function = build()
    if not call.fresh:
        return Timed(function)
    current = [function]
    return Timed(lambda: current[0](), before=lambda: current.__setitem__(0, build()))


def answer(result: Any, folder: str, root: str = "", arguments: Mapping[str, Any] = {}) -> Answer:
    runtimes = imported_runtimes()

    def to_value(part: Any) -> step.Value | None:
        return next(filter(None, (runtime.value(part) for runtime in runtimes)), None)

    found = reading.of_result(result, folder, to_value, root, arguments)
    return replace(found, may_be_tf32=any(runtime.may_use_tf32() for runtime in runtimes))


def settle(subject: Subject, log: CompileLog, keeps_state: bool) -> list[str]:
    """Repeats a call until it compiles nothing more, so that the count of compilations does not
    depend on the length of a warm-up. Returns what a reader should know of its later calls."""
    timed, first = subject.timed, subject.result
    if timed.unit or timed.only_sample or math.isfinite(timed.rounds):
        return []
    counts = [0, log.count]
    while counts[-1] != counts[-2] and len(counts) < _MOST_COMPILING_CALLS:
        subject.once_more()
        counts.append(log.count)
    if counts[-1] != counts[-2]:
        return ["it compiles again in every call, and that is part of its time"]
    if keeps_state:  # and so is meant to meet its caches
        return []
    may_be_a_miss = subject.seconds > _SHORTEST_MISS and not log.count and first is not None
    if may_be_a_miss and subject.time(1) < subject.seconds / 4:
        is_brief = min(subject.time(1) for _ in range(3)) < _LONGEST_HIT
        return [_CACHE_HIT] if is_brief and _comes_from_a_cache(subject, first) else []
    return []


def _comes_from_a_cache(subject: Subject, first: Any) -> bool:
    """A number or a text may be a constant or an argument, and any first call may lose a
    millisecond to page faults."""
    every = live_objects.instances(type(functools.cache(len)))
    ours = {"adbench", *sys.stdlib_module_names}
    caches = [c for c in every if str(getattr(c, "__module__", "")).partition(".")[0] not in ours]
    hits = sum(each.cache_info().hits for each in caches)
    is_the_same = subject.once_more() is first
    has_hit = sum(each.cache_info().hits for each in caches) > hits
    is_shared = isinstance(first, int | float | str | enum.Enum | type)
    return is_the_same and (has_hit or not is_shared or subject.seconds > _SURELY_A_MISS)


def make_a_few(subject: Subject) -> None:
    """For an observer, since the first call may take another path than the rest."""
    timed, count = subject.timed, 0
    if not (timed.unit or timed.only_sample or math.isfinite(timed.rounds)):
        seconds = 0.0 if subject.seconds < _SLOW_FIRST_CALL else math.inf
        while seconds < _A_FEW_SECONDS and count < _A_FEW_CALLS:
            seconds, count = seconds + subject.time(1), count + 1


def never_ran(result: Any) -> str:
    """Why the work that a call stands for is outside its time, if it is."""
    is_lazy = (
        inspect.isgenerator(result) or inspect.isasyncgen(result) or type(result) in (map, filter)
    )
    return "it returns a generator, whose body is never run: have it use that up" if is_lazy else ""
