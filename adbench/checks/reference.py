"""The right answer for a described model, in float64 NumPy."""

import numpy as np

from adbench.backends.passes import train
from adbench.model.passes import PASSES
from adbench.model.sketches import DESCENT
from adbench.workloads import Workload, data
from adbench.workloads.chain import Described
from adbench.workloads.custom import Custom
from adbench.workloads.layer import Array, Layer, Pullback, Weights


def answer(workload: Workload, pass_: str, rounding: float = 0) -> dict[str, Array]:
    """With `rounding`, each layer's output is disturbed by that share of its typical size."""
    assert not isinstance(workload.model, Custom)
    training, weights = PASSES[pass_].training, data.weights(workload)
    x = data.inputs(workload)[0].astype(np.float64)
    y, pullback = _forward(workload.model, weights, x, training, "", rounding)
    if not training:
        return {"output": y}
    dx, gradients = pullback(2 * y)
    named = {f"grad {name}": gradient for name, gradient in gradients.items()}
    found = {"loss": np.asarray((y * y).sum()), **named}
    if PASSES[pass_].of_inputs:
        return found | {"grad input 0": dx}
    # AdamW's first step moves each weight by its rate, against the sign of its gradient.
    steps = (
        train.RATE * np.vdot(g, g / (np.abs(g) + train.EPSILON) + train.DECAY * weights[name])
        for name, g in gradients.items()
    )
    return found | {DESCENT: np.asarray(sum(steps))}


def _forward(
    model: Described, weights: Weights, x: Array, training: bool, path: str, rounding: float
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
