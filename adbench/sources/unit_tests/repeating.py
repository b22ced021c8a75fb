"""One live call as something that can be timed again and again, at its own size or a larger one."""

import inspect
import math
import resource
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any, NamedTuple

from adbench.backends import arrays
from adbench.backends.framework import imported_runtimes
from adbench.model.calls import ChosenCall, Doubling, Growth, Rehearsal, Shape, Variation
from adbench.model.failure import Failure
from adbench.sources.timed import Timed
from adbench.sources.unit_tests import growing, state, writing
from adbench.sources.unit_tests.arguments import Arguments, kind_of, shape_of, size_of
from adbench.sources.unit_tests.watching import Call, LineCheck, defaults_of

_LONG_ENOUGH = 0.02  # seconds of a call, at which its arguments stop growing
_MOST_ITEMS = 100_000  # that are taken from an iterator, which may be endless
_MOST_MEMORY, _LARGEST_RESULT = 2 * 10**9, 256 * 10**6  # bytes of a grown call
_REPEATS_WITH_STATE = 3

_Around = Callable[[], AbstractContextManager[None]]


class _Cost(NamedTuple):
    seconds: float
    returned: int  # bytes


class _TooLarge(Exception):
    pass


def name_of(call: Call, sizes: Sequence[Shape] = (), reverse: bool = False) -> str:
    pass_ = ", reverse" if reverse else ""
    if call.compiler:
        told = call.arguments.described({}, call.is_public, sizes)
        return f"{call.traced}({told}), {call.compiler.transformed}{pass_}"
    told = call.arguments.described(defaults_of(call.frame), call.is_public, sizes)
    return f"{call.function}({told}){pass_}"


def is_abstract(call: Call) -> bool:
    kinds = ((kind_of(each), each) for each in call.arguments.arrays())
    return any(kind and kind.is_abstract(each) for kind, each in kinds)


def spares(arguments: Arguments) -> dict[int, Callable[[], Any]]:
    """For each array that a call could donate, by its identity, what makes it again."""
    held = ((kind_of(each), each) for each in arguments.arrays(in_objects=True))
    return {id(each): make for kind, each in held if kind and (make := kind.spare(each))}


