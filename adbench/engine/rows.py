"""All that is known of one row, folded from its records in the journal."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from adbench.engine import compile_figures, figures
from adbench.explain import ordinary
from adbench.judge import paired
from adbench.judge.ordinary import footprints_differ
from adbench.model.cases import CaseSpec
from adbench.model.failure import Failure
from adbench.model.profiles import Explanation
from adbench.model.reasons import Reason
from adbench.model.records import (
    ColdStart,
    CompilerRun,
    Coverage,
    Doubt,
    Estimated,
    Explained,
    FigureExplained,
    OrdinaryRun,
    Probe,
    Recheck,
    Record,
    Timing,
)
from adbench.model.results import Figure, Pair
from adbench.model.specs import RowSpec

_R = TypeVar("_R", bound=Record)
_SLOWER, _MORE_SECONDS = 1.2, 1e-5  # a ratio, and the seconds added to a call


@dataclass(frozen=True)
class Row:
    spec: RowSpec
    records: tuple[Record, ...] = ()

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def case(self) -> CaseSpec:
        return self.spec.head.case

    def of(self, kind: type[_R]) -> list[_R]:
        return [record for record in self.records if isinstance(record, kind)]

    @cached_property
    def timings(self) -> list[Timing]:
        return self.of(Timing)

    @cached_property
    def pairs(self) -> list[Pair]:
        return [each.pair for each in self.timings if each.pair]

    @property
    def servers(self) -> list[str]:
        return [each.server for each in self.timings if each.pair]

    @cached_property
    def summary(self) -> paired.Summary:
        return paired.summary(self.pairs, self.servers, self.is_sequential)

    @property
    def is_sequential(self) -> bool:
        return any(each.in_turn for each in self.timings)

    @property
    def paired_ratio(self) -> float:
        return math.exp(self.summary.centre)

    @property
    def may_differ(self) -> bool:
        """Whether its sides could have a cost that the steady pairs hide. Those of a command
        cannot, since its pairs are ordinary processes."""
        row_spec = self.spec
        differs = row_spec.differs or row_spec.is_ranked or any(t.touched for t in self.timings)
        is_steady = self.case.is_timed and not self.case.traits.is_process
        return differs and is_steady and bool(self.pairs)

    @property
    def is_a_slower_test(self) -> bool:
        """Or a call from one, by its pairs so far. If that is confirmed it fails the gate, and a
        hidden cost would only raise a ratio that says little of real use."""
        base, head = (side.value or 0 if side else 0 for side in self.sides)
        is_slower = head >= max(_SLOWER * base, base + _MORE_SECONDS)
        return self.case.traits.is_confined and bool(self.pairs) and is_slower

    @property
    def probe(self) -> Probe | None:
        return next((each.probe for each in self.timings if each.probe), None)

    @property
    def doubts(self) -> frozenset[Doubt]:
        """What its probes have left to be settled in ordinary processes."""
        own = self.probe.doubts if self.probe else frozenset([Doubt.CONDITIONS])
        return own.union(*(each.doubts for each in self.of(OrdinaryRun)))

    @property
    def is_suspect(self) -> bool:
        return not self.doubts.isdisjoint({Doubt.COST, Doubt.RARE_COST})

    @property
    def footprints_differ(self) -> bool:
        own = self.probe.footprints if self.probe else ()
        return bool(own) and footprints_differ(*own)

    @property
    def lacks_ordinary_probe(self) -> bool:
        has_results = any(each.results for each in self.of(OrdinaryRun))
        return Doubt.CONDITIONS in self.doubts and not (self.is_suspect or has_results)

    @property
    def ordinary_pairs(self) -> list[OrdinaryRun]:
        """A probe is left out, since it was chosen for looking slow."""
        runs = [each for each in self.of(OrdinaryRun) if each.results and not each.is_probe]
        return [each for each in runs if each.is_long] or runs

    @property
    def ordinary_failure(self) -> str:
        return next((each.failure for each in self.of(OrdinaryRun) if each.failure), "")

    @property
    def found_machine_busy(self) -> bool:
        return any(each.on_one_core for each in self.of(OrdinaryRun))

    @property
    def coverage(self) -> list[Coverage]:
        return [*filter(None, (each.coverage for each in self.timings)), *self.of(Coverage)]

    @cached_property
    def rechecks(self) -> list[Recheck]:
        return [each.recheck for each in self.timings if each.recheck]

    @property
    def doubts_answer(self) -> bool:
        """The answers differed in the first pair, and no later pair has shown that to be chance."""
        return bool(self.rechecks) and Recheck.REFUTED not in self.rechecks

    @property
    def answer(self) -> str | None:
        if not self.timings or (self.rechecks and not (self.doubts_answer and self.rechecks[1:])):
            return None
        if Recheck.HEAD_VARIES in self.rechecks:
            return "the head's result is different in each run, and the base's is not"
        return self.timings[0].answer

    @property
    def explanation(self) -> Explanation | None:
        found = [r.explanation for r in self.records if isinstance(r, Explained | Estimated)]
        return found[-1] if found else None

    @property
    def notes(self) -> list[str]:
        failures = [each.base.reason for each in self.timings[1:] if each.base and not each.pair]
        late = [
            f"The base of {self.name} failed in a later pair: {why}." for why in failures if why
        ]
        if Recheck.REFUTED in self.rechecks:
            late.append(f"{self.name}: its result differs from run to run, so it is not compared.")
        if self.found_machine_busy:
            late.append(
                "The machine was too busy to check for lost parallelism, so ordinary processes had "
                "one core."
            )
        lacks = filter(None, (each.explanation.note for each in self.of(Explained)))
        late += [f"{lack}, so the explanations give only lines." for lack in lacks]
        return [*(note for each in self.timings for note in each.notes), *late]

    @cached_property
    def sides(self) -> tuple[Figure | None, Figure]:
        """The base's figure, if it has one, and the head's."""
        if not self.timings:
            return None, figures.absent(self.case, Failure(code=Reason.NOT_REACHED))
        # After the first pair, only a failure of the head replaces the row's figures.
        failed = (each.head for each in self.timings if each.head and each.head.status != "ok")
        base, head = self.timings[0].base, next(failed, self.timings[0].head)
        assert head
        if base and self.pairs:
            base, head = self._paired(base, head)
        if base and self.may_differ:
            was, now = self._hidden_costs()
            base, head = base.with_metrics(was), head.with_metrics(now)
        base, head = base and self._with_compiling(base, 0), self._with_compiling(head, -1)
        for each in self.of(FigureExplained):
            if own := head.metrics.get(each.figure):
                head = head.with_metrics({each.figure: replace(own, explanation=each.explanation)})
        if base and self.spec.is_ranked:  # another backend is timed in another way
            context = {key: value for key, value in base.context.items() if key != "method"}
            base = replace(base, version="", context=context)
        return base and self._with_first_result(base, 0), self._with_first_result(head, 1)

    def _paired(self, base: Figure, head: Figure) -> tuple[Figure, Figure]:
        """The two times are placed either side of their common median, so that their quotient is
        the row's ratio."""
        samples = [sample for pair in self.pairs for sample in zip(*pair, strict=True)]
        level = statistics.median(math.sqrt(first * second) for first, second in samples)
        half, peak = math.exp(self.summary.centre / 2), self.timings[0].peak

        def timed(figure: Figure, seconds: float, samples: tuple[float, ...]) -> Figure:
            rated = figure.with_metrics(figures.rates(self.case, seconds, peak))
            return (
                replace(rated, value=seconds, samples=samples) if figure.status == "ok" else figure
            )

        was, now = zip(*samples, strict=True)
        return timed(base, level / half, was), timed(head, level * half, now)

    def _hidden_costs(self) -> list[dict[str, Figure]]:
        """The base's figures from probes and ordinary processes, and the head's."""
        probes = [each for each in self.of(OrdinaryRun) if each.is_probe]
        pairs = [each.results for each in self.ordinary_pairs or probes]
        found: list[dict[str, Figure]] = [{}, {}]
        if pairs:
            footprints = ordinary.of_footprints([[r.footprint for r in pair] for pair in pairs])
            found = [a | b for a, b in zip(ordinary.of_loops(pairs), footprints, strict=True)]
        elif self.probe and self.probe.footprints:  # whose import and threads are not a user's
            pinned = ordinary.of_footprints([self.probe.footprints])
            found = [{key: own[key] for key in ("leak", "resident")} for own in pinned]
        if self.ordinary_failure:
            found[1]["plain"] = Figure.skipped(Reason.LOOP_FAILED, self.ordinary_failure)
        elif self.lacks_ordinary_probe or (self.is_suspect and not self.ordinary_pairs):
            found[1]["plain"] = Figure.skipped(Reason.LOOP_NOT_RUN)
        elif self.found_machine_busy and Doubt.CORES in self.doubts and not self.is_suspect:
            found[1]["plain"] = Figure.skipped(Reason.TOO_BUSY)
        return found

    def _with_compiling(self, figure: Figure, side: int) -> Figure:
        found = compile_figures.metrics(self.timings, self.of(CompilerRun), side)
        return figure.with_metrics(found) if found and figure.status == "ok" else figure

    def _with_first_result(self, figure: Figure, side: int) -> Figure:
        starts = self.of(ColdStart)
        found = [failed for each in starts if (failed := (each.base, each.head)[side])]
        if seconds := tuple(x for each in starts if each.pair for x in each.pair[side]):
            found = [Figure(statistics.geometric_mean(seconds), samples=seconds)]
        elif starts and not found and self.timings[0].first_results:
            # A baseline that compiles nothing has no cache to empty, so every start of it is cold.
            found = [Figure(self.timings[0].first_results[side])]
        return figure.with_metrics({"first_result": found[-1]}) if found else figure


def folded(row_specs: Sequence[RowSpec], records: Iterable[Record]) -> dict[str, Row]:
    own: dict[str, list[Record]] = {}
    for record in records:
        own.setdefault(record.name, []).append(record)
    return {each.name: Row(each, tuple(own.get(each.name, ()))) for each in row_specs}
