"""The GPU memory of a call, as it is worked out on a CPU."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from adbench.model.profiles import Profile
from adbench.model.results import Figure

MOST_COMPUTED_FLOATS = 2**20
"""An operator that reads or writes a floating-point tensor of more elements is not computed."""

MOST_COMPUTED_INTEGER_BYTES = 2**28
"""Integers and booleans are masks, labels and positions, on which sizes depend, so far larger
tensors of those are computed."""

NAMES_CUDA = "names_cuda"
"""An adjustment of a case whose call puts tensors on the GPU, although its set-up does not."""


class Kind(StrEnum):
    WEIGHTS = "weights"
    GRADIENTS = "gradients"
    OPTIMISER_STATE = "optimiser state"
    ACTIVATIONS = "activations"
    TEMPORARIES = "temporaries"
    INPUTS = "inputs"


class Share(NamedTuple):
    """What a layer or a line holds when the call is at its peak."""

    name: str
    memory: int  # bytes
    detail: str = ""  # a layer's class, or a line's source


@dataclass(frozen=True)
class MemoryBreakdown:
    """The largest share comes first."""

    kinds: Mapping[str, int] = field(default_factory=dict)
    layers: tuple[Share, ...] = ()
    lines: tuple[Share, ...] = ()
    timeline: tuple[int, ...] = ()  # bytes over the call, in equal steps of allocations
    note: str = ""


@dataclass(frozen=True)
class Estimate:
    peak: Figure  # with the call's counts as its metrics
    held: Profile  # by line, at the peak
    breakdown: MemoryBreakdown
    counts_everything: bool  # the case never names CUDA
