"""Which of the head's weights stands for which of the base's, once they are renamed or redrawn.

`partners` needs only the two answers, and serves where the weights have kept their values. `links`
needs the weights themselves, and lets the head be run again on the base's.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from adbench.backends.step import Value
from adbench.model.answers import GRADIENT, Answer, Stored, is_of_a_parameter
from adbench.workloads.layer import Array

Arrays = Mapping[str, Array]


class Link(NamedTuple):
    """Parameters of the two versions that hold the same numbers, once joined along an axis."""

    base: Sequence[str]
    head: Sequence[str]
    axis: int = 0


def gradients(answer: Answer) -> dict[str, Stored]:
    """By the name of their parameter."""
    return {
        name.removeprefix(GRADIENT): part
        for name, part in answer.parts.items()
        if is_of_a_parameter(name) and isinstance(part, Stored)
    }


def other_values(base: Answer, head: Answer, parameters: bool) -> list[str]:
    """The base's parameters, or its buffers, whose values the head does not start from."""
    left = Counter(weight[:2] for weight in head.weights.values())
    found = []
    for name, weight in base.weights.items():
        left[weight[:2]] -= 1
        if left[weight[:2]] < 0 and weight.is_parameter == parameters:
            found.append(name)
    return found


def partners(base: Answer, head: Answer) -> dict[str, str]:
    """For each weight of the base, the head's that stands for it: by value, or else by name."""
    was, now = gradients(base), gradients(head)
    if not (base.weights and head.weights):  # built-in layers, whose names are fixed
        return {name: name for name in was if name in now}
    alike: dict[tuple[int, int], list[str]] = {}
    for name, weight in head.weights.items():
        alike.setdefault(weight[:2], []).append(name)

    def gap(name: str, other: str) -> float:
        """Many weights start as all ones or all zeros, and only their gradients tell them apart."""
        one, two = was.get(name), now.get(other)
        if not (one and two):
            return 0 if one is two else math.inf
        return abs(one.rms - two.rms) + math.dist(one.sample, two.sample)

    candidates = sorted(
        (gap(name, other), name != other, name, other)
        for name, weight in base.weights.items()
        for other in alike.get(weight[:2], ())
    )
    namesakes = [
        (name, name)
        for name, weight in base.weights.items()
        if name in head.weights and head.weights[name].size == weight.size
    ]
    found: dict[str, str] = {}
    taken: set[str] = set()
    for name, other in [*(candidate[2:] for candidate in candidates), *namesakes]:
        if name not in found and other not in taken:
            found[name] = other
            taken.add(other)
    return found


def links(base: Arrays, head: Arrays) -> list[Link]:
    """Matches by value, then by name, then as parts of a fused weight, then by shape and order."""
    left, right = dict(base), dict(head)
    found = []
    for rule in (_equal, _namesakes, _fused, _split, _in_order):
        for link in rule(left, right):
            found.append(link)
            for side, names in [(left, link.base), (right, link.head)]:
                for name in names:
                    del side[name]
    return found


def to_head(matched: Sequence[Link], base: Arrays, head: Arrays) -> dict[str, Array]:
    """The base's parameters, under the head's names and in its shapes."""
    found: dict[str, Array] = {}
    for link in matched:
        found |= _recut([base[name] for name in link.base], link.head, head, link.axis)
    return found


def to_base(matched: Sequence[Link], base: Arrays, values: Mapping[str, Value]) -> dict[str, Value]:
    """The head's answer, with the gradients that the base has under its names and in its shapes."""
    found = {n: v for n, v in values.items() if not is_of_a_parameter(n)}
    for link in matched:
        own = [values.get(f"grad {name}") for name in link.head]
        if all(own):
            parts = [value for value in own if value]
            pieces = _recut([part.array for part in parts], link.base, base, link.axis)
            found |= {f"grad {name}": parts[0]._replace(array=x) for name, x in pieces.items()}
    return found


def _recut(arrays: list[Array], names: Sequence[str], like: Arrays, axis: int) -> dict[str, Array]:
    if len(arrays) == len(names) == 1:
        return {names[0]: arrays[0].reshape(like[names[0]].shape)}
    edges = np.cumsum([like[name].shape[axis] for name in names[:-1]], dtype=int)
    return dict(zip(names, np.split(np.concatenate(arrays, axis), edges, axis), strict=True))


def _equal(base: Arrays, head: Arrays) -> Iterator[Link]:
    """Constant arrays are passed over: every bias may start as zeros."""
    for name, array in list(base.items()):
        if array.size and array.min() != array.max():
            for other, candidate in head.items():
                alike = candidate.size == array.size and candidate.flat[0] == array.flat[0]
                if alike and np.array_equal(candidate.ravel(), array.ravel()):
                    yield Link([name], [other])
                    break


def _namesakes(base: Arrays, head: Arrays) -> Iterator[Link]:
    for name in list(base):
        if name in head and head[name].squeeze().shape == base[name].squeeze().shape:
            yield Link([name], [name])


def _fused(base: Arrays, head: Arrays) -> Iterator[Link]:
    for name, whole in list(head.items()):
        if any(part.shape == whole.shape and _leaf(n) == _leaf(name) for n, part in base.items()):
            continue  # more likely renamed
        for axis in range(whole.ndim):
            if parts := _parts(name, whole, axis, base):
                yield Link(parts, [name], axis)
                break


def _split(base: Arrays, head: Arrays) -> Iterator[Link]:
    return (Link(link.head, link.base, link.axis) for link in _fused(head, base))


def _in_order(base: Arrays, head: Arrays) -> Iterator[Link]:
    for name, array in list(base.items()):
        fitting = [other for other, candidate in head.items() if candidate.shape == array.shape]
        if fitting:
            yield Link([name], [max(fitting, key=lambda other: _leaf(other) == _leaf(name))])


def _parts(name: str, whole: Array, axis: int, others: Arrays) -> list[str]:
    """Neighbours that add up to this array. Queries, keys and values are fused in that order."""

    def rest(array: Array) -> tuple[int, ...]:
        return array.shape[:axis] + array.shape[axis + 1 :]

    def order(other: str) -> tuple[int, int]:
        path = other.split(".")
        common = list(takewhile(bool, map(str.__eq__, name.split(".")[:-2], path)))
        initial = path[max(len(path) - 2, 0)].lower().removeprefix("to_").removeprefix("w")
        return -len(common), "qkv".find(initial.lstrip("_")[:1] or "?") % 4

    fitting = [n for n, x in others.items() if x.ndim == whole.ndim and rest(x) == rest(whole)]
    fitting = [n for n in fitting if name.endswith(_leaf(n))] or fitting
    parts: list[str] = []
    for other in sorted(fitting, key=order):
        parts.append(other)
        size = sum(others[part].size for part in parts)
        if size >= whole.size:
            return parts if size == whole.size and len(parts) > 1 else []
    return []


def _leaf(name: str) -> str:
    return name.rpartition(".")[2]
