import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..layer import Array, FlaxSlot, Layer, Pullback, Shape, Weights, affine_weights, require_sizes


@dataclass(frozen=True)
class Dense(Layer):
    """A fully connected layer with a bias, over the last axis."""

    inputs: int
    outputs: int

    flax_slots = {
        "weight": FlaxSlot("params", "kernel", (1, 0)),
        "bias": FlaxSlot("params", "bias"),
    }

    def __post_init__(self) -> None:
        require_sizes("Dense", self.inputs, self.outputs)

    def __str__(self) -> str:
        return f"Dense({self.inputs} => {self.outputs})"

    def output_shape(self, shape: Shape) -> Shape:
        fits = len(shape) in (2, 3) and shape[-1] == self.inputs
        self.require(fits, f"(batch, {self.inputs}) or (batch, tokens, {self.inputs})", shape)
        return (*shape[:-1], self.outputs)

    def weights(self, rng: np.random.Generator, shape: Shape) -> Weights:
        return affine_weights(rng, (self.outputs, self.inputs))

    def flops(self, shape: Shape) -> int:
        return 2 * math.prod(shape) * self.outputs

    def torch(self, torch: Any, shape: Shape) -> Any:
        return torch.nn.Linear(self.inputs, self.outputs)

    def linen(self, nn: Any, name: str, training: bool) -> Any:
        return nn.Dense(self.outputs, name=name)

    def nnx(self, nnx: Any, shape: Shape, training: bool) -> Any:
        return nnx.Linear(self.inputs, self.outputs, rngs=nnx.Rngs(0))

    def reference(self, weights: Weights, x: Array, training: bool) -> tuple[Array, Pullback]:
        def pullback(dy: Array) -> tuple[Array, Weights]:
            rows = dy.reshape(-1, self.outputs)
            gradients = {"weight": rows.T @ x.reshape(-1, self.inputs), "bias": rows.sum(0)}
            return dy @ weights["weight"], gradients

        return x @ weights["weight"].T + weights["bias"], pullback
