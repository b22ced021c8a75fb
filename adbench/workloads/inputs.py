"""The description of one input: seeded values of some shape, or the user's own data."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .call import require_label
from .layer import Array, Shape, require_sizes, uniform

_INTEGERS = ("int64", "int32")


@dataclass(frozen=True)
class Input:
    """An input for which a bare shape does not say enough.

    "float" inputs take the case's precision and are standard normal, or uniform on [low, high)
    when `high` is given. "int64" and "int32" inputs are uniform on [low, high). "bool" inputs are
    true half the time.
    """

    shape: Shape
    dtype: str = "float"
    low: float = 0
    high: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.shape, tuple | list):
            raise ValueError(
                f"an input is a shape such as (32, 64) or an Input, not {self.shape!r}"
            )
        object.__setattr__(self, "shape", tuple(self.shape))
        require_sizes("an input", *self.shape)
        if self.dtype not in ("float", "bool", *_INTEGERS):
            raise ValueError(f"an Input's dtype is float, int64, int32 or bool, not {self.dtype!r}")
        if self.high is None and (self.dtype in _INTEGERS or self.low):
            raise ValueError("this Input needs high=, the bound that its values stay below")
        if self.high is not None and self.high <= self.low:
            raise ValueError(f"an Input's high ({self.high}) must be above its low ({self.low})")

    def __str__(self) -> str:
        return str(self.shape)

    def draw(self, rng: np.random.Generator) -> Array:
        if self.dtype == "bool":
            return np.asarray(rng.random(self.shape) < 0.5)
        if self.high is None:
            return rng.standard_normal(self.shape, dtype=np.float32)
        if self.dtype == "float":
            return uniform(rng, self.shape, self.low, self.high)
        return rng.integers(int(self.low), int(self.high), self.shape).astype(self.dtype)


@dataclass(frozen=True)
class Data:
    """Real input, which stands wherever a shape can.

    Attributes:
        factory: Runs in the worker, seeded, and returns any nest of arrays and constants.
        label: Takes the shape's place in the case's name. Change it when the data changes.
        unpack: Spreads a mapping as keywords, and a sequence as arguments.
    """

    factory: Callable[[], Any]
    label: str
    _: KW_ONLY
    unpack: bool = False

    def __post_init__(self) -> None:
        require_label("the label", self.label)
        if not callable(self.factory):
            raise ValueError(
                f"Data({self.label!r}) takes a function that makes the data, "
                f"not a {type(self.factory).__name__}: write `lambda: ...`"
            )

    def __str__(self) -> str:
        return self.label
