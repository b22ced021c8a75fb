"""Writing files so that a crash or a full disk loses nothing, and no user's file is replaced.

Outside its own folders, adbench may replace a file only if it can prove that it wrote that file.
"""

import errno
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from adbench.model.errors import UserError
from adbench.system.limits import DISK_IS_FULL

PROJECT_FOLDER = ".adbench"
"""Holds adbench's output in a project. Git and build tools both pass it over."""

_IGNORE_RULES = "# Written by adbench.\n*\n!/suites/\n!/suites/**\n__pycache__/\n"
_OWNER_FILE, _OWNER_TEXT = ".adbench-folder", "adbench made this folder. Format version 1.\n"
_DIGESTS_FILE, _DIGESTS_HEADER = ".adbench-files", "# Files that adbench wrote. Format version 1."
_MOST_DIGESTS = 200


def write(path: Path, contents: str | bytes) -> None:
    """Replaces a file whole, or leaves it as it was. The path must be adbench's to write."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    with explained(path):
        try:
            make_folder(path.parent)
            with draft.open("xb") as file:
                file.write(_encoded(contents))
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(path, draft)
            draft.replace(path)
        finally:
            with suppress(OSError):
                draft.unlink()


def write_own(path: Path, contents: str) -> Path:
    """Writes under this name, or under a similar one if a file of the user's has it.

    A file that the user has edited counts as the user's. Returns the path that was written.
    """
    record = next(filter(_is_digests_file, _names(path.with_name(_DIGESTS_FILE))))
    with explained(path):
        known = record.read_text(errors="replace").splitlines()[1:] if record.exists() else []

        def is_replaceable(name: Path) -> bool:
            is_plain = name.is_file() and not name.is_symlink()
            return is_plain and _digest(name.name, name.read_bytes()) in known

        path = next(n for n in _names(path) if not os.path.lexists(n) or is_replaceable(n))
        # The digest goes first, so that a crash never leaves a file that looks like the user's.
        line = _digest(path.name, _encoded(contents))
        if record.exists() and len(known) < _MOST_DIGESTS:
            with record.open("a") as file:  # another command may be appending too
                file.write(f"{line}\n")
        else:
            kept = known[-_MOST_DIGESTS // 2 :]
            write(record, "\n".join([_DIGESTS_HEADER, *kept, line, ""]))
    write(path, contents)
    return path


def unused(path: Path) -> Path:
    """This name, or a similar one that nothing has."""
    return next(name for name in _names(path) if not os.path.lexists(name))


def own_folder(path: Path) -> Path:
    """A folder that adbench made, under this name or, if the user has taken it, a similar one."""
    names = _names(path)
    with explained(path):
        while True:
            if not os.path.lexists(folder := next(names)):
                make_folder(folder.parent)
                # It appears with its marker already in it, whichever command comes first.
                with tempfile.TemporaryDirectory(dir=folder.parent) as outer:
                    (draft := Path(outer, "folder")).mkdir()
                    (draft / _OWNER_FILE).write_text(_OWNER_TEXT)
                    with suppress(OSError):
                        draft.rename(folder)
                os.lstat(folder)
            if not folder.is_symlink() and os.path.isfile(folder / _OWNER_FILE):
                return folder


def make_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for own in (each for each in [folder, *folder.parents] if each.name == PROJECT_FOLDER):
        with suppress(FileExistsError), (own / ".gitignore").open("x") as file:
            file.write(_IGNORE_RULES)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        fix = DISK_IS_FULL if full else "check the path"
        raise UserError(
            f"cannot write {path} ({error.strerror or error}), but nothing is lost: {fix}"
        ) from None


def _names(path: Path) -> Iterator[Path]:
    """report.md, then report-2.md, report-3.md and so on."""
    yield path
    yield from (path.with_name(f"{path.stem}-{number}{path.suffix}") for number in count(2))


def _is_digests_file(path: Path) -> bool:
    with suppress(OSError), path.open(errors="replace") as file:
        return not path.is_symlink() and file.readline().strip() == _DIGESTS_HEADER
    return not os.path.lexists(path)


def _digest(name: str, contents: bytes) -> str:
    return f"{hashlib.sha256(contents).hexdigest()[:32]} {name}"


def _encoded(contents: str | bytes) -> bytes:
    return contents if isinstance(contents, bytes) else contents.encode(errors="replace")
