"""What one timed call computes. `backends/passes/` has a module for each, saying how."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pass:
    name: str
    training: bool  # the model is in training mode, and the call differentiates its loss
    products: int  # matrix products for each one in the forward pass
    of_inputs: bool = False  # it gives the gradients of floating-point inputs too
    torch_modules: tuple[str, ...] = ()  # slow imports that it causes
    advanced: bool = False  # it needs rules that many operators lack, and compiles as a transform


_ALL = [
    Pass("forward", training=False, products=1),
    Pass("reverse", training=True, products=3, of_inputs=True),
    Pass("train", training=True, products=3, torch_modules=("torch._dynamo",)),
    Pass("jvp", training=True, products=3, advanced=True),
    Pass("hvp", training=True, products=9, advanced=True),
    Pass("per-sample", training=True, products=3, advanced=True),
]
PASSES = {each.name: each for each in _ALL}
CORE_PASSES = ("forward", "reverse")
CALL = "call"  # stands in the name of a `Call`, which has no pass
