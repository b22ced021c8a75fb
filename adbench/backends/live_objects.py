"""Searches all live objects. The garbage collector alone does not list those that a fork server,
or the project, has frozen with `gc.freeze`."""

import gc
import inspect
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_noted: dict[type, "list[weakref.ref[Any]]"] = {}


def note_before_freezing(kind: type) -> None:
    """Spares each fork the search of the frozen objects, which copies nearly all its pages. Once
    called for a kind, it must be called before every freeze."""
    _noted[kind] = list(map(weakref.ref, instances(kind)))


def instances(kind: type) -> list[Any]:
    if kind in _noted:
        frozen = (each for ref in _noted[kind] if (each := ref()) is not None)
        new = (each for each in gc.get_objects() if issubclass(type(each), kind))
        return list({id(each): each for each in (*frozen, *new)}.values())
    with _unfrozen():
        return [each for each in gc.get_objects() if issubclass(type(each), kind)]


def referrers(value: Any) -> list[Any]:
    with _unfrozen():
        return gc.get_referrers(value)


@contextmanager
def _unfrozen() -> Iterator[None]:
    was_frozen = gc.get_freeze_count()
    gc.unfreeze()
    try:
        yield
    finally:
        if was_frozen:
            inspect.unwrap(gc.freeze)()  # a fork server wraps it, to note the project's own calls
