"""Searches all live objects. The garbage collector alone does not list those that a fork server,
or the project, has frozen with `gc.freeze`."""

import gc
import inspect
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_noted: dict[type, "list[weakref.ref[Any]]"] = {}


def note_before_freezing(*kinds: type) -> None:
    """Spares each fork the search of the frozen objects for these kinds, which copies nearly all
    its pages. Once called, it must be called before every freeze."""
    _noted.update({kind: list(map(weakref.ref, instances(kind))) for kind in kinds})


def instances(kind: type) -> list[Any]:
    for noted, references in _noted.items():
        if issubclass(kind, noted):
            every = (*(ref() for ref in references), *gc.get_objects())
            return list({id(each): each for each in every if issubclass(type(each), kind)}.values())
    with _unfrozen():
        return [each for each in gc.get_objects() if issubclass(type(each), kind)]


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
