"""adbench's own values as JSON values, and back. Defaults are left out."""

from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

from adbench.model.results import Figure

_T = TypeVar("_T")


def plain(value: Any) -> Any:
    return _converter().unstructure(value)


def structured(value: Any, kind: type[_T]) -> _T:
    """Unknown keys are passed over; a value of the wrong type raises TypeError or ValueError."""
    return _converter().structure(value, kind)


@cache
def _converter() -> Any:
    from cattrs import Converter
    from cattrs.gen import make_dict_unstructure_fn, override

    converter = Converter(
        omit_if_default=True,
        detailed_validation=False,
        unstruct_collection_overrides={frozenset: sorted, Mapping: dict},
    )
    converter.register_structure_hook_func(lambda kind: kind in (str, bool, int, float), _exactly)
    converter.register_structure_hook_func(lambda kind: kind == tuple[float, ...], _numbers)
    # Version 1 of the formats always has a figure's status.
    always = make_dict_unstructure_fn(
        Figure, converter, _cattrs_omit_if_default=True, status=override(omit_if_default=False)
    )
    converter.register_unstructure_hook(Figure, always)
    return converter


def _numbers(values: Any, kind: type) -> tuple[float, ...]:
    """Samples are most of a file, so they are checked in one pass."""
    if not set(map(type, values)) <= {int, float}:
        raise TypeError(f"{values!r} is no list of numbers")
    return tuple(values)


def _exactly(value: Any, kind: type) -> Any:
    """cattrs would make text of anything, and True of most things."""
    if not isinstance(value, (int, float) if kind is float else kind):
        raise TypeError(f"{value!r} is no {kind.__name__}")
    return value
