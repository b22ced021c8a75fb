"""The journal of a comparison or a ranking, and what `--resume` takes over from an earlier one."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

from adbench import console
from adbench.engine import journal as journals
from adbench.engine import resuming
from adbench.model.arms import Setup
from adbench.model.observations import Observation
from adbench.report.numbers import counted
from adbench.results.store import Store


@contextmanager
def journalled(
    store: Store, key: str, packages: list[dict[str, str]], head: Setup, resume: bool
) -> Iterator[journals.Journal]:
    """`packages` are the base's and the head's. The journal stays if the block ends in an error."""

    def resumed(saved: list[Observation]) -> list[Observation]:
        kept = resuming.still_valid(saved, digest(packages), packages, head.tree)
        if dropped := len(saved) - len(kept):
            console.say(
                f"{counted(dropped, 'saved pair')} will be measured again, since the libraries, "
                "the data or the timing method have changed."
            )
        return kept

    with journals.on_disk(
        store.journals, key, digest(packages), resumed if resume else None
    ) as found:
        if resume:
            console.say(f"Resuming after {counted(len(found.observations), 'saved pair')}.")
        yield found


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
