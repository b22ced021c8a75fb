"""How far apart two answers are, and how far rounding alone may put them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from adbench.workloads import Case, Custom
from adbench.workloads.layer import Array


class Tolerance(NamedTuple):
    """Bounds on the error's norm, relative to the right value's."""

    output: float
    gradient: float

    def of(self, name: str) -> float:
        return self.gradient if name.startswith("grad ") else self.output


def tolerance(case: Case) -> Tolerance:
    if case.dtype == "fp64":
        return Tolerance(1e-6, 1e-6)  # flax takes some softmaxes in float32 whatever the dtype
    unit = {"fp32": 2e-5, "tf32": 2e-3, "bf16": 1e-2}[case.dtype]
    if isinstance(case.workload.model, Custom):
        return Tolerance(5 * unit, max(5e-3, 10 * unit))
    layers = [layer for _, layer, _ in case.workload.layers]
    output = unit * math.sqrt(len(layers))
    # A rounding error e flips a share e of ReLUs, which moves the gradients by the root of e.
    kinks = sum(layer.has_kinks for layer in layers)
    return Tolerance(output, max(5 * output, min(0.5, math.sqrt(unit * kinks) * 2)))


def errors(
    found: Mapping[str, Array], right: Mapping[str, Array], sizes: Mapping[str, int] | None = None
) -> dict[str, float]:
    """Each array's relative error. For sketches, `sizes` are those of the arrays they stand for."""
    sizes = sizes or {name: array.size for name, array in right.items()}
    norms = {name: _norm(array) for name, array in right.items()}
    # A gradient that is truly zero (of a bias before BatchNorm) comes out as rounding noise, so
    # parameters are measured against no less than a hundredth of the steepest one.
    parameters = [n for n in right if n.startswith("grad ") and not n.startswith("grad input ")]
    steepest = max((norms[name] / math.sqrt(sizes[name] or 1) for name in parameters), default=0)
    for name in parameters:
        norms[name] = max(norms[name], 0.01 * steepest * math.sqrt(sizes[name]))

    def error(name: str) -> float:
        if name not in found or name not in right or found[name].shape != right[name].shape:
            return math.inf
        gap = _norm(np.subtract(found[name], right[name], dtype=_wide(right[name])))
        return 0.0 if gap == 0 else gap / norms[name] if norms[name] and gap == gap else math.inf

    return {name: error(name) for name in {**right, **found}}


def _wide(array: Array) -> type:
    return np.complex128 if array.dtype.kind == "c" else np.float64


def _norm(array: Array) -> float:
    return float(np.linalg.norm(array.astype(_wide(array), copy=False).ravel("K")))
