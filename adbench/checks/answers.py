"""Whether two processes gave the same answer, judged from small sketches of their arrays."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from adbench.backends.step import Value
from adbench.checks.distance import Tolerance, errors
from adbench.workloads.layer import Array

Sketches = dict[str, dict[str, Any]]
_WIDTH, _LENGTH = 1024, 24


def sketch(values: Mapping[str, Value]) -> Sketches:
    """Seeded random projections, which keep the distance between two arrays to within a factor."""
    return {
        name: {"shape": list(value.array.shape), "projection": _project(value.array).tolist()}
        for name, value in values.items()
    }


def difference(base: Sketches, head: Sketches, tolerance: Tolerance) -> str | None:
    """How the head's answer departs from the base's, or None if it does not."""
    if [item["shape"] for item in base.values()] == [item["shape"] for item in head.values()]:
        if base.keys() != head.keys():  # renamed, and no more
            base = dict(zip(head, base.values(), strict=True))
    else:
        # Parameters may be added, removed or fused without changing what the model computes.
        kept = [
            name
            for name in {**base, **head}
            if not name.startswith("grad ") or (name in base and name in head)
        ]
        for name in kept:
            was, now = (side[name]["shape"] if name in side else "absent" for side in (base, head))
            if was != now:
                return f"{name} was {was} and is {now}"
        base, head = ({name: side[name] for name in kept} for side in (base, head))
    found, right = (
        {name: np.array(item["projection"]) for name, item in side.items()} for side in (head, base)
    )
    sizes = {name: int(np.prod(item["shape"])) for name, item in base.items()}
    gaps = errors(found, right, sizes)
    worst = max(gaps, key=lambda name: gaps[name] / tolerance.of(name))
    if gaps[worst] <= tolerance.of(worst):
        return None
    return f"{worst} differs by {gaps[worst]:.2g} of its size"


def _project(array: Array) -> Array:
    flat = np.ravel(array)
    if flat.dtype.kind == "c":
        flat = np.concatenate([flat.real, flat.imag])
    flat = flat if flat.dtype.kind == "f" and flat.itemsize >= 4 else flat.astype(np.float64)
    rows, rest = divmod(flat.size, _WIDTH)
    mix = np.random.RandomState(1).standard_normal(rows + 1).astype(flat.dtype)
    mix[-1] = 1
    folded = mix[:rows] @ flat[: rows * _WIDTH].reshape(rows, _WIDTH)
    folded[:rest] += flat[rows * _WIDTH :]
    return folded @ _columns()


@cache
def _columns() -> Array:
    # RandomState's stream is the same in every NumPy version, so two environments agree.
    return np.random.RandomState(0).standard_normal((_WIDTH, _LENGTH)) / np.sqrt(_LENGTH)
