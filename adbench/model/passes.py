"""What one timed call computes. `backends/passes/` has a module for each, saying how."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pass:
    name: str
    training: bool  # the model is in training mode, and the call differentiates its loss
    products: int  # matrix products for each one in the forward pass


_ALL = [
    Pass("forward", training=False, products=1),
    Pass("reverse", training=True, products=3),
]
PASSES = {each.name: each for each in _ALL}
CORE_PASSES = ("forward", "reverse")
