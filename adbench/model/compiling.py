"""What the compilers of torch and JAX did for a case."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from .keys import key_of
from .profiles import Frame

_now = time.time_ns  # which a test cannot freeze


@dataclass(frozen=True)
class Compiling:
    """The seconds and the programs are those up to the first result."""

    trace: float = 0
    compile: float = 0  # with what a cache says that it has saved
    is_cold: bool = True  # no cache has saved anything
    programs: str = ""  # a digest of all that the backend compiler was given
    options: str = ""  # likewise, of its release and its settings
    operations: Mapping[str, int] = field(default_factory=dict)  # in the programs, by name
    count: int = 0  # of compilations
    causes: tuple[str, ...] = ()  # of those that were not a function's first
    at_the_limit: tuple[str, ...] = ()  # the functions that reached torch's recompile limit

    def __add__(self, other: "Compiling") -> "Compiling":
        """For the processes of one command."""
        return Compiling(
            *(self.trace + other.trace, self.compile + other.compile),
            self.is_cold and other.is_cold,
            "".join(sorted([self.programs, other.programs])),
            max(self.options, other.options),
            dict(Counter(self.operations) + Counter(other.operations)),
            self.count + other.count,
            self.causes + other.causes,
            self.at_the_limit + other.at_the_limit,
        )


class Operation(NamedTuple):
    """One step of a program, as the compiler is given it."""

    name: str
    stack: tuple[Frame, ...] = ()  # innermost first
    size: int = 0  # bytes of its results


@dataclass
class CompileLog:
    """The hooks of each framework write here. Times are those of `time.time_ns`."""

    reads_programs: bool = False  # which takes time, so only a case's first workers do
    wants_origins: bool = False  # each operation is to have its stack and its size
    in_set_up: bool = True
    tracing: list[tuple[int, int]] = field(default_factory=list)
    not_tracing: list[tuple[int, int]] = field(default_factory=list)  # within those spans
    compile_seconds: float = 0
    is_cold: bool = True
    digests: list[str] = field(default_factory=list)
    options: set[str] = field(default_factory=set)
    operations: list[Operation] = field(default_factory=list)
    count: int = 0
    causes: list[str] = field(default_factory=list)
    at_the_limit: list[str] = field(default_factory=list)
    graph_breaks: set[tuple[str, int]] = field(default_factory=set)  # files and lines
    problem: str = ""  # why this release of a framework cannot be followed

    def clear(self) -> None:
        blank = CompileLog(self.reads_programs, self.wants_origins, problem=self.problem)
        vars(self).update(vars(blank))

    @contextmanager
    def timing(self, spans: list[tuple[int, int]], compiles: bool = False) -> Iterator[None]:
        start = _now()
        try:
            yield
        finally:
            spans.append((start, end := _now()))
            self.compile_seconds += (end - start) / 1e9 if compiles else 0

    @contextmanager
    def reading(self) -> Iterator[None]:
        """For reading a framework's private parts, which must neither be timed nor fail a case."""
        with self.timing(self.not_tracing):
            try:
                yield
            except Exception as error:
                self.problem = repr(error)[:200]

    def add_program(self, text: str, operations: Sequence[Operation], options: object) -> None:
        self.digests.append(key_of(text))
        self.operations += operations
        self.options.add(key_of(options))

    def traced(self) -> list[tuple[int, int]]:
        """The spans in which something was being traced. They nest, and these do not overlap."""
        kinds = enumerate((self.tracing, self.not_tracing))
        edges = [(t, kind, 1 - 2 * i) for kind, own in kinds for s in own for i, t in enumerate(s)]
        depths, found, since = [0, 0], [], 0
        for moment, kind, step in sorted(edges):
            if depths[0] and not depths[1]:
                found.append((since, moment))
            depths[kind], since = depths[kind] + step, moment
        return found

    def summary(self) -> Compiling:
        return Compiling(
            round(sum(end - start for start, end in self.traced()) / 1e9, 5),
            round(self.compile_seconds, 5),
            self.is_cold,
            key_of(sorted(self.digests)) if self.digests else "",
            key_of(sorted(self.options)) if self.options else "",
            dict(Counter(each.name for each in self.operations)),
            self.count,
            tuple(self.causes[:1]),
            tuple(dict.fromkeys(self.at_the_limit)),
        )
