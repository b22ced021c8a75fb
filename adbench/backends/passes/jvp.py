"""The loss, and its derivative along one direction of the parameters, in forward mode."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...model.answers import SLOPE
from ..step import Program, Value

if TYPE_CHECKING:
    from ..jax.model import JaxModel
    from ..jax.model import Pure as JaxPure
    from ..torch.model import Pure, TorchModel


def with_autograd(
    torch: Any, model: "TorchModel", forward: Callable[..., Any], loss: Callable[[Any], Any]
) -> Program:
    forward_ad, direction = torch.autograd.forward_ad, model.direction()
    apply = model.in_precision(torch.func.functional_call)

    def call() -> Any:
        with forward_ad.dual_level():
            duals = {n: forward_ad.make_dual(p, direction[n]) for n, p in model.trained.items()}
            value, slope = forward_ad.unpack_dual(
                loss(apply(model.module, duals, *model.arguments({})))
            )
            return value, torch.zeros_like(value) if slope is None else slope

    return Program(call, _reader(model))


def with_torch_func(torch: Any, model: "TorchModel", pure: "Pure") -> Program:
    direction, loss = model.direction(), model.loss_of(pure)
    return Program(lambda: torch.func.jvp(loss, (pure.parameters,), (direction,)), _reader(model))


def with_jax(jax: Any, model: "JaxModel", pure: "JaxPure") -> Program:
    def jvp(parameters: Any, direction: Any, *others: Any) -> Any:
        return jax.jvp(lambda moved: pure.loss(moved, *others), (parameters,), (direction,))

    arguments = pure.parameters, model.direction(), model.float_inputs, pure.rest
    return Program(jvp, _reader(model), arguments)


def _reader(model: "TorchModel | JaxModel") -> Callable[[Any], dict[str, Value]]:
    return lambda result: {"loss": model.value(result[0]), SLOPE: model.value(result[1])}
