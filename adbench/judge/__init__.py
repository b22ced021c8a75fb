"""Pure statistics: a Comparison or two Runs in, Changes out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from adbench.judge import acceptance, ordinary, paired, unit_tests, unpaired
from adbench.judge.causes import causes
from adbench.judge.verdicts import Change, Estimate, change
from adbench.model.reasons import Reason
from adbench.model.results import Comparison, Figure, Run
from adbench.model.thresholds import Thresholds

__all__ = ["Change", "comparison", "row", "runs"]


def comparison(measured: Comparison) -> list[Change]:
    base, head = measured.base.figures, measured.head.figures
    times = {name: paired.summary(*own) for name, own in measured.paired_rows.items()}
    hidden = [paired.summary(*own) for own in measured.hidden]
    starts = {name: paired.summary(pairs) for name, pairs in measured.cold_pairs.items()}
    by_figure = {
        "time": paired.estimates(times, measured.family, hidden),
        "first_result": paired.estimates(starts, measured.family),
    }
    changes = []
    for name, figure in head.items():
        estimates = {key: found[name] for key, found in by_figure.items() if name in found}
        found = row(name, base.get(name), figure, estimates, measured.thresholds.of(name))
        if found.ratio is not None and name in measured.pairs:
            found = replace(found, pairs=len(measured.pairs[name]))
        if name in measured.explanations:
            found = replace(found, why=causes(found, measured.explanations[name]))
        explained = {
            key: replace(own, why=causes(own, explanation))
            for key, own in found.metrics.items()
            if (explanation := figure.metrics[key].explanation)
        }
        if (answer := measured.answers.get(name)) and figure.usable:
            differs = answer != "same"
            found = replace(found, answer="differs" if differs else "same")
            found = replace(found, reason=answer) if differs else found
        found = replace(
            found,
            metrics={**found.metrics, **explained},
            answer_in_doubt=name in measured.doubted_answers,
            from_test=measured.from_tests.get(name),
            package=measured.culprits.get(name),
            affected=measured.affected.get(name),
        )
        changes.append(found)
    return acceptance.applied(unit_tests.judged(changes), measured.accepted)


def row(
    name: str, base: Figure | None, head: Figure, estimates: Mapping[str, Estimate], share: float
) -> Change:
    """One paired row, with its ordinary processes, at a threshold of this share."""
    if head.higher_is_better and (rate := estimates.get("time")):
        span = rate.span and (-rate.span[1], -rate.span[0])
        estimates = {**estimates, "time": replace(rate, centre=-rate.centre, span=span)}
    found = change(name, base, head, estimates, share)
    return ordinary.judged(found, base, head) if base and not found.estimated else found


def runs(
    previous: Run | None, current: Run, thresholds: Thresholds, history: Sequence[Run] = ()
) -> list[Change]:
    """`history` is earlier runs on the same machine, oldest first."""
    previous = previous or Run()
    shift = unpaired.common_shift(previous, current, thresholds)
    estimates = {
        name: {"time": unpaired.beyond(shift, estimate)}
        for name, estimate in unpaired.estimates(previous, current, history).items()
    }
    now = {
        name: Figure.skipped(Reason.NOT_SELECTED, unit=figure.unit)
        for name, figure in previous.figures.items()
        if name in current.declared
    } | dict(current.figures)
    before = dict.fromkeys(previous.declared, Figure.skipped(Reason.PREVIOUS_NOT_MEASURED))
    before |= previous.figures
    return [
        change(n, before.get(n), now.get(n), estimates.get(n, {}), thresholds.of(n))
        for n in {**current.figures, **previous.figures}
    ]
