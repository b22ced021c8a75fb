"""A plain call, which is timed as it stands: a `Call`, or another tool's benchmark."""

import math
import numbers
import sys
import time
from collections.abc import Callable
from typing import Any

from adbench.backends import step
from adbench.backends.framework import FRAMEWORKS, Runtime, imported_runtimes
from adbench.backends.nests import seed_python
from adbench.checks import answers, results
from adbench.model.devices import Device
from adbench.model.failure import Failure
from adbench.model.sketches import Sketch
from adbench.sources.timed import Timed
from adbench.worker import timing
from adbench.workloads import Call

_WARM_ROUNDS = 3  # of a benchmark that allows only so many, and a quarter of them at most
_MOST_SECONDS_LEFT_OVER = 1.0  # rounds that were not needed are still run, if they are this quick


class CallSubject:
    def __init__(self, timed: Timed, setting_up: float = 0) -> None:
        """Makes the first call. `setting_up` is the seconds that the benchmark took to get here."""
        self.take(timed)
        self.result: Any = None
        self._wait: Callable[[Any], Any] | None = None
        started = time.perf_counter()
        self.seconds = self.time(1)
        self.first_result = setting_up + time.perf_counter() - started
        self._setting_up = setting_up / timed.rounds
        waits = [wait for runtime in imported_runtimes() if (wait := runtime.waiter(self.result))]
        self._wait = (
            (lambda result: [wait(result) for wait in waits])
            if waits[1:]
            else next(iter(waits), None)
        )
        if self._wait:
            self._wait(self.result)
        self.overhead = 0.0

    def take(self, timed: Timed) -> None:
        """The benchmark has been run again, or for the first time, as far as its call."""
        self.timed, self.left = timed, timed.rounds

    def warm(self, gpu: bool) -> bool:
        """Returns whether the call that warmed it was already as good as a sample."""
        timed, steady, calls, spent = self.timed, False, 0, 0.0
        started = time.perf_counter()

        def once() -> float:
            nonlocal calls, spent
            calls += 1
            spent += (seconds := self.time(1))
            return seconds

        if math.isinf(timed.rounds) and timed.repeats:
            self.seconds, steady = timing.warm(once, gpu)
        elif timed.repeats:
            times = [once() for _ in range(min(_WARM_ROUNDS, int(timed.rounds) // 4))]
            self.seconds = min([self.seconds, *times])
        if calls and (timed.before or timed.after or timed.unit or timed.iterations > 1):
            self.overhead = (time.perf_counter() - started - spent) / calls
        self.overhead = max(self.overhead, (timed.iterations - 1) * self.seconds) + self._setting_up
        return steady

    def time(self, number: int, clock: timing.Clock = time.perf_counter) -> float:
        """Seconds per call over so many rounds, or over those that are left."""
        timed, number = self.timed, int(min(number, self.left))
        self.left -= number
        if timed.unit:
            return self._figure()
        function, wait = timed.call, self._wait
        if number > 1 and math.isinf(timed.rounds) and not (timed.before or timed.after):
            return timing.sample((lambda: wait(function())) if wait else function, number, clock)

        def call() -> None:
            self.result = function()
            if wait:
                wait(self.result)

        def before() -> None:
            self.result = None  # or freeing it would be timed, with the last call's input
            if timed.before:
                timed.before()
                if wait:
                    wait(None)

        return timing.sample_rounds(call, before, timed.after, timed.iterations, number, clock)

    def calls(self, number: int, fresh: bool = False) -> timing.Calls:
        """So many rounds, or those that are left. A plain call's inputs are its own business."""
        timed, wait, made = self.timed, self._wait, False

        def call() -> None:
            nonlocal made
            made, self.result = True, timed.call()
            if wait:
                wait(self.result)

        for _ in range(int(min(number, self.left))):
            self.left, self.result, made = self.left - 1, None, False
            if timed.before:
                timed.before()
            try:
                yield from [call] * timed.iterations
                if not made:  # a probe had no use for it, but the test will want its result
                    call()
            finally:
                if timed.after:
                    timed.after()

    def finish(self) -> None:
        """A test may go on to count its calls."""
        if 0 < self.left < _MOST_SECONDS_LEFT_OVER / (self.seconds + self.overhead + 1e-9):
            self.time(int(self.left))

    def _figure(self) -> float:
        value = self.timed.call()
        value = value["samples"][0] if isinstance(value, dict) and value.get("samples") else value
        if not isinstance(value, numbers.Real) or math.isnan(value):
            raise Failure(f"its result, {value!r:.40}, is not a number", "skip")
        return float(value)


def timed(call: Call, device: Device) -> Timed:
    def build() -> Callable[[], Any]:
        seed_python()
        for runtime in imported_runtimes():
            runtime.seed()
        try:
            return step.build(call.setup, device.kind, **call.parameters)
        except TypeError as error:
            if not str(error).startswith("the factory returned"):
                raise
            returned = str(error).removeprefix("the factory ").partition(",")[0]
            raise Failure(
                f"the setup of {call.name} {returned}: return a function with no arguments"
            ) from None

    known = set(sys.modules) & FRAMEWORKS.keys()
    function = build()
    if known != set(sys.modules) & FRAMEWORKS.keys():  # its framework had not been seeded yet
        function = build()
    if not call.fresh:
        return Timed(function)
    current = [function]
    return Timed(lambda: current[0](), before=lambda: current.__setitem__(0, build()))


def sketch(result: Any) -> Sketch | None:
    runtimes: list[Runtime] = imported_runtimes()
    found = results.values(
        result, lambda x: next(filter(None, (r.value(x) for r in runtimes)), None)
    )
    return answers.sketch(found, results.tolerance(found), {}) if found else None
