"""One live call as something that can be timed again and again, at its own size or a larger one."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from time import perf_counter
from types import ModuleType
from typing import Any

from adbench.backends import arrays
from adbench.backends.framework import imported_runtimes
from adbench.model.calls import ChosenCall, Doubling, Growth
from adbench.model.failure import Failure
from adbench.sources.timed import Timed
from adbench.sources.unit_tests import state
from adbench.sources.unit_tests.arguments import (
    Arguments,
    candidates,
    doubled,
    elements,
    kind_of,
    most_steps,
)
from adbench.sources.unit_tests.watching import Call, defaults_of

_LONG_ENOUGH = 0.02  # seconds of a call, at which its arguments stop growing
_MOST_ITEMS = 100_000  # that are taken from an iterator, which may be endless


def name_of(call: Call, arguments: Arguments | None = None, reverse: bool = False) -> str:
    given, pass_ = arguments or call.arguments, ", reverse" if reverse else ""
    if call.compiler:
        return f"{call.function} through its compiled caller({given.described({})}){pass_}"
    return f"{call.function}({given.described(defaults_of(call.frame))}){pass_}"


def is_abstract(call: Call) -> bool:
    kinds = ((kind_of(each), each) for each in call.arguments.arrays())
    return any(kind and kind.is_abstract(each) for kind, each in kinds)


class Repeatable:
    """`modules` are the project's, whose variables may hold a cache."""

    def __init__(self, call: Call, chosen: ChosenCall, modules: Sequence[ModuleType]) -> None:
        if is_abstract(call):
            raise Failure("its arguments are tracers, and it has no compiled caller")
        self._call, self._chosen, self._modules = call, chosen, modules
        self._target, self.shapes = call.target(chosen.decorated), call.arguments.shapes()
        self._globals = state.of_modules(modules)
        self._items = {id(v): _items(v) for v in call.arguments.values if _is_used_up(v)}

    def name(self, chosen: ChosenCall) -> str:
        shapes = doubled(self.shapes, chosen.doublings, chosen.steps)
        return name_of(self._call, self._call.arguments.resized(shapes, False), chosen.reverse)

    def timed(self, chosen: ChosenCall) -> Timed:
        """Makes the call once, to see what it changes, and puts that back."""
        given = self._call.arguments.resized(doubled(self.shapes, chosen.doublings, chosen.steps))
        call, renew = self._bound(given)
        saved = self._globals + state.of_arguments([*given.values, self._target], self._modules)
        changed: list[arrays.Saved] = []

        def before() -> None:
            renew()
            for each in changed:
                each.restore()

        try:
            _wait(call())
        finally:
            changed += (each for each in saved if each.has_changed())
            before()
        return Timed(call, before=before if changed or self._items else None)

    def grown(self, growth: Growth) -> ChosenCall | None:
        """None if the call accepts no larger arguments, or is slow enough as it is."""
        limit, seconds = growth.within, self.seconds(self._chosen)
        offers = [[each] for each in limit.doublings] if limit else None
        accepted: list[Doubling] = []
        for alternatives in offers or candidates(self.shapes, growth.varied):
            taken = {axis for each in accepted for axis in each}
            free = (each for each in alternatives if taken.isdisjoint(each))
            accepted += islice((each for each in free if self._accepts((*accepted, each))), 1)
        most = most_steps(self.shapes, accepted)
        most = min(most, limit.steps) if limit else most
        sizes = [replace(self._chosen, doublings=tuple(accepted), steps=n) for n in range(most + 1)]
        if wanted := [
            size for size in sizes[1:] if self.name(size) in _with_forward(growth.wanted)
        ]:
            return wanted[0]
        return self._largest(sizes, seconds)

    def _largest(self, sizes: Sequence[ChosenCall], seconds: float) -> ChosenCall | None:
        """Each size may have to be compiled, so it leaps as far as a quadratic cost would allow."""
        counts = [elements(self.shapes, size.doublings, size.steps) for size in sizes]
        reached, last = 0, len(sizes) - 1
        while reached < last and seconds < _LONG_ENOUGH:
            allowed = counts[reached] * math.sqrt(2 * _LONG_ENOUGH / seconds)
            step = max([reached + 1, *(n for n in range(last + 1) if counts[n] <= allowed)])
            try:
                seconds, reached = self.seconds(sizes[step]), step
            except Exception:
                last = step - 1
        return sizes[reached] if reached else None

    def _accepts(self, doublings: tuple[Doubling, ...]) -> bool:
        try:
            self.timed(replace(self._chosen, doublings=doublings, steps=len(doublings)))
        except Exception:
            return False
        return True

    def seconds(self, chosen: ChosenCall) -> float:
        timed, times = self.timed(chosen), []
        for _ in range(2):
            started = perf_counter()
            _wait(timed.call())
            times.append(perf_counter() - started)
            if timed.before:
                timed.before()
        return max(min(times), 1e-7)

    def _bound(self, given: Arguments) -> tuple[Callable[[], Any], Callable[[], None]]:
        """The call, and what gives it new iterators in place of those that it has used up."""
        positional, named, target = list(given.positional), dict(given.named), self._target

        def renew() -> None:
            for holder, pairs in (
                (positional, enumerate(given.positional)),
                (named, given.named.items()),
            ):
                for key, value in pairs:
                    if id(value) in self._items:
                        holder[key] = iter(self._items[id(value)])  # type: ignore[index]

        renew()
        call: Callable[[], Any] = partial(target, *positional, **named)
        if self._items:
            call = lambda: target(*positional, **named)  # noqa: E731
        if self._call.frame.f_code.co_flags & inspect.CO_GENERATOR:
            call = partial(lambda lazy: list(islice(lazy(), _MOST_ITEMS)), call)
        for kind in arrays.kinds() if self._chosen.reverse else ():
            if both := kind.with_reverse_pass(call, given.arrays(), given.values):
                return both, renew
        if self._chosen.reverse:
            raise Failure("none of its arguments has a gradient")
        return call, renew


def _with_forward(names: Sequence[str]) -> set[str]:
    return {*names, *(name.removesuffix(", reverse") for name in names)}


def _is_used_up(value: Any) -> bool:
    return isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools")


def _items(iterator: Iterator[Any]) -> list[Any]:
    return list(islice(iterator, _MOST_ITEMS))


def _wait(result: Any) -> None:
    if inspect.iscoroutine(result):
        result.close()
    for wait in filter(None, (runtime.waiter(result) for runtime in imported_runtimes())):
        wait(result)
