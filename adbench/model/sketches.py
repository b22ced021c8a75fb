"""An answer, made small enough to send between processes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

DESCENT = "descent"  # the fall in the loss that an optimiser's update gives, to first order
SLOPE = "slope"  # the loss's derivative along the seeded direction


def is_gradient(name: str) -> bool:
    """True for what rounding moves as much as it moves a gradient."""
    return name.startswith("grad ") or name in (DESCENT, SLOPE)


def is_of_a_parameter(name: str) -> bool:
    return name.startswith("grad ") and not name.startswith("grad input ")


class Tolerance(NamedTuple):
    """Bounds on the error's norm, relative to the right value's."""

    output: float
    gradient: float

    def of(self, name: str) -> float:
        return self.gradient if is_gradient(name) else self.output


class Projection(NamedTuple):
    shape: tuple[int, ...]
    values: tuple[float, ...]


class Fingerprint(NamedTuple):
    """Equal for two weights that hold the same values."""

    size: int
    checksum: int
    is_parameter: bool


@dataclass(frozen=True)
class Sketch:
    arrays: Mapping[str, Projection]
    tolerance: Tolerance
    weights: Mapping[str, Fingerprint] = field(default_factory=dict)  # before the first call
    passed_over: str = ""  # a part of the answer that could not be read
