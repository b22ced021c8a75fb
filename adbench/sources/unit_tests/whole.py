"""A whole test as something that can be timed again and again, with new fixtures each time."""

import inspect
import operator
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial, wraps
from typing import Any

from adbench.backends import seeds
from adbench.sources.timed import Timed

_clock = partial(time.perf_counter)  # which a test cannot freeze


class Rounds:
    """Each round goes through pytest's own hooks, so that its plugins work as they always do. Only
    the test's function is timed, since those hooks take longer than many a test.

    `check` raises if the phase that has just ended has failed.
    """

    def __init__(self, item: Any, check: Callable[[], None]) -> None:
        self._item, self._check, self.seconds = item, check, 0.0
        self._doctest = getattr(item, "dtest", None)
        self._globals = dict(self._doctest.globs) if self._doctest else {}

    def timed(self) -> Timed:
        found = Timed(self.call, self.set_up, self.tear_down, timer=lambda: self.seconds)
        return replace(found, through=self._through)

    def once(self, around: Callable[[], AbstractContextManager[None]] = nullcontext) -> float:
        before = self.seconds
        self.set_up()
        try:
            with around():
                self.call()
        finally:
            self.tear_down()
        return self.seconds - before

    def set_up(self) -> None:
        item = self._item
        if getattr(item, "cls", None):  # each round gets a new instance
            vars(item).pop("_instance", None)
            item._obj = None
        if hasattr(item, "_initrequest"):
            item._initrequest()
        if self._doctest:
            self._doctest.globs = dict(self._globals)
        seeds.reset_all()
        try:
            self._phase("setup")
        except BaseException:
            self.tear_down()
            raise

    def call(self, run: Callable[[Callable[[], Any]], Any] = operator.call) -> None:
        with self._timing_body(run):
            self._phase("call")

    def _through(self, follow: Callable[[Callable[[], Any]], Any]) -> Any:
        found: list[Any] = []
        self.call(lambda body: found.append(follow(body)))
        return found[0] if found else follow(lambda: None)  # a plugin has run it in its own way

    def tear_down(self) -> None:
        self._phase("teardown", nextitem=self._item.parent)

    def _phase(self, when: str, **details: Any) -> None:
        from _pytest.runner import call_and_report

        call_and_report(self._item, when, log=False, **details)  # type: ignore[arg-type]
        self._check()

    @contextmanager
    def _timing_body(self, run: Callable[[Callable[[], Any]], Any]) -> Iterator[None]:
        item = self._item
        is_plain = not self._doctest and callable(getattr(item, "function", None))
        name = "obj" if is_plain and not inspect.iscoroutinefunction(item.obj) else "runtest"
        body = getattr(item, name)

        @wraps(body)
        def timed(*args: Any, **fixtures: Any) -> Any:
            call, started = partial(body, *args, **fixtures), _clock()
            try:
                return run(call)
            finally:
                self.seconds += _clock() - started

        setattr(item, name, timed)
        try:
            yield
        finally:
            setattr(item, name, body)
