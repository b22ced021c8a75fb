"""Watches a running test for the calls of some functions, and changes nothing in the project.

A profile hook sees a call however the function was reached. A call is then timed from inside that
hook, where its fixtures, patches and modes such as `torch.no_grad` still hold.
"""

import dis
import inspect
import linecache
import math
import sys
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from adbench.backends import arrays, live_objects
from adbench.model.calls import Function, Line, Shape
from adbench.sources.timed import Observed
from adbench.sources.unit_tests.arguments import Arguments

_MOST_CALLS = 200  # of one function in one test, after which they are only counted
# torch.compile interprets a function itself, and calls this method at the start of each line.
_DYNAMO_METHOD = "starts_line"
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


@dataclass
class Call:
    function: Function
    frame: FrameType  # its own, or that of the compiled caller through which it can be timed
    arguments: Arguments  # of that frame
    shapes: tuple[Shape, ...]  # that the function itself is given
    occurrence: int
    files: tuple[str, ...]  # the test's and the function's
    caller: Function | None  # the nearest in the library that is not being traced
    compiler: arrays.Arrays | None = None  # set if the frame is a compiled caller's
    traced: Function | None = None  # the outermost function of the library that this compiles
    lines: set[Line] = field(default_factory=set)
    spares: dict[int, Callable[[], Any]] = field(default_factory=dict)  # of donated arrays

    def is_public(self, text: str) -> bool:
        """Text that the code does not spell out may be a secret, from wherever it was read."""
        quoted = (f"'{text}'", f'"{text}"')
        return any(each in _source(file) for file in self.files for each in quoted)

    def target(self, decorated: bool) -> Callable[..., Any]:
        own = function_of(self.frame)
        if self.compiler:
            return self.compiler.entry_point(own)
        outer = _by_name(self.frame) if decorated else None
        return outer if callable(outer) else own


class Files(NamedTuple):
    locate: Callable[[str], str]  # gives a path's name in the project, or "" for a library's
    is_test: Callable[[str], bool]  # by such a name
    running: str  # the path of the test that is watched


