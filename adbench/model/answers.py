"""What a call returned, in a form that another process can compare."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

SAME = "same"  # as it is stored, in place of the words for a difference
CHUNK = 2**18  # elements of an array that are written or compared at once
GRADIENT = "grad "  # before the name of what it is the gradient of
DESCENT = "descent"  # the fall in the loss that an optimiser's update gives, to first order
SLOPE = "slope"  # the loss's derivative along the seeded direction


def is_gradient(name: str) -> bool:
    """True for what rounding moves as much as it moves a gradient."""
    return name.startswith("grad ") or name in (DESCENT, SLOPE)


def is_of_a_parameter(name: str) -> bool:
    return name.startswith("grad ") and not name.startswith("grad input ")


class Tolerance(NamedTuple):
    """Bounds on the relative error."""

    output: float
    gradient: float

    def of(self, name: str) -> float:
        return self.gradient if is_gradient(name) else self.output


class Stored(NamedTuple):
    """An array, whose elements are in the answer's file in row-major order."""

    shape: tuple[int, ...]
    dtype: str  # in the file
    precision: str  # the dtype that the framework had
    offset: int
    checksum: int
    rms: float = 0  # of a parameter's gradient only, as is the sample
    sample: tuple[float, ...] = ()
    stride: int = 1  # of a huge array, the file holds only one chunk in so many


class Exact(NamedTuple):
    """Text, or another value that must not change at all."""

    kind: str
    digest: str


class Unread(NamedTuple):
    what: str


class Instance(NamedTuple):
    """A part together with its class."""

    classes: tuple[str, ...]  # by name, its own first and then those that it derives from
    contents: Any


Node = (
    Stored | Exact | Unread | Instance | dict[str, Any] | list[Any] | complex | float | int | None
)


class Fingerprint(NamedTuple):
    """Equal for two weights that hold the same values."""

    size: int
    checksum: int
    is_parameter: bool


@dataclass(frozen=True)
class Answer:
    file: str
    parts: Mapping[str, Node]  # "output...", or "loss" and "grad ..."
    tolerance: Tolerance | None = None  # of a workload
    weights: Mapping[str, Fingerprint] = field(default_factory=dict)  # before the first call
    passed_over: str = ""  # a part of the answer that could not be read
    rest: Node = None  # what a model's output holds beside its arrays
    arguments: Mapping[str, Node] = field(default_factory=dict)  # as the call has left them
    may_be_tf32: bool = False  # of a plain call on a GPU
