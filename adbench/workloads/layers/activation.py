import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..layer import Array, Layer, Pullback, Shape, Weights


@dataclass(frozen=True)
class ReLU(Layer):
    has_kinks = True

    def __str__(self) -> str:
        return "relu"

    def torch(self, torch: Any, shape: Shape) -> Any:
        return torch.nn.ReLU()

    def linen(self, nn: Any, name: str, training: bool) -> Any:
        return nn.relu

    def reference(self, weights: Weights, x: Array, training: bool) -> tuple[Array, Pullback]:
        active = x > 0
        return x * active, lambda dy: (dy * active, {})


@dataclass(frozen=True)
class GELU(Layer):
    """The tanh form, which is flax's default and GPT-2's."""

    def __str__(self) -> str:
        return "gelu"

    def torch(self, torch: Any, shape: Shape) -> Any:
        return torch.nn.GELU(approximate="tanh")

    def linen(self, nn: Any, name: str, training: bool) -> Any:
        return nn.gelu

    def reference(self, weights: Weights, x: Array, training: bool) -> tuple[Array, Pullback]:
        scale, cubic = math.sqrt(2 / math.pi), 0.044715
        tanh = np.tanh(scale * x * (1 + cubic * x * x))

        def pullback(dy: Array) -> tuple[Array, Weights]:
            inner = scale * (1 + 3 * cubic * x * x)
            return dy * (1 + tanh + x * (1 - tanh * tanh) * inner) / 2, {}

        return x * (1 + tanh) / 2, pullback
