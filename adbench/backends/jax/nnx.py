"""flax's stateful API: the module itself is the argument of `nnx.jit`, as in NNX's own guides."""

from typing import Any

import jax
from flax import nnx

from ...workloads import Case, Custom
from ..step import Options, Skip, Step
from .flax_modules import scope_name
from .form import run, training_flags
from .model import JaxModel, memory_of


def stateful(case: Case, options: Options) -> Step:
    model = JaxModel(case, options)
    with model.mode():
        module = _module(model)
    flags = (
        {}
        if model.is_built_in
        else training_flags(
            module, case, model.arguments(model.float_inputs | model.other_inputs)[0]
        )
    )

    def output(module: Any, floats: Any, others: Any) -> Any:
        args, keywords = model.arguments(floats | others)
        return module(*args, **flags | keywords)

    def loss(module: Any, floats: Any, others: Any, loss_inputs: Any) -> Any:
        return model.loss(output(module, floats, others), loss_inputs)

    def forward(*args: Any) -> Any:
        return model.jittable(output(*args))

    def read(result: Any) -> Any:
        if not case.training:
            return model.read_output(result)
        value, (of_parameters, of_inputs) = result
        named = nnx.to_pure_dict(of_parameters) if model.is_built_in else of_parameters
        return model.read_gradients(value, named, of_inputs)

    args = [module, model.float_inputs, model.other_inputs]
    if case.training:
        args.append(model.loss_inputs)
    function = nnx.jit(nnx.value_and_grad(loss, argnums=(0, 1)) if case.training else forward)
    return Step(
        call=lambda: jax.block_until_ready(function(*args)),
        launch=lambda: function(*args),
        read=read,
        mode=model.mode,
        is_random=model.form.is_random,
        memory=lambda: memory_of(model.compiled(function, args)),
        weights=model.weights,
    )


def _module(model: JaxModel) -> Any:
    workload = model.case.workload
    if isinstance(workload.model, Custom):
        if model.form.graph is None:
            raise Skip("the model is not an NNX module")
        return nnx.merge(model.form.graph, model.parameters, model.state)
    built_in = workload.model
    variables = {"params": model.parameters, **model.state}

    class Network(nnx.Module):
        def __init__(self) -> None:
            for path, layer, shape in workload.layers:
                part, scope = layer.nnx(nnx, shape, model.case.training), scope_name(path)
                for slot in layer.flax_slots.values():
                    getattr(part, slot.name).set_value(variables[slot.collection][scope][slot.name])
                setattr(self, scope, part)

        def __call__(self, x: Any) -> Any:
            return run(built_in, x, lambda path, _: getattr(self, scope_name(path)))

    try:
        return Network()
    except NotImplementedError as error:
        raise Skip(str(error)) from None
