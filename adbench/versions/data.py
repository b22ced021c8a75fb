"""Data that git does not track: what is left out of a copy, and how a case gets it after all."""

import os
import re
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

from adbench.model.file_kinds import is_code
from adbench.model.lazy_data import fetch
from adbench.model.specs import Tree
from adbench.system.git import git

_COPIED_BYTES = 8 * 2**20  # of untracked data, the smallest files first
_NOT_FOUND = re.compile(
    r"no such file|not ?found|not exist|(cannot|unable to|failed to) open", re.I
)


def too_much(origin: Path, names: Iterable[str]) -> set[str]:
    """The files that are not worth copying until a case wants them."""
    sizes = sorted((p.lstat().st_size, n) for n in names if os.path.lexists(p := origin / n))
    totals = accumulate(size for size, _ in sizes)
    large = (name for (_, name), total in zip(sizes, totals, strict=True) if total > _COPIED_BYTES)
    return {name for name in large if not (origin / name).is_symlink()}


def postpone(name: str, root: Path, store: Path) -> None:
    (store / name).parent.mkdir(parents=True, exist_ok=True)
    vacated(root, name).symlink_to(store / name)


def vacated(root: Path, name: str) -> Path:
    """A free path in a copy. No link is left on the way, so no write can leave the copy."""
    path = root / name
    for folder in reversed(path.parents):
        if root in folder.parents and folder.is_symlink():
            folder.unlink()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    return path


def offer(origin: Path, within: Path, root: Path, store: Path) -> list[str]:
    """Gives a copy the working tree's untracked or ignored data at this path, if it has none.

    Code is never given, since it could be what differs between the versions.
    """
    is_inside = Path(os.path.realpath(root / within)).is_relative_to(root)
    if os.path.lexists(root / within) or not is_inside or not (origin / within).exists():
        return []
    tracked = git(origin, "ls-files", "-z", "--", f":(literal){within}").split("\0")
    names = [n for n in files_under(origin, origin / within) if n not in tracked and not is_code(n)]
    for name in names:
        postpone(name, root, store)
    return names


def supply(tree: Tree, complaint: str) -> tuple[bool, str]:
    """Copies in what a failed case seems to have missed.

    Returns whether anything was, and the path if that is data which this version does not hold.
    """
    if not (tree.data and _NOT_FOUND.search(complaint)):
        return False, ""
    origin, root, store = Path(tree.origin), Path(tree.root), Path(tree.data)
    quoted = re.findall(r"""['"<](.+?)['">]""", complaint)
    unquoted = re.findall(r"(?<!\S)\./[^\s'\"]+", complaint)  # as a worker masks its root
    paths = [Path(os.path.normpath(root / word)) for word in [*quoted, *unquoted]]
    for path in (path for path in paths if root in path.parents):
        missing = next((p for p in [*reversed(path.parents), path] if not os.path.lexists(p)), None)
        offered = missing and offer(origin, missing.relative_to(root), root, store)
        if fetch(tree, os.path.realpath(path)) or offered:
            return True, str(missing.relative_to(root)) if missing else ""
    # Compiled code does not always say which file it missed.
    return fetch_all(tree, root), ""


def fetch_all(tree: Tree, root: Path) -> bool:
    links = (root / name for name in files_under(root, root))
    return sum(fetch(tree, str(link.readlink())) for link in links if link.is_symlink()) > 0


def files_under(root: Path, path: Path) -> list[str]:
    """Files and links, relative to `root`. No link is followed."""
    if not path.is_dir():
        return [str(path.relative_to(root))]
    found = []
    for folder, folders, files in os.walk(path):
        folders[:] = [name for name in folders if name not in ("__pycache__", ".git")]
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        found += [os.path.relpath(os.path.join(folder, name), root) for name in [*files, *links]]
    return found
