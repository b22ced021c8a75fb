"""An answer, made small enough to send between processes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Tolerance(NamedTuple):
    """Bounds on the error's norm, relative to the right value's."""

    output: float
    gradient: float

    def of(self, name: str) -> float:
        return self.gradient if name.startswith("grad ") else self.output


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
