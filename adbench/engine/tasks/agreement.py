"""Whether a pair of workers gave the same answer, asking them for more where that is in doubt."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from adbench.checks import answers, distance
from adbench.engine.starter import Started
from adbench.model.api import WorkerApi
from adbench.model.failure import Failure
from adbench.model.records import Timing
from adbench.model.results import new_id
from adbench.model.sketches import Sketch, Tolerance

# Looser than float64 needs, since many models compute a norm or a softmax in float32 regardless.
_IN_FLOAT64 = Tolerance(1e-5, 5e-4)


def added(found: Timing, sides: Sequence[Started], scratch: Path) -> Timing:
    """The record with its answer, if both sides have given one that can be compared."""
    (base, head), was, now = sides, sides[0].prepared.sketch, sides[1].prepared.sketch
    if not (was and now):
        return found
    unread, existing = was.passed_over or now.passed_over, head.arm.case.is_existing
    answer, equalised = "same", False
    if (was.arrays and now.arrays) or not unread:
        answer, equalised = compare((base.worker, head.worker), was, now, scratch)
    if answer == "same" and unread:  # which is too usual in another tool's benchmarks for a note
        note = f"{found.name}: its result holds {unread}, so the answers are not compared."
        return found if existing else replace(found, notes=(note,))
    note = (
        f"The initial weights of {found.name.partition('/')[0]} differ between the versions, so "
        "the answers were compared on the base's."
    )
    doubted = (was, now) if existing and answer != "same" else ()
    return replace(found, answer=answer, sketches=doubted, notes=(note,) if equalised else ())


def of_sketches(found: Timing, was: Sketch | None, now: Sketch | None) -> Timing:
    """Where the workers have ended. A difference counts if each side repeats its own answer."""
    if not (was and now):
        return found
    if gap := answers.difference(was, now):
        return replace(found, answer=gap, sketches=(was, now))
    return found if was.passed_over or now.passed_over else replace(found, answer="same")


def compare(
    workers: tuple[WorkerApi, WorkerApi], base: Sketch, head: Sketch, scratch: Path
) -> tuple[str, bool]:
    """ "same" or how the answers differ, and whether they only agree once given equal weights."""
    gap = first = answers.difference(base, head)
    if gap is None:
        return "same", False
    moved, saved = answers.other_weights(base, head, parameters=True), ""
    with suppress(Failure):
        if moved:
            workers[0].save_weights(path := str(scratch / f"weights-{new_id()}.npz"))
            head, saved = workers[1].answer(False, path), path
            gap = answers.difference(base, head)
        gap = gap and _beyond_rounding(workers, base, head, saved, gap)
    if saved:
        os.unlink(saved)
    if not gap:
        return "same", bool(moved) and "had a gradient" not in str(first)
    if moved:
        tried = "also on the base's weights, as far as they could be matched" if saved else "so"
        return f"the initial weights differ ({moved[0]}); {tried}, {gap}", False
    buffers = answers.other_weights(base, head, parameters=False)
    return gap + (f", and the weights differ in the buffer {buffers[0]}" if buffers else ""), False


def _beyond_rounding(
    workers: tuple[WorkerApi, WorkerApi], base: Sketch, head: Sketch, saved: str, gap: str
) -> str | None:
    """None if the two agree in float64, and the head rounds no worse than the base itself does."""
    exact = [worker.answer(True, saved) for worker in workers]
    in_float64_already = head.tolerance == exact[1].tolerance
    if in_float64_already or answers.difference(exact[0], exact[1], _IN_FLOAT64):
        return gap
    allowed = distance.forgivable(head.tolerance, answers.rounding(base, exact[0]))
    excess = answers.difference(base, head, allowed)
    return excess and f"{excess}, through rounding: in float64 the two agree"
