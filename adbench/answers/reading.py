"""Reads whatever a call returns into an `Answer`: its structure in memory, its arrays in a file."""

import dataclasses
import datetime
import decimal
import enum
import hashlib
import math
import numbers
import os
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping, Set
from typing import IO, Any

import numpy as np

from adbench.backends.step import Value, Weight
from adbench.model.answers import (
    CHUNK,
    Answer,
    Exact,
    Fingerprint,
    Instance,
    Node,
    Stored,
    Tolerance,
    Unread,
    is_of_a_parameter,
)
from adbench.workloads.layer import Array

ToValue = Callable[[Any], Value | None]
"""Gives a framework's array on the host, and None for anything else."""

_DEEPEST, _MOST_PARTS = 50, 500_000
_MOST_BYTES_OF_AN_ARRAY = 2**28  # that are stored
_SAMPLED_ELEMENTS, _LONGEST_KEY, _LONGEST_RECORD = 16, 200, 16
_TOLD_BY_REPR = (
    *(range, enum.Enum, os.PathLike, uuid.UUID, numbers.Rational, decimal.Decimal),
    *(datetime.date, datetime.time, datetime.timedelta),
)
# What pandas, xarray, pint and masked arrays hold beside their numbers.
_LABELS = ("index", "columns", "dims", "coords", "units", "mask")


def of_result(
    result: Any, folder: str, to_value: ToValue, root: str = "", arguments: Mapping[str, Any] = {}
) -> Answer:
    """`root` is the folder of the version that gave the result, which is no part of its answer."""
    with _new_file(folder) as file:
        reader = _Reader(file, to_value, root)
        found = Answer(file.name, {"output": reader.read(result)}, passed_over=reader.passed_over)
        left = {name: reader.read(value) for name, value in arguments.items()}
        return dataclasses.replace(found, arguments=left)


def of_values(
    values: Mapping[str, Value],
    folder: str,
    tolerance: Tolerance,
    weights: Mapping[str, Fingerprint],
) -> Answer:
    """A workload's outputs, or its loss and gradients."""
    with _new_file(folder) as file:
        parts = {
            name: _stored(file, value.array, value.dtype, is_of_a_parameter(name))
            for name, value in values.items()
        }
        return Answer(file.name, parts, tolerance, weights)


def beside_arrays(result: Any, folder: str) -> tuple[Node, str]:
    """The structure, numbers and text of a model's output, and what could not be read of it."""
    with _new_file(folder) as file:
        reader = _Reader(file, lambda _: None, "", reads_arrays=False)
        found = reader.read(result)
    os.unlink(file.name)
    return found, reader.passed_over


def fingerprints(weights: Mapping[str, Weight]) -> dict[str, Fingerprint]:
    return {
        name: Fingerprint(array.size, zlib.crc32(np.ascontiguousarray(array).data), is_parameter)
        for name, (array, is_parameter) in weights.items()
    }


def _new_file(folder: str) -> IO[bytes]:
    return tempfile.NamedTemporaryFile(dir=folder, suffix=".answer", delete=False)


