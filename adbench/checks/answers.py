"""Whether two processes gave the same answer, judged from small sketches of their arrays."""

import math
import zlib
from collections import Counter
from collections.abc import Mapping
from functools import cache

import numpy as np

from adbench.backends.step import Value, Weight
from adbench.checks import distance
from adbench.model.sketches import Fingerprint, Projection, Sketch, Tolerance, is_of_a_parameter
from adbench.workloads.layer import Array

_WIDTH, _LENGTH = 1024, 24
_MASKED = 1e30  # masks are written as the largest float as often as they are as infinity
_GRADIENT = "grad "


def sketch(
    values: Mapping[str, Value], tolerance: Tolerance, weights: Mapping[str, Fingerprint]
) -> Sketch:
    """Seeded random projections, which keep the distance between two arrays to within a factor."""
    arrays = {}
    for name, (array, _, _) in values.items():
        floats = array.dtype.kind == "f" and array.size
        if floats and max(float(array.max()), -float(array.min())) > _MASKED:
            masked = np.abs(array, dtype=np.float64) > _MASKED
            arrays[f"{name} (where it is infinite)"] = _project(np.sign(array) * masked)
            array = np.where(masked, 0, array)
        arrays[name] = _project(array)
    return Sketch(arrays, tolerance, weights)


def fingerprints(weights: Mapping[str, Weight]) -> dict[str, Fingerprint]:
    return {
        name: Fingerprint(array.size, zlib.crc32(np.ascontiguousarray(array).data), is_parameter)
        for name, (array, is_parameter) in weights.items()
    }


def difference(
    base: Sketch, head: Sketch, tolerance: Tolerance | None = None, same_model: bool = True
) -> str | None:
    """How the head's answer departs from the base's, or None if it does not.

    Unless they are versions of the `same_model`, parameters that only one has are passed over.
    """
    tolerance = tolerance or head.tolerance
    was, now = _results(base), _results(head)
    shapes = [[array.shape for array in side.values()] for side in (was, now)]
    if was.keys() != now.keys() and shapes[0] == shapes[1]:  # renamed, and no more
        was = dict(zip(now, was.values(), strict=True))
    for name in {**was, **now}:
        before, after = (
            list(side[name].shape) if name in side else "absent" for side in (was, now)
        )
        if before != after:
            return f"{name} was {before} and is {after}"

    partners = _partners(base, head)
    lost = {}
    for name, gradient in _gradients(base).items():
        label = _GRADIENT + partners.get(name, name)
        if name in partners and label in head.arrays:
            was[label], now[label] = gradient, head.arrays[label]
        elif same_model or name in partners:
            lost[f"{_GRADIENT}{name} "] = name  # the space keeps it apart from the head's names
    # A gradient that is gone counts as zero, so a parameter that did nothing may be removed.
    was |= {label: base.arrays[_GRADIENT + name] for label, name in lost.items()}
    now |= {label: Projection((), (0.0,) * _LENGTH) for label in lost}
    gaps = _errors(now, was)
    if wrong := [name for name in gaps if gaps[name] > tolerance.of(name)]:
        # A changed output explains every changed gradient, so it is named first.
        worst = max(wrong, key=lambda n: (not n.startswith(_GRADIENT), n in lost, gaps[n]))
        if worst not in lost:
            return f"{worst} differs by {gaps[worst]:.2g} of its size"
        if lost[worst] in partners:
            return f"{partners[lost[worst]]} no longer gets a gradient"
        return f"{lost[worst]} had a gradient, and no parameter of the head stands for it"
    for name, partner in partners.items():
        if _GRADIENT + partner in head.arrays and _GRADIENT + name not in base.arrays:
            return f"{partner} was frozen, and now gets a gradient"
    return None


def other_weights(base: Sketch, head: Sketch, parameters: bool) -> list[str]:
    """The base's parameters, or its buffers, whose values the head does not start from."""
    left = Counter(weight[:2] for weight in head.weights.values())
    found = []
    for name, weight in base.weights.items():
        left[weight[:2]] -= 1
        if left[weight[:2]] < 0 and weight.is_parameter == parameters:
            found.append(name)
    return found


def rounding(rounded: Sketch, exact: Sketch) -> Tolerance:
    """The worst errors of one version's answer, against its own in float64."""
    shared = [name for name in exact.arrays if name in rounded.arrays]
    return distance.worst(_errors(*({n: s.arrays[n] for n in shared} for s in (rounded, exact))))


def _partners(base: Sketch, head: Sketch) -> dict[str, str]:
    """For each weight of the base, the head's that stands for it: by value, or else by name."""
    if not (base.weights and head.weights):  # described layers, whose names are fixed
        return {name: name for name in _gradients(base) if _GRADIENT + name in head.arrays}
    alike: dict[tuple[int, int], list[str]] = {}
    for name, weight in head.weights.items():
        alike.setdefault(weight[:2], []).append(name)

    def gap(name: str, other: str) -> float:
        """Many weights start as all ones or all zeros, and only their gradients tell them apart."""
        one, two = base.arrays.get(_GRADIENT + name), head.arrays.get(_GRADIENT + other)
        return math.dist(one.values, two.values) if one and two else 0 if one is two else math.inf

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


def _results(answer: Sketch) -> dict[str, Projection]:
    return {name: array for name, array in answer.arrays.items() if not is_of_a_parameter(name)}


def _gradients(answer: Sketch) -> dict[str, Projection]:
    named = answer.arrays.items()
    return {name.removeprefix(_GRADIENT): x for name, x in named if is_of_a_parameter(name)}


def _errors(found: Mapping[str, Projection], right: Mapping[str, Projection]) -> dict[str, float]:
    one, other = ({name: np.array(x.values) for name, x in side.items()} for side in (found, right))
    return distance.errors(one, other, {name: math.prod(x.shape) for name, x in right.items()})


def _project(array: Array) -> Projection:
    flat = np.ravel(array)
    if flat.dtype.kind == "c":
        flat = np.concatenate([flat.real, flat.imag])
    flat = flat if flat.dtype.kind == "f" and flat.itemsize >= 4 else flat.astype(np.float64)
    rows, rest = divmod(flat.size, _WIDTH)
    mix = np.random.RandomState(1).standard_normal(rows + 1).astype(flat.dtype)
    folded = mix[:rows] @ flat[: rows * _WIDTH].reshape(rows, _WIDTH)
    folded[:rest] += flat[rows * _WIDTH :]
    return Projection(tuple(array.shape), tuple((folded @ _columns()).tolist()))


@cache
def _columns() -> Array:
    # RandomState's stream is the same in every NumPy version, so two environments agree.
    return np.random.RandomState(0).standard_normal((_WIDTH, _LENGTH)) / np.sqrt(_LENGTH)
