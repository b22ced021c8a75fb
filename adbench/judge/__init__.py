"""Pure statistics: a Comparison or two Runs in, Changes out."""

from collections.abc import Sequence
from dataclasses import replace

from adbench.judge import hidden, paired, unpaired
from adbench.judge.causes import causes
from adbench.judge.verdicts import Change, change
from adbench.model.results import Comparison, Run
from adbench.model.thresholds import Thresholds

__all__ = ["Change", "comparison", "runs"]


def comparison(measured: Comparison) -> list[Change]:
    base, head = measured.base, measured.head
    whole = [n for n in measured.pairs if base.figures[n].usable and head.figures[n].usable]
    by_figure = {
        "time": paired.estimates(
            {name: measured.pairs[name] for name in whole}, measured.family, measured.servers
        ),
        "first_result": paired.estimates(measured.cold_pairs, measured.family),
    }
    changes = []
    for name in head.figures:
        estimates = {key: found[name] for key, found in by_figure.items() if name in found}
        found = change(name, base, head, estimates, measured.thresholds.of(name))
        if found.ratio is not None and name in measured.pairs:
            found = replace(found, pairs=len(measured.pairs[name]))
            found = hidden.judged(found, base.figures[name], head.figures[name])
        if name in measured.explanations:
            found = replace(found, why=causes(found, measured.explanations[name]))
        if (answer := measured.answers.get(name)) and head.figures[name].usable:
            differs = answer != "same"
            found = replace(found, answer="differs" if differs else "same")
            found = replace(found, reason=answer) if differs else found
        changes.append(found)
    return changes


def runs(
    previous: Run | None, current: Run, thresholds: Thresholds, history: Sequence[Run] = ()
) -> list[Change]:
    """`history` is earlier runs on the same machine, oldest first."""
    previous = previous or Run()
    estimates = {n: {"time": e} for n, e in unpaired.estimates(previous, current, history).items()}
    return [
        change(name, previous, current, estimates.get(name, {}), thresholds.of(name))
        for name in {**current.figures, **previous.figures}
    ]