class Watcher:
    """`on_start` and `on_return` get each outermost call. `on_return` also gets its result, and
    is left out if the call raised."""

    def __init__(
        self,
        files: Files,
        functions: Collection[Function],
        on_start: Callable[[Call], None],
        on_return: Callable[[Call, Any], None],
        notes_entries: bool = False,
    ) -> None:
        self._files, self._functions = files, functions
        self._on_start, self._on_return = on_start, on_return
        self._names = {each.name.rpartition(".")[2] for each in functions} | {_DYNAMO_METHOD}
        self.open: list[Call] = []
        self.counts, self._occurrences = Counter[Function](), Counter[object]()
        self._suspended: dict[FrameType, list[Call]] = {}
        self._notes_entries = notes_entries
        self.entries: dict[Function, None] = {}  # the library's functions that the test has called
        self._entry: FrameType | None = None  # the frame of the one that is running
        self._calls_left = math.inf
        self._on_limit: Callable[[], None] = lambda: None

    def limit(self, calls: int, then: Callable[[], None]) -> None:
        """After so many calls of any of the project's functions it stops watching. Calls that are
        under way count as having returned."""
        self._calls_left, self._on_limit = calls, then

    @property
    def has_reached_limit(self) -> bool:
        return self._calls_left <= 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        sys.setprofile(self._on_event if self._functions or self._notes_entries else None)
        try:
            yield
        finally:
            sys.setprofile(None)

    def _on_event(self, frame: FrameType, event: str, result: Any) -> None:
        if event == "call":
            if (code := frame.f_code).co_name in self._names:
                self._begin(frame)
            if self._files.locate(code.co_filename):
                if self._notes_entries and not self._entry:
                    self._enter(frame)
                self._calls_left -= 1
                if not self._calls_left:
                    self._give_up()
        elif event == "return":
            if frame is self._entry:
                self._entry = None
            if self.open and any(call.frame is frame for call in self.open):
                self._end(frame, result)

    def _enter(self, frame: FrameType) -> None:
        for function in self._of_the_library([frame], until_a_test=True):
            self.entries.pop(function, None)
            self.entries[function], self._entry = None, frame

    def _give_up(self) -> None:
        sys.setprofile(None)
        for call in self.open:
            self._on_return(call, None)
        self._on_limit()

    def _end(self, frame: FrameType, result: Any) -> None:
        ended = [call for call in self.open if call.frame is frame]
        self.open = [call for call in self.open if call.frame is not frame]
        is_reported = frame in self._suspended
        if frame.f_code.co_flags & _RESUMABLE:
            self._suspended[frame] = ended
        # From Python 3.13 on, a frame that yields has already moved on to its next instruction.
        last = dis.opname[frame.f_code.co_code[frame.f_lasti]]
        if last.startswith(("RETURN", "YIELD", "RESUME")) and not is_reported:
            for call in ended:
                self._on_return(call, result)

    def _begin(self, frame: FrameType) -> None:
        code = frame.f_code
        if code.co_name == _DYNAMO_METHOD:
            code = getattr(frame.f_locals.get("self"), "f_code", code)
        elif code.co_flags & _RESUMABLE and frame.f_lineno != code.co_firstlineno:
            self.open += self._suspended.get(frame, ())
            return
        function = Function(self._files.locate(code.co_filename), code.co_qualname)
        if function in self._functions and not any(c.function == function for c in self.open):
            self.counts[function] += 1
            if self.counts[function] <= _MOST_CALLS:
                self.open.append(call := self._call(function, code, frame))
                self._on_start(call)

    def _call(self, function: Function, code: CodeType, frame: FrameType) -> Call:
        callers = ((kind, kind.compiled_caller(frame)) for kind in arrays.kinds())
        compiler, entry = next((each for each in callers if each[1]), (None, None))
        # torch.compile may be compiling this very hook, and gives the function no real arguments.
        is_hidden = entry and "_dynamo" in entry.f_code.co_filename
        entry = entry and self._wrapper_around(entry)
        arguments = Arguments.of(entry or frame)
        shapes = (arguments if is_hidden else Arguments.of(frame)).shapes()
        self._occurrences[function, shapes] += 1
        outer = arrays.outer_frames(frame.f_back)
        start = outer.index(entry) + 1 if entry else 0
        caller = next(self._of_the_library(outer[start:], until_a_test=True), None)
        files = self._files.running, code.co_filename
        occurrence = self._occurrences[function, shapes]
        call = Call(function, entry or frame, arguments, shapes, occurrence, files, caller)
        if not entry:
            return call
        if entry.f_code.co_name == "__call__":  # whose first argument is the compiled function
            call.arguments = replace(arguments, labels=("self",))
        traced = [function, *self._of_the_library(outer[:start], until_a_test=False)][-1]
        return replace(call, compiler=compiler, traced=traced)

    def _wrapper_around(self, entry: FrameType) -> FrameType:
        """The call as its author wrote it, if another library, such as equinox, passed it on."""
        passing_on = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
        for frame in arrays.outer_frames(entry.f_back):
            code = frame.f_code
            if self._files.locate(code.co_filename) or code.co_filename.startswith("<doctest"):
                break
            if code.co_flags & passing_on == passing_on and code.co_argcount <= 1:
                entry = frame
        return entry

    def _of_the_library(
        self, frames: Sequence[FrameType], until_a_test: bool
    ) -> Iterator[Function]:
        """Other than lambdas and comprehensions."""
        for code in (each.f_code for each in frames):
            if not (file := self._files.locate(code.co_filename)):
                continue
            if self._files.is_test(file):
                if until_a_test:
                    return
            elif not code.co_name.startswith("<"):
                yield Function(file, code.co_qualname)


