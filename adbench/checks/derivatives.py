"""Proofs of a user's model in the passes that go beyond its gradient, all in float64."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from adbench.backends.step import Prepare
from adbench.checks import reference
from adbench.checks.distance import errors
from adbench.model.answers import SLOPE, is_of_a_parameter
from adbench.workloads import Case, data
from adbench.workloads.layer import Array

Answer = dict[str, Array]
Gaps = dict[str, float]
_STEPS = (1e-5, 1e-3, 1e-7, 1e-2)


class Derivatives:
    def __init__(self, prepare: Prepare, case: Case) -> None:
        self._prepare, self._case = prepare, case
        step = prepare(case, dropout=False)
        self._found = {name: value.array for name, value in step.answer().items()}
        try:
            self._reverse = self._at("reverse")
            trained = {name.removeprefix("grad ") for name in _of_parameters(self._reverse)}
        except ValueError:  # JAX differentiates a while loop in forward mode only
            self._reverse, trained = {}, {n for n, w in step.weights().items() if w.is_parameter}
        self._weights = {name: w.array for name, w in step.weights().items() if name in trained}

    def against_differences(self, bound: float) -> Gaps:
        """Each array's error at the step that suits the model best."""
        best: Gaps = {}
        for step in _STEPS:
            gaps = errors(*self._claim_and_difference(step))
            best = min(best or gaps, gaps, key=lambda each: max(each.values(), default=0))
            if max(best.values(), default=0) < bound:
                break
        return best

    def against_gradient(self) -> Gaps:
        """Empty where there is no identity to hold it to."""
        if not (gradients := _of_parameters(self._reverse)):
            return {}
        if self._case.pass_ == "jvp":
            slope = np.asarray(reference.along_direction(gradients))
            return errors({SLOPE: self._found[SLOPE]}, {SLOPE: slope})
        each = _of_parameters(self._found)
        # The batch's loss may be the sum of the examples' or their mean, or neither.
        combinations: list[Callable[..., Array]] = [np.sum, np.mean]
        for combine in combinations if self._case.pass_ == "per-sample" else ():
            share = combine(np.ones(size := len(next(iter(each.values()))))) / size
            if np.isclose(share * self._found["loss"], self._reverse["loss"], 1e-6, 0):
                return errors({name: combine(g, axis=0) for name, g in each.items()}, gradients)
        return {}

    def _claim_and_difference(self, step: float) -> tuple[Answer, Answer]:
        pass_, claimed = self._case.pass_, _of_parameters(self._found)
        if pass_ == "hvp":
            behind, ahead = (_of_parameters(self._at("reverse", s)) for s in (-step, step))
            return claimed, reference.derivative(behind, _of_parameters(self._reverse), ahead, step)
        behind, ahead = (self._at(pass_, s) for s in (-step, step))
        total = {name: g.sum(0) for name, g in claimed.items()}
        slope = self._found.get(SLOPE, np.asarray(reference.along_direction(total)))
        return {SLOPE: slope}, {SLOPE: np.asarray((ahead["loss"] - behind["loss"]) / (2 * step))}

    def _at(self, pass_: str, step: float = 0) -> Answer:
        weights = step and {
            name: w + step * data.direction(w.shape).astype(float)
            for name, w in self._weights.items()
        }
        moved = self._prepare(
            replace(self._case, pass_=pass_), dropout=False, weights=weights or None
        )
        return {name: value.array for name, value in moved.answer().items()}


def _of_parameters(answer: Mapping[str, Array]) -> Answer:
    return {name: array for name, array in answer.items() if is_of_a_parameter(name)}
