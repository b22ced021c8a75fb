"""The record of a comparison in progress, from which an interrupted one carries on."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from adbench.errors import UserError
from adbench.files import explained
from adbench.results import encoding
from adbench.results.model import Figure, Pair

VERSION = 1


@dataclass(frozen=True)
class Visit:
    """What one pair of workers found out about one case. A side's figure replaces its last."""

    name: str
    base: Figure | None = None
    head: Figure | None = None
    pair: Pair | None = None
    answer: str | None = None  # "same", or how it differs
    shared: bool = False  # both sides got the model from the same place
    peak: float | None = None


class Journal:
    """One line a visit, on disk before the next begins."""

    def __init__(self, path: Path, resume: bool) -> None:
        self.path = path
        self.visits = list(self._read()) if resume else []
        if not resume:
            path.write_bytes(b"")

    def add(self, visit: Visit) -> None:
        self.visits.append(visit)
        plain = vars(visit) | {
            "version": VERSION,
            "base": visit.base and encoding.figure_to_plain(visit.base),
            "head": visit.head and encoding.figure_to_plain(visit.head),
        }
        with explained(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps(plain))  # the newline ends any line that a kill cut short
            file.flush()
            os.fsync(file.fileno())

    def _read(self) -> Iterator[Visit]:
        for line in self.path.read_bytes().splitlines():
            try:
                plain = json.loads(line)
            except ValueError:
                continue
            if plain.pop("version") == VERSION:
                for side in ("base", "head"):
                    plain[side] = plain[side] and encoding.figure_from_plain(plain[side])
                yield Visit(**plain | {"pair": plain["pair"] and Pair(*map(tuple, plain["pair"]))})


@contextmanager
def journal(folder: Path, key: str, resume: bool) -> Iterator[Journal]:
    """The journal of the comparison that `key` identifies. Its caller deletes it when done."""
    import fcntl

    with explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for copy in range(100):  # the same comparison may be running twice
        path = folder / f"{key}-{copy}.journal"
        with explained(path):
            file = path.open("ab")
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield Journal(path, resume)
            return
    raise UserError("too many copies of this comparison are running: wait for one to end")
