"""The right answer for a built-in model, in float64 NumPy."""

import math
from collections.abc import Mapping

import numpy as np

from adbench.backends.passes import train
from adbench.model.answers import DESCENT, SLOPE
from adbench.model.passes import PASSES
from adbench.workloads import Case, Workload, data
from adbench.workloads.chain import BuiltInModel
from adbench.workloads.custom import Custom
from adbench.workloads.layer import Array, Layer, Pullback, Weights

_STEP = 1e-6  # along the direction, for a difference of gradients


def of_case(case: Case, rounding: float = 0) -> dict[str, Array]:
    """What a built-in case should give, as far as its precision can show it."""
    found = answer(case.workload, case.pass_, rounding)
    if case.dtype in train.TOO_COARSE:
        found.pop(DESCENT, None)
    return found


def answer(workload: Workload, pass_: str, rounding: float = 0) -> dict[str, Array]:
    """With `rounding`, each layer's output is disturbed by that share of its typical size."""
    model, weights = workload.model, data.weights(workload)
    assert not isinstance(model, Custom)
    x = data.inputs(workload)[0].astype(np.float64)
    if not PASSES[pass_].training:
        return {"output": _forward(model, weights, x, False, "", rounding)[0]}

    def differentiate(weights: Weights, x: Array) -> tuple[Array, Array, Weights]:
        y, pullback = _forward(model, weights, x, True, "", rounding)
        return np.asarray((y * y).sum()), *pullback(2 * y)

    def gradients_at(step: float) -> Weights:
        moved = {
            n: weights[n] + step * data.direction(g.shape).astype("f8") for n, g in found.items()
        }
        return differentiate(weights | moved, x)[2]

    loss, dx, found = differentiate(weights, x)
    more = {}
    match pass_:
        case "reverse":
            more = {"grad input 0": dx}
        case "train":
            # AdamW's first step moves each weight by its rate, against the sign of its gradient.
            steps = (
                train.RATE * np.vdot(g, g / (np.abs(g) + train.EPSILON) + train.DECAY * weights[n])
                for n, g in found.items()
            )
            more = {DESCENT: np.asarray(sum(steps))}
        case "jvp":
            return {"loss": loss, SLOPE: np.asarray(along_direction(found))}
        case "hvp":
            found = derivative(gradients_at(-_STEP), found, gradients_at(_STEP), _STEP)
        case "per-sample":
            each = [differentiate(weights, example[None])[2] for example in x]
            found = {name: np.stack([own[name] for own in each]) for name in found}
        case _:
            raise ValueError(f"there is no reference for the {pass_} pass")
    return {"loss": loss, **{f"grad {name}": g for name, g in found.items()}, **more}


def along_direction(gradients: Mapping[str, Array]) -> float:
    return float(sum(np.vdot(g, data.direction(g.shape)) for g in gradients.values()))


def derivative(
    behind: Mapping[str, Array], here: Mapping[str, Array], ahead: Mapping[str, Array], step: float
) -> Weights:
    """A gradient jumps where a step crosses a ReLU's kink. Then only the other side is used."""
    sides = [{n: (b[n] - a[n]) / step for n in here} for a, b in ((behind, here), (here, ahead))]
    sizes = [math.hypot(*map(np.linalg.norm, side.values())) for side in sides]
    gap = math.hypot(*(np.linalg.norm(sides[0][name] - sides[1][name]) for name in here))
    if gap > 1e-3 * min(sizes):
        return sides[sizes.index(min(sizes))]
    return {name: (sides[0][name] + sides[1][name]) / 2 for name in here}


def _forward(
    model: BuiltInModel, weights: Weights, x: Array, training: bool, path: str, rounding: float
) -> tuple[Array, Pullback]:
    if isinstance(model, Layer):
        own = {name: weights[path + name].astype(np.float64) for name in model.flax_slots}
        y, inner = model.reference(own, x, training)
        if rounding and own:  # layers without weights keep the exact zeros and ties of ReLUs
            y = y + rounding * y.std() * np.random.default_rng(len(path)).standard_normal(y.shape)

        def named(dy: Array) -> tuple[Array, Weights]:
            dx, gradients = inner(dy)
            return dx, {path + name: gradient for name, gradient in gradients.items()}

        return y, named

    y, pullbacks = x, []
    for part_path, part, _ in model.parts(x.shape, path):
        y, part_pullback = _forward(part, weights, y, training, part_path, rounding)
        if training:
            pullbacks.append(part_pullback)

    def pullback(dy: Array) -> tuple[Array, Weights]:
        dx, gradients = dy, {}
        while pullbacks:
            dx, found = pullbacks.pop()(dx)
            gradients.update(found)
        return dx + dy if model.residual else dx, gradients

    return x + y if model.residual else y, pullback
