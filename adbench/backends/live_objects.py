"""Searches all live objects. The garbage collector alone does not list those that a fork server,
or the project, has frozen with `gc.freeze`."""

import gc
import inspect
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_noted: dict[tuple[type, ...], "list[weakref.ref[Any]]"] = {}


def note_before_freezing(*kinds: type) -> None:
    """Spares each fork the search of the frozen objects for these kinds, which copies nearly all
    its pages. Once called, it must be called before every freeze."""
    _noted[kinds] = list(map(weakref.ref, instances(*kinds)))


def instances(*kinds: type) -> list[Any]:
    for noted, references in _noted.items():
        if all(issubclass(kind, noted) for kind in kinds):
            found = _among([*(ref() for ref in references), *gc.get_objects()], kinds)
            return list({id(each): each for each in found}.values())
    with _unfrozen():
        return _among(gc.get_objects(), kinds)


def _among(objects: list[Any], kinds: tuple[type, ...]) -> list[Any]:
    return [each for each in objects if issubclass(type(each), kinds)]


def referrers(value: Any) -> list[Any]:
    with _unfrozen():
        return gc.get_referrers(value)


@contextmanager
def _unfrozen() -> Iterator[None]:
    was_frozen = gc.get_freeze_count()
    _noted.clear()  # since newer objects will be frozen with the rest
    gc.unfreeze()
    try:
        yield
    finally:
        if was_frozen:
            inspect.unwrap(gc.freeze)()  # a fork server wraps it, to note the project's own calls
