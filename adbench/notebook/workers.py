"""This process as every worker, so that `bench` runs on the same session as the commands."""

import copy
import os
import pickle
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

from adbench.answers import comparison
from adbench.engine.workers import ReuseKey, Worker
from adbench.model import sampling
from adbench.model.answers import Answer
from adbench.model.api import Inspection, Loaded, Memo, Preparation, Prepared, ServerSpec
from adbench.model.cases import CaseSpec
from adbench.model.failure import Failure
from adbench.model.profiles import Footprint, Loop
from adbench.model.specs import Setup
from adbench.sources.timed import Timed
from adbench.worker import calls, ordinary
from adbench.worker.subject import Subject

_COPY = "copy_inputs"


@dataclass
class Arguments:
    """Those of one size."""

    make: Callable[[], tuple[Any, ...]]

    @cached_property
    def common(self) -> tuple[Any, ...]:
        """The values on which answers are compared, since `make` may draw others each time."""
        return self.make()

    def copied(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        with suppress(Exception):  # not everything can be copied
            return copy.deepcopy(values)
        return self.make()


class Candidate(NamedTuple):
    function: Callable[..., Any]
    arguments: Arguments

    def probe(self, folder: str) -> tuple[tuple[Answer, ...], bool]:
        """The answers of two calls, if they are wanted, and whether it writes to its arguments."""
        answers, writes = [], False
        for _ in range(2):
            before = _state(own := self.arguments.copied(self.arguments.common))
            result = self.function(*own)
            answers += [calls.answer(result, folder)] if folder else []
            writes |= _state(own) != before
        return tuple(answers), writes

    def timed(self, writes: bool, ordinary: bool) -> Timed:
        """On arguments of its own. If either function `writes` to them, each call has copies."""
        function, made = self.function, self.arguments.make()
        current = [made]

        def renew() -> None:
            current[0] = self.arguments.copied(made)

        if writes or ordinary:
            return Timed(
                lambda: function(*current[0]),
                renew if writes else None,
                renew=None if writes else renew,
            )
        return Timed(partial(function, *made))


@dataclass
class InProcess:
    """A `Launcher`. A function's own exception reaches whoever called `bench`."""

    candidates: Mapping[str, Candidate]  # by the name of their case

    def preload(self, server_specs: Sequence[ServerSpec], cores: Sequence[int]) -> None:
        """There are no fork servers."""

    def start(
        self,
        server_spec: ServerSpec,
        setup: Setup,
        cores: Sequence[int],
        reuse: ReuseKey | None = None,
    ) -> Worker:
        return cast(Worker, _Function(self.candidates))

    def stop_kept(self) -> None:
        """There are no processes."""

    restart = stop_kept

    def renew(self, roots: Collection[str], deadline: float) -> None:
        """Likewise."""

    def only(self, workers: Sequence[Worker]) -> AbstractContextManager[None]:
        return nullcontext()

    def is_busy(self, cores: Sequence[int]) -> bool:
        return False

    def cancel(self) -> None:
        """Nothing runs in another thread."""


class _Function:
    """The part of a `Worker` that plain calls are asked for."""

    server, pid = "", os.getpid()

    def __init__(self, candidates: Mapping[str, Candidate]) -> None:
        self._candidates = candidates

    def prepare(self, case: CaseSpec, how: Preparation) -> Prepared:
        candidate = self._candidates[case.name]
        answers, writes = candidate.probe(how.answers) if how.first or how.answers else ((), False)
        self._drift = (comparison.difference(answers[0], answers[1]) or "") if answers else None
        adjustments = how.adjustments | ({_COPY} if writes else set())
        self._subject = Subject(
            candidate.timed(_COPY in adjustments, how.ordinary or how.is_probed)
        )
        self._subject.begin()
        found = self._subject.ready(how.warm, gpu=False)
        return replace(found, answers=answers, adjustments=adjustments, can_slice=False)

    def sample(self, number: int) -> float:
        return sampling.rounded(self._subject.sample(number))

    def loop(self, seconds: float, fresh: bool) -> Loop:
        return ordinary.loop(self._subject, seconds, fresh)

    def loaded(self) -> Loaded:
        return Loaded()

    def inspect(self, memo: Memo) -> Inspection:
        return Inspection()

    def footprint(self) -> Footprint:
        return Footprint()

    def answer(self, exact: bool, weights: str) -> Answer:
        raise Failure("a function has no other form")

    def verify(self) -> str | None:
        return self._drift

    def stop(self, *details: object) -> int:
        return 0

    move = pause = resume = stop


def _state(values: tuple[Any, ...]) -> bytes:
    with suppress(Exception):  # not everything can be pickled
        return pickle.dumps(values)
    return b""
