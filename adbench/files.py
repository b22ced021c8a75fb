"""Writing files so that a crash or a full disk loses nothing."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from adbench.errors import UserError


def write(path: Path, contents: str | bytes) -> None:
    """Replaces a file whole, or leaves it as it was."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    data = contents if isinstance(contents, bytes) else contents.encode(errors="replace")
    with explained(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            with suppress(OSError):
                draft.unlink()


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        fix = "free some space (`adbench cache --clear` may help)" if full else "check the path"
        raise UserError(
            f"cannot write {path} ({error.strerror or error}); earlier results are intact: {fix}"
        ) from None
