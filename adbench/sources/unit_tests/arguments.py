"""The arguments of a call: what can be grown in them, and how a row names them."""

import copy
import dataclasses
import enum
import gc
import inspect
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from types import FrameType, FunctionType, ModuleType
from typing import Any

from adbench.backends import arrays
from adbench.model.calls import Shape
from adbench.model.redaction import names_a_secret
from adbench.sources.unit_tests import state

_DEEPEST, _MOST_ITEMS = 6, 200  # of containers in which arrays are looked for
_LONGEST_VALUE, _MOST_SHOWN = 24, 3
_USUAL_DTYPES = ("float32", "int64", "int32")
_MAPPINGS = (dict, OrderedDict, defaultdict)
LINKS = (dict, list, tuple, set, frozenset)  # in which a graph may hold a node's neighbours
_SCALARS = (bool, int, float, str, bytes, type(None))

Replace = Callable[[Any], Any]
"""Gives a part of the arguments itself, or what is to take its place."""


@dataclass(frozen=True)
class Arguments:
    positional: tuple[Any, ...]
    named: Mapping[str, Any]
    labels: tuple[str, ...] = ()  # of the first positional ones

    @classmethod
    def of(cls, frame: FrameType) -> "Arguments":
        """As the frame's variables have them, so it must have only just begun."""
        names, extra, keywords, values = inspect.getargvalues(frame)
        first, rest = names[: frame.f_code.co_argcount], names[frame.f_code.co_argcount :]
        return cls(
            (*(values[name] for name in first), *(values[extra] if extra else ())),
            {name: values[name] for name in rest} | (values[keywords] if keywords else {}),
            tuple(first),
        )

    @property
    def values(self) -> list[Any]:
        return [*self.positional, *self.named.values()]

    def labelled(self) -> list[tuple[str, Any]]:
        unlabelled = [""] * (len(self.positional) - len(self.labels))
        return list(zip([*self.labels, *unlabelled, *self.named], self.values, strict=True))

    def arrays(self, in_objects: bool = False) -> list[Any]:
        return arrays_in(self.values, in_objects)

    def shapes(self) -> tuple[Shape, ...]:
        """By which a call is found again: of its arrays, or for want of any, of its lists."""
        return tuple(map(shape_of, self._given()))

    def growable(self) -> list[Any]:
        """What a model or another object holds is grown only if the call is given nothing else,
        since it is more often weights than data. A graph grows with every dict of its nodes."""
        if given := self._given():
            return given
        if graphs := _found(self.values, is_graph, True):
            nodes = graphs[0].keys()
            return _found(self.values, lambda v: type(v) in _MAPPINGS and v.keys() == nodes, True)
        if held := [each for each in self.arrays(in_objects=True) if len(each.shape)]:
            return held
        return _found(self.values, _is_list, True) or _found(self.values, _is_table, True)

    def described(
        self,
        defaults: Mapping[str, Any],
        is_public: Callable[[str], bool],
        sizes: Sequence[Shape] = (),
    ) -> str:
        """The same in every process. What has its default is left out, as that may change.

        `sizes` are those to which `growable` is to be grown.
        """
        grown = {
            id(value): size
            for value, size in zip(self.growable() if sizes else (), sizes, strict=True)
            if size != shape_of(value)
        }

        def shown(label: str, value: Any) -> str:
            text = _told(value, grown, lambda text: not names_a_secret(label) and is_public(text))
            return f"{label}={text}" if label else text

        told = [
            shown(label, value)
            for label, value in self.with_sizes(sizes).labelled()
            if label not in ("self", "cls") or _held(value, grown)
            if label not in defaults or _told(defaults[label]) != _told(value, grown)
        ]
        return ", ".join(told[:8] + ["..."] * bool(told[8:]))

    def resized(self, sizes: Sequence[Shape], grow: Callable[[Any, Shape], Any]) -> "Arguments":
        made = {
            id(value): grow(value, size)
            for value, size in zip(self.growable(), sizes, strict=True)
            if shape_of(value) != size
        }
        if not made:
            return self
        return self.with_sizes(sizes).replaced(lambda value: made.get(id(value), value), True)

    def replaced(self, function: Replace, in_objects: bool) -> "Arguments":
        """What holds a replaced part is copied, and the rest is shared."""
        copies: dict[int, Any] = {}
        values = [_mapped(function, value, in_objects, copies) for value in self.values]
        count = len(self.positional)
        named = dict(zip(self.named, values[count:], strict=True))
        return replace(self, positional=tuple(values[:count]), named=named)

    def with_sizes(self, sizes: Sequence[Shape]) -> "Arguments":
        """A size that is given as numbers, such as (height, width), grows with its array."""
        growable = self.growable() if sizes else []
        endings = {
            own[-count:]: new[-count:]
            for value, new in zip(growable, sizes, strict=True)
            if (own := shape_of(value)) != new
            for count in range(2, len(own) + 1)
        }

        def grown(value: Any) -> Any:
            is_size = type(value) in (tuple, list) and all(type(each) is int for each in value)
            if is_size and tuple(value) in endings:
                return type(value)(endings[tuple(value)])
            return value

        return self.replaced(grown, False) if endings else self

    def _given(self) -> list[Any]:
        found = [each for each in self.arrays() if len(each.shape)]
        return found or [each for each in self.values if _is_list(each)]


def arrays_in(values: Sequence[Any], in_objects: bool = False) -> list[Any]:
    kinds = arrays.kinds()
    return _found(values, lambda value: bool(kind_of(value, kinds)), in_objects)


