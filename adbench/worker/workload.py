"""A workload's case, built in this worker and called once."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from adbench.backends import BACKENDS
from adbench.backends.framework import NotCompiled
from adbench.backends.step import Skip, Step, Value, Weight
from adbench.checks import answers, distance, sanity, transplant
from adbench.model.failure import Failure
from adbench.model.passes import PASSES
from adbench.model.sketches import SLOPE, Sketch
from adbench.sources.timed import Timed
from adbench.worker.project import Project
from adbench.worker.timing import REAL
from adbench.workloads import Case, Custom
from adbench.workloads.plain import to_plain

_CONTEXT = {"copy_inputs": ("inputs", "copied"), "finite_loss": ("loss", "of finite outputs")}


class Built:
    def __init__(
        self,
        project: Project,
        case: Case,
        adjustments: frozenset[str],
        renewable: bool,
        alike: bool,
    ) -> None:
        self.project, self.case, self.adjustments = project, case, adjustments
        self.backend = BACKENDS[case.backend]
        self.runtime = self.backend.framework.runtime
        self.custom = case.workload.model if isinstance(case.workload.model, Custom) else None
        self.graph_breaks: int | AttributeError | None = None  # an error, if they cannot be counted
        self._options = {"renewable": True} if renewable and self.custom else {}
        self._alike = alike

    def start(self, on_built: Callable[[], None], first: bool) -> Sketch | None:
        """Builds the step and calls it. The `first` worker of a case checks the result too."""
        started = REAL.perf_counter()
        self.step = self.prepare(self.case)
        on_built()
        self.first_result = REAL.perf_counter() - started
        weights = answers.fingerprints(self._weights(self.step)) if first else {}
        confirm = self._watch_compiler()
        started = REAL.perf_counter()
        try:
            result = self.step()
        except Exception as error:
            if PASSES[self.case.pass_].advanced and (
                lack := re.search(f".*({self.runtime.lacks_rule}).*", str(error))
            ):
                raise Skip(f"{self.case.backend} cannot do this: {lack[0].strip()[:300]}") from None
            if "in-place" not in str(error) or not self._adjust("copy_inputs"):
                raise
            return self.start(on_built, first)
        self.first_result += REAL.perf_counter() - started
        with self.step.mode():
            values = self.step.read(result) if first else {}
        del result
        if first and self._adjust_to(values):
            return self.start(on_built, first)
        try:
            self.graph_breaks = confirm()
        except NotCompiled as error:
            raise Failure(str(error)) from None
        except AttributeError as error:
            self.graph_breaks = error
        self.project.prove_origin()
        if not first:
            return None
        sanity.check_values(self.case, values)
        self._masked = sanity.not_finite(values)
        if self.custom and self.custom.random:
            return None
        return answers.sketch(self.without_dropout(values), distance.tolerance(self.case), weights)

    def timed(self) -> Timed:
        """An older commit's step may lack the later fields."""
        step = self.step
        renew = getattr(step, "renew", None) if self._options else None
        before, launch = (getattr(step, name, None) for name in ("before", "launch"))
        return Timed(step.call, before, mode=step.mode, renew=renew, launch=launch or step.call)

    def prepare(self, case: Case, **options: Any) -> Step:
        options = dict.fromkeys(self.adjustments, True) | self._options | options
        step = self.project.entry_point()(to_plain(case), options)
        if isinstance(step, str):
            raise Skip(step)
        if self._alike and case.hardware.is_gpu:
            self.runtime.stop_autotuning()
        return step

    def without_dropout(self, values: dict[str, Value]) -> dict[str, Value]:
        return self.prepare(self.case, dropout=False).answer() if self.step.is_random() else values

    def verify(self) -> None:
        values = self.step.answer()
        spoilt = [name for name in sanity.not_finite(values) if name not in self._masked]
        if name := sanity.unsound(values) or next(iter(spoilt), ""):
            raise Failure(f"{name} holds NaN or infinity after many calls, but not after the first")

    def count_gradients(self, answer: dict[str, Any]) -> tuple[int, int] | None:
        """How many of a user's parameters got a gradient other than zero, and of how many."""
        if not (self.custom and self.case.training) or SLOPE in answer:
            return None
        parameters = self._parameters(self.step)
        return sum(bool(np.any(answer.get(f"grad {name}", 0))) for name in parameters), len(
            parameters
        )

    def save_weights(self, path: str) -> None:
        parameters = self._parameters(self.prepare(self.case))
        np.savez(path, np.array(list(parameters)), *parameters.values())

    def answer(self, exact: bool, path: str) -> Sketch:
        self.step.close()
        case = replace(self.case, dtype="fp64") if exact else self.case
        step = self.prepare(case, dropout=False)
        if not path:
            weights = answers.fingerprints(self._weights(step))
            return answers.sketch(step.answer(), distance.tolerance(case), weights)
        with np.load(path) as saved:
            names, *arrays = saved.values()
        theirs, ours = dict(zip(names.tolist(), arrays, strict=True)), self._parameters(step)
        links = transplant.links(theirs, ours)
        step = self.prepare(case, dropout=False, weights=transplant.to_head(links, theirs, ours))
        dtype = np.float64 if exact else None
        taken = {n: Weight(np.asarray(theirs[n], dtype), True) for k in links for n in k.base}
        state = {n: weight for n, weight in self._weights(step).items() if not weight.is_parameter}
        weights = answers.fingerprints(state | taken)
        values = transplant.to_base(links, theirs, step.answer())
        return answers.sketch(values, distance.tolerance(case), weights)

    @property
    def context(self) -> dict[str, str]:
        return dict(_CONTEXT[name] for name in self.adjustments) | getattr(self.step, "context", {})

    @property
    def caveats(self) -> tuple[str, ...]:
        return tuple(getattr(self.step, "caveats", list)())

    @property
    def is_shared(self) -> bool:
        """True for a model that has loaded nothing of the project, so that both sides share it."""
        return bool(self.custom) and not self.project.in_use()

    def _watch_compiler(self) -> Callable[[], int | AttributeError | None]:
        try:
            return self.runtime.watch_compiler() if self.backend.compiles else lambda: None
        except AttributeError as error:
            return partial(lambda gone: gone, error)

    def _adjust_to(self, values: dict[str, Value]) -> bool:
        """True if the first call has shown that this model needs another kind of step."""
        if not self.custom:
            return False
        if getattr(self.step, "wrote_inputs", bool)() and self._adjust("copy_inputs"):
            return True
        infinite = "loss" in values and np.isposinf(values["loss"].array).all()
        if not infinite or self.custom.loss_for(self.backend.framework.name):
            return False
        forward = self.prepare(replace(self.case, pass_="forward")).answer()
        masked = sanity.not_finite(forward) and not sanity.unsound(forward)
        return bool(masked) and self._adjust("finite_loss")

    def _adjust(self, option: str) -> bool:
        if option in self.adjustments or not self.custom:
            return False
        self.step.close()
        self.adjustments |= {option}
        return True

    def _weights(self, step: Step) -> dict[str, Weight]:
        """A described model's are seeded by name, and an older commit's steps show none."""
        return getattr(step, "weights", dict)() if self.custom else {}

    def _parameters(self, step: Step) -> dict[str, Any]:
        return {name: w.array for name, w in self._weights(step).items() if w.is_parameter}
