"""One live call at the size for which its GPU memory is estimated. The contents of its arrays are
never put back, since the copies for that would count as the call's own memory."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from adbench.backends.framework import Estimator
from adbench.model.calls import ChosenCall, Doubling, Growth, Rehearsal, Shape, Variation
from adbench.model.estimates import MOST_COMPUTED_FLOATS, MOST_COMPUTED_INTEGER_BYTES
from adbench.sources.timed import Timed
from adbench.sources.unit_tests import growing, state
from adbench.sources.unit_tests.arguments import Arguments, kind_of, shape_of
from adbench.sources.unit_tests.repeating import Bound, Repeatable
from adbench.sources.unit_tests.watching import Call, LineCheck

_ELEMENTS = 2**26
_BATCH_STEPS = 2  # doublings of the first axis for each of a sequence's length
_STEPS_BACK = 3  # at a time, from a size that the call has refused


class FullSize(Repeatable):
    def __init__(self, call: Call, chosen: ChosenCall, estimator: Estimator) -> None:
        estimator.compute_only_small_tensors()
        super().__init__(call, chosen, (), lambda: None)
        self._estimator = estimator
        given = [*self._given.growable(), *self._given.arrays()]
        if not any(getattr(each, "is_cuda", False) for each in given):
            estimator.note_host_arguments()

    def rehearse(self, growth: Growth | None, check: LineCheck) -> Rehearsal:
        self._try(self._chosen)
        found = Rehearsal(
            *(self._name(self._chosen), self._call.arguments.shapes(), not self._call.compiler),
            growable=self._sizes,
            statement=self._statement(self._chosen),
        )
        growable = self._given.growable()
        if not (growable and all(type(each).__module__.startswith("torch") for each in growable)):
            return replace(found, why_not_grown="it is given no tensor")
        if not (growth and (grown := self._largest_accepted(growth))):
            return replace(found, why_not_grown="it accepts no larger arguments")
        found = replace(found, grown_statement=self._statement(grown))
        return replace(found, grown=grown, grown_name=self._name(grown))

    def timed(self, chosen: ChosenCall) -> Timed:
        bound = Bound(self._target, self._resized(chosen), self._items, {})
        return Timed(self._whole_call(bound), before=bound.renew)

    def _try(self, chosen: ChosenCall) -> None:
        """Makes the call, and puts back what it has stored. A table that was built for one size
        would not fit the next."""
        saved = state.of_holders([*self._given.values, self._target])
        try:
            self.timed(chosen).call()
        finally:
            for each in (each for each in saved if each.has_changed()):
                each.restore()

    def _largest_accepted(self, growth: Growth) -> ChosenCall | None:
        """A sequence is grown only if the call accepts the full size, since it may have a limit."""
        limit = growth.within
        if limit and self._accepts(limit):
            return limit
        doublings = self._doublings(growth)
        sequences = [] if limit or not doublings else growing.along_a_sequence(self._sizes)
        batch = doublings[:1] * _BATCH_STEPS
        sizes = [size for own in sequences for size in self._sizes_of((*batch, own), None)[:1]]
        return next(filter(self._accepts, [*sizes, *self._sizes_of(doublings, limit)]), None)

    def _sizes_of(
        self, doublings: tuple[Doubling, ...], limit: ChosenCall | None
    ) -> list[ChosenCall]:
        """The largest first."""
        most = growing.most_steps(self._sizes, doublings, _ELEMENTS)
        most = min(most, limit.steps) if limit else most
        while most and not self._keeps_its_integers(growing.doubled(self._sizes, doublings, most)):
            most -= 1
        return [
            replace(self._chosen, doublings=doublings, steps=steps)
            for steps in range(most, 0, -_STEPS_BACK)
        ]

    def _keeps_its_integers(self, sizes: Sequence[Shape]) -> bool:
        """Whether their values are still computed, since the call's sizes may depend on them."""
        return all(
            each.is_floating_point()
            or math.prod(size) * each.itemsize <= MOST_COMPUTED_INTEGER_BYTES
            for each, size in zip(self._given.growable(), sizes, strict=True)
            if size != shape_of(each)
        )

    def _accepts(self, chosen: ChosenCall) -> bool:
        """An error that follows a made-up value says nothing of the size, and is the row's to
        report."""
        doubts = len(self._estimator.doubts())
        try:
            self._try(chosen)
        except Exception as error:
            return len(self._estimator.doubts()) > doubts or type(error).__name__ == "NoShapeRule"
        return True

    def _resized(self, chosen: ChosenCall) -> Arguments:
        sizes = growing.doubled(self._sizes, chosen.doublings, chosen.steps)
        return self._given.resized(sizes, self._grown_tensor)

    def _grown_tensor(self, tensor: Any, shape: Shape) -> Any:
        kind = kind_of(tensor)
        if not kind or math.prod(shape) <= MOST_COMPUTED_FLOATS:
            return growing.grown(tensor, shape, Variation.NONE)
        if not tensor.is_floating_point():
            repeats = [new // (old or 1) for old, new in zip(shape_of(tensor), shape, strict=True)]
            return kind.grown(tensor, shape, lambda values: np.tile(values, repeats))
        with self._estimator.ignoring_values():
            made = kind.grown(tensor, shape, lambda values: np.zeros(shape, values.dtype))
        for each in (made, made.grad) if made.grad is not None else (made,):
            self._estimator.forget_values(each)
        return made
