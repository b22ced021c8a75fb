"""The product of the loss's Hessian in the parameters with one direction.

Its parts are named as the gradients are, of which they are the derivatives.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..step import Program, Value

if TYPE_CHECKING:
    from ..jax.model import JaxModel
    from ..jax.model import Pure as JaxPure
    from ..torch.model import Pure, TorchModel


def with_autograd(
    torch: Any, model: "TorchModel", forward: Callable[..., Any], loss: Callable[[Any], Any]
) -> Program:
    """Reverse over reverse, which is all that autograd offers."""
    run, direction, wanted = model.run(forward), model.direction(), list(model.trained.values())

    def call() -> Any:
        value = loss(run())
        first = torch.autograd.grad(value, wanted, create_graph=True, allow_unused=True)
        pairs = zip(first, direction.values(), strict=True)
        curved = [(g, way) for g, way in pairs if g is not None and g.requires_grad]
        if not curved:
            return value, [None] * len(wanted)
        gradients, ways = zip(*curved, strict=True)
        return value, torch.autograd.grad(gradients, wanted, ways, allow_unused=True)

    def read(result: Any) -> dict[str, Value]:
        return model.read_gradients(result[0], dict(zip(model.trained, result[1], strict=True)), {})

    return Program(call, read, records_graph=True)


def with_torch_func(torch: Any, model: "TorchModel", pure: "Pure") -> Program:
    """Forward over reverse, as both frameworks advise."""
    direction, gradient = model.direction(), torch.func.grad_and_value(model.loss_of(pure))

    def call() -> Any:
        (_, value), (product, _) = torch.func.jvp(gradient, (pure.parameters,), (direction,))
        return value, product

    return Program(call, lambda result: model.read_gradients(result[0], result[1], {}))


def with_jax(jax: Any, model: "JaxModel", pure: "JaxPure") -> Program:
    def hvp(parameters: Any, direction: Any, *others: Any) -> Any:
        gradient = jax.value_and_grad(lambda moved: pure.loss(moved, *others))
        (value, _), (_, product) = jax.jvp(gradient, (parameters,), (direction,))
        return value, product

    arguments = pure.parameters, model.direction(), model.float_inputs, pure.rest
    return Program(hvp, lambda result: model.read_gradients(result[0], result[1], {}), arguments)
