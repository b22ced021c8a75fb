"""The parameters' gradient for each example, and the sum of the examples' losses.

The batch is the first axis of the first input. Any other array that begins with such an axis is
divided too. The model is given each example as a batch of one.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ...workloads import Case, Custom
from ..step import Program, Skip, Value

if TYPE_CHECKING:
    from ..jax.model import JaxModel
    from ..jax.model import Pure as JaxPure
    from ..torch.model import Pure, TorchModel

_INTERACT = "the examples of a batch interact, as in BatchNorm, so none has a gradient of its own"


def with_autograd(
    torch: Any, model: "TorchModel", forward: Callable[..., Any], loss: Callable[[Any], Any]
) -> Program:
    """One example after another, which is all that autograd offers."""
    (size, inputs, targets), wanted = _torch_batch(model), list(model.trained.values())

    def one(index: int) -> Any:
        own, labels = ({k: x[index, None] for k, x in nest.items()} for nest in (inputs, targets))
        args, keywords = model.arguments(own)
        value = model.loss(forward(*args, **keywords), labels)
        return value.detach(), *torch.autograd.grad(value, wanted, materialize_grads=True)

    def call() -> Any:
        values, *gradients = map(torch.stack, zip(*map(one, range(size)), strict=True))
        return values.sum(), dict(zip(model.trained, gradients, strict=True))

    return Program(
        call, lambda result: model.read_gradients(result[0], result[1], {}), records_graph=True
    )


def with_torch_func(torch: Any, model: "TorchModel", pure: "Pure") -> Program:
    _, inputs, targets = _torch_batch(model)

    def loss(parameters: Any, inputs: Any, targets: Any) -> Any:
        own, labels = ({k: x[None] for k, x in nest.items()} for nest in (inputs, targets))
        return model.loss(pure.apply(parameters, pure.state, *model.arguments(own)), labels)

    each = torch.func.vmap(torch.func.grad_and_value(loss), (None, 0, 0), randomness="different")

    def call() -> Any:
        gradients, values = each(pure.parameters, inputs, targets)
        return values.sum(), gradients

    return Program(call, lambda result: model.read_gradients(result[0], result[1], {}))


def with_jax(jax: Any, model: "JaxModel", pure: "JaxPure") -> Program:
    def output(changed: Any) -> Mapping[str, Value]:
        with model.mode():
            found = model.apply(model.parameters, model.state, model.inputs | changed)
            return model.read_output(model.jittable(found))

    size = _size(model.case, model.inputs, bool(jax.tree.leaves(pure.parameters)), output)

    def per_sample(parameters: Any, floats: Any, rest: Any) -> Any:
        others, state, targets = rest
        nests = floats, others, targets

        def one(examples: Any) -> Any:
            own = [
                n | {k: x[None] for k, x in e.items()} for n, e in zip(nests, examples, strict=True)
            ]
            return jax.value_and_grad(pure.loss)(parameters, own[0], (own[1], state, own[2]))

        divided = [_divided(nest, size) for nest in nests]
        # The form that checks trust uses no batching rule.
        found = jax.vmap(one)(divided) if model.options.compile else jax.lax.map(one, divided)
        return found[0].sum(), found[1]

    arguments = pure.parameters, model.float_inputs, pure.rest
    return Program(
        per_sample, lambda result: model.read_gradients(result[0], result[1], {}), arguments
    )


def _torch_batch(model: "TorchModel") -> tuple[int, dict[Any, Any], dict[Any, Any]]:
    size = _size(model.case, model.inputs, bool(model.trained), model.output_with)
    return size, _divided(model.inputs, size), _divided(model.loss_inputs, size)


def _divided(arrays: Mapping[Any, Any], size: int) -> dict[Any, Any]:
    return {key: x for key, x in arrays.items() if x.shape[:1] == (size,)}


def _size(
    case: Case,
    inputs: Mapping[Any, Any],
    trained: bool,
    output: Callable[[Any], Mapping[str, Value]],
) -> int:
    """Raises Skip unless one example's output stays as it is when the others are replaced."""
    size = next((x.shape[0] for x in inputs.values() if x.ndim), 0)
    if not (size and trained):
        raise Skip("the model has no parameters" if size else "the model has no batch of inputs")
    if any(layer.needs_batch for _, layer, _ in case.workload.layers):
        raise Skip(_INTERACT)
    if isinstance(case.workload.model, Custom) and not case.workload.model.random:
        kept, beside = size // 2, np.zeros(size, int)
        beside[kept] = kept
        usual, changed = (
            output({}),
            output({k: x[beside] for k, x in _divided(inputs, size).items()}),
        )
        for name, (array, *_) in usual.items():
            if array.shape[:1] == (size,) and array.shape == changed[name].array.shape:
                own, other = (np.nan_to_num(x[kept] * 1.0) for x in (array, changed[name].array))
                if np.abs(own - other).max(initial=0) > 1e-4 * np.abs(own).max(initial=0):
                    raise Skip(_INTERACT)
    return size
