from dataclasses import dataclass
from typing import Any

import numpy as np

from ..layer import Array, FlaxSlot, Layer, Pullback, Shape, Weights, uniform

EPSILON = 1e-5
_AFFINE = {"weight": FlaxSlot("params", "scale"), "bias": FlaxSlot("params", "bias")}


@dataclass(frozen=True)
class BatchNorm(Layer):
    """Batch statistics in training, running statistics otherwise."""

    channels: int

    needs_batch = True
    flax_slots = _AFFINE | {
        "running_mean": FlaxSlot("batch_stats", "mean"),
        "running_var": FlaxSlot("batch_stats", "var"),
    }

    def __str__(self) -> str:
        return f"BatchNorm({self.channels})"

    def output_shape(self, shape: Shape) -> Shape:
        fits = len(shape) in (2, 4) and shape[1] == self.channels
        self.require(fits, f"(batch, {self.channels}), with or without height and width", shape)
        return shape

    def weights(self, rng: np.random.Generator, shape: Shape) -> Weights:
        # No weight is at its neutral value, so that leaving one out changes the answer.
        return _affine(rng, self.channels) | {
            "running_mean": uniform(rng, (self.channels,), 0.1, 0.5),
            "running_var": uniform(rng, (self.channels,), 0.3, 0.7),
        }

    def torch(self, torch: Any, shape: Shape) -> Any:
        kind = torch.nn.BatchNorm2d if len(shape) == 4 else torch.nn.BatchNorm1d
        return kind(self.channels, eps=EPSILON)

    def linen(self, nn: Any, name: str, training: bool) -> Any:
        return nn.BatchNorm(use_running_average=not training, epsilon=EPSILON, name=name)

    def nnx(self, nnx: Any, shape: Shape, training: bool) -> Any:
        return nnx.BatchNorm(
            self.channels, use_running_average=not training, epsilon=EPSILON, rngs=nnx.Rngs(0)
        )

    def reference(self, weights: Weights, x: Array, training: bool) -> tuple[Array, Pullback]:
        others = (0, *range(2, x.ndim))
        w = {name: np.expand_dims(weight, others) for name, weight in weights.items()}
        if not training:
            # Running statistics are an affine map, which is never differentiated.
            scale = w["weight"] / np.sqrt(w["running_var"] + EPSILON)
            return (x - w["running_mean"]) * scale + w["bias"], lambda dy: (dy * scale, {})
        return _normalise(w, x, over=others, shared=others)


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Normalises the last axis."""

    features: int

    flax_slots = _AFFINE

    def __str__(self) -> str:
        return f"LayerNorm({self.features})"

    def output_shape(self, shape: Shape) -> Shape:
        fits = len(shape) in (2, 3) and shape[-1] == self.features
        self.require(fits, f"(batch, {self.features}) or (batch, tokens, {self.features})", shape)
        return shape

    def weights(self, rng: np.random.Generator, shape: Shape) -> Weights:
        return _affine(rng, self.features)

    def torch(self, torch: Any, shape: Shape) -> Any:
        return torch.nn.LayerNorm(self.features, eps=EPSILON)

    def linen(self, nn: Any, name: str, training: bool) -> Any:
        return nn.LayerNorm(epsilon=EPSILON, name=name)

    def nnx(self, nnx: Any, shape: Shape, training: bool) -> Any:
        return nnx.LayerNorm(self.features, epsilon=EPSILON, rngs=nnx.Rngs(0))

    def reference(self, weights: Weights, x: Array, training: bool) -> tuple[Array, Pullback]:
        return _normalise(weights, x, over=(-1,), shared=tuple(range(x.ndim - 1)))


def _affine(rng: np.random.Generator, size: int) -> Weights:
    return {"weight": uniform(rng, (size,), 0.5, 1.5), "bias": uniform(rng, (size,), -0.1, 0.1)}


def _normalise(weights: Weights, x: Array, over: Shape, shared: Shape) -> tuple[Array, Pullback]:
    """Statistics are taken `over` some axes; the weights are `shared` along others."""
    deviation = np.sqrt(x.var(over, keepdims=True) + EPSILON)
    unit = (x - x.mean(over, keepdims=True)) / deviation

    def pullback(dy: Array) -> tuple[Array, Weights]:
        dunit = dy * weights["weight"]
        along = (dunit * unit).mean(over, keepdims=True)
        dx = (dunit - dunit.mean(over, keepdims=True) - unit * along) / deviation
        return dx, {"weight": (dy * unit).sum(shared), "bias": dy.sum(shared)}

    return unit * weights["weight"] + weights["bias"], pullback
