import math
from dataclasses import dataclass
from typing import Any

from ..layer import Array, Layer, Pullback, Shape, Weights


@dataclass(frozen=True)
class Flatten(Layer):
    """Images to vectors, channel by channel."""

    def __str__(self) -> str:
        return "Flatten"

    def output_shape(self, shape: Shape) -> Shape:
        self.require(len(shape) == 4, "(batch, channels, height, width)", shape)
        return (shape[0], math.prod(shape[1:]))

    def torch(self, torch: Any, shape: Shape) -> Any:
        return torch.nn.Flatten()

    def linen(self, nn: Any, name: str, training: bool) -> Any:
        # The transposition keeps torch's order. It costs nothing on VGG16's 1x1 images.
        return lambda x: x.transpose(0, 3, 1, 2).reshape(len(x), -1)

    def reference(self, weights: Weights, x: Array, training: bool) -> tuple[Array, Pullback]:
        return x.reshape(len(x), -1), lambda dy: (dy.reshape(x.shape), {})
