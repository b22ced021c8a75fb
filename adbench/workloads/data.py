"""Seeded weights and inputs, the same for every backend. Callers copy them and never write."""

from functools import lru_cache

import numpy as np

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


def inputs(workload: Workload) -> dict[int | str, Array]:
    return {
        key: array.draw(np.random.default_rng([SEED, 1, index]))
        for index, (key, array) in enumerate(workload.arrays.items())
    }


def loss_inputs(workload: Workload) -> dict[int | str, Array]:
    return {
        index: array.draw(np.random.default_rng([SEED, 2, index]))
        for index, array in enumerate(workload.loss_inputs)
        if isinstance(array, Input)
    }


def direction(shape: Shape) -> Array:
    """A parameter's part of the direction of `jvp` and `hvp`, in torch's layout.

    It depends on the shape alone, so that renaming or reordering parameters changes no answer.
    """
    return np.asarray(0.05 * np.random.default_rng([SEED, 3, *shape]).standard_normal(shape), "f4")
