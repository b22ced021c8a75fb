"""The record of a comparison in progress, from which an interrupted one carries on."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from adbench.files import explained
from adbench.results import encoding
from adbench.results.model import Figure, Pair, new_id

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

    def __init__(self, path: Path) -> None:
        self.path = path
        self.visits = list(self._read())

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
    """The journal of the comparison that `key` identifies: a new one, or the longest left behind.

    Once the block has ended without an error, the comparison is stored, and its journals go.
    """
    with explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as locks:
        # Those that cannot be locked belong to a copy of this comparison that is still running.
        left = [path for path in sorted(folder.glob(f"{key}-*.journal")) if _lock(path, locks)]
        if resume and left:
            path = max(left, key=lambda path: path.stat().st_size)
        else:
            while not _lock(path := folder / f"{key}-{new_id()}.journal", locks):
                continue
        yield Journal(path)
        for finished in {path, *left}:
            finished.unlink(missing_ok=True)


def _lock(path: Path, locks: ExitStack) -> bool:
    with explained(path):
        file = locks.enter_context(path.open("ab"))
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
