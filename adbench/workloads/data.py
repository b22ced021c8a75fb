"""Seeded weights and inputs, the same for every backend. Callers copy them and never write."""

import math
from functools import lru_cache

import numpy as np

from ..model.estimates import MOST_COMPUTED_FLOATS
from .inputs import Input
from .layer import Array, Shape, Weights
from .workload import Workload

SEED = 0


@lru_cache(maxsize=1)
def weights(workload: Workload) -> Weights:
    """A built-in model's parameters and buffers, named as in a torch state dict."""
    return {
        path + name: values
        for index, (path, layer, shape) in enumerate(workload.layers)
        for name, values in layer.weights(np.random.default_rng([SEED, 0, index]), shape).items()
    }


def inputs(workload: Workload, estimated: bool = False) -> dict[int | str, Array]:
    return {
        key: _drawn(array, [SEED, 1, index], estimated)
        for index, (key, array) in enumerate(workload.arrays.items())
    }


def loss_inputs(workload: Workload, estimated: bool = False) -> dict[int | str, Array]:
    return {
        index: _drawn(array, [SEED, 2, index], estimated)
        for index, array in enumerate(workload.loss_inputs)
        if isinstance(array, Input)
    }


def _drawn(array: Input, seed: list[int], estimated: bool) -> Array:
    """An estimate never reads a large array of floats, so that needs only its shape."""
    if estimated and array.dtype == "float" and math.prod(array.shape) > MOST_COMPUTED_FLOATS:
        return np.broadcast_to(np.float32(0), array.shape)
    return array.draw(np.random.default_rng(seed))


def direction(shape: Shape) -> Array:
    """A parameter's part of the direction of `jvp` and `hvp`, in torch's layout.

    It depends on the shape alone, so that renaming or reordering parameters changes no answer.
    """
    return np.asarray(0.05 * np.random.default_rng([SEED, 3, *shape]).standard_normal(shape), "f4")
