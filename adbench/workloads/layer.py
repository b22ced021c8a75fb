"""What the description of a layer must say."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Weights = dict[str, Array]
Pullback = Callable[[Array], tuple[Array, Weights]]
"""From the gradient of a layer's output to those of its input and its parameters."""


class FlaxSlot(NamedTuple):
    """Where flax keeps one weight, and the order in which it wants that weight's axes."""

    collection: str
    name: str
    axes: tuple[int, ...] | None = None


class Layer(ABC):
    """One layer, described once for every backend. Subclasses are frozen dataclasses.

    Shapes, weights and the reference are in torch's layout, channels first, and weights have
    torch's names. The builders are handed their framework, so a description never imports one.
    """

    flax_slots: ClassVar[Mapping[str, FlaxSlot]] = {}
    has_kinks: ClassVar[bool] = False
    """Whether rounding can flip a branch, which moves gradients far more than outputs."""
    needs_batch: ClassVar[bool] = False
    """Whether, in training, it cannot be given one example of the batch at a time."""

    def output_shape(self, shape: Shape) -> Shape:
        """Raises ValueError for an input that does not fit."""
        return shape

    def weights(self, rng: np.random.Generator, shape: Shape) -> Weights:
        """Parameters and buffers, in float32, for an input of this shape."""
        return {}

    def flops(self, shape: Shape) -> int:
        """Multiplications and additions in the matrix products of one forward pass."""
        return 0

    @abstractmethod
    def torch(self, torch: Any, shape: Shape) -> Any:
        """A torch module, whose weights will be replaced."""

    @abstractmethod
    def linen(self, nn: Any, name: str, training: bool) -> Callable[[Any], Any]:
        """A flax linen module or a plain function, for channels-last inputs."""

    def nnx(self, nnx: Any, shape: Shape, training: bool) -> Callable[[Any], Any]:
        """A flax NNX module. Layers without weights use the same functions as with linen."""
        if self.flax_slots:
            raise NotImplementedError(f"{self} has no NNX form: give its class an `nnx` method")
        return self.linen(nnx, "", training)

    @abstractmethod
    def reference(self, weights: Weights, x: Array, training: bool) -> tuple[Array, Pullback]:
        """The output and a hand-written backward pass, in NumPy."""

    def require(self, fits: bool, wanted: str, shape: Shape) -> None:
        if not fits:
            raise ValueError(f"{self} takes an input of shape {wanted}, not {shape}")


def uniform(rng: np.random.Generator, shape: Shape, low: float, high: float) -> Array:
    values = rng.random(shape, dtype=np.float32)
    values *= high - low
    values += low
    return values


def affine_weights(rng: np.random.Generator, shape: Shape) -> Weights:
    """A weight of shape (outputs, ...) that keeps activations near unit scale, and its bias."""
    bound = float(np.sqrt(3 / np.prod(shape[1:])))
    return {
        "weight": uniform(rng, shape, -bound, bound),
        "bias": uniform(rng, shape[:1], -0.1, 0.1),
    }


def require_sizes(owner: str, *sizes: object) -> None:
    if not all(isinstance(size, int) and size > 0 for size in sizes):
        raise ValueError(f"the sizes of {owner} must be positive integers, not {sizes}")
