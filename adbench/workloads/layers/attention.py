import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..layer import Array, Layer, Pullback, Shape, Weights


@dataclass(frozen=True)
class Attention(Layer):
    """Scaled dot-product attention on packed queries, keys and values, with no mask.

    (batch, tokens, 3 * width) becomes (batch, tokens, width). The projections are Dense layers.
    """

    heads: int

    def __str__(self) -> str:
        return f"Attention({self.heads})"

    def output_shape(self, shape: Shape) -> Shape:
        fits = len(shape) == 3 and shape[2] % (3 * self.heads) == 0
        self.require(fits, f"(batch, tokens, a multiple of {3 * self.heads})", shape)
        return (*shape[:2], shape[2] // 3)

    def flops(self, shape: Shape) -> int:
        return 4 * math.prod(self.output_shape(shape)) * shape[1]

    def torch(self, torch: Any, shape: Shape) -> Any:
        heads = self.heads

        class Attend(torch.nn.Module):
            def forward(self, x: Any) -> Any:
                q, k, v = x.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
                y = torch.nn.functional.scaled_dot_product_attention(q, k, v)
                return y.transpose(1, 2).flatten(2)

        return Attend()

    def linen(self, nn: Any, name: str, training: bool) -> Any:
        def attend(x: Any) -> Any:
            q, k, v = x.reshape(*x.shape[:2], 3, self.heads, -1).transpose(2, 0, 1, 3, 4)
            return nn.dot_product_attention(q, k, v).reshape(*x.shape[:2], -1)

        return attend

    def reference(self, weights: Weights, x: Array, training: bool) -> tuple[Array, Pullback]:
        batch, tokens, _ = x.shape
        q, k, v = x.reshape(batch, tokens, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        scale = q.shape[-1] ** -0.5
        scores = q @ k.swapaxes(2, 3) * scale
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        shares /= shares.sum(-1, keepdims=True)

        def pullback(dy: Array) -> tuple[Array, Weights]:
            dy = dy.reshape(batch, tokens, self.heads, -1).swapaxes(1, 2)
            dshares = dy @ v.swapaxes(2, 3)
            dscores = shares * (dshares - (dshares * shares).sum(-1, keepdims=True)) * scale
            parts = [dscores @ k, dscores.swapaxes(2, 3) @ q, shares.swapaxes(2, 3) @ dy]
            return np.stack(parts).transpose(1, 3, 0, 2, 4).reshape(x.shape), {}

        return (shares @ v).swapaxes(1, 2).reshape(batch, tokens, -1), pullback
