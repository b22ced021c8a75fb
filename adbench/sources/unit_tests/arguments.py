"""The arguments of a call: the arrays in them, how a row names them, and their grown forms."""

import enum
import inspect
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

from adbench.backends import arrays
from adbench.model.calls import Axis, Doubling, Shape

_REALISTIC = 200_000  # elements
_LARGEST_FIXED_AXIS = 4  # such as the colours of a pixel or the coordinates of a point
_DEEPEST, _MOST_ITEMS = 6, 200  # of containers in which arrays are looked for
_LONGEST_VALUE, _MOST_SHOWN = 24, 3
_USUAL_DTYPES = ("float32", "int64", "int32")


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

    def arrays(self) -> list[Any]:
        return _arrays_in(self.values)

    def shapes(self) -> tuple[Shape, ...]:
        """Of what can be grown: the arrays, or for want of any, the lists."""
        return tuple(map(_shape, self._growing()))

    def described(self, defaults: Mapping[str, Any]) -> str:
        """The same in every process. What has its default is left out, as that may change."""
        labels = [*self.labels, *[""] * (len(self.positional) - len(self.labels)), *self.named]
        told = [
            f"{label}={_told(value)}" if label else _told(value)
            for label, value in zip(labels, self.values, strict=True)
            if label not in ("self", "cls")
            if label not in defaults or _told(defaults[label]) != _told(value)
        ]
        return ", ".join(told[:8] + ["..."] * bool(told[8:]))

    def resized(self, shapes: Sequence[Shape], make: bool = True) -> "Arguments":
        """Unless it is to `make` them, the result is good only for being described."""
        changes = list(zip(self._growing(), shapes, strict=True))
        made = {
            id(value): _tiled(value, new) if make else _StandIn(value, new)
            for value, new in changes
            if _shape(value) != new
        }
        # A size that is given as numbers, such as (height, width), grows with its array.
        sizes = {
            own[-count:]: new[-count:]
            for value, new in changes
            if (own := _shape(value)) != new
            for count in range(2, len(own) + 1)
        }

        def grown(value: Any) -> Any:
            is_size = type(value) in (tuple, list) and all(type(each) is int for each in value)
            if is_size and id(value) not in made and tuple(value) in sizes:
                return type(value)(sizes[tuple(value)])
            return made.get(id(value), value)

        values = [_mapped(grown, value) for value in self.values]
        count = len(self.positional)
        named = dict(zip(self.named, values[count:], strict=True))
        return replace(self, positional=tuple(values[:count]), named=named)

    def _growing(self) -> list[Any]:
        found = [each for each in self.arrays() if len(each.shape)]
        return found or [each for each in self.values if type(each) is list and each]


def candidates(shapes: Sequence[Shape], varied: Collection[Axis]) -> Iterator[list[Doubling]]:
    """Ways to grow the largest arrays, each with its alternatives, the likeliest first.

    A function that does not check its shapes accepts nonsense. So apart from the first axis, a
    small one is left as it is, unless it varies between the tests' calls or belongs to an image.
    """
    largest = sorted(range(len(shapes)), key=lambda index: -math.prod(shapes[index]))
    for index in largest[:3]:
        shape = shapes[index]
        last = len(shape) - 1
        is_free = [n > _LARGEST_FIXED_AXIS or (index, a) in varied for a, n in enumerate(shape)]
        has_channels = last >= 3 or (last == 2 and shape[0] == 3)
        is_image = has_channels and (shape[-1] == shape[-2] or shape[-1] > 3)
        if is_image or (last >= 2 and all(is_free[-2:])):
            groups = [[0], [last - 1, last]]
        else:
            groups = [[0], *([axis] for axis in range(1, last + 1) if is_free[axis])]
        for axes in groups:
            yield list(dict.fromkeys(_alternatives(shapes, index, axes)))


