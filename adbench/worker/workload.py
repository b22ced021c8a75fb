"""A workload's case, built in this worker and called once."""

import re
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from adbench.answers import comparison, reading
from adbench.answers import weights as matching
from adbench.backends import BACKENDS
from adbench.backends.framework import NotCompiled
from adbench.backends.step import Skip, Step, Value, Weight
from adbench.checks import distance, sanity
from adbench.model.answers import SLOPE, Answer
from adbench.model.failure import Failure
from adbench.model.passes import PASSES
from adbench.model.reasons import Reason
from adbench.model.redaction import redacted
from adbench.sources.timed import Timed
from adbench.worker.compiling import CompileWatch
from adbench.worker.project import TOO_OLD, Project
from adbench.worker.timing import REAL
from adbench.workloads import Case, Custom
from adbench.workloads.serialization import to_plain

_CONTEXT = {"copy_inputs": ("inputs", "copied"), "finite_loss": ("loss", "of finite outputs")}


class Built:
    def __init__(
        self,
        project: Project,
        case: Case,
        adjustments: frozenset[str],
        renewable: bool,
        alike: bool,
        answers_folder: str,
    ) -> None:
        self.project, self.case, self.adjustments = project, case, adjustments
        self.backend = BACKENDS[case.backend]
        self.runtime = self.backend.framework.runtime
        self.custom = case.workload.model if isinstance(case.workload.model, Custom) else None
        self.graph_breaks: int | AttributeError | None = None  # an error, if they cannot be counted
        self._options = {"renewable": True} if renewable and self.custom else {}
        self._alike, self._answers_folder = alike, answers_folder
        self._first_answer: Answer | None = None  # with its dropout, if it has any
        self._unread = ""

    def start(
        self, on_built: Callable[[], None], first: bool, compilers: CompileWatch
    ) -> Answer | None:
        """Builds the step and calls it. The `first` worker of a case checks the result too."""
        first, started = first or bool(self._answers_folder), REAL.perf_counter()
        self.step = self.prepare(self.case)
        on_built()
        self.first_result = REAL.perf_counter() - started
        weights = reading.fingerprints(self._weights(self.step)) if first else {}
        confirm = self._watch_compiler()
        compilers.restart()  # building the model is no part of its figures
        compilers.end_set_up()
        started = REAL.perf_counter()
        try:
            result = self.step()
        except Exception as error:
            if PASSES[self.case.pass_].advanced and (
                lack := re.search(f".*({self.runtime.lacks_rule}).*", str(error))
            ):
                raise Skip(
                    f"{self.case.backend} cannot do this: {redacted(lack[0].strip())[:300]}"
                ) from None
            if "in-place" not in str(error) or not self._adjust("copy_inputs"):
                raise
            return self.start(on_built, first, compilers)
        self.first_result += REAL.perf_counter() - started
        compilers.note_first_result()
        with self.step.mode():
            values = self.step.read(result) if first else {}
        rest = None
        # Under JAX's transforms, every part of an output becomes an array.
        is_torch = self.custom and self.backend.framework.name == "torch"
        if self._answers_folder and is_torch and self.case.pass_ == "forward":
            rest, self._unread = reading.beside_arrays(result, self._answers_folder)
        del result
        if first and self._adjust_to(values):
            return self.start(on_built, first, compilers)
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
        if not self._answers_folder or (self.custom and self.custom.random):
            return None
        found = self._first_answer = self._stored(values, self.case, weights)
        if self.step.is_random():
            found = self._stored(
                self.prepare(self.case, dropout=False).answer(), self.case, weights
            )
        return replace(found, rest=rest)

    def timed(self) -> Timed:
        step = self.step
        renew = step.renew if self._options else None
        launch = step.launch or step.call
        return Timed(step.call, step.before, mode=step.mode, renew=renew, launch=launch)

    def prepare(self, case: Case, **options: Any) -> Step:
        options = dict.fromkeys(self.adjustments, True) | self._options | options
        step = self.project.entry_point()(to_plain(case), options)
        if isinstance(step, str):
            raise Skip(step)
        if not all(hasattr(step, field.name) for field in fields(Step)):
            raise Failure(TOO_OLD, Reason.LACKING)
        if self._alike and case.hardware.is_gpu:
            self.runtime.stop_autotuning()
        return step

    def verify(self) -> str | None:
        """Returns how the result now departs from the first, if that was kept."""
        values = self.step.answer()
        spoilt = [name for name in sanity.not_finite(values) if name not in self._masked]
        if name := sanity.unsound(values) or next(iter(spoilt), ""):
            raise Failure(f"{name} holds NaN or infinity after many calls, but not after the first")
        if not self._first_answer:
            return None
        now = self._stored(values, self.case, self._first_answer.weights)
        rule = comparison.Rule(gradients_by_norm=True)
        return comparison.difference(self._first_answer, now, rule) or ""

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

    def answer(self, exact: bool, path: str) -> Answer:
        self.step.close()
        case = replace(self.case, dtype="fp64") if exact else self.case
        step = self.prepare(case, dropout=False)
        if not path:
            weights = reading.fingerprints(self._weights(step))
            return self._stored(step.answer(), case, weights)
        with np.load(path) as saved:
            names, *arrays = saved.values()
        theirs, ours = dict(zip(names.tolist(), arrays, strict=True)), self._parameters(step)
        links = matching.links(theirs, ours)
        step = self.prepare(case, dropout=False, weights=matching.to_head(links, theirs, ours))
        dtype = np.float64 if exact else None
        taken = {n: Weight(np.asarray(theirs[n], dtype), True) for k in links for n in k.base}
        state = {n: weight for n, weight in self._weights(step).items() if not weight.is_parameter}
        weights = reading.fingerprints(state | taken)
        values = matching.to_base(links, theirs, step.answer())
        return self._stored(values, case, weights)

    @property
    def context(self) -> dict[str, str]:
        return dict(_CONTEXT[name] for name in self.adjustments) | {**self.step.context}

    @property
    def caveats(self) -> tuple[str, ...]:
        unread = [f"its output holds {self._unread}, which is not compared"] if self._unread else []
        return (*self.step.caveats(), *unread)

    @property
    def is_shared(self) -> bool:
        """True for a model that has loaded nothing of the project, so that both sides share it."""
        return bool(self.custom) and not self.project.in_use()

    def _stored(self, values: dict[str, Value], case: Case, weights: Any) -> Answer:
        return reading.of_values(values, self._answers_folder, distance.tolerance(case), weights)

    def _watch_compiler(self) -> Callable[[], int | AttributeError | None]:
        try:
            return self.runtime.watch_compiler() if self.backend.compiles else lambda: None
        except AttributeError as error:
            return partial(lambda gone: gone, error)

    def _adjust_to(self, values: dict[str, Value]) -> bool:
        """True if the first call has shown that this model needs another kind of step."""
        if not self.custom:
            return False
        if self.step.wrote_inputs() and self._adjust("copy_inputs"):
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
        """A built-in model's are seeded by name, and so are the same on both sides."""
        return step.weights() if self.custom else {}

    def _parameters(self, step: Step) -> dict[str, Any]:
        return {name: w.array for name, w in self._weights(step).items() if w.is_parameter}
