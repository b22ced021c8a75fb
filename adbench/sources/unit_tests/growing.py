"""Larger arguments for a call: which axes grow together, and the values that fill them."""

import copy
import math
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from adbench.model.calls import Axis, Doubling, Shape, Variation
from adbench.sources.unit_tests.arguments import LINKS, is_graph, kind_of
from adbench.workloads.layer import Array

_REALISTIC = 200_000  # elements
_REALISTIC_IN_A_GRAPH = 12_000  # each of which is a container, whose state has to be saved
_LARGEST_FIXED_AXIS = 4  # such as the colours of a pixel or the coordinates of a point
_LEAST_WIDTH = 16  # of the vectors of a sequence
# Enough to make float32 values distinct, and too little to spoil a rotation or a probability much.
_JITTER = 1e-3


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


def along_a_sequence(shapes: Sequence[Shape]) -> list[Doubling]:
    """Ways to grow the last axis but one of the largest array, if it looks like a short sequence
    of wide vectors. The memory of attention shows only once the length is well over the width."""
    index = max(range(len(shapes)), key=lambda index: math.prod(shapes[index]))
    shape = shapes[index]
    is_image = len(shape) > 3 and shape[-3] == 3
    if len(shape) < 3 or is_image or shape[-1] < _LEAST_WIDTH or not 1 < shape[-2] < shape[-1]:
        return []
    return list(dict.fromkeys(_alternatives(shapes, index, [len(shape) - 2])))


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


def realistic_size(values: Sequence[Any]) -> int:
    return _REALISTIC_IN_A_GRAPH if any(map(is_graph, values)) else _REALISTIC


def most_steps(
    shapes: Sequence[Shape], doublings: Sequence[Doubling], wanted: int = _REALISTIC
) -> int:
    """Those that come nearest to so many elements."""
    sizes = [
        elements(shapes, doublings, steps) or 1
        for steps in range(wanted.bit_length() + 2 if doublings else 1)
    ]
    return min(range(len(sizes)), key=lambda steps: abs(math.log(sizes[steps] / wanted)))


def grown(value: Any, shape: Shape, variation: Variation) -> Any:
    """The same in every process. An array keeps its dtype, its device and its memory layout."""
    if kind := kind_of(value):
        return kind.grown(value, shape, lambda values: _array(values, shape, variation))
    copies = shape[0] // len(value)
    if type(value) is list:
        items = _items(value, copies, variation)
        with suppress(Exception):  # they have no order
            if len(set(value)) > 1 and value == sorted(value):
                items.sort()
        return items
    if not isinstance(value, dict):
        return type(value)(_distinct(sorted(value, key=repr), copies))
    twin, keys = copy.copy(value), iter(_distinct(list(value), copies))
    for _ in range(copies):
        renamed = {key: next(keys) for key in value}
        twin.update({renamed[key]: _relinked(own, renamed) for key, own in value.items()})
    return twin


def _relinked(links: Any, renamed: Mapping[Any, Any]) -> Any:
    """A graph grows by separate copies of itself, so each copy's nodes link to its own."""
    with suppress(KeyError, TypeError):  # it holds something other than nodes
        if type(links) is dict:
            return {renamed[node]: edge for node, edge in links.items()}
        if type(links) in LINKS:
            return type(links)(renamed[node] for node in links)
    return links


def _array(values: Array, shape: Shape, variation: Variation) -> Array:
    """Its values are repeated, which keeps indices, probabilities and rotations valid, and the
    copies are then varied."""
    repeats = [new // (old or 1) or 1 for old, new in zip(values.shape, shape, strict=True)]
    made = np.tile(values, repeats)
    if not values.size or values.dtype.kind not in "fiu":
        return made
    low, high = values.min(), values.max()
    if values.dtype.kind == "f" and variation >= Variation.FLOATS:
        noise = np.random.default_rng(0).uniform(1 - _JITTER, 1, shape).astype(values.dtype)
        # Whole numbers, such as those of a mask or of a label, stay as they are.
        made = np.where(made == np.round(made), made, np.clip(made * noise, low, high))
    elif values.dtype.kind != "f" and values.itemsize >= 4 and variation == Variation.ALL:
        # Each copy gets indices of its own, as each graph of a batch does.
        order = np.arange(math.prod(repeats)).reshape(repeats)
        span = int(high) - min(int(low), 0) + 1
        if span * order.size + int(high) < np.iinfo(values.dtype).max:
            made += (np.kron(order, np.ones(values.shape, int)) * span).astype(values.dtype)
    for axis in (axis for axis, count in enumerate(repeats) if count > 1):
        made = _in_same_order(made, values, axis)
    return made


def _in_same_order(made: Array, values: Array, axis: int) -> Array:
    """Each line along the axis is sorted if it was, as the rows of an edge list often are."""
    if values.shape[axis] < 2 or values.ndim > 2:
        return made
    lines, out = np.moveaxis(values, axis, -1), np.moveaxis(made, axis, -1)
    repeats = [new // old for old, new in zip(lines.shape[:-1], out.shape[:-1], strict=True)]
    for is_before, step in ((operator.le, 1), (operator.ge, -1)):
        is_sorted = is_before(lines[..., :-1], lines[..., 1:]).all(-1)
        is_sorted = np.tile(is_sorted & (lines[..., 0] != lines[..., -1]), repeats)
        out[...] = np.where(is_sorted[..., None], np.sort(out)[..., ::step], out)
    return made


def _items(items: list[Any], copies: int, variation: Variation) -> list[Any]:
    numbers = [abs(n) for each in items for n in _flat(each) if type(n) is int]
    span = max(numbers, default=0) + 1

    def varied(item: Any, copy_: int) -> Any:
        if type(item) is tuple:
            return tuple(varied(each, copy_) for each in item)
        if type(item) is float and variation >= Variation.FLOATS:
            return item * (1 - _JITTER * copy_ / copies)
        if type(item) is int and variation == Variation.ALL:
            return item + copy_ * span
        if type(item) is str and variation == Variation.ALL and copy_:
            return f"{item}{copy_}"
        return item

    return [varied(item, copy_) for copy_ in range(copies) for item in items]


def _flat(item: Any) -> Sequence[Any]:
    return item if type(item) is tuple else [item]


def _distinct(keys: list[Any], copies: int) -> list[Any]:
    made = _items(keys, copies, Variation.ALL)
    if len(set(made)) < len(made) / 2 + 1:
        raise ValueError("no other keys of this kind can be made")
    return made
