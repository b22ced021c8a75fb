"""Finds what a plain function holds on to, since that is where its weights are."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, SimpleNamespace
from typing import Any, NamedTuple

_LIBRARIES = ("torch", "jax", "jaxlib", "flax", "equinox", "numpy", "builtins", "functools")
_DEEPEST = 4  # functions and objects, one inside another


class Slot(NamedTuple):
    """A variable that a function reads, and a way to put something else there."""

    name: str
    value: Any
    put: Callable[[Any], None]


def opened(function: Any) -> Any:
    """The same function, with whatever a partial or a bound method holds in slots of its own."""
    if inspect.ismethod(function):
        function = functools.partial(function.__func__, function.__self__)
    if not isinstance(function, functools.partial):
        return function
    held = SimpleNamespace(function=function.func, args=function.args, keywords=function.keywords)
    return lambda *args, **keywords: held.function(*held.args, *args, **held.keywords | keywords)


def slots(holder: Any, wanted: Callable[[Any], bool]) -> list[Slot]:
    """The wanted values that a function or an object refers to, directly or through others."""
    found: dict[str, Slot] = {}
    seen: set[int] = set()

    def search(holder: Any, depth: int) -> None:
        if id(holder) in seen or depth > _DEEPEST:
            return
        seen.add(id(holder))
        for slot in _variables(holder):
            if not wanted(slot.value):
                search(slot.value, depth + 1)
                continue
            name = slot.name
            while name in found:
                name += "_"
            found[name] = slot._replace(name=name)

    search(holder, 0)
    return list(found.values())


def _variables(holder: Any) -> Iterator[Slot]:
    if isinstance(holder, functools.partial):
        yield from (Slot("", x, lambda value: None) for x in [holder.func] if inspect.isfunction(x))
    elif inspect.isfunction(holder) and not _is_of_a_library(holder):
        for name, cell in zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is empty
                yield Slot(
                    name, cell.cell_contents, functools.partial(setattr, cell, "cell_contents")
                )
        for name in ("__defaults__", "__kwdefaults__"):
            yield Slot(
                name.strip("_"), getattr(holder, name), functools.partial(setattr, holder, name)
            )
        yield from _items(holder.__globals__, sorted(_names(holder.__code__)))
    elif not (
        inspect.ismodule(holder) or isinstance(holder, type) or _is_of_a_library(type(holder))
    ):
        attributes = getattr(holder, "__dict__", None)
        yield from _items(attributes, list(attributes)) if isinstance(attributes, dict) else ()


def _items(table: dict[str, Any], names: list[str]) -> Iterator[Slot]:
    for name in names:
        if name in table:
            yield Slot(name, table[name], functools.partial(table.__setitem__, name))


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _is_of_a_library(definition: Any) -> bool:
    return (definition.__module__ or "").partition(".")[0] in _LIBRARIES