class Repeatable:
    """`modules` are the project's, whose variables may hold a cache."""

    def __init__(
        self,
        call: Call,
        chosen: ChosenCall,
        modules: Sequence[ModuleType],
        objection: Callable[[], Failure | None],
    ) -> None:
        if is_abstract(call):
            raise Failure("its arguments are tracers, and it has no compiled caller")
        self._call, self._chosen, self._modules, self._objection = call, chosen, modules, objection
        self._target, self._changes_modules = call.target(chosen.decorated), False
        self._globals = state.of_modules(modules) if chosen.changes_modules else []
        self._items = {id(v): _items(v) for v in call.arguments.values if _is_used_up(v)}
        self._given = _renewed(call.arguments, call.spares)
        self._sizes = tuple(map(shape_of, self._given.growable()))
        self._donates = True  # until a call has shown that it does not
        # Of the last call that `timed` has made:
        self._returned, self._changes_state, self._bytes = 0, False, 0

    def rehearse(self, growth: Growth | None, check: LineCheck) -> Rehearsal:
        chosen, is_direct = self._chosen, not self._call.compiler
        timed = self._repeated(chosen, check.first if is_direct else nullcontext)
        if is_direct:
            self._seconds(timed, check.repeat)
        cost = self._cost_of(timed)
        found = Rehearsal(
            *(self._name(chosen), self._call.arguments.shapes(), is_direct),
            growable=self._sizes,
            unreached=check.unreached,
            only_at_first=check.only_at_first,
            changes_state=self._changes_state,
            statement=self._statement(chosen),
        )
        if growth:
            with _memory_limit(_MOST_MEMORY):
                grown = self._grown(growth, cost)
            if grown:
                found = replace(found, grown=grown, grown_name=self._name(grown))
                found = replace(found, grown_bytes=size_of(self._resized(grown).values))
                found = replace(found, grown_statement=self._statement(grown))
            else:
                found = replace(found, why_not_grown=self._why_not_grown(cost))
        found = replace(found, can_keep_state=self._can_keep_state())
        return replace(found, changes_modules=self._changes_modules)

    def timed(self, chosen: ChosenCall) -> Timed:
        if not chosen.once:
            return self._repeated(chosen)
        bound = Bound(self._target, self._resized(chosen), self._items, {})
        return Timed(
            self._whole_call(bound), bound.renew, only_sample=1, arguments=bound.changeable
        )

    def _repeated(self, chosen: ChosenCall, around: _Around = nullcontext) -> Timed:
        """Makes the call once, to see what it changes, and puts that back."""
        given = self._resized(chosen)
        bound = Bound(self._target, given, self._items, spares(given) if self._donates else {})
        call = self._whole_call(bound)
        saved = state.of_arguments([*given.values, self._target], self._modules)
        generators, changed = state.of_generators(), list[arrays.Saved]()

        def before() -> None:
            bound.renew()
            for each in changed:
                each.restore()

        try:
            with around():
                result = call()
            self._returned = size_of(_awaited(result))
        finally:
            self._donates = bound.note_donated() or (self._donates and bool(chosen.steps))
            changed += (each for each in self._globals if each.has_changed())
            self._changes_modules |= bool(changed)
            changed += (each for each in saved if each.has_changed())
            self._changes_state = bool(changed)
            changed += (each for each in generators if each.has_changed())
            before()
            self._check()
        if chosen.keeps_state:
            changed.clear()
        needs_renewing = changed or bound.uses_up_arguments
        return Timed(call, before=before if needs_renewing else None, arguments=bound.changeable)

    def _name(self, chosen: ChosenCall) -> str:
        sizes = growing.doubled(self._sizes, chosen.doublings, chosen.steps) if chosen.steps else ()
        return name_of(replace(self._call, arguments=self._given), sizes, chosen.reverse)

    def _statement(self, chosen: ChosenCall) -> tuple[str, str] | None:
        if self._call.compiler or chosen.reverse:
            return None
        sizes = growing.doubled(self._sizes, chosen.doublings, chosen.steps)
        return writing.statement(self._call, self._given, sizes)

    def _resized(self, chosen: ChosenCall) -> Arguments:
        self._given = _renewed(self._call.arguments, self._call.spares)
        sizes = growing.doubled(self._sizes, chosen.doublings, chosen.steps)
        return self._given.resized(sizes, partial(growing.grown, variation=chosen.variation))

    def _can_keep_state(self) -> bool:
        """This comes last, since it leaves the state changed."""
        try:
            timed = self.timed(replace(self._chosen, keeps_state=True))
            for _ in range(_REPEATS_WITH_STATE):
                self._seconds(timed)
        except Exception:
            return False
        return True

    def _why_not_grown(self, cost: _Cost) -> str:
        if cost.seconds >= _LONG_ENOUGH or sum(map(math.prod, self._sizes)) > _MOST_ITEMS:
            return ""  # it is large enough as it is
        if self._sizes:
            return "it accepts no larger arguments"
        if any(type(value) is int for value in self._given.values):
            return "it is given no array or list, and a size that is an integer is never grown"
        return "it is given no array, list, dict or set"

    def _grown(self, growth: Growth, cost: _Cost) -> ChosenCall | None:
        """None if the call accepts no larger arguments, or is slow enough as it is."""
        if cost.seconds >= _LONG_ENOUGH and not growth.wanted:
            return None
        limit, best = growth.within, None
        if limit and any(i >= len(self._sizes) for own in limit.doublings for i, _ in own):
            return None
        doublings = self._doublings(growth)
        size = growing.realistic_size(self._given.growable())
        most = growing.most_steps(self._sizes, doublings, size)
        steps = range(min(most, limit.steps if limit else most) + 1)
        for variation in reversed(range((limit.variation if limit else Variation.ALL) + 1)):
            own = replace(self._chosen, doublings=doublings, variation=Variation(variation))
            sizes = [replace(own, steps=count) for count in steps]
            wanted = [size for size in sizes[1:] if self._name(size) in _forward(growth.wanted)]
            if wanted and self._accepts(wanted[0]):
                return wanted[0]
            found, was_refused = self._largest(sizes, cost)
            best = found if found and found.steps > (best.steps if best else 0) else best
            if not was_refused:  # or the new values may be what it has refused
                break
        return best

    def _doublings(self, growth: Growth) -> tuple[Doubling, ...]:
        offers = [[each] for each in growth.within.doublings] if growth.within else None
        accepted: list[Doubling] = []
        for alternatives in offers or growing.candidates(self._sizes, growth.varied):
            taken = {axis for each in accepted for axis in each}
            for doubling in (each for each in alternatives if taken.isdisjoint(each)):
                own = (*accepted, doubling)
                if self._accepts(replace(self._chosen, doublings=own, steps=len(own))):
                    accepted.append(doubling)
                    break
        return tuple(accepted)

    def _largest(self, sizes: Sequence[ChosenCall], cost: _Cost) -> tuple[ChosenCall | None, bool]:
        """Each size may have to be compiled, so it leaps as far as a quadratic cost would allow.

        Also returns whether an error of the call's own has stopped it.
        """
        counts = [growing.elements(self._sizes, size.doublings, size.steps) for size in sizes]
        reached, last, was_refused = 0, len(sizes) - 1, False
        while reached < last and cost.seconds < _LONG_ENOUGH:
            room = min(2 * _LONG_ENOUGH / cost.seconds, _LARGEST_RESULT / (cost.returned or 1))
            allowed = counts[reached] * math.sqrt(room)
            step = max([reached + 1, *(n for n in range(last + 1) if counts[n] <= allowed)])
            try:
                cost, reached = self._cost(sizes[step]), step
            except Exception as error:
                last, was_refused = step - 1, not isinstance(error, _TooLarge | MemoryError)
        return sizes[reached] if reached else None, was_refused

    def _accepts(self, chosen: ChosenCall) -> bool:
        try:
            self.timed(chosen)
        except Exception:
            return False
        return self._returned < _LARGEST_RESULT

    def _cost(self, chosen: ChosenCall) -> _Cost:
        timed = self.timed(chosen)
        if chosen.steps and self._returned >= _LARGEST_RESULT:
            raise _TooLarge
        return self._cost_of(timed)

    def _cost_of(self, timed: Timed) -> _Cost:
        seconds = self._seconds(timed)
        if seconds < _LONG_ENOUGH:
            seconds = min(seconds, self._seconds(timed))
        return _Cost(max(seconds, 1e-7), self._returned)

    def _seconds(self, timed: Timed, around: _Around = nullcontext) -> float:
        started = perf_counter()
        with around():
            _awaited(timed.call())
        seconds = perf_counter() - started
        if timed.before:
            timed.before()
        self._check()
        return seconds

    def _check(self) -> None:
        if objection := self._objection():
            raise objection

    def _whole_call(self, bound: "Bound") -> Callable[[], Any]:
        """It returns only when the function's body has run to its end."""
        call: Callable[[], Any] = bound.call
        flags = self._call.frame.f_code.co_flags
        if flags & inspect.CO_GENERATOR:
            call = lambda: _items(bound.call())  # noqa: E731
        elif flags & inspect.CO_ASYNC_GENERATOR:
            call = lambda: _event_loop().run_until_complete(_drained(bound.call()))  # noqa: E731
        elif flags & inspect.CO_COROUTINE:
            call = lambda: _event_loop().run_until_complete(bound.call())  # noqa: E731
        given = bound.arguments
        for kind in arrays.kinds() if self._chosen.reverse else ():
            if both := kind.with_reverse_pass(call, given.arrays(), given.values):
                return both
        if self._chosen.reverse:
            raise Failure("none of its arguments has a gradient")
        return call


