"""What Python gets when it reads a value that was not computed, and whether that matters.

It matters if a size or a branch depends on the value. It does not if the value is only logged, or
if the branch can only raise an error, which a working program does not.
"""

import ast
import linecache
import os
import re
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from types import FrameType
from typing import Any, ClassVar

import torch

from .shapes import A_SIZE
from .state import State

A_BRANCH, A_NUMBER = "a branch", "a number that may decide a size or a branch"
_MOST_TURNS = 200  # of a loop that waits for a value that will never come
_TORCH = os.path.dirname(torch.__file__)
_PLUMBING = (os.path.dirname(__file__), *(f"{_TORCH}/{n}.py" for n in ("overrides", "_ops")))
_PLUMBING += (f"{_TORCH}/utils/_device.py",)
# These ask whether a gradient has overflowed, or whether a random number must be drawn again.
_ONLY_ASK_ABOUT_ACCIDENTS = (f"{_TORCH}/amp/", f"{_TORCH}/nn/init.py")
_TAKE_IT_AS_A_VALUE = re.compile(
    r"_foreach_|(masked_|index_)?fill|(new_)?full|clamp|clip|add|sub|lerp|scatter|where|__setitem__"
)
_COMPUTES_WITH_IT = re.compile(r"_*[ri]?(add|sub|mul|(true)?div|eq|ne|[lg][te]|getitem|tensor)_*")
_LOGS = re.compile(r"print|log|info|debug|warn|append|format|write|add_scalar|update|set_|dict|str")
_ARITHMETIC = {"float", "int", "abs", "round", "sum", "min", "max", "exp", "sqrt", "mean", "len"}


class UnknownValues(Exception):
    """The case cannot go on without them."""


def scalar(state: State, dtype: Any) -> Any:
    """For torch's C++, which has been asked by the present call."""
    name, frame = state.thread.call.name if state.thread.call else "", _caller()
    if frame.f_code.co_filename.startswith(_ONLY_ASK_ABOUT_ACCIDENTS):
        return False if dtype == torch.bool else 0
    if name in ("__float__", "__int__"):
        _follow(state, frame, is_plain=True, is_integer=name == "__int__")
    elif name in ("__bool__", "is_nonzero", "equal", "allclose") or dtype == torch.bool:
        return condition(state)
    elif state.thread.call and (_TAKE_IT_AS_A_VALUE.match(name) or name == "__getitem__"):
        state.thread.call.has_unknown_arguments = True
        return 0
    else:
        state.doubt(A_SIZE)
    return 1.0 if dtype.is_floating_point else 1


def numbers(state: State, tensor: Any, shape: Sequence[int]) -> Any:
    """As `tolist` gives them."""
    frame = _caller()
    if frame.f_code.co_filename.startswith(_ONLY_ASK_ABOUT_ACCIDENTS):
        return 0
    _follow(state, frame, is_plain=False, is_integer=not tensor.is_floating_point())
    found: Any = (_Float if tensor.is_floating_point() else _Integer)(1)
    for size in reversed(shape):
        found = [found] * size
    return found


def takes_as_a_value(function: str, number: "Unknown") -> bool:
    """Whether a torch function computes with this argument, and sizes nothing by it."""
    if isinstance(number, float):
        return function not in ("arange", "interpolate")
    return bool(_TAKE_IT_AS_A_VALUE.match(function) or _COMPUTES_WITH_IT.fullmatch(function))


def note_array(state: State) -> None:
    _follow(state, _caller(), is_plain=True, is_integer=False)


def condition(state: State) -> bool:
    frame = _caller()
    if (passing := _value_that_passes(frame.f_code.co_filename, frame.f_lineno)) is not None:
        return passing
    if state.doubt(A_BRANCH) > _MOST_TURNS:
        raise UnknownValues("a loop does not end")
    return False


class Unknown:
    """A number that stands for one that was not computed, as do all that are computed from it."""

    state: ClassVar[State]

    def _same(self, *others: Any) -> Any:
        is_number = all(isinstance(other, int | float | None) for other in others)
        return self if is_number else NotImplemented

    def _compared(self, other: Any = 0) -> Any:
        return condition(self.state) if isinstance(other, int | float) else NotImplemented

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = _same
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _same
    __neg__ = __pos__ = __abs__ = _same
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = _compared

    def __round__(self, digits: Any = None, /) -> Any:
        return _Integer(1) if digits is None else self

    __floor__ = __ceil__ = __trunc__ = __round__

    def __hash__(self) -> int:
        return 1

    def __int__(self) -> int:
        _follow(self.state, _caller(), is_plain=True, is_integer=True)
        return 1

    def __float__(self) -> float:
        _follow(self.state, _caller(), is_plain=True, is_integer=False)
        return 1.0


class _Float(Unknown, float):
    pass


class _Integer(Unknown, int):
    def __truediv__(self, other: Any) -> Any:
        return _Float(1) if isinstance(other, int | float) else NotImplemented

    def __rmul__(self, other: Any) -> Any:
        if isinstance(other, list | tuple):
            self.state.doubt(A_SIZE)
        return self._same(other)


