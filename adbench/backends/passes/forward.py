"""Inference: the output, with no graph recorded."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ..step import Program

if TYPE_CHECKING:
    from ..jax.model import JaxModel
    from ..jax.model import Pure as JaxPure
    from ..torch.model import Pure, TorchModel


def with_autograd(
    torch: Any, model: "TorchModel", forward: Callable[..., Any], loss: Callable[[Any], Any]
) -> Program:
    return Program(model.run(forward), model.read_output)


def with_torch_func(torch: Any, model: "TorchModel", pure: "Pure") -> Program:
    apply = partial(pure.apply, pure.parameters, pure.state)
    if model.binds_late:
        return Program(lambda: apply(*model.arguments({})), model.read_output)
    return Program(partial(apply, *model.arguments({})), model.read_output)


def with_jax(jax: Any, model: "JaxModel", pure: "JaxPure") -> Program:
    def forward(*args: Any) -> Any:
        return model.jittable(pure.output(*args))

    return Program(forward, model.read_output, (pure.parameters, model.float_inputs, pure.rest))
