"""How far apart two answers are, and how far rounding alone may put them."""

import math
from collections.abc import Mapping

import numpy as np

from adbench.model.answers import Tolerance, is_gradient, is_of_a_parameter
from adbench.workloads import Case, Custom
from adbench.workloads.layer import Array

_TIMES_THE_NOISE = 5  # two sound kernels round differently, but not by this much
_NEAR_MISS, _NEVER_ROUNDING = 10, 0.05


def tolerance(case: Case) -> Tolerance:
    if case.dtype == "fp64":
        return Tolerance(1e-6, 1e-6)  # flax takes some softmaxes in float32 whatever the dtype
    unit = {"fp32": 2e-5, "tf32": 2e-3, "bf16": 1e-2, "amp": 1e-2}[case.dtype]
    if isinstance(case.workload.model, Custom):
        return Tolerance(5 * unit, max(5e-3, 10 * unit))
    layers = [layer for _, layer, _ in case.workload.layers]
    output = unit * math.sqrt(len(layers))
    # A rounding error e flips a share e of ReLUs, which moves the gradients by the root of e.
    kinks = sum(layer.has_kinks for layer in layers)
    return Tolerance(output, max(5 * output, min(0.5, math.sqrt(unit * kinks) * 2)))


def forgivable(bounds: Tolerance, noise: Tolerance) -> Tolerance:
    """How far off an answer may be once float64 has shown that its structure is right.

    `noise` is the error that rounding causes in a trusted form of the same model. One ReLU that
    flips by chance is not in it, so a near miss is allowed too, unless it is gross in itself.
    """
    return Tolerance(
        *(
            max(bound, _TIMES_THE_NOISE * seen, min(_NEAR_MISS * bound, _NEVER_ROUNDING))
            for bound, seen in zip(bounds, noise, strict=True)
        )
    )


def worst(gaps: Mapping[str, float]) -> Tolerance:
    """The tightest tolerance that these errors meet."""
    return Tolerance(
        max((gap for name, gap in gaps.items() if not is_gradient(name)), default=0),
        max((gap for name, gap in gaps.items() if is_gradient(name)), default=0),
    )


def errors(found: Mapping[str, Array], right: Mapping[str, Array]) -> dict[str, float]:
    """Each array's relative error."""
    sizes = {name: array.size for name, array in right.items()}
    norms = {name: _norm(array) for name, array in right.items()}
    for name in [name for name, norm in norms.items() if norm == math.inf]:
        # Masked outputs must be infinite in the same places, and are compared in the others.
        if name in found and found[name].shape == right[name].shape:
            masked = np.isinf(right[name]) & (found[name] == right[name])
            found, right = ({**s, name: np.where(masked, 0, s[name])} for s in (found, right))
            norms[name] = _norm(right[name])
    # A gradient that is truly zero (of a bias before BatchNorm) comes out as rounding noise, so
    # parameters are measured against no less than a hundredth of the steepest one.
    parameters = list(filter(is_of_a_parameter, right))
    steepest = max((norms[name] / math.sqrt(sizes[name] or 1) for name in parameters), default=0)
    for name in parameters:
        norms[name] = max(norms[name], 0.01 * steepest * math.sqrt(sizes[name]))

    def error(name: str) -> float:
        if name not in found or name not in right or found[name].shape != right[name].shape:
            return math.inf
        gap = _norm(np.subtract(found[name], right[name], dtype=_wide(right[name])))
        if gap == 0:
            return 0.0
        return gap / norms[name] if 0 < norms[name] < math.inf and gap == gap else math.inf

    return {name: error(name) for name in {**right, **found}}


def _wide(array: Array) -> type:
    return np.complex128 if array.dtype.kind == "c" else np.float64


def _norm(array: Array) -> float:
    return float(np.linalg.norm(array.astype(_wide(array), copy=False).ravel("K")))
