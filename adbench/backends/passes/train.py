"""The parameters' gradients, and one update by an optimiser.

Every call starts from the same weights, so they and the loss stay finite however long it is timed.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...model.answers import DESCENT
from ...workloads import Case, Custom
from ..step import NotInstalled, Program, Skip, Value

if TYPE_CHECKING:
    from ..jax.model import JaxModel
    from ..jax.model import Pure as JaxPure
    from ..torch.model import Pure, TorchModel

RATE, DECAY, EPSILON = 1e-3, 1e-2, 1e-8  # torch's defaults for AdamW, given to optax too
TOO_COARSE = ("bf16",)  # weights in which rounding is as large as one update
_NOTHING = "the model has no parameters to train"


def with_autograd(
    torch: Any, model: "TorchModel", forward: Callable[..., Any], loss: Callable[[Any], Any]
) -> Program:
    run, optimizer = model.run(forward), _torch_optimizer(torch, model.case, model.trained)

    def call() -> Any:
        optimizer.zero_grad()
        value = loss(run())
        value.backward()
        optimizer.step()
        return value

    return _restoring(torch, model, model.trained, call)._replace(records_graph=True)


def with_torch_func(torch: Any, model: "TorchModel", pure: "Pure") -> Program:
    def loss(parameters: Any, state: Any) -> Any:
        return model.loss(pure.apply(parameters, state, *model.arguments({})))

    weights = {name: x for name, x in pure.named(pure.parameters).items() if name in model.trained}
    differentiate = partial(torch.func.grad_and_value(loss), pure.parameters, pure.state)
    optimizer = _torch_optimizer(torch, model.case, weights)

    def call() -> Any:
        gradients, value = differentiate()
        named = pure.named(gradients)
        for name, weight in weights.items():
            weight.grad = named[name]
        optimizer.step()
        return value

    return _restoring(torch, model, weights, call)


def with_jax(jax: Any, model: "JaxModel", pure: "JaxPure") -> Program:
    if not jax.tree.leaves(pure.parameters):
        raise Skip(_NOTHING)
    try:
        import optax
    except ModuleNotFoundError:
        raise NotInstalled("training on JAX needs optax, which is not installed") from None
    own = _own(model.case, "jax") or optax.adamw(RATE, eps=EPSILON, weight_decay=DECAY)
    optimizer = own if hasattr(own, "update") else own()
    differentiate = jax.value_and_grad(pure.loss)

    def train(parameters: Any, state: Any, inputs: Any, rest: Any) -> Any:
        value, gradients = differentiate(parameters, inputs, rest)
        updates, state = optimizer.update(gradients, state, parameters)
        return value, optax.apply_updates(parameters, updates), state

    # The timed call keeps no gradient, so they are worked out again for reading.
    gradients_of = jax.jit(lambda *args: differentiate(*args)[1])

    def read(result: Any) -> dict[str, Value]:
        gradients = gradients_of(pure.parameters, model.float_inputs, pure.rest)
        trees = (
            map(np.asarray, jax.tree.leaves(t)) for t in (gradients, pure.parameters, result[1])
        )
        values = model.read_gradients(result[0], pure.named(gradients), {})
        return _with_descent(model.case, values, zip(*trees, strict=True))

    with model.mode():
        state = optimizer.init(pure.parameters)
    return Program(train, read, (pure.parameters, state, model.float_inputs, pure.rest))


def _own(case: Case, framework: str) -> Any:
    model = case.workload.model
    return model.optimizer_for(framework) if isinstance(model, Custom) else None


def _torch_optimizer(torch: Any, case: Case, weights: Mapping[str, Any]) -> Any:
    if not weights:
        raise Skip(_NOTHING)
    usual = partial(torch.optim.AdamW, lr=RATE, eps=EPSILON, weight_decay=DECAY)
    return (_own(case, "torch") or usual)(list(weights.values()))


def _restoring(
    torch: Any, model: "TorchModel", weights: Mapping[str, Any], call: Callable[[], Any]
) -> Program:
    if model.options.estimated:  # where the copies would count as the model's own memory
        return Program(call, model.read_output)
    first = {name: weight.detach().clone() for name, weight in weights.items()}

    def restore() -> None:
        with torch.no_grad():
            torch._foreach_copy_(list(weights.values()), list(first.values()))

    def read(loss: Any) -> dict[str, Value]:
        values = model.read_gradients(loss, {name: x.grad for name, x in weights.items()}, {})
        before, after = model.read_output(first), model.read_output(weights)
        moves = (
            (values[f"grad {n}"].array, before[f"output.{n}"].array, after[f"output.{n}"].array)
            for n in weights
        )
        return _with_descent(model.case, values, moves)

    return Program(call, read, before=restore)


def _with_descent(case: Case, values: dict[str, Value], moves: Any) -> dict[str, Value]:
    """`moves` holds each parameter's gradient, and its values before and after.

    The updates themselves cannot be compared: Adam makes a full step of mere rounding noise.
    """
    if case.dtype in TOO_COARSE:
        return values
    wide = ([np.asarray(x, np.float64) for x in move] for move in moves)
    descent = sum(np.vdot(gradient, before - after) for gradient, before, after in wide)
    return values | {DESCENT: values["loss"]._replace(array=np.asarray(descent))}
