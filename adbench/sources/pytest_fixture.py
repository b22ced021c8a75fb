"""The `benchmark` fixture of pytest-benchmark or CodSpeed, with its two timing methods replaced."""

import functools
import inspect
import random
import sys
import time
from dataclasses import replace
from typing import Any

from adbench.sources.timed import Serve, Timed

PLUGINS = {
    "pytest_benchmark": "pytest_benchmark.fixture",
    "pytest_codspeed": "pytest_codspeed.plugin",
}
_QUICK_SECONDS = 0.05
_DEFAULT_TIMERS = (None, time.perf_counter)


def take_over(serve: Serve) -> None:
    for module in filter(None, map(sys.modules.get, PLUGINS.values())):
        module.BenchmarkFixture.__call__ = functools.partialmethod(_call, serve)
        module.BenchmarkFixture.pedantic = functools.partialmethod(_pedantic, serve)


def _call(fixture: Any, serve: Serve, /, *args: Any, **keywords: Any) -> Any:
    """The test gets the result of one more call, or of the first where calls are slow."""
    name = "target" if _is_codspeeds(fixture) else "function_to_benchmark"
    function = args[0] if args else keywords.pop(name)
    call = functools.partial(function, *args[1:], **keywords)
    first, seconds = _served(fixture, serve, Timed(call))
    return call() if seconds < _QUICK_SECONDS or inspect.iscoroutinefunction(call) else first


def _pedantic(
    fixture: Any,
    serve: Serve,
    target: Any,
    args: Any = (),
    kwargs: Any = None,
    setup: Any = None,
    teardown: Any = None,
    rounds: int = 1,
    warmup_rounds: int = 0,
    iterations: int = 1,
) -> Any:
    """One run of the test makes no more calls than it asks for, since they may use something up."""
    if min(rounds, iterations) < 1 or (setup and iterations > 1):
        raise ValueError(
            "pedantic needs rounds and iterations of 1 or more, and with a setup one iteration"
        )
    given = [args, kwargs or {}]

    def before() -> None:
        if made := setup(*args, **kwargs or {}) if _is_codspeeds(fixture) else setup():
            if args or kwargs:
                raise TypeError("pedantic takes no args or kwargs where its setup returns them")
            given[:] = made

    timed = Timed(
        call=(lambda: target(*given[0], **given[1]))
        if setup
        else functools.partial(target, *args, **given[1]),
        before=before if setup else None,
        after=(lambda: teardown(*given[0], **given[1])) if teardown else None,
        iterations=iterations,
        rounds=rounds,
        untimed_rounds=warmup_rounds,
    )
    return _served(fixture, serve, timed)[0]


def _is_codspeeds(fixture: Any) -> bool:
    """By its type, since its `__class__` claims to be pytest-benchmark's."""
    return type(fixture).__module__ == PLUGINS["pytest_codspeed"]


def _served(fixture: Any, serve: Serve, timed: Timed) -> tuple[Any, float]:
    """CodSpeed's fixture has no settings, and keeps no statistics."""
    if getattr(fixture, "_mode", None):
        raise RuntimeError("the benchmark fixture can be used only once in a test")
    if _is_codspeeds(fixture):
        random.seed(0)
    fixture._mode, timer = "adbench", getattr(fixture, "_timer", None)
    result, seconds = serve(
        replace(
            timed,
            timer=None if timer in _DEFAULT_TIMERS else timer,
            collects=not getattr(fixture, "_disable_gc", True),
        )
    )
    if hasattr(fixture, "_make_stats"):  # for a test that goes on to read `benchmark.stats`
        fixture._make_stats(1).update(seconds)
    return result, seconds
