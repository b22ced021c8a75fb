"""Which collected tests are benchmarks, and what each one is apart from its name."""

import dataclasses
import enum
import functools
import inspect
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from adbench.model.keys import key_of

_FIXTURES = {"benchmark", "codspeed_benchmark"}
_ASKS_FOR_ONE = re.compile(rb"""getfixturevalue\(\s*["'](codspeed_)?benchmark["']""")
_DEEPEST = 8


def uses_fixture(item: Any) -> bool:
    """True too for a test that may ask for it as it runs, by its own code or a fixture's."""
    names = getattr(item, "fixturenames", ())
    if _FIXTURES & set(names) or "request" not in names:
        return bool(_FIXTURES & set(names))
    fixtures = (each.func for own in item._fixtureinfo.name2fixturedefs.values() for each in own)
    codes = (getattr(inspect.unwrap(f), "__code__", None) for f in (item.obj, *fixtures))
    return any(code and "request" in code.co_varnames and _asks(code.co_filename) for code in codes)


def is_marked(item: Any) -> bool:
    """CodSpeed times the whole of a test that has only its mark."""
    marked = any(map(item.get_closest_marker, _FIXTURES))
    return marked and not uses_fixture(item)


def timeout(item: Any) -> float:
    """The seconds that pytest-timeout allows it, or 0."""
    plugin = sys.modules.get("pytest_timeout")
    is_on = plugin and hasattr(item.config, "_env_timeout")
    return (plugin._get_item_settings(item).timeout or 0) if plugin and is_on else 0


def identity(item: Any) -> str:
    """For a test whose name holds only the position of a parameter, a digest of their values."""
    callspec = getattr(item, "callspec", None)
    parameters, label = (callspec.params, callspec.id) if callspec else ({}, "")
    numbered = [n for n in parameters if re.search(rf"(^|-){re.escape(n)}\d+(-|$)", label)]
    if not numbered:
        return ""
    named = re.sub(rf"\b({'|'.join(map(re.escape, numbered))})\d+\b", "", item.nodeid)
    return key_of(named, *(_told(parameters[name], 0) for name in numbered))


def _told(value: Any, depth: int) -> Any:
    """The same in every process: of an array only its shape, and of an object only its class."""
    if isinstance(value, str | bytes | int | float | enum.Enum | range | None):
        return repr(value)
    if depth < _DEEPEST and dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {
            field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)
        }
    if depth < _DEEPEST and isinstance(value, Mapping):
        value = list(value.items())
    if depth < _DEEPEST and isinstance(value, list | tuple):
        return [_told(each, depth + 1) for each in value]
    shape = str(getattr(value, "shape", ""))
    return getattr(value, "__qualname__", type(value).__qualname__), shape


@functools.cache
def _asks(file: str) -> bool:
    return Path(file).is_file() and bool(_ASKS_FOR_ONE.search(Path(file).read_bytes()))
