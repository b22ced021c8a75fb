"""The record of work in progress, from which interrupted work carries on."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from adbench.files import explained
from adbench.model.observations import Observation
from adbench.model.results import new_id
from adbench.results import encoding

VERSION = 2
_READABLE = (1, 2)  # version 2 has only gained keys


class Journal:
    """Each observation is saved before its lane begins another job."""

    def __init__(
        self,
        observations: Iterable[Observation] = (),
        save: Callable[[Observation], None] = lambda seen: None,
    ) -> None:
        self.observations, self._save = list(observations), save

    def add(self, seen: Observation) -> None:
        self.observations.append(seen)
        self._save(seen)

    @property
    def files(self) -> Mapping[str, str]:
        """The project's files that cases have used, with the digests that they have in the head."""
        return {name: digest for seen in self.observations for name, digest in seen.files.items()}


def read(path: Path) -> Iterator[Observation]:
    for line in path.read_bytes().splitlines():
        with suppress(ValueError, TypeError, KeyError):  # a kill has cut it short
            if (plain := json.loads(line))["version"] in _READABLE:
                yield encoding.structured(plain, Observation)


@contextmanager
def on_disk(
    folder: Path,
    key: str,
    packages: str,
    resume: Callable[[list[Observation]], list[Observation]] | None,
) -> Iterator[Journal]:
    """A journal of the comparison that `key` identifies, in an environment of these `packages`.

    `resume` chooses, from the longest journal left behind, the observations that still hold. Once
    the block has ended without an error, the comparison is stored, and its journals go.
    """
    path = folder / f"{key}-{new_id()}.journal"

    def append(*observations: Observation) -> None:
        with explained(path), path.open("a", encoding="utf-8") as file:
            for seen in observations:
                plain = encoding.plain(replace(seen, packages=packages))
                # The newline comes first, so that it ends any line that a kill cut short.
                file.write("\n" + json.dumps({"version": VERSION, **plain}))
            file.flush()
            os.fsync(file.fileno())

    with explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as locks:
        # Those that cannot be locked belong to a copy of this comparison that is still running.
        left = [other for other in sorted(folder.glob(f"{key}-*.journal")) if _lock(other, locks)]
        _lock(path, locks)
        append()
        kept: list[Observation] = []
        if resume and left:
            longest = max(left, key=lambda other: other.stat().st_size)
            append(*(kept := resume(list(read(longest)))))
            _remove(longest)
        yield Journal(kept, append)
        for finished in [path, *left]:
            _remove(finished)


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".lock").unlink(missing_ok=True)


def _lock(path: Path, locks: ExitStack) -> bool:
    with explained(path), suppress(Timeout):
        locks.enter_context(FileLock(path.with_suffix(".lock"), blocking=False))
        return True
    return False
