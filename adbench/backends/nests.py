"""A workload's arguments, as a flat set of arrays and a way to put them back in place."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..workloads import Data, Input, Workload, data

Key = int | str
Flatten = Callable[[Any], tuple[list[tuple[str, Any]], Callable[[list[Any]], Any]]]
"""A framework's own: a nest's leaves with their paths, and how to make such a nest of others."""
_Rebuild = Callable[[Mapping[Key, Any]], Any]


class Arguments:
    """`arrays` are the model's, and `loss_arrays` are those that go to its loss alone."""

    def __init__(
        self,
        workload: Workload,
        flatten: Flatten,
        seed: Callable[[], None],
        estimated: bool = False,
    ) -> None:
        self._flatten, self._seed = flatten, seed
        self.arrays: dict[Key, Any] = dict(data.inputs(workload, estimated))
        self.loss_arrays: dict[Key, Any] = dict(data.loss_inputs(workload, estimated))
        self._model = [(k, v, self._part(k, v, self.arrays)) for k, v in workload.arguments]
        self._loss = [
            (k, v, self._part(k, v, self.loss_arrays)) for k, v in enumerate(workload.loss_inputs)
        ]

    def of_model(self, arrays: Mapping[Key, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return _spread(self._model, arrays)

    def of_loss(self, arrays: Mapping[Key, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return _spread(self._loss, arrays)

    def _part(self, key: Key, given: Any, arrays: dict[Key, Any]) -> _Rebuild:
        if isinstance(given, Input):
            return lambda found: found[key]
        if not isinstance(given, Data):
            return lambda found: given
        self._seed()
        nest = given.factory()
        if given.unpack and not isinstance(nest, Mapping | tuple | list):
            raise TypeError(
                f"Data({given.label!r}, unpack=True) needs a mapping or a sequence, "
                f"not a {type(nest).__name__}"
            )
        return self._nested(key, nest, arrays)

    def _nested(self, key: Key, nest: Any, arrays: dict[Key, Any]) -> _Rebuild:
        leaves, unflatten = self._flatten(nest)
        parts = [self._leaf(f"{key}.{path}" if path else key, x, arrays) for path, x in leaves]
        return lambda found: unflatten([part(found) for part in parts])

    def _leaf(self, key: Key, leaf: Any, arrays: dict[Key, Any]) -> _Rebuild:
        """Frameworks do not look into a plain dataclass, or a tokeniser's mapping."""
        if isinstance(leaf, Mapping):
            return self._nested(key, dict(leaf), arrays)
        if dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
            fields = {field.name: getattr(leaf, field.name) for field in dataclasses.fields(leaf)}
            inner = self._nested(key, fields, arrays)
            return lambda found: _replaced(leaf, inner(found))
        if not is_array(leaf):
            return lambda found: leaf
        arrays[key] = leaf
        return lambda found: found[key]


def is_array(value: Any) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape") and not isinstance(value, type)


def _replaced(instance: Any, fields: Mapping[str, Any]) -> Any:
    found = copy.copy(instance)
    for name, value in fields.items():
        object.__setattr__(found, name, value)
    return found


def _spread(
    parts: Sequence[tuple[Key, Any, _Rebuild]], arrays: Mapping[Key, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    args: list[Any] = []  # torch.compile traces this function, and cannot call `list[Any]`
    keywords: dict[str, Any] = {}
    for key, given, rebuild in parts:
        value, unpack = rebuild(arrays), isinstance(given, Data) and given.unpack
        if unpack and isinstance(value, Mapping):
            keywords.update(value)
        elif isinstance(key, str):
            keywords[key] = value
        else:
            args += value if unpack else [value]
    return tuple(args), keywords
