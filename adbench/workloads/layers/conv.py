import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..layer import Array, FlaxSlot, Layer, Pullback, Shape, Weights, affine_weights, require_sizes


@dataclass(frozen=True)
class Conv(Layer):
    """A 2-D convolution with a bias and stride 1, as in `Conv((3, 3), 16, 16)`."""

    kernel: tuple[int, int]
    inputs: int
    outputs: int
    padding: int = 0

    flax_slots = {
        "weight": FlaxSlot("params", "kernel", (2, 3, 1, 0)),
        "bias": FlaxSlot("params", "bias"),
    }

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, tuple) or len(self.kernel) != 2:
            raise ValueError(f"a Conv kernel is a pair such as (3, 3), not {self.kernel!r}")
        require_sizes("Conv", *self.kernel, self.inputs, self.outputs)

    def __str__(self) -> str:
        padding = f", pad={self.padding}" if self.padding else ""
        return f"Conv({self.kernel}, {self.inputs} => {self.outputs}{padding})"

    def output_shape(self, shape: Shape) -> Shape:
        wanted = f"(batch, {self.inputs}, height, width), no smaller than its kernel"
        self.require(len(shape) == 4 and shape[1] == self.inputs, wanted, shape)
        sides = [n + 2 * self.padding - k + 1 for n, k in zip(shape[2:], self.kernel, strict=True)]
        self.require(min(sides) > 0, wanted, shape)
        return (shape[0], self.outputs, *sides)

    def weights(self, rng: np.random.Generator, shape: Shape) -> Weights:
        return affine_weights(rng, (self.outputs, self.inputs, *self.kernel))

    def flops(self, shape: Shape) -> int:
        return 2 * math.prod(self.output_shape(shape)) * self.inputs * math.prod(self.kernel)

    def torch(self, torch: Any, shape: Shape) -> Any:
        return torch.nn.Conv2d(self.inputs, self.outputs, self.kernel, padding=self.padding)

    def linen(self, nn: Any, name: str, training: bool) -> Any:
        return nn.Conv(self.outputs, self.kernel, padding=self.padding, name=name)

    def nnx(self, nnx: Any, shape: Shape, training: bool) -> Any:
        rngs = nnx.Rngs(0)
        return nnx.Conv(self.inputs, self.outputs, self.kernel, padding=self.padding, rngs=rngs)

    def reference(self, weights: Weights, x: Array, training: bool) -> tuple[Array, Pullback]:
        # One matrix product for each position in the kernel, with the channels last.
        batch, _, height, width = self.output_shape(x.shape)
        pad, kernel = self.padding, weights["weight"]
        padded = np.pad(x.transpose(0, 2, 3, 1), [(0, 0), (pad, pad), (pad, pad), (0, 0)])
        windows = {
            (i, j): np.s_[:, i : i + height, j : j + width] for i, j in np.ndindex(*self.kernel)
        }
        y = np.tile(weights["bias"], (batch * height * width, 1))
        for (i, j), window in windows.items():
            y += padded[window].reshape(-1, self.inputs) @ kernel[:, :, i, j].T.copy()

        def pullback(dy: Array) -> tuple[Array, Weights]:
            rows = dy.transpose(0, 2, 3, 1).reshape(-1, self.outputs)
            dx, dkernel = np.zeros_like(padded), np.zeros_like(kernel)
            for (i, j), window in windows.items():
                dkernel[:, :, i, j] = rows.T @ padded[window].reshape(-1, self.inputs)
                dx[window] += (rows @ kernel[:, :, i, j].copy()).reshape(batch, height, width, -1)
            dx = dx[:, pad : pad + x.shape[2], pad : pad + x.shape[3]]
            return dx.transpose(0, 3, 1, 2), {"weight": dkernel, "bias": rows.sum(0)}

        return y.reshape(batch, height, width, -1).transpose(0, 3, 1, 2), pullback
