"""Whether the two sides of a pair gave the same answer, asking for more where that is in doubt."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from adbench.answers import comparison, weights
from adbench.answers.comparison import Rule
from adbench.checks import distance
from adbench.engine.rows import Row
from adbench.engine.servers.starter import Started
from adbench.model.answers import SAME, Answer, Tolerance
from adbench.model.api import WorkerApi
from adbench.model.failure import Failure
from adbench.model.records import Recheck, Timing

# Looser than float64 needs, since many models compute a norm or a softmax in float32 regardless.
_IN_FLOAT64 = Tolerance(1e-5, 5e-4)
_CALLS = ("", "in the second call, ")


class Given(NamedTuple):
    """What one side has answered."""

    calls: Sequence[Answer]  # the first, and the second where that is cheap
    drift: str | None  # how a result after the timing departs from the first, or "" if it does not

    @classmethod
    def by(cls, side: Started) -> "Given":
        """Asked once the timing is over. It also checks that the case is still sound."""
        return cls(side.prepared.answers, side.worker.verify())


def judged(
    found: Timing,
    row: Row,
    given: Sequence[Given],
    earlier: dict[str, Sequence[Given]],
    workers: Sequence[WorkerApi] = (),
) -> Timing:
    """The record with its answer. `earlier` keeps each row's answers while they are in doubt.

    With the `workers` of a workload, a difference can be put down to rounding or to other weights.
    """
    base, head = given
    if not (base.calls and head.calls):
        return found
    if row.timings:
        return replace(found, recheck=_recheck(row, earlier.setdefault(row.name, given), given))
    first, unread = base.calls[0], base.calls[0].passed_over or head.calls[0].passed_over
    notes, gap = list[str](), None
    if first.tolerance and workers:
        is_proved = row.spec.is_ranked and not row.case.frameworks  # by `adbench check`
        gap, equalised = of_workloads(workers, first, head.calls[0], is_proved)
        if gap:
            return replace(found, answer=gap)
        if equalised:
            model = found.name.partition("/")[0]
            notes.append(
                f"The initial weights of {model} differ between the versions, so the answers were "
                "compared on the base's."
            )
    else:
        gap = _between(base, head, row.spec.is_ranked)
    if gap := gap or _drifted(base, head):
        earlier[row.name] = given
        return replace(found, answer=gap, recheck=Recheck.NEEDED)
    if unread and not row.case.traits.is_collected:  # which is too usual there for a note
        notes.append(f"{found.name}: its result holds {unread}, so the answers are not compared.")
    is_compared = not unread and any(part is not None for part in first.parts.values())
    return replace(found, answer=SAME if is_compared else None, notes=(*found.notes, *notes))


def _between(one: Given, other: Given, is_ranked: bool = False) -> str | None:
    # There is no float64 to settle the gradients.
    rule = Rule(gradients_by_norm=True, same_classes=not is_ranked)
    for which, was, now in zip(_CALLS, one.calls, other.calls, strict=False):
        if gap := comparison.difference(was, now, rule):
            return which + gap
    return None


def _drifted(base: Given, head: Given) -> str | None:
    if base.drift == "" and head.drift:
        return f"only the head's result changes from call to call: {head.drift}"
    return None


def _recheck(row: Row, first: Sequence[Given], now: Sequence[Given]) -> Recheck:
    """A difference counts only while the base repeats its own answer in every new process."""
    if _between(first[0], now[0]):
        return Recheck.REFUTED
    if _between(first[1], now[1]):
        return Recheck.HEAD_VARIES
    is_plain_call = not now[0].calls[0].tolerance
    differs = _drifted(*now) or (
        (is_plain_call or row.is_sequential) and _between(now[0], now[1], row.spec.is_ranked)
    )
    return Recheck.CONFIRMED if differs else Recheck.REFUTED


def of_workloads(
    workers: Sequence[WorkerApi], base: Answer, head: Answer, is_proved: bool = False
) -> tuple[str | None, bool]:
    """How the answers differ, and whether they agree only once they are given equal weights."""
    rule = Rule(gradients_by_norm=is_proved)
    if (gap := comparison.difference(base, head, rule)) is None:
        return None, False
    moved, saved = weights.other_values(base, head, parameters=True), ""
    is_removal = len(head.weights) < len(base.weights) and not weights.other_values(
        head, base, True
    )
    with suppress(Failure):
        if moved:
            workers[0].save_weights(path := str(Path(base.file).with_suffix(".npz")))
            head, saved = workers[1].answer(False, path), path
            gap = comparison.difference(base, head, rule)
    gap = gap and _beyond_rounding(workers, base, head, saved, gap)
    if not gap:
        return None, bool(moved) and not is_removal
    if moved:
        tried = "also on the base's weights, as far as they could be matched" if saved else "so"
        return f"the initial weights differ ({moved[0]}); {tried}, {gap}", False
    buffers = weights.other_values(base, head, parameters=False)
    return gap + (f", and the weights differ in the buffer {buffers[0]}" if buffers else ""), False


def _beyond_rounding(
    workers: Sequence[WorkerApi], base: Answer, head: Answer, saved: str, gap: str
) -> str | None:
    """None if the two agree in float64, and the head rounds no worse than the base itself does."""
    try:
        exact = [worker.answer(True, saved) for worker in workers]
    except Failure:  # the model does not run in float64
        return comparison.difference(base, head, Rule(gradients_by_norm=True))
    in_float64_already = base.tolerance == exact[0].tolerance
    if in_float64_already or comparison.difference(exact[0], exact[1], Rule(_IN_FLOAT64)):
        return gap
    assert base.tolerance
    allowed = distance.forgivable(base.tolerance, comparison.rounding(base, exact[0]))
    excess = comparison.difference(base, head, Rule(allowed, True, True))
    return excess and f"{excess}, through rounding: in float64 the two agree"
