"""The loss, and its gradients for the parameters and the floating-point inputs."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ..step import Program, Value

if TYPE_CHECKING:
    from ..jax.model import JaxModel
    from ..jax.model import Pure as JaxPure
    from ..torch.model import Pure, TorchModel


def with_autograd(
    torch: Any, model: "TorchModel", forward: Callable[..., Any], loss: Callable[[Any], Any]
) -> Program:
    run = model.run(forward)
    wanted = [*model.trained.values(), *(x.requires_grad_() for x in model.float_inputs.values())]

    def call() -> Any:
        value = loss(run())
        return value, torch.autograd.grad(value, wanted, allow_unused=True)

    def read(result: Any) -> dict[str, Value]:
        gradients = iter(result[1])
        of_parameters = {name: next(gradients) for name in model.trained}
        of_inputs = {key: next(gradients) for key in model.float_inputs}
        return model.read_gradients(result[0], of_parameters, of_inputs)

    return Program(call, read, records_graph=True)


def with_torch_func(torch: Any, model: "TorchModel", pure: "Pure") -> Program:
    # BatchNorm writes to its buffers, which torch.func allows only if they are an argument.
    def loss(parameters: Any, inputs: Any, state: Any) -> Any:
        return model.loss(pure.apply(parameters, state, *model.arguments(inputs)))

    def read(result: Any) -> dict[str, Value]:
        (of_parameters, of_inputs), value = result
        return model.read_gradients(value, pure.named(of_parameters), of_inputs)

    differentiate = torch.func.grad_and_value(loss, argnums=(0, 1))
    return Program(partial(differentiate, pure.parameters, model.float_inputs, pure.state), read)


def with_jax(jax: Any, model: "JaxModel", pure: "JaxPure") -> Program:
    def read(result: Any) -> dict[str, Value]:
        loss, (of_parameters, of_inputs) = result
        return model.read_gradients(loss, pure.named(of_parameters), of_inputs)

    arguments = pure.parameters, model.float_inputs, pure.rest
    return Program(jax.value_and_grad(pure.loss, argnums=(0, 1)), read, arguments)
