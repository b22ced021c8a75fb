"""Measures with a journal on disk, from which `--resume` carries on."""

from collections.abc import Callable, Sequence

from adbench import console
from adbench.console import counted
from adbench.engine import journal as journals
from adbench.engine import resuming
from adbench.engine.journal import Journal
from adbench.engine.schedule import Goal
from adbench.engine.session import Session
from adbench.model.arms import Contrast
from adbench.model.keys import key_of
from adbench.model.records import Record, Timing
from adbench.model.results import Comparison
from adbench.results.store import Store

INTERRUPTED_LINE = "Interrupted. What was measured is saved: add --resume to carry on."


def journalled(
    session: Session,
    contrasts: Sequence[Contrast],
    goal: Goal,
    store: Store,
    key: str,
    packages: list[dict[str, str]],
    resume: bool,
    keep: Callable[[Comparison, Journal], Comparison],
) -> Comparison:
    """`packages` are the base's and the head's. The journal stays until `keep` has returned."""

    def resumed(saved: list[Record]) -> list[Record]:
        trees = [contrast.head.setup.tree for contrast in contrasts]
        kept = resuming.still_valid(saved, key_of(packages), packages, trees[0]) if trees else []
        if dropped := _pairs(saved) - _pairs(kept):
            console.say(
                f"{counted(dropped, 'saved pair')} will be measured again, since the libraries, "
                "the data or the timing method have changed."
            )
        return kept

    if variables := resuming.variables():
        key = key_of(key, variables)
    with journals.on_disk(
        store.journals, key, key_of(packages), resumed if resume else None
    ) as journal:
        if resume:
            saved = _pairs(journal.records)
            why = (
                ""
                if saved
                else ": none was measured with this code, these flags and these settings"
            )
            console.say(f"Resuming after {counted(saved, 'saved pair')}{why}.")
        measured = keep(session.measure(contrasts, goal, journal), journal)
    if journal.is_cut_short:
        console.say("The budget ended with work left: add --resume to carry on.")
    return measured


def _pairs(records: Sequence[Record]) -> int:
    return sum(isinstance(record, Timing) for record in records)