class LineCheck:
    """Sees whether a call runs these lines, and whether its repeat runs them again.

    Some state cannot be put back, such as a file or another library's cache. A repeat then takes
    another path, and its time says nothing of the lines that it has left out.
    """

    def __init__(
        self, lines: frozenset[Line], observed: Observed, locate: Callable[[str], str]
    ) -> None:
        self._lines, self._observed, self._locate = lines, observed, locate
        self._compiled: set[Line] = set()  # which a repeat runs as part of a compiled program
        self.unreached = self.only_at_first = frozenset[Line]()

    @contextmanager
    def first(self) -> Iterator[None]:
        has_other_threads = threading.active_count() > 1  # whose lines may not be seen
        with self._waiting_for(self._lines) as left:
            yield
        self._lines -= left | self._compiled
        self.unreached = frozenset(() if has_other_threads else left)

    @contextmanager
    def repeat(self) -> Iterator[None]:
        with self._waiting_for(self._lines) as left:
            yield
        self.only_at_first = frozenset(left)

    @contextmanager
    def _waiting_for(self, lines: frozenset[Line]) -> Iterator[set[Line]]:
        """Gives those that have not run. Observing is slow, so it ends once all have."""
        left, observed = set(lines), self._observed

        def on_line(path: str, number: int) -> None:
            if (line := (self._locate(path), number)) in left:
                left.discard(line)
                if any(kind.compiled_caller(sys._getframe()) for kind in arrays.kinds()):
                    self._compiled.add(line)
                if not left:
                    observed.stop()

        if left:
            observed.on_line = on_line
            observed.follow()
            observed.see_lines_again()
        try:
            yield left
        finally:
            observed.stop()


def when_left(frame: FrameType, action: Callable[[], None]) -> None:
    """Acts once the returning frame's caller runs again. Until then JAX is still filling the cache
    of a jitted function, which it refuses to call meanwhile."""
    caller = frame.f_back

    def on_event(now: FrameType, event: str, argument: Any) -> None:
        is_called = event == "call" and now.f_back is caller
        if now is caller or (is_called and "/jax/" not in now.f_code.co_filename):
            action()

    sys.setprofile(on_event)


def function_of(frame: FrameType) -> FunctionType:
    """A frame knows only its code. Of several closures, this is the one with its values."""
    code, named = frame.f_code, _by_name(frame)
    with suppress(ValueError):
        named = inspect.unwrap(named, stop=lambda each: getattr(each, "__code__", None) is code)
    if getattr(named, "__code__", None) is code:
        return named
    found = [each for each in live_objects.referrers(code) if type(each) is FunctionType]

    def agreement(function: FunctionType) -> int:
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        return sum(_contents(cell) is frame.f_locals.get(name) for name, cell in cells)

    return max(found, key=agreement)


def defaults_of(frame: FrameType) -> dict[str, Any]:
    known = _defaults(frame.f_code)
    if not known:
        own, names = function_of(frame), frame.f_code.co_varnames[: frame.f_code.co_argcount]
        last = zip(reversed(names), reversed(own.__defaults__ or ()), strict=False)
        known.append(dict(last) | (own.__kwdefaults__ or {}))
    return known[0]


@cache
def _defaults(code: CodeType) -> list[dict[str, Any]]:
    """A place for them, since finding the function of a closure is slow."""
    return []


@cache
def _source(file: str) -> str:
    return "".join(linecache.getlines(file))


def _by_name(frame: FrameType) -> Any:
    """What the function's qualified name leads to, with any decorators."""
    first, *rest = frame.f_code.co_qualname.split(".")
    found = frame.f_globals.get(first)
    for name in rest:
        found = inspect.getattr_static(found, name, None)
    return found.__func__ if isinstance(found, staticmethod | classmethod) else found


def _contents(cell: Any) -> Any:
    with suppress(ValueError):  # it is empty
        return cell.cell_contents
