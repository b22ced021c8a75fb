"""The full proof of one case, against a reference that is independent of its backend."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adbench.backends import BACKENDS
from adbench.checks import Prepare, reference
from adbench.checks.distance import Tolerance, errors, tolerance
from adbench.workloads import Case, Custom
from adbench.workloads.layer import Array

Answer = Mapping[str, Array]
_SLOPE_TOLERANCE = 1e-3  # a backward pass that is 1% off shows as about 1e-2
_NEAR_MISS = 10  # times the tolerance
_MOST_SLOPES = 48  # a model with more gradients than this has them tested in groups
# Small steps avoid kinks; large ones rise above the noise of models that round to float32 inside.
_STEPS = (1e-6, 1e-4, 1e-8, 1e-3, 1e-2)


class Finding(NamedTuple):
    """The worst array of one comparison. With no error, `against` says why none was made."""

    against: str
    array: str = ""
    error: float | None = None
    bound: float = 0
    largest: float = 0  # of all the arrays' errors, whatever their bounds

    @property
    def wrong(self) -> bool:
        return self.error is not None and self.error > self.bound


class Prover:
    """Proves cases, and remembers the float64 proofs that several of them share."""

    def __init__(self, prepare: Prepare) -> None:
        self._prepare = prepare
        self._shared: dict[Case, Finding] = {}

    def prove(self, case: Case, answer: Answer) -> Iterator[Finding]:
        """`answer` is what the case gives with dropout off."""
        model = case.workload.model
        if not isinstance(model, Custom):
            yield self._settled(self._against_reference, case, answer)
            # float32 gradients of a deep model need a tolerance loose enough to hide real faults.
            small = replace(case, workload=case.workload.smallest(), dtype="fp64")
            if small not in self._shared:
                self._shared[small] = self._against_reference(small, self._answer(small))
            yield self._shared[small]
        elif model.random:
            yield Finding("the model is declared random")
        else:
            yield self._settled(self._against_eager, case, answer)
            if case.training and not model.surrogate:
                exact = replace(_eager(case), dtype="fp64")
                if exact not in self._shared:
                    self._shared[exact] = self._against_slopes(exact)
                yield self._shared[exact]

    def _answer(self, case: Case, compile: bool = True) -> Answer:
        step = self._prepare(case, dropout=False, compile=compile)
        try:
            return {name: value.array for name, value in step.answer().items()}
        finally:
            step.close()

    def _against_reference(self, case: Case, answer: Answer) -> Finding:
        right = reference.answer(case.workload, case.training)
        against = "NumPy" + (" in float64" if case.dtype == "fp64" else "")
        return _worst(against, errors(answer, right), tolerance(case))

    def _against_eager(self, case: Case, answer: Answer) -> Finding:
        gaps = errors(answer, self._answer(_eager(case), compile=False))
        return _worst("the eager model", gaps, tolerance(case))

    def _settled(
        self, compare: Callable[[Case, Answer], Finding], case: Case, answer: Answer
    ) -> Finding:
        """A near miss is a fault, or rounding in an ill-conditioned model. float64 tells which.

        VGG16 at batch 1 is such a model: its last BatchNorms take statistics of four values.
        """
        finding = compare(case, answer)
        near = finding.wrong and (finding.error or 0) < _NEAR_MISS * finding.bound
        if near and case.dtype != "fp64":
            exact = replace(case, dtype="fp64")
            with suppress(RuntimeError, TypeError):  # the model does not run in float64
                return compare(exact, self._answer(exact))._replace(largest=finding.largest)
        return finding

    def _against_slopes(self, case: Case) -> Finding:
        try:
            step = self._prepare(case, dropout=False)
            values = step.answer()
        except (RuntimeError, TypeError) as error:
            cause = str(error).partition("\n")[0]
            return Finding(f"no finite difference, as the model does not run in float64 ({cause})")
        assert step.loss_at
        loss = abs(float(values.pop("loss").array))
        gradients = {name: value.array for name, value in values.items() if value.array.size}
        steepest = max((float(np.linalg.norm(g)) for g in gradients.values()), default=0)
        rng, gaps = np.random.default_rng(0), {}
        for start in range(min(len(gradients), _MOST_SLOPES)):
            group = list(gradients)[start::_MOST_SLOPES]
            direction = {name: _direction(gradients[name], rng) for name in group}
            claimed = sum(float(np.vdot(gradients[name], direction[name])) for name in group)
            gap = np.inf
            for size in _STEPS:
                ahead, behind = (
                    step.loss_at({name: sign * size * way for name, way in direction.items()})
                    for sign in (1, -1)
                )
                slope = (ahead - behind) / (2 * size)
                scale = max(abs(slope), abs(claimed), 1e-4 * steepest, 1e-7 * loss) or 1
                gap = min(gap, abs(slope - claimed) / scale)
                if gap < _SLOPE_TOLERANCE:
                    break
            gaps[" or ".join(group)] = gap
        step.close()
        return _worst("a finite difference", gaps, Tolerance(0, _SLOPE_TOLERANCE))


def _eager(case: Case) -> Case:
    is_torch = BACKENDS[case.backend].framework == "torch"
    return replace(case, backend="torch.eager" if is_torch else "jax.jit")


def _direction(gradient: Array, rng: np.random.Generator) -> Array:
    """Along the gradient, so that the slope is large, and at random, so that omissions show."""
    noise = rng.standard_normal(gradient.shape)
    return gradient / (np.linalg.norm(gradient) or 1) + 0.5 * noise / np.linalg.norm(noise)


def _worst(against: str, gaps: Mapping[str, float], bounds: Tolerance) -> Finding:
    if not gaps:
        return Finding("the model has no gradients")
    name = max(gaps, key=lambda name: gaps[name] / bounds.of(name))
    return Finding(against, name, gaps[name], bounds.of(name), max(gaps.values()))