def _alternatives(shapes: Sequence[Shape], index: int, axes: list[int]) -> Iterator[Doubling]:
    own = shapes[index]

    def in_step(offset: Callable[[Shape], int]) -> Doubling:
        return tuple(
            (other, axis + offset(shape))
            for other, shape in enumerate(shapes)
            if all(0 <= a + offset(shape) < len(shape) for a in axes)
            if all(shape[a + offset(shape)] == own[a] for a in axes)
            for axis in axes
        )

    from_the_start, from_the_end = in_step(lambda _: 0), in_step(lambda s: len(s) - len(own))
    yield from (from_the_end, from_the_start) if axes[0] else (from_the_start, from_the_end)
    if sizes := {own[axis] for axis in axes} - {1}:  # as in a square matrix, or a product
        yield tuple((i, a) for i, s in enumerate(shapes) for a, n in enumerate(s) if n in sizes)
    yield tuple((index, axis) for axis in axes)


def doubled(shapes: Sequence[Shape], doublings: Sequence[Doubling], steps: int) -> list[Shape]:
    sizes = list(map(list, shapes))
    for step in range(steps):
        for index, axis in doublings[step % len(doublings)]:
            sizes[index][axis] *= 2
    return list(map(tuple, sizes))


def elements(shapes: Sequence[Shape], doublings: Sequence[Doubling], steps: int) -> int:
    grown, touched = doubled(shapes, doublings, steps), {i for own in doublings for i, _ in own}
    return sum(math.prod(grown[index]) for index in touched)


def most_steps(shapes: Sequence[Shape], doublings: Sequence[Doubling]) -> int:
    """Those that come nearest to a realistic size."""
    sizes = [elements(shapes, doublings, steps) or 1 for steps in range(20 if doublings else 1)]
    return min(range(len(sizes)), key=lambda steps: abs(math.log(sizes[steps] / _REALISTIC)))


def results_in(value: Any) -> list[Any]:
    return _arrays_in([value])


def kind_of(value: Any, kinds: Sequence[arrays.Arrays] = ()) -> arrays.Arrays | None:
    return next((kind for kind in kinds or arrays.kinds() if kind.holds(value)), None)


@dataclass(frozen=True)
class _StandIn:
    original: Any
    shape: Shape


def _arrays_in(values: Sequence[Any]) -> list[Any]:
    found, kinds = dict[int, Any](), arrays.kinds()

    def note(value: Any) -> Any:
        return found.setdefault(id(value), value) if kind_of(value, kinds) else value

    for value in values:
        _mapped(note, value)
    return list(found.values())


def _mapped(function: Callable[[Any], Any], value: Any, depth: int = 0) -> Any:
    """Goes through lists, tuples and dicts, and keeps those in which nothing was replaced."""
    is_named_tuple = isinstance(value, tuple) and hasattr(value, "_fields")
    is_container = type(value) in (list, tuple, dict) or is_named_tuple
    if (new := function(value)) is not value or not is_container:
        return new
    if depth > _DEEPEST or len(value) > _MOST_ITEMS:
        return value
    items = list(value.values() if type(value) is dict else value)
    mapped = [_mapped(function, item, depth + 1) for item in items]
    if all(new is old for new, old in zip(mapped, items, strict=True)):
        return value
    if type(value) is dict:
        return dict(zip(value, mapped, strict=True))
    return type(value)(*mapped) if is_named_tuple else type(value)(mapped)


def _shape(value: Any) -> Shape:
    return (len(value),) if type(value) is list else tuple(map(int, value.shape))


def _tiled(value: Any, shape: Shape) -> Any:
    kind = kind_of(value)
    return kind.tiled(value, shape) if kind else value * (shape[0] // len(value))


def _told(value: Any, depth: int = 0) -> str:
    original, shape = (value.original, value.shape) if type(value) is _StandIn else (value, None)
    if kind_of(original):
        dtype = str(original.dtype).removeprefix("torch.")
        return f"{shape or _shape(value)}" + ("" if dtype in _USUAL_DTYPES else f" {dtype}")
    if type(original) in (list, tuple, dict, set, frozenset):
        count = shape[0] if shape else len(value)
        items = value.values() if type(value) is dict else value
        if shape or count > _MOST_SHOWN or depth > 1 or type(value) in (set, frozenset):
            return f"{type(original).__name__} of {count}"
        return f"[{', '.join(_told(item, depth + 1) for item in items)}]"
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, float):
        return f"{value:.4g}"
    if type(value) in (str, bytes, bool, type(None)) or (type(value) is int and abs(value) < 1e18):
        text = repr(value)
        if len(text) <= _LONGEST_VALUE and "/" not in text:  # a path differs between the sides
            return text
    return type(value).__name__
