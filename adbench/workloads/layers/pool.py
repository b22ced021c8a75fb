from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..layer import Array, Layer, Pullback, Shape, Weights


@dataclass(frozen=True)
class MaxPool(Layer):
    """The maximum of each 2x2 tile."""

    has_kinks = True

    def __str__(self) -> str:
        return "MaxPool((2, 2))"

    def output_shape(self, shape: Shape) -> Shape:
        fits = len(shape) == 4 and shape[2] % 2 == shape[3] % 2 == 0
        self.require(fits, "(batch, channels, even height, even width)", shape)
        return (*shape[:2], shape[2] // 2, shape[3] // 2)

    def torch(self, torch: Any, shape: Shape) -> Any:
        return torch.nn.MaxPool2d(2)

    def linen(self, nn: Any, name: str, training: bool) -> Any:
        return partial(nn.max_pool, window_shape=(2, 2), strides=(2, 2))

    def reference(self, weights: Weights, x: Array, training: bool) -> tuple[Array, Pullback]:
        batch, channels, height, width = self.output_shape(x.shape)
        tiles = x.reshape(batch, channels, height, 2, width, 2).swapaxes(3, 4)
        flat = tiles.reshape(batch, channels, height, width, 4)
        # Both frameworks give the whole gradient to the first of equal maxima.
        first = np.arange(4) == flat.argmax(-1)[..., None]

        def pullback(dy: Array) -> tuple[Array, Weights]:
            return (first * dy[..., None]).reshape(tiles.shape).swapaxes(3, 4).reshape(x.shape), {}

        return flat.max(-1), pullback
