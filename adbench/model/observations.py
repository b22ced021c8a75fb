"""What workers find out. A journal is a list of observations."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from adbench.model.profiles import Explanation, Look
from adbench.model.results import Figure, Pair
from adbench.model.sketches import Sketch

Task = Literal["time", "cold", "prove", "trace", "look", "explain"]


@dataclass(frozen=True)
class Proof:
    status: str  # "ok", "wrong", "failed", "skipped" or "unchecked"
    worst: float | None = None  # the largest relative error
    remarks: tuple[str, ...] = ()
    metrics: Mapping[str, Figure] = field(default_factory=dict)
    gradients: tuple[int, int] | None = None  # parameters that got one, and all parameters
    sketch: Sketch | None = None  # of one of several implementations


@dataclass(frozen=True)
class Observation:
    """What one worker, or one pair of workers, found out about one case."""

    name: str
    base: Figure | None = None
    head: Figure | None = None
    pair: Pair | None = None  # for a lone arm's cold start, the base has no times
    answer: str | None = None  # "same", or how it differs
    shared: bool = False  # both sides got the model from the same place
    peak: float | None = None  # the machine's best rate, in operations a second
    task: Task = "time"
    server: str = ""  # that both workers were forked from, if they were
    files: Mapping[str, str] = field(default_factory=dict)  # used for the first time, with digests
    notes: tuple[str, ...] = ()
    packages: str = ""  # a digest of what was installed
    proof: Proof | None = None
    touched: bool = False  # the case loads a file or a library in which the sides differ
    first_results: tuple[float, ...] = ()  # of the base and the head, with the caches as they were
    looks: tuple[Look, ...] = ()  # likewise
    explanation: Explanation | None = None