def _caller() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PLUMBING):
        frame = frame.f_back
    return frame


def _follow(state: State, frame: FrameType | None, is_plain: bool, is_integer: bool) -> None:
    """Reads the source for where the value of the present call goes, into the callers if it is
    returned. Nothing else can follow a `plain` number, or an `Unknown` one through C code."""
    while frame and not frame.f_code.co_filename.startswith(_PLUMBING):
        _, line, _, column = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
        uses = _uses(frame.f_code.co_filename, line, column, is_plain, is_integer)
        for what in uses - {"return"}:
            state.doubt(what)
        frame = frame.f_back if "return" in uses else None
        if frame and frame.f_globals.get("__name__", "").startswith(("adbench", "torch.")):
            return  # which only pass it on, or drop it


@cache
def _uses(
    file: str, line: int | None, column: int | None, is_plain: bool, is_integer: bool
) -> frozenset[str]:
    parents = _parents(file)
    calls = (node for node in parents if isinstance(node, ast.Call))
    call = next((c for c in calls if (c.end_lineno, c.end_col_offset) == (line, column)), None)
    if call is None:
        return frozenset([A_NUMBER] if is_plain and is_integer else [])
    seen: set[ast.AST] = set()

    def uses(node: ast.AST) -> Iterator[str]:
        parent = parents[node]
        if node in seen or isinstance(parent, ast.FormattedValue | ast.Assert | ast.Raise):
            return
        seen.add(node)
        if node is getattr(parent, "test", None) or node in getattr(parent, "ifs", ()):
            yield from () if _only_raises(parent) else [A_BRANCH]
        elif node is getattr(parent, "slice", None) or _name_of(parent) == "range":
            yield A_SIZE
        elif isinstance(parent, ast.Return | ast.Lambda | ast.Yield):
            yield "return"
        elif isinstance(parent, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.For):
            targets = getattr(parent, "targets", None) or [parent.target]  # type: ignore[union-attr]
            names = {n.id for t in targets for n in ast.walk(t) if _is_name(n, ast.Store)}  # type: ignore[attr-defined]
            if is_plain and is_integer and not names:
                yield A_NUMBER
            for later in ast.walk(_scope(parents, parent)):
                if _is_name(later, ast.Load) and later.id in names:  # type: ignore[attr-defined]
                    yield from uses(later) if later.lineno >= parent.lineno else ()  # type: ignore[attr-defined]
        elif isinstance(parent, ast.Call) and node is not parent.func:
            if _LOGS.match(_name_of(parent)) and _name_of(parent) != "log":
                return
            if is_plain and not _is_harmless(parent):
                yield A_NUMBER
            elif is_plain or _name_of(parent) in _ARITHMETIC or _name_of(parent).startswith("is"):
                yield from uses(parent)
        elif isinstance(parent, ast.Attribute) and parent.attr in ("shape", "dtype", "ndim"):
            return
        elif not isinstance(parent, ast.stmt):
            yield from uses(parent)

    return frozenset(uses(call))


def _is_harmless(call: ast.Call) -> bool:
    name = _name_of(call)
    return name in _ARITHMETIC or name.startswith(("is", "log"))


def _is_name(node: ast.AST, context: type) -> bool:
    return isinstance(node, ast.Name) and isinstance(node.ctx, context)


def _name_of(node: ast.AST) -> str:
    called = node.func if isinstance(node, ast.Call) else None
    return getattr(called, "id", "") or getattr(called, "attr", "")


def _scope(parents: dict[ast.AST, ast.AST], node: ast.AST) -> ast.AST:
    while not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Module):
        node = parents[node]
    return node


def _only_raises(node: ast.AST) -> bool:
    """Whether it is an assertion, or an `if` that raises or warns and has no other effect."""
    if not isinstance(node, ast.If) or node.orelse:
        return isinstance(node, ast.Assert)
    called = (_name_of(each.value) if isinstance(each, ast.Expr) else "" for each in node.body)
    return isinstance(node.body[-1], ast.Raise) or all(re.match("warn|print", n) for n in called)


@cache
def _value_that_passes(file: str, line: int) -> bool | None:
    """For a condition on this line, if it is part of a check and all its parts want the same."""

    def parts(test: ast.expr, wanted: bool) -> Iterator[tuple[ast.expr, bool]]:
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            yield from parts(test.operand, not wanted)
        elif isinstance(test, ast.BoolOp):
            yield from (part for each in test.values for part in parts(each, wanted))
        else:
            yield test, wanted

    for node in _parents(file):
        if not (isinstance(node, ast.If | ast.Assert) and _only_raises(node)):
            continue
        if node.lineno <= line <= (node.test.end_lineno or 0):
            found = list(parts(node.test, isinstance(node, ast.Assert)))
            computed = [p for p in found if isinstance(p[0], ast.Call | ast.Compare)] or found
            wanted = {value for _, value in computed}
            return wanted.pop() if len(wanted) == 1 else None
    return None


@cache
def _parents(file: str) -> dict[ast.AST, ast.AST]:
    tree = ast.parse("".join(linecache.getlines(file)))
    return {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
