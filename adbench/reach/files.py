"""The files of a checkout, under the names that workers give them."""

import hashlib
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from adbench.model.file_kinds import is_inert
from adbench.model.specs import Tree
from adbench.reach.outline import Outline, outline


@cache
def path(tree: Tree, name: str) -> Path:
    """Of a file that a worker has reported, which a build may have installed."""
    installed = (Path(each, name) for each in tree.paths if each.endswith("site-packages"))
    return next(filter(os.path.lexists, installed), Path(tree.root, name))


def digest(tree: Tree, name: str) -> str:
    """Empty for a file that does not exist, as postponed data does not until a case wants it."""
    try:
        details = path(tree, name).stat()
        return _digest(path(tree, name), details.st_size, details.st_mtime_ns)
    except OSError:
        return ""


@cache
def _digest(path: Path, *state: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def contents(tree: Tree, name: str) -> bytes:
    return path(tree, name).read_bytes() if digest(tree, name) else b""


def parsed(tree: Tree, name: str) -> Outline | None:
    """None for anything but a Python file that exists and is valid."""
    return outline(contents(tree, name)) if name.endswith(".py") and digest(tree, name) else None


def differs(base: Tree, head: Tree, name: str) -> bool:
    """Whether a file can behave differently."""
    if digest(base, name) == digest(head, name):
        return False
    was, now = parsed(base, name), parsed(head, name)
    return not (was and now and was.digests == now.digests)


def any_differs(base: Tree, head: Tree, names: Iterable[str]) -> bool:
    """Leaves out documents and the like."""
    return any(differs(base, head, name) for name in names if not is_inert(name))
