"""A built-in model in equinox's own layers, which take one example with its channels first."""

from typing import Any

import equinox as eqx
import jax

from ...workloads import Case, data, layers
from ...workloads.chain import BuiltInModel
from ...workloads.layer import Layer, Weights
from ...workloads.layers.norm import EPSILON
from ..step import Skip
from .form import Form, run


def built_in(case: Case, model: BuiltInModel) -> Form:
    weights = data.weights(case.workload)
    modules, layouts = {}, dict[str, tuple[str, None]]()
    for path, layer, _ in case.workload.layers:
        own = {name: weights[path + name] for name in layer.flax_slots}
        modules[path] = _module(layer, own)
        layouts |= {f"{path}.{name}": (path + name, None) for name in own}
    parameters, fixed = eqx.partition(modules, eqx.is_array)

    def apply(parameters: Any, state: Any, args: Any, keywords: Any) -> Any:
        built = eqx.combine(parameters, fixed)

        def find(path: str, layer: Layer) -> Any:
            if isinstance(layer, layers.Dense | layers.LayerNorm):  # these take a single token
                return lambda x: built[path](x) if x.ndim == 1 else jax.vmap(built[path])(x)
            return built[path]

        return jax.vmap(lambda x: run(model, x, find))(*args)

    return Form(apply, parameters, {}, layouts=layouts)


def _module(layer: Layer, weights: Weights) -> Any:
    key = jax.random.key(0)
    module: Any
    match layer:
        case layers.Dense():
            module = eqx.nn.Linear(layer.inputs, layer.outputs, key=key)
        case layers.Conv():
            sizes = layer.inputs, layer.outputs, layer.kernel
            module = eqx.nn.Conv2d(*sizes, padding=layer.padding, key=key)
        case layers.LayerNorm():
            module = eqx.nn.LayerNorm(layer.features, EPSILON)
        case layers.ReLU():
            return jax.nn.relu
        case layers.GELU():
            return jax.nn.gelu
        case layers.MaxPool():
            return eqx.nn.MaxPool2d(2, 2)
        case layers.Flatten():
            return jax.numpy.ravel
        case _:
            raise Skip(f"{layer} has no equinox form with the same weights")
    own = weights["weight"], weights["bias"].reshape(module.bias.shape)
    return eqx.tree_at(lambda each: (each.weight, each.bias), module, own)