class Bound:
    """A function with its arguments. An iterator or a donated array serves one call only."""

    def __init__(
        self,
        target: Callable[..., Any],
        given: Arguments,
        items: dict[int, list[Any]],
        spare: dict[int, Callable[[], Any]],
    ) -> None:
        self._target, self._given, self._items = target, given, items
        self._spares, self._donated = spare, dict[int, Callable[[], Any]]()
        self.renew()

    @property
    def uses_up_arguments(self) -> bool:
        return bool(self._items or self._donated)

    def call(self) -> Any:
        return self._call()

    def note_donated(self) -> bool:
        """After the first call. Returns whether it has donated anything."""
        held = ((kind_of(each), each) for each in self._given.arrays(in_objects=True))
        gone = {id(each) for kind, each in held if kind and kind.is_donated(each)}
        self._donated = {key: make for key, make in self._spares.items() if key in gone}
        self._spares = {}
        return bool(gone)

    def renew(self) -> None:
        def new(value: Any) -> Any:
            if id(value) in self._items:
                return iter(self._items[id(value)])
            return self._donated[id(value)]() if id(value) in self._donated else value

        own = self._given
        if self.uses_up_arguments:
            own = own.replaced(new, in_objects=bool(self._donated))
        self.arguments, self._call = own, partial(self._target, *own.positional, **own.named)

    def changeable(self) -> dict[str, Any]:
        """The arrays and lists that the last call was given."""
        labelled = enumerate(self.arguments.labelled(), 1)
        return {
            label or str(place): value
            for place, (label, value) in labelled
            if type(value) is list or ((kind := kind_of(value)) and kind.is_mutable)
        }


def _renewed(arguments: Arguments, spare: dict[int, Callable[[], Any]]) -> Arguments:
    """The test's own call, or an earlier one here, may have donated some of its arrays."""

    def new(value: Any) -> Any:
        kind = kind_of(value) if id(value) in spare else None
        return spare[id(value)]() if kind and kind.is_donated(value) else value

    return arguments.replaced(new, in_objects=True) if spare else arguments


def _forward(names: Sequence[str]) -> set[str]:
    return {*names, *(name.removesuffix(", reverse") for name in names)}


def _is_used_up(value: Any) -> bool:
    return isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools")


def _items(iterator: Iterator[Any]) -> list[Any]:
    return list(islice(iterator, _MOST_ITEMS))


async def _drained(generator: Any) -> list[Any]:
    items = []
    async for item in generator:
        items.append(item)
        if len(items) == _MOST_ITEMS:
            break
    return items


@cache
def _event_loop() -> Any:
    """The test's own loop is stuck in this very call, and never runs again."""
    import asyncio

    asyncio._set_running_loop(None)
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    return loop


@contextmanager
def _memory_limit(more: int) -> Iterator[None]:
    """Meanwhile an allocation fails if the process would hold so many more bytes. Only Linux can
    enforce that."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux":
        pages = int(Path("/proc/self/statm").read_text().split()[5])
        limit = pages * resource.getpagesize() + more
        if not 0 <= before[0] <= limit:
            with suppress(ValueError):
                resource.setrlimit(resource.RLIMIT_DATA, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def _awaited(result: Any) -> Any:
    for wait in filter(None, (runtime.waiter(result) for runtime in imported_runtimes())):
        wait(result)
    for kind in arrays.kinds():
        kind.wait_for_device()
    return result
