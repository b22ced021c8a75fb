"""Watches a running test for the calls of some functions, and changes nothing in the project.

A profile hook sees a call however the function was reached. A call is then timed from inside that
hook, where its fixtures, patches and modes such as `torch.no_grad` still hold.
"""

import dis
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from types import CodeType, FrameType, FunctionType
from typing import Any

from adbench.backends import arrays, live_objects
from adbench.model.calls import Function, Shape
from adbench.sources.unit_tests.arguments import Arguments

_MOST_CALLS = 200  # of one function in one test, after which it is no longer looked at
# torch.compile interprets a function itself, and calls this method at the start of each line.
_DYNAMO_METHOD = "starts_line"


@dataclass
class Call:
    function: Function
    frame: FrameType  # its own, or that of the compiled caller through which it can be timed
    arguments: Arguments  # of that frame
    shapes: tuple[Shape, ...]  # that the function itself is given
    occurrence: int
    compiler: arrays.Arrays | None = None  # set if the frame is a compiled caller's
    lines: set[tuple[str, int]] = field(default_factory=set)

    def target(self, decorated: bool) -> Callable[..., Any]:
        own = function_of(self.frame)
        if self.compiler:
            return self.compiler.entry_point(own)
        outer = _by_name(self.frame) if decorated else None
        return outer if callable(outer) else own


class Watcher:
    """`on_start` and `on_return` get each outermost call. `on_return` also gets its result, and
    is left out if the call raised. The changed `lines` that a call runs are noted in it."""

    def __init__(
        self,
        locate: Callable[[str], str],
        functions: Collection[Function],
        on_start: Callable[[Call], None],
        on_return: Callable[[Call, Any], None],
        lines: Collection[tuple[str, int]] = (),
    ) -> None:
        self._locate, self._functions, self._lines = locate, functions, lines
        self._on_start, self._on_return = on_start, on_return
        self._names = {each.name.rpartition(".")[2] for each in functions} | {_DYNAMO_METHOD}
        self._files = {file for file, _ in lines}
        self._open: list[Call] = []
        self._counts, self._totals = Counter[object](), Counter[Function]()

    @contextmanager
    def watching(self) -> Iterator[None]:
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(None)
            if self._lines:
                sys.settrace(None)

    def _on_event(self, frame: FrameType, event: str, result: Any) -> None:
        if event == "call" and frame.f_code.co_name in self._names:
            self._begin(frame)
        elif event == "return" and self._open and any(c.frame is frame for c in self._open):
            self._end(frame, result)

    def _end(self, frame: FrameType, result: Any) -> None:
        ended = [call for call in self._open if call.frame is frame]
        self._open = [call for call in self._open if call.frame is not frame]
        if self._lines and not self._open:
            sys.settrace(None)
        if dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith(("RETURN", "YIELD")):
            for call in ended:
                self._on_return(call, result)

    def _begin(self, frame: FrameType) -> None:
        code, is_interpreted = frame.f_code, frame.f_code.co_name == _DYNAMO_METHOD
        if is_interpreted:
            code = getattr(frame.f_locals.get("self"), "f_code", code)
        elif code.co_flags & inspect.CO_GENERATOR and frame.f_lineno != code.co_firstlineno:
            return  # it is only resumed
        function = Function(self._locate(code.co_filename), code.co_qualname)
        is_new = not any(call.function == function for call in self._open)
        if is_new and function in self._functions and self._totals[function] < _MOST_CALLS:
            self._totals[function] += 1
            self._open.append(call := self._call(function, frame))
            if self._lines:
                sys.settrace(self._on_frame)
                frame.f_trace = self._on_frame(frame, "call", None)
            self._on_start(call)
        if is_interpreted:
            self._note(code, frame.f_locals.get("lineno", 0))

    def _call(self, function: Function, frame: FrameType) -> Call:
        callers = ((kind, kind.compiled_caller(frame)) for kind in arrays.kinds())
        compiler, caller = next((each for each in callers if each[1]), (None, None))
        # torch.compile may be compiling this very hook, and gives the function no real arguments.
        is_hidden = compiler and "_dynamo" in (caller or frame).f_code.co_filename
        arguments = Arguments.of(caller or frame)
        shapes = (arguments if is_hidden else Arguments.of(frame)).shapes()
        self._counts[function, shapes] += 1
        occurrence = self._counts[function, shapes]
        return Call(function, caller or frame, arguments, shapes, occurrence, compiler)

    def _on_frame(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "line":
            self._note(frame.f_code, frame.f_lineno)
        return self._on_frame if self._locate(frame.f_code.co_filename) in self._files else None

    def _note(self, code: CodeType, number: int) -> None:
        if (line := (self._locate(code.co_filename), number)) in self._lines:
            for call in self._open:
                call.lines.add(line)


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
