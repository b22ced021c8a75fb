"""From observations to a comparison. Contrasts with one arm leave its base empty."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from adbench.engine import cold, figures, second_look
from adbench.judge import paired
from adbench.model.arms import Contrast
from adbench.model.cases import CaseSpec
from adbench.model.failure import Failure
from adbench.model.observations import Observation
from adbench.model.results import NOT_REACHED, Comparison, Figure, Pair


def assemble(
    blank: Comparison,
    contrasts: Sequence[Contrast],
    observations: Sequence[Observation],
    looks: bool = False,
) -> Comparison:
    """`blank` is the comparison without any figures. `looks` says that second looks were due."""
    cases = {contrast.name: contrast.head.case for contrast in contrasts}
    base: dict[str, Figure] = {}
    head = {
        name: figures.absent(case, Failure(NOT_REACHED, "skip")) for name, case in cases.items()
    }
    timed = [seen for seen in observations if seen.task == "time" and seen.name in cases]
    pairs: dict[str, list[Pair]] = {}
    servers: dict[str, list[str]] = {}
    notes = [note for seen in timed for note in seen.notes]
    for seen in timed:
        if seen.name in pairs and seen.base and seen.base.status != "ok":
            notes.append(f"The base of {seen.name} failed in a later pair: {seen.base.reason}.")
            continue  # the pairs that it has given stand
        if seen.name in pairs and seen.head and seen.head.exact:
            continue  # a figure that is zero only now and then
        base |= {seen.name: seen.base} if seen.base else {}
        head |= {seen.name: seen.head} if seen.head else {}
        if seen.pair:
            pairs.setdefault(seen.name, []).append(seen.pair)
            servers.setdefault(seen.name, []).append(seen.server)
    peaks = {seen.name: seen.peak for seen in timed if seen.peak}
    for name, own in pairs.items():
        for side, seconds, samples in zip((base, head), *_levels(own), strict=True):
            side[name] = _timed(side[name], cases[name], seconds, samples, peaks.get(name))
    for name in base.keys() & blank.against.keys():  # another backend is timed in another way
        context = {key: value for key, value in base[name].context.items() if key != "method"}
        base[name] = replace(base[name], version="", context=context)
    due = [s.name for s in timed if looks and s.touched and cases[s.name].is_timed]
    looked: dict[str, list[Observation]] = {name: [] for name in due if name in pairs}
    for seen in observations:
        if seen.task == "look" and seen.name in looked:
            looked[seen.name].append(seen)
    for name, own_looks in looked.items():
        for side, found in zip((base, head), second_look.metrics(own_looks), strict=True):
            side[name] = replace(side[name], metrics={**side[name].metrics, **found})
    measured = replace(
        blank,
        base=replace(blank.base, figures=base),
        head=replace(blank.head, figures=head),
        pairs=pairs,
        servers={name: own for name, own in servers.items() if any(own)},
        answers={seen.name: seen.answer for seen in timed if seen.answer},
        explanations={s.name: s.explanation for s in observations if s.explanation},
        notes=tuple(dict.fromkeys([*blank.notes, *notes])),
    )
    return cold.added(measured, [s for s in observations if s.task == "cold" and s.name in cases])


def _levels(pairs: Sequence[Pair]) -> tuple[list[float], list[tuple[float, ...]]]:
    """The two times, either side of their common level so that they show the ratio, and each
    side's samples."""
    turns = [turn for pair in pairs for turn in zip(*pair, strict=True)]
    level = statistics.median(math.sqrt(first * second) for first, second in turns)
    half = math.exp(paired.log_ratio(pairs) / 2)
    return [level / half, level * half], list(zip(*turns, strict=True))


def _timed(
    figure: Figure, case: CaseSpec, seconds: float, samples: tuple[float, ...], peak: float | None
) -> Figure:
    if figure.status != "ok":
        return figure
    metrics = {**figure.metrics, **figures.rates(case, seconds, peak)}
    return replace(figure, value=seconds, samples=samples, metrics=metrics)
