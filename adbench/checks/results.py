"""Whatever a plain call returns, as arrays that can be compared."""

import dataclasses
import numbers
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from adbench.backends.step import Value
from adbench.model.sketches import Tolerance

_TOLERANCES = {"bfloat16": 5e-2, "float16": 1e-2}  # as for a user's model; 1e-4 for the rest
_DEEPEST = 12


def values(result: Any, to_value: Callable[[Any], Value | None]) -> dict[str, Value]:
    """`to_value` reads a framework's array. Objects of unknown kinds are passed over."""
    return dict(_values(result, "output", to_value))


def tolerance(found: Mapping[str, Value]) -> Tolerance:
    bound = max((_TOLERANCES.get(value.dtype, 1e-4) for value in found.values()), default=1e-4)
    return Tolerance(bound, bound)


def _values(
    result: Any, path: str, to_value: Callable[[Any], Value | None]
) -> Iterator[tuple[str, Value]]:
    if path.count(".") > _DEEPEST:
        return
    if isinstance(result, set | frozenset):
        result = sorted(result, key=repr)
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        result = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    if isinstance(result, Mapping):
        for key in sorted(result.keys(), key=str):
            yield from _values(result[key], f"{path}.{key}", to_value)
    elif isinstance(result, list | tuple):
        kinds = set(map(type, result))
        if kinds and kinds <= {int, bool, str, bytes, type(None)}:
            yield path, _exact(repr(list(result)).encode())
        elif kinds and kinds <= {int, float}:
            yield path, _of_numpy(np.array(result, float))
        else:
            for index, item in enumerate(result):
                yield from _values(item, f"{path}.{index}", to_value)
    elif isinstance(result, numbers.Integral | str | bytes):
        yield path, _exact(repr(int(result) if isinstance(result, np.integer) else result).encode())
    elif value := to_value(result):
        yield path, value
    elif isinstance(result, numbers.Complex) or hasattr(result, "__array__"):
        yield path, _of_numpy(np.array(result))


def _of_numpy(array: Any) -> Value:
    if array.dtype.kind not in "fc":
        return _exact(repr((array.shape, array.tolist())).encode())
    # NaN is a result like any other here, and must be in the same places.
    return Value(np.where(np.isnan(array), np.inf, array), "cpu", str(array.dtype))


def _exact(contents: bytes) -> Value:
    """The bits of a checksum, so that the least difference is a large one."""
    bits = np.unpackbits(np.frombuffer(zlib.crc32(contents).to_bytes(4), np.uint8))
    return Value(bits + 1, "cpu", "exact")
