"""The record of work in progress, from which interrupted work carries on."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from adbench.model.reasons import add_codes
from adbench.model.records import (
    ColdStart,
    CompilerRun,
    Coverage,
    Estimated,
    Explained,
    FigureExplained,
    OrdinaryRun,
    Recheck,
    Record,
    Timing,
)
from adbench.model.results import new_id
from adbench.results import encoding
from adbench.system.files import explained, make_folder

VERSION = 5
_TASKS: dict[str, type[Record]] = {
    "time": Timing,
    "estimate": Estimated,
    "look": OrdinaryRun,
    "explain": Explained,
    "cold": ColdStart,
    "coverage": Coverage,
    "compiler": CompilerRun,
    "explain figure": FigureExplained,
}


class Journal:
    """Each record is saved before its job slot begins another job."""

    def __init__(
        self, records: Iterable[Record] = (), save: Callable[[Record], None] = lambda record: None
    ) -> None:
        self.records, self._save = list(records), save
        # The project's files that cases have used, with the digests that they have in the head.
        self.files = {name: digest for each in self.records for name, digest in each.files.items()}
        self.is_cut_short = False  # the budget ended with work left

    def add(self, record: Record) -> None:
        new = {name: digest for name, digest in record.files.items() if name not in self.files}
        self.files |= new
        self.records.append(record := replace(record, files=new))
        self._save(record)


def read(path: Path) -> Iterator[Record]:
    projections: dict[str, Any] = {}
    for line in path.read_bytes().splitlines():
        with suppress(ValueError, TypeError, KeyError):  # a kill has cut it short
            plain = json.loads(line)
            if plain["version"] == 1:  # which did not say, so the row gets an ordinary process
                plain["touched"] = True
            # As version 2 kept a failed ordinary process.
            if plain["version"] == 2 and "head" in plain:
                plain["failure"] = plain["head"].get("reason", "")
            if plain["version"] <= 3:
                add_codes(plain)
                plain["results"] = plain.get("looks", ())
                _recheck_from_projections(plain, projections)
            if plain["version"] <= VERSION:
                yield encoding.structured(plain, _TASKS[plain.get("task", "time")])


def _recheck_from_projections(plain: dict[str, Any], first: dict[str, Any]) -> None:
    """Up to version 3, each pair kept projections of the answers that it had found to differ."""
    own, name = plain.get("sketches"), plain["name"]
    if own and name not in first:
        first[name], plain["recheck"] = own, Recheck.NEEDED
    elif name in first and plain.get("pair"):
        plain["recheck"] = Recheck.CONFIRMED if own == first[name] else Recheck.REFUTED


@contextmanager
def on_disk(
    folders: Sequence[Path],
    key: str,
    packages: str,
    resume: Callable[[list[Record]], list[Record]] | None,
) -> Iterator[Journal]:
    """A journal of the comparison that `key` identifies, in an environment of these `packages`.

    `resume` chooses, from the longest journal left behind, the records that still hold. Once the
    block has ended without an error the comparison is stored, and only a cut-short journal stays.
    """
    folder = folders[-1]  # the others are only resumed from
    path = folder / f"{key}-{new_id()}.journal"
    tasks = {kind: task for task, kind in _TASKS.items()}

    def append(*records: Record) -> None:
        with explained(path), path.open("a", encoding="utf-8") as file:
            for record in records:
                plain = {"version": VERSION, "task": tasks[type(record)]}
                plain |= encoding.plain(replace(record, packages=packages))
                # The newline comes first, so that it ends any line that a kill cut short.
                file.write("\n" + json.dumps(plain))
            file.flush()
            os.fsync(file.fileno())

    with explained(folder):
        make_folder(folder)
    with ExitStack() as locks:
        # Those that cannot be locked belong to a copy of this comparison that is still running.
        found = sorted(other for each in folders for other in each.glob(f"{key}-*.journal"))
        left = [other for other in found if _lock(other, locks)]
        _lock(path, locks)
        append()
        kept: list[Record] = []
        if resume and left:
            longest = max(left, key=lambda other: other.stat().st_size)
            append(*(kept := resume(list(read(longest)))))
            _remove(longest)
        yield (journal := Journal(kept, append))
        for finished in [] if journal.is_cut_short else [path, *left]:
            _remove(finished)


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".lock").unlink(missing_ok=True)


def _lock(path: Path, locks: ExitStack) -> bool:
    with explained(path), suppress(Timeout):
        locks.enter_context(FileLock(path.with_suffix(".lock"), blocking=False))
        return True
    return False
