"""The one loop that times a call, whichever source it came from and whatever it is timed for."""

import inspect
import math
import numbers
import sys
from collections.abc import Callable, Generator
from contextlib import closing, nullcontext
from typing import Any

from adbench.backends.framework import imported_runtimes
from adbench.model.api import Prepared
from adbench.model.failure import Failure
from adbench.model.reasons import Reason
from adbench.model.redaction import redacted
from adbench.sources.timed import Timed
from adbench.worker import cuda, timing
from adbench.worker.timing import REAL

_WARM_ROUNDS = 3  # of a benchmark that allows only so many, and a quarter of them at most
_MOST_SECONDS_LEFT_OVER = 1.0  # rounds that were not needed are still run, if they are this quick
_WORTH_A_USAGE = 1e-4  # seconds; asking the kernel just before a shorter batch would disturb it
_LONGEST_SAMPLE = 0.05  # seconds, for one of several calls


class Subject:
    def __init__(self, timed: Timed, first_result: float = 0) -> None:
        """`first_result` is the seconds that have been spent on the case so far."""
        self.first_result = self.seconds = first_result
        self.overhead, self.result = 0.0, None
        self._wait: Callable[[Any], Any] | None = None
        self.left: float = 0
        self._launches = True  # the call alone sets its work going
        self._most_calls = sys.maxsize  # in a sample
        self.flushes = False  # the GPU's cache is emptied before each call
        self.queueing = 0.0  # seconds of ordinary loops on a GPU, up to their waits
        self.take(timed)

    @property
    def on_gpu(self) -> bool:
        return cuda.is_started()

    @property
    def accelerator(self) -> str:
        """Any but NVIDIA's, for which there are only times."""
        return next(filter(None, (each.accelerator() for each in imported_runtimes())), "")

    def take(self, timed: Timed) -> None:
        """The benchmark has been run again, or for the first time, as far as its call."""
        self.timed, self.left = timed, timed.untimed_rounds
        if self.left:
            self.time(timed.untimed_rounds)
        self.left = timed.rounds

    def begin(self) -> None:
        """Makes a plain call's first, and learns from its result what later ones must wait for."""
        if self.timed.elsewhere:
            self.first_result = self.seconds = self.timed.elsewhere.seconds
            return
        imported_runtimes()  # or loading them would count towards a cold call
        started, timed = REAL.perf_counter(), self.timed
        self.overhead = self.first_result / timed.rounds

        def call() -> None:
            self.result = timed.call()
            waits = [wait for each in imported_runtimes() if (wait := each.waiter(self.result))]
            waits += [lambda result: cuda.wait()] if self.on_gpu else []
            self._wait = _all_of(waits)
            if inspect.iscoroutine(self.result):  # its body has yet to run
                self.result = (awaiting := _awaiting())(self.result)
                self._wait, self._launches = _all_of([awaiting, *waits]), False
            elif self._wait:
                self._wait(self.result)

        self.seconds = self._figure() if timed.unit else self._time(call, timed.only_sample or 1)
        self.first_result += REAL.perf_counter() - started

    def ready(self, warm: bool, gpu: bool) -> Prepared:
        timed, steady, gpu = self.timed, False, gpu or self.on_gpu or bool(self.accelerator)
        computes, warm = not warm, warm and not timed.elsewhere
        if warm and not timed.only_sample and math.isinf(timed.rounds):
            self.seconds, untimed, steady, computes = timing.warm(lambda: self.time(1), gpu)
            self.overhead = (
                untimed if timed.before or timed.after or timed.timer or self.flushes else 0
            )
        elif warm and not timed.only_sample:
            started, count = REAL.perf_counter(), min(_WARM_ROUNDS, int(timed.rounds) // 4)
            times = [self.time(1) for _ in range(count)]
            self.seconds = min([self.seconds, *times])
            untimed = (REAL.perf_counter() - started - sum(times)) / max(count, 1)
            self.overhead += max(untimed, (timed.iterations - 1) * self.seconds)
        is_one_call = not (timed.unit or timed.timer) and self.overhead < self.seconds / 2
        return Prepared(
            self.seconds,
            self.first_result,
            steady,
            overhead=self.overhead,
            unit=timed.unit,
            repeats=not timed.only_sample,
            is_one_shot=timed.rounds == 1 and not timed.untimed_rounds,
            identity=timed.identity,
            can_slice=computes and is_one_call and not gpu,
        )

    def once_more(self) -> Any:
        """The result of one more call, or of the last if the benchmark allows no more."""
        if not self.left:
            return self.result
        kept: list[Any] = []

        def call() -> None:
            result = self.timed.call()
            if inspect.iscoroutine(result):
                result = _awaiting()(result)
            elif self._wait:
                self._wait(result)
            kept[:] = [result]

        self._time(call, 1)
        if math.isfinite(self.left):
            self.result = kept[0]
        return kept[0]

    def sample(self, number: int, clock: timing.Clock | None = None) -> float:
        """The other side has just evicted this one's data from the CPU caches, so a short call is
        first made a few times untimed. One that has since become far slower is made less often."""
        if number > 1 and math.isinf(self.left):
            seconds = self.time(1 + min(number, self._most_calls) // 8)
            self._most_calls = math.ceil(_LONGEST_SAMPLE / max(seconds, 1e-9))
            number = min(number, self._most_calls)
        return self.time(number, clock)

    def time(
        self,
        number: int,
        clock: timing.Clock | None = None,
        *,
        ordinary: bool = False,
        fresh: bool = False,
    ) -> float:
        """Seconds per call over so many rounds, or over those that are left. A `plain` loop leaves
        the collector as it is, and a `fresh` one renews the inputs for each call."""
        if self.timed.unit:
            return self._figure()
        if ordinary and self._is_queued:
            return self._queued(number, fresh)
        return self._time(self._call(), number, clock, ordinary, fresh)

    def calls(
        self, number: int, fresh: bool = False, waiting: bool = True
    ) -> Generator[Callable[[], Any], None, None]:
        """The same rounds, for a probe or a profiler that makes each call itself. Unless it is
        `waiting`, a call only queues its work on a GPU, which is awaited after it."""
        apart = not waiting and self._is_queued
        call = (self.timed.launch or self.timed.call) if apart else self._call()
        with closing(self._batches(number, fresh)) as batches:
            for _ in (each for count in batches for each in range(count)):
                yield call
                if apart:
                    cuda.wait()

    def finish(self) -> None:
        """A test may go on to count its calls."""
        if 0 < self.left < _MOST_SECONDS_LEFT_OVER / (self.seconds + self.overhead + 1e-9):
            self.time(int(self.left))

    def _time(
        self,
        call: Callable[[], Any],
        number: int,
        clock: timing.Clock | None = None,
        ordinary: bool = False,
        fresh: bool = False,
    ) -> float:
        total, calls, clock = 0.0, 0, clock or self.timed.timer
        collector = nullcontext if ordinary or self.timed.collects else timing.uncollected
        with closing(self._batches(number, fresh)) as batches:
            for count in batches:
                brief = REAL.perf_counter if count * self.seconds < _WORTH_A_USAGE else None
                with collector():
                    total += timing.elapsed(call, count, clock or brief)
                calls += count
        return total / calls

    @property
    def _is_queued(self) -> bool:
        """Whether calls can follow each other on a GPU with nothing in between."""
        timed = self.timed
        # What a workload does between its calls, it only queues, as when it puts its weights back.
        is_between = timed.after or timed.timer or (timed.before and not timed.launch)
        is_bare = not is_between and math.isinf(self.left)
        return is_bare and self._launches and self.on_gpu

    def _queued(self, number: int, fresh: bool) -> float:
        """As a training loop makes them, with one wait at the end. Copying inputs is queued too."""
        launch = self.timed.launch or self.timed.call
        resets = [*filter(None, [self.timed.renew if fresh else None, self.timed.before])]
        with self.timed.mode():
            started = REAL.perf_counter()
            for _ in range(number):
                for reset in resets:
                    reset()
                launch()
            self.queueing += REAL.perf_counter() - started
            cuda.wait()
            return (REAL.perf_counter() - started) / number

    def _batches(self, number: int, fresh: bool) -> Generator[int, None, None]:
        """Yields how many calls to make at once, and does the untimed work in between."""
        timed, number = self.timed, int(min(number, self.left))
        resets = [work for work in (timed.renew if fresh else None, timed.before) if work]
        resets += [cuda.flush_l2] if self.flushes else []
        with timed.mode():
            for rounds in [1] * number if resets or timed.after else [number]:
                self.left -= rounds
                if math.isfinite(self.left):  # or freeing it would be timed
                    self.result = None
                for reset in resets:
                    reset()
                if resets and self._wait:
                    self._wait(None)
                elif resets and self.on_gpu:
                    cuda.wait()
                try:
                    yield rounds * timed.iterations
                finally:
                    if timed.after:
                        timed.after()

    def _call(self) -> Callable[[], Any]:
        function, wait = self.timed.call, self._wait

        def keeping() -> None:
            self.result = function()
            if wait:
                wait(self.result)

        if math.isfinite(self.left):  # its test wants the last result, and allows no other call
            return keeping
        return (lambda: wait(function())) if wait else function

    def _figure(self) -> float:
        value = self.timed.call()
        value = value["samples"][0] if isinstance(value, dict) and value.get("samples") else value
        if not isinstance(value, numbers.Real) or math.isnan(value):
            raise Failure(
                f"its result, {redacted(repr(value)):.40}, is not a number", Reason.SKIPPED
            )
        return float(value)


def _awaiting() -> Callable[[Any], Any]:
    import asyncio

    if asyncio._get_running_loop():
        raise Failure(
            "it returns a coroutine, which cannot be awaited inside a running event loop: "
            "make the test a plain function"
        )
    run = asyncio.new_event_loop().run_until_complete
    return lambda result: run(result) if inspect.iscoroutine(result) else None


def _all_of(waits: list[Callable[[Any], Any]]) -> Callable[[Any], Any] | None:
    if waits[1:]:
        return lambda result: [wait(result) for wait in waits]
    return waits[0] if waits else None
