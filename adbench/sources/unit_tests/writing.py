"""A call from a unit test as a set-up and a statement, for its author to edit and save."""

import math
from collections.abc import Sequence
from typing import Any

from adbench.model.calls import Shape
from adbench.model.redaction import names_a_secret
from adbench.sources.unit_tests.arguments import Arguments, kind_of, shape_of
from adbench.sources.unit_tests.watching import Call, defaults_of

_MOST_ITEMS, _LONGEST_TEXT = 8, 60


def statement(call: Call, given: Arguments, sizes: Sequence[Shape]) -> tuple[str, str] | None:
    """None unless its arguments can be written down. `sizes` are those of `given.growable`."""
    module, name = call.frame.f_globals.get("__name__", ""), call.function.name
    if "<" in name or not all(map(str.isidentifier, module.split("."))):
        return None
    wanted = {id(value): size for value, size in zip(given.growable(), sizes, strict=True)}
    imports, defaults = {f"import {module}": None}, defaults_of(call.frame)

    def written(value: Any) -> str:
        size = wanted.get(id(value))
        if kind := kind_of(value):
            needed, source = kind.source(value, size or shape_of(value))
            imports[needed] = None
            return source
        if type(value) is list and size and size[0] > _MOST_ITEMS:
            return _many(value, size[0], [written(each) for each in value[:2]])
        if type(value) in (list, tuple) and len(value) <= _MOST_ITEMS:
            items = ", ".join(map(written, value))
            return f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
        if type(value) is dict and len(value) <= _MOST_ITEMS and size in (None, (len(value),)):
            pairs = (f"{written(key)}: {labelled(str(key), own)}" for key, own in value.items())
            return f"{{{', '.join(pairs)}}}"
        is_text = type(value) is str and len(value) <= _LONGEST_TEXT and "/" not in value
        is_number = type(value) in (int, bool) or (type(value) is float and math.isfinite(value))
        if value is None or is_number or (is_text and (not value or call.is_public(value))):
            return repr(value)
        raise ValueError(type(value))

    def labelled(label: str, value: Any) -> str:
        if names_a_secret(label) and isinstance(value, str):
            raise ValueError(label)
        return written(value)

    setup, arguments, own = [], list[str](), given.with_sizes(sizes)
    try:
        for place, (label, value) in enumerate(own.labelled()):
            is_default = label in defaults and defaults[label] is value
            if is_default or (label == "cls" and not place):
                continue
            source = labelled(label, value)
            if kind_of(value) or type(value) in (list, dict):  # which is made outside the timing
                variable = label if label.isidentifier() else f"argument_{place}"
                variable += "_" if variable in (module.partition(".")[0], "np", "torch") else ""
                setup.append(f"{variable} = {source}")
                source = variable
            is_named = place >= len(own.positional) or len(arguments) < place - (
                "cls" in own.labels
            )
            arguments.append(f"{label}={source}" if is_named else source)
    except (ValueError, TypeError, RuntimeError):
        return None
    return "\n".join([*imports, *setup]), f"{module}.{name}({', '.join(arguments)})"


def _many(items: list[Any], count: int, first: list[str]) -> str:
    if all(type(each) is int for each in items):
        return f"list(range({count}))"
    if all(type(each) is float for each in items):
        return f"[n / 7 for n in range({count})]"
    if all(type(each) is str for each in items):
        return f"[{first[0]} + str(n) for n in range({count})]"
    return f"[{', '.join(first)}] * {count // len(first)}"
