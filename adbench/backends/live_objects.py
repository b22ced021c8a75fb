"""Searches all live objects. The garbage collector alone does not list those that a fork server,
or the project, has frozen with `gc.freeze`."""

import gc
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def instances(kind: type) -> list[Any]:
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
