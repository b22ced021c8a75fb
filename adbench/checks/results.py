"""Whatever a plain call returns, as a few arrays that can be compared."""

import dataclasses
import datetime
import decimal
import enum
import numbers
import os
import uuid
import zlib
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

import numpy as np

from adbench.backends.step import Value
from adbench.model.sketches import Tolerance

_TOLERANCES = {"bfloat16": 5e-2, "float16": 1e-2}  # as for a user's model; 1e-4 for the rest
_DEEPEST, _MOST_PARTS, _MOST_NAMED = 50, 500_000, 200
_TOLD_BY_REPR = (
    *(str, bytes, bytearray, range, type(None), enum.Enum, os.PathLike, uuid.UUID),
    *(numbers.Rational, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta),
)


class Reading:
    """`to_value` reads a framework's array. `root` is the folder of the version that gave the
    result, which is no part of its answer."""

    def __init__(
        self, result: Any, to_value: Callable[[Any], Value | None], root: str = ""
    ) -> None:
        self.values: dict[str, Value] = {}
        self.passed_over = ""  # what could not be read, if anything
        self._to_value, self._root, self._parts = to_value, root, 0
        # Once there are too many parts to name, the rest are gathered into two arrays.
        self._checksum, self._floats = 0, list[Any]()
        self._read(result, "output", ())
        if self._checksum:
            self.values["the rest of the output"] = _bits(self._checksum)
        if self._floats:
            rest = np.concatenate([np.ravel(each) for each in self._floats])
            self.values["the output's other numbers"] = Value(rest, "cpu", "float")

    @property
    def tolerance(self) -> Tolerance:
        bound = max((_TOLERANCES.get(each.dtype, 1e-4) for each in self.values.values()), default=0)
        return Tolerance(bound, bound)

    def _read(self, part: Any, path: str, above: tuple[int, ...]) -> None:
        self._parts += 1
        if id(part) in above:  # a cycle, whose contents have been read already
            self._exact(path, f"{len(above) - above.index(id(part))} up")
        elif isinstance(part, numbers.Integral):
            self._exact(path, hex(int(part)))  # a long one has no decimal form
        elif isinstance(part, _TOLD_BY_REPR):
            self._exact(path, repr(part).replace(self._root, ""))
        elif (inner := _contents(part)) is not None:
            for key, item in inner:
                if self._parts > _MOST_PARTS or len(above) > _DEEPEST:
                    self.passed_over = "more parts than are read"
                    break
                self._read(item, f"{path}.{key}", (*above, id(part)))
        elif isinstance(part, numbers.Complex):
            self._array(path, np.array(part))
        elif value := self._to_value(part):
            self._array(path, value.array, value.dtype)
        elif hasattr(part, "__array__") and (array := np.array(part)).dtype.kind != "O":
            self._array(path, array)
        else:
            self.passed_over = f"an object of the class {type(part).__name__}"

    def _array(self, path: str, array: Any, dtype: str = "") -> None:
        if array.dtype.kind not in "fc":
            whole = array.astype(np.int64) if array.dtype.kind in "biu" else array
            self._exact(path, f"{array.shape} {zlib.crc32(whole.tobytes())}")
            return
        # NaN is a result like any other here, and must be in the same places.
        array = np.where(np.isnan(array), np.inf, array)
        if len(self.values) < _MOST_NAMED:
            self.values[path] = Value(array, "cpu", dtype or str(array.dtype))
        else:
            self._floats.append(array)
            self._exact(path, str(array.shape))

    def _exact(self, path: str, text: str) -> None:
        if len(self.values) < _MOST_NAMED:
            self.values[path] = _bits(zlib.crc32(text.encode(errors="replace")))
        else:
            self._checksum = zlib.crc32(f"{path} {text}".encode(errors="replace"), self._checksum)


def _contents(part: Any) -> Iterable[tuple[Any, Any]] | None:
    if dataclasses.is_dataclass(part) and not isinstance(part, type):
        return ((field.name, getattr(part, field.name, None)) for field in dataclasses.fields(part))
    if isinstance(part, Mapping):
        return ((key, part[key]) for key in sorted(part.keys(), key=str))
    if isinstance(part, Set):
        return enumerate(sorted(part, key=repr))
    if isinstance(part, list | tuple) and set(map(type, part)) in ({float}, {int, float}):
        return [("all", np.array(part, float))]
    return enumerate(part) if isinstance(part, list | tuple) else None


def _bits(checksum: int) -> Value:
    """So that the least difference is a large one."""
    return Value(np.unpackbits(np.frombuffer(checksum.to_bytes(4), np.uint8)) + 1, "cpu", "exact")
