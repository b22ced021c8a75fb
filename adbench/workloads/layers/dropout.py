from dataclasses import dataclass
from typing import Any

import numpy as np

from ..layer import Array, FlaxSlot, Layer, Pullback, Shape, Weights


@dataclass(frozen=True)
class Dropout(Layer):
    """Multiplies by one seeded mask in training, so that every backend gives the same answer."""

    rate: float

    needs_batch = True  # its mask has the shape of the batch
    flax_slots = {"mask": FlaxSlot("masks", "mask")}

    def __str__(self) -> str:
        return f"Dropout({self.rate})"

    def output_shape(self, shape: Shape) -> Shape:
        self.require(len(shape) in (2, 3), "(batch, features) or (batch, tokens, features)", shape)
        return shape

    def weights(self, rng: np.random.Generator, shape: Shape) -> Weights:
        return {"mask": ((rng.random(shape) >= self.rate) / (1 - self.rate)).astype(np.float32)}

    def torch(self, torch: Any, shape: Shape) -> Any:
        class Masked(torch.nn.Module):
            def forward(self, x: Any) -> Any:
                return x * self.mask if self.training else x

        module = Masked()
        module.register_buffer("mask", torch.empty(shape))
        return module

    def linen(self, nn: Any, name: str, training: bool) -> Any:
        class Masked(nn.Module):
            def __call__(self, x: Any) -> Any:
                return x * self.get_variable("masks", "mask") if training else x

        return Masked(name=name)

    def nnx(self, nnx: Any, shape: Shape, training: bool) -> Any:
        class Masked(nnx.Module):
            def __init__(self) -> None:
                self.mask = nnx.Variable(np.empty(shape, np.float32))

            def __call__(self, x: Any) -> Any:
                return x * self.mask[...] if training else x

        return Masked()

    def reference(self, weights: Weights, x: Array, training: bool) -> tuple[Array, Pullback]:
        mask = weights["mask"] if training else 1.0
        return x * mask, lambda dy: (dy * mask, {})
