"""The full proof of one case, against a reference that is independent of its backend."""

from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from adbench.backends import BACKENDS
from adbench.backends.step import Prepare, first_line
from adbench.checks import reference
from adbench.checks.derivatives import Derivatives
from adbench.checks.distance import errors, forgivable, tolerance, worst
from adbench.model.answers import Tolerance
from adbench.model.passes import PASSES
from adbench.workloads import Case, Custom
from adbench.workloads.layer import Array

Answer = Mapping[str, Array]
_SLOPE_TOLERANCE = 1e-3  # a backward pass that is 1% off shows as about 1e-2
# The typical error of one layer's sums, as a share of its output.
_ROUNDING = {"fp32": 4e-7, "tf32": 3e-4, "bf16": 3e-3, "amp": 3e-3}
_MOST_SLOPES = 48  # a model with more gradients than this has them tested in groups
# Small steps avoid kinks; large ones rise above the noise of models that round to float32 inside.
_STEPS = (1e-6, 1e-4, 1e-8, 1e-3, 1e-2)
_NO_FLOAT64 = "no finite difference, as the model does not run in float64"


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

    def __str__(self) -> str:
        allowed = f"where {self.bound:.1g} is allowed"
        return f"{self.array} is off by {self.error:.2g} against {self.against}, {allowed}"


class Prover:
    """Proves cases. `memo` keeps the float64 proofs that several of them share."""

    def __init__(self, prepare: Prepare, memo: MutableMapping[str, Any]) -> None:
        self._prepare, self._memo = prepare, memo

    def prove(self, case: Case, answer: Answer) -> Iterator[Finding]:
        """`answer` is what the case gives with dropout off."""
        model = case.workload.model
        if isinstance(model, Custom) and model.random:
            yield Finding("the model is declared random")
            return
        yield self._settled(case, answer)
        if not isinstance(model, Custom):
            # float32 gradients of a deep model need a tolerance loose enough to hide real faults.
            small = replace(case, workload=case.workload.smallest(), dtype="fp64")
            if (key := f"proof of {small}") not in self._memo:
                found = self._against(small, self._answer(small), self._trusted(small))
                self._memo[key] = tuple(found)
            yield Finding(*self._memo[key])
        elif PASSES[case.pass_].advanced:
            yield from self._derivatives(replace(_eager(case), dtype="fp64"), model.surrogate)
        elif case.training and not model.surrogate:
            yield self._gradient(case)

    def _gradient(self, case: Case) -> Finding:
        exact = replace(_eager(case), pass_="reverse", dtype="fp64")
        if (key := f"slopes of {exact.name}") not in self._memo:
            self._memo[key] = tuple(self._against_slopes(exact))
        return Finding(*self._memo[key])

    def _derivatives(self, case: Case, surrogate: bool) -> Iterator[Finding]:
        bounds = Tolerance(0, _SLOPE_TOLERANCE)
        try:
            proofs = Derivatives(self._prepare, case)
        except (RuntimeError, TypeError) as error:
            yield Finding(f"{_NO_FLOAT64} ({first_line(error)})")
            return
        if not surrogate:
            yield _worst("a finite difference", proofs.against_differences(bounds.gradient), bounds)
        if gaps := proofs.against_gradient():
            finding = _worst("the gradient", gaps, bounds)
            # A wrong gradient is the fault of the reverse pass, and that pass reports it.
            if not finding.wrong or surrogate or not self._gradient(case).wrong:
                yield finding

    def _answer(self, case: Case, compile: bool = True) -> Answer:
        step = self._prepare(case, dropout=False, compile=compile)
        try:
            return {name: value.array for name, value in step.answer().items()}
        finally:
            step.close()

    def _trusted(self, case: Case) -> Answer:
        if isinstance(case.workload.model, Custom):
            return self._answer(_eager(case), compile=False)
        return reference.of_case(case)

    def _against(
        self, case: Case, answer: Answer, trusted: Answer, bounds: Tolerance | None = None
    ) -> Finding:
        against = "NumPy" + (" in float64" if case.dtype == "fp64" else "")
        against = "the eager model" if isinstance(case.workload.model, Custom) else against
        return _worst(against, errors(answer, trusted), bounds or tolerance(case))

    def _settled(self, case: Case, answer: Answer) -> Finding:
        """A miss is a fault, or rounding in an ill-conditioned model such as VGG16 at batch 1.

        It is rounding if the case is right in float64, and a trusted form rounds about as badly.
        """
        trusted = self._trusted(case)
        finding = self._against(case, answer, trusted)
        if not finding.wrong or case.dtype == "fp64":
            return finding
        exact = replace(case, dtype="fp64")
        try:
            found, right = self._answer(exact), self._trusted(exact)
        except (RuntimeError, TypeError):  # the model does not run in float64
            return finding
        rounded = trusted
        if not isinstance(case.workload.model, Custom):
            rounded = reference.of_case(case, _ROUNDING[case.dtype])
        bounds = forgivable(tolerance(case), worst(errors(rounded, right)))
        if self._against(case, answer, trusted, bounds).wrong:
            return finding
        return self._against(exact, found, right)._replace(largest=finding.largest)

    def _against_slopes(self, case: Case) -> Finding:
        try:
            step = self._prepare(case, dropout=False)
            values = step.answer()
        except (RuntimeError, TypeError) as error:
            return Finding(f"{_NO_FLOAT64} ({first_line(error)})")
        assert step.loss_at
        loss = abs(float(values.pop("loss").array))
        gradients = {name: value.array for name, value in values.items() if value.array.size}
        steepest = max((float(np.linalg.norm(g)) for g in gradients.values()), default=0)
        # Many models round their loss to float32, which even the largest step cannot rise above.
        rounding = float(np.spacing(np.float32(loss))) if float(np.float32(loss)) == loss else 0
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
                noise = rounding / size if size == max(_STEPS) else 0
                gap = min(gap, max(0, abs(slope - claimed) - noise) / scale)
                if gap < _SLOPE_TOLERANCE:
                    break
            gaps[" or ".join(group)] = gap
        step.close()
        return _worst("a finite difference", gaps, Tolerance(0, _SLOPE_TOLERANCE))


def _eager(case: Case) -> Case:
    return replace(case, backend=BACKENDS[case.backend].framework.eager)


def _direction(gradient: Array, rng: np.random.Generator) -> Array:
    """Along the gradient, so that the slope is large, and at random, so that omissions show."""
    noise = rng.standard_normal(gradient.shape)
    return gradient / (np.linalg.norm(gradient) or 1) + 0.5 * noise / np.linalg.norm(noise)


def _worst(against: str, gaps: Mapping[str, float], bounds: Tolerance) -> Finding:
    if not gaps:
        return Finding("the model has no gradients")
    name = max(gaps, key=lambda name: gaps[name] / bounds.of(name))
    return Finding(against, name, float(gaps[name]), bounds.of(name), float(max(gaps.values())))