class _Reader:
    def __init__(
        self,
        file: IO[bytes],
        to_value: ToValue,
        root: str,
        reads_arrays: bool = True,
    ) -> None:
        self.passed_over = ""  # what could not be read, if anything
        self._file, self._to_value, self._root = file, to_value, root
        self._reads_arrays, self._parts = reads_arrays, 0

    def read(self, part: Any, above: tuple[int, ...] = ()) -> Node:
        self._parts += 1
        if part is None or type(part) in (bool, float, complex):
            return part
        if id(part) in above:  # a cycle, whose contents have been read already
            return self._exact("a reference", str(len(above) - above.index(id(part))))
        if not self._reads_arrays and hasattr(part, "dtype") and not isinstance(part, Mapping):
            return self._exact("an array", "")
        if isinstance(part, numbers.Integral) and not isinstance(part, enum.Enum | np.generic):
            return int(part)
        if isinstance(part, str):
            return self._exact("text", part)
        if isinstance(part, bytes | bytearray | memoryview):
            return Exact("bytes", hashlib.sha256(part).hexdigest())
        if isinstance(part, _TOLD_BY_REPR) and not isinstance(part, np.generic):
            return self._exact(f"a {type(part).__name__}", repr(part))
        if self._parts > _MOST_PARTS or len(above) > _DEEPEST:
            return self._unread("more parts than are read")
        try:
            contents = self._container(part, (*above, id(part)))
            is_number = isinstance(part, np.generic | numbers.Number)
            return contents if is_number else Instance(_classes(part), contents)
        except OSError:  # of the file that is being written
            raise
        except Exception as error:  # no result is strange enough to fail its case
            return self._unread(f"something that raised {type(error).__name__}")

    def _container(self, part: Any, above: tuple[int, ...]) -> Node:
        if dataclasses.is_dataclass(part) and not isinstance(part, type):
            part = {f.name: getattr(part, f.name, None) for f in dataclasses.fields(part)}
        if isinstance(part, Set):
            part = sorted(part, key=repr)
        if isinstance(part, list | tuple) and (packed := self._packed(part)):
            return packed
        if isinstance(part, Mapping | list | tuple):
            if self._parts + len(part) > _MOST_PARTS:
                return self._unread("more parts than are read")
            if isinstance(part, Mapping):
                return {self._key(key): self.read(item, above) for key, item in part.items()}
            return [self.read(item, above) for item in part]
        if value := self._to_value(part):
            return _stored(self._file, value.array, value.dtype)
        if not self._reads_arrays or not hasattr(part, "__array__"):
            return self._unread(f"an object of the class {type(part).__name__}")
        array = np.asarray(part.filled(0) if isinstance(part, np.ma.MaskedArray) else part)
        if array.dtype.kind in "biufc":
            numbers_ = _stored(self._file, array, str(array.dtype))
            found: Node = array.item() if array.dtype.kind in "biu" and not array.ndim else numbers_
        elif array.dtype.kind in "OUST" or array.dtype.names:
            found = self.read(array.tolist(), above)
        elif array.dtype.kind in "mM":
            found = self._exact(str(array.dtype), hashlib.sha256(array.tobytes()).hexdigest())
        else:  # bfloat16 and its kin
            found = _stored(self._file, array.astype(np.float32), str(array.dtype))
        labels = {
            repr(name): self._label(label, above)
            for name in _LABELS
            if (label := getattr(part, name, None)) is not None and not callable(label)
            if len(above) < 2 or name != "coords"  # each coordinate has coordinates in turn
        }
        return {"'values'": found, **labels} if labels else found

    def _label(self, label: Any, above: tuple[int, ...]) -> Node:
        is_data = hasattr(label, "__array__") or isinstance(label, Mapping | tuple)
        return self.read(label if is_data else str(label), above)

    def _packed(self, items: list[Any] | tuple[Any, ...]) -> Stored | None:
        """A list of floats, or of integers, is compared as an array. A short tuple is not, since
        its numbers are usually unrelated, as a loss and a learning rate are."""
        if isinstance(items, tuple) and len(items) <= _LONGEST_RECORD:
            return None
        kinds = set(map(type, items))
        fits = kinds == {float} or (kinds == {int} and -(2**63) <= min(items) <= max(items) < 2**63)
        return _stored(self._file, np.array(items), "") if fits and self._reads_arrays else None

    def _key(self, key: Any) -> str:
        text = repr(key.item() if isinstance(key, np.generic) else key)
        text = text.replace(self._root, "") if self._root else text
        return text if len(text) <= _LONGEST_KEY else self._exact("a key", text).digest

    def _exact(self, kind: str, text: str) -> Exact:
        """Only a digest is kept, so that no text of a result can reach a report."""
        text = text.replace(self._root, "") if self._root else text
        return Exact(kind, hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32])

    def _unread(self, what: str) -> Unread:
        self.passed_over = what
        return Unread(what)


def _classes(part: Any) -> tuple[str, ...]:
    """By name alone, so that a class may move to another module."""
    return tuple(each.__name__ for each in type(part).__mro__[:-1]) or ("object",)


def _stored(file: IO[bytes], array: Array, precision: str, summarised: bool = False) -> Stored:
    """The checksum always covers every element."""
    offset, checksum, squares = file.tell(), 0, 0.0
    stride, done = math.ceil(array.nbytes / _MOST_BYTES_OF_AN_ARRAY) or 1, 0
    for chunk in _chunks(array):
        data = chunk.view(np.uint8).data
        for start in range(done - done % CHUNK, done + chunk.size, CHUNK):
            if start // CHUNK % stride == 0:
                file.write(chunk[max(start - done, 0) : start + CHUNK - done].view(np.uint8).data)
        done += chunk.size
        checksum = zlib.crc32(data, checksum)
        if summarised:
            with np.errstate(all="ignore"):
                squares += float(abs(np.vdot(chunk, chunk)))
    found = Stored(tuple(array.shape), array.dtype.str, precision, offset, checksum, stride=stride)
    if not (summarised and array.size):
        return found
    sample = array.flat[np.linspace(0, array.size - 1, _SAMPLED_ELEMENTS).astype(int)].real
    return found._replace(rms=math.sqrt(squares / array.size), sample=tuple(sample.tolist()))


def _chunks(array: Array) -> Iterator[Array]:
    """Flat pieces in row-major order. However large the array, no more than one is copied."""
    if array.size <= CHUNK:
        yield np.ascontiguousarray(array).reshape(-1)
    elif array.size // len(array) > CHUNK:
        yield from (chunk for row in array for chunk in _chunks(row))
    else:
        rows = CHUNK // (array.size // len(array))
        for start in range(0, len(array), rows):
            yield from _chunks(array[start : start + rows])
