"""Models that need flax: built-in ones, and users' linen and NNX modules."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from flax import linen

from ...workloads import Case, data
from ...workloads.chain import BuiltInModel
from ..step import Options
from .form import Form, run, training_flags


def built_in(case: Case, model: BuiltInModel) -> Form:
    weights, training = data.weights(case.workload), case.training
    variables: dict[str, Any] = {"params": {}}
    layouts = {}
    for path, layer, _ in case.workload.layers:
        for name, slot in layer.flax_slots.items():
            weight = weights[path + name]
            scope = variables.setdefault(slot.collection, {}).setdefault(scope_name(path), {})
            scope[slot.name] = weight.transpose(slot.axes) if slot.axes else weight
            layouts[f"{scope_name(path)}.{slot.name}"] = path + name, slot.axes

    class Network(linen.Module):
        @linen.compact
        def __call__(self, x: Any) -> Any:
            return run(model, x, lambda p, layer: layer.linen(linen, scope_name(p), training))

    def apply(parameters: Any, state: Any, args: Any, keywords: Any) -> Any:
        mutable = ["batch_stats"] if training else []
        return Network().apply({"params": parameters, **state}, *args, mutable=mutable)[0]

    return Form(apply, variables.pop("params"), variables, layouts=layouts)


def from_linen(
    module: Any,
    case: Case,
    options: Options,
    arguments: Callable[[Mapping[str, Any]], Any],
    inputs: Mapping[str, Any],
) -> Form:
    flags, dropouts = training_flags(module, case, arguments(inputs)[0]), set()

    def dropout(proceed: Any, args: Any, keywords: Any, context: Any) -> Any:
        if isinstance(context.module, linen.Dropout) and context.method_name == "__call__":
            dropouts.add(context.module.path)
            if not options.dropout:
                return args[0]
        return proceed(*args, **keywords)

    def apply(parameters: Any, state: Any, args: Any, keywords: Any) -> Any:
        variables, key = state
        with linen.intercept_methods(dropout):
            return module.apply(
                {"params": parameters, **variables},
                *args,
                rngs={"dropout": key, "params": key},  # other streams fall back on "params"
                mutable=list(variables),
                **flags | keywords,
            )[0]

    def initialise(key: Any, arrays: Mapping[str, Any]) -> Any:
        args, keywords = arguments(arrays)
        return module.init({"params": key, "dropout": key}, *args, **flags | keywords)

    key = jax.random.key(data.SEED)
    variables = dict(jax.jit(initialise)(key, inputs))
    parameters = variables.pop("params", {})
    return Form(apply, parameters, (variables, key), lambda: case.training and bool(dropouts))


def from_nnx(module: Any, case: Case, options: Options, args: Sequence[Any]) -> Form:
    from flax import nnx

    (module.train if case.training else module.eval)()
    dropouts = [part for _, part in nnx.iter_graph(module) if isinstance(part, nnx.Dropout)]
    for part in dropouts:
        part.rate = part.rate if options.dropout else 0.0
    graph, parameters, state = nnx.split(module, nnx.Param, ...)
    flags = training_flags(module, case, args)

    def apply(parameters: Any, state: Any, args: Any, keywords: Any) -> Any:
        return nnx.merge(graph, parameters, state, copy=True)(*args, **flags | keywords)

    return Form(apply, parameters, state, lambda: case.training and bool(dropouts), graph)


def scope_name(path: str) -> str:
    return "layer_" + path.replace(".", "_")