def kind_of(value: Any, kinds: Sequence[arrays.Arrays] = ()) -> arrays.Arrays | None:
    return next((kind for kind in kinds or arrays.kinds() if kind.holds(value)), None)


def shape_of(value: Any) -> Shape:
    return tuple(map(int, value.shape)) if kind_of(value) else (len(value),)


def size_of(whole: Any) -> int:
    """About its bytes. A long container is judged by its first items."""
    total, seen, waiting, kinds = 0.0, set[int](), [(whole, 1.0)], arrays.kinds()
    while waiting and len(seen) < 20 * _MOST_ITEMS:
        value, weight = waiting.pop()
        if id(value) in seen or isinstance(value, type | ModuleType | FunctionType):
            continue
        seen.add(id(value))
        with suppress(Exception):  # as a sparse tensor, or a proxy, may refuse
            if kind_of(value, kinds):
                total += weight * value.nbytes
                continue
            total += weight * sys.getsizeof(value)
            parts = gc.get_referents(value)
            share = max(1, len(parts) / _MOST_ITEMS)
            waiting += [(part, weight * share) for part in parts[:_MOST_ITEMS]]
    return int(total)


def _is_list(value: Any) -> bool:
    return type(value) is list and bool(value)


def is_graph(value: Any) -> bool:
    """A dict that gives each of its keys a container of other keys."""
    if type(value) not in _MAPPINGS or any(type(each) not in LINKS for each in value.values()):
        return False
    with suppress(TypeError):  # what cannot be hashed is no key
        return any(value.values()) and all(key in value for own in value.values() for key in own)
    return False


def _is_table(value: Any) -> bool:
    if type(value) in _MAPPINGS:
        return bool(value) and all(type(each) in _SCALARS for each in value.values())
    return type(value) in (set, frozenset) and bool(value)


def _found(values: Sequence[Any], is_wanted: Callable[[Any], bool], in_objects: bool) -> list[Any]:
    found, seen = dict[int, Any](), set[int]()

    def visit(value: Any, depth: int) -> None:
        if is_wanted(value):
            found[id(value)] = value
        elif id(value) not in seen and depth <= _DEEPEST:
            seen.add(id(value))
            for part in _parts(value, in_objects).values():
                visit(part, depth + 1)

    for value in values:
        visit(value, 0)
    return list(found.values())


def _mapped(function: Replace, value: Any, in_objects: bool, copies: dict[int, Any]) -> Any:
    def visit(value: Any, depth: int) -> Any:
        if (new := function(value)) is not value or depth > _DEEPEST:
            return new
        if id(value) not in copies and (parts := _parts(value, in_objects)):
            copies[id(value)] = value  # for a part that refers back to it
            mapped = {key: visit(part, depth + 1) for key, part in parts.items()}
            if any(mapped[key] is not part for key, part in parts.items()):
                copies[id(value)] = _rebuilt(value, mapped)
        return copies.get(id(value), value)

    return visit(value, 0)


def _parts(value: Any, in_objects: bool) -> Mapping[Any, Any]:
    """Of a container, or of a dataclass that is not a model. With `in_objects`, of any object."""
    kind = type(value)
    if kind in (list, tuple) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return dict(enumerate(value)) if len(value) <= _MOST_ITEMS else {}
    if kind in _MAPPINGS:
        return value if len(value) <= _MOST_ITEMS else {}
    is_record = dataclasses.is_dataclass(kind) and not callable(value)
    return state.attributes(value) if in_objects or is_record else {}


def _rebuilt(value: Any, parts: Mapping[Any, Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(parts.values())
    if isinstance(value, tuple):
        return type(value)(*parts.values())
    if type(value) in _MAPPINGS:
        (twin := copy.copy(value)).update(parts)
        return twin
    twin = object.__new__(type(value))  # `copy` may call the class's own hooks, or return it itself
    for name, part in parts.items():
        object.__setattr__(twin, name, part)
    return twin


def _held(value: Any, grown: Mapping[int, Shape]) -> list[Any]:
    return _found([value], lambda part: id(part) in grown, True) if grown else []


def _told(
    value: Any,
    grown: Mapping[int, Shape] = {},
    is_public: Callable[[str], bool] = bool,
    depth: int = 0,
) -> str:
    size = grown.get(id(value))
    if kind := kind_of(value):
        dtype = str(value.dtype).removeprefix("torch.")
        words = [str(size or shape_of(value)), *([] if dtype in _USUAL_DTYPES else [dtype])]
        return " ".join([*words, *kind.placement(value)])
    if type(value) in (list, tuple, dict, set, frozenset) or size:
        count = size[0] if size else len(value)
        items = value.values() if type(value) is dict else value
        if not (size or count > _MOST_SHOWN or depth > 1 or type(value) in (set, frozenset)):
            return f"[{', '.join(_told(item, grown, is_public, depth + 1) for item in items)}]"
        if size or not _held(value, grown):
            return f"{type(value).__name__} of {count}"
    if held := _held(value, grown):
        return f"{type(value).__name__} with {_told(held[0], grown)}"
    if isinstance(value, enum.Enum):
        return value.name
    if (type(value).__module__, type(value).__name__) == ("torch", "dtype"):
        return str(value).removeprefix("torch.")
    if isinstance(value, float):
        return f"{value:.4g}"
    if type(value) in (bool, type(None)) or (type(value) is int and abs(value) < 1e18):
        return repr(value)
    if type(value) in (str, bytes) and len(value) <= _LONGEST_VALUE:
        text = repr(value)
        is_short = len(text) <= _LONGEST_VALUE and "/" not in text  # paths differ between the sides
        if is_short and (not value or is_public(text.removeprefix("b")[1:-1])):
            return text
    return type(value).__name__
