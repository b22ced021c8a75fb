"""Copies of a commit or of the working tree, made without touching the repository."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from adbench.errors import UserError
from adbench.git import GitError, Repo, git

_LINKED_BYTES = 16 * 2**20  # larger files are data, which is linked and not copied


def export(source: Path, commit: str, target: Path) -> None:
    """A commit's files and submodules. `git archive` would drop those marked export-ignore."""
    target.mkdir(parents=True, exist_ok=True)
    git_dir = git(source, "rev-parse", "--absolute-git-dir")
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        env = {
            "GIT_DIR": git_dir,
            "GIT_WORK_TREE": str(target),
            "GIT_INDEX_FILE": f"{folder}/index",
        }
        plain = ["core.sparseCheckout", "core.splitIndex", "core.fsmonitor"]
        settings = [word for key in plain for word in ("-c", f"{key}=false")]
        git(target, *settings, "read-tree", commit, env=env)
        git(target, *settings, "checkout-index", "--all", "--force", env=env)
        listing = git(target, *settings, "ls-files", "--stage", "-z", env=env)
    for line in listing.split("\0"):
        if line.startswith("160000"):
            details, path = line.split("\t", 1)
            _export_submodule(
                source / path, Path(git_dir, "modules", path), details.split()[1], target / path
            )


def _export_submodule(work_tree: Path, store: Path, commit: str, target: Path) -> None:
    source = work_tree if (work_tree / ".git").exists() else store
    if not source.exists():
        return  # never initialised here, so the working tree does without it too
    try:
        export(source, commit, target)
    except GitError:
        raise UserError(
            f"the submodule {work_tree.name} lacks commit {commit[:8]}: run `git fetch` in it"
        ) from None


def snapshot(repo: Repo, target: Path, ignoring: Sequence[Path] = ()) -> str:
    """The working tree as it is now, less ignored files. Returns a digest of its code."""
    digest = hashlib.sha256()
    target.mkdir(parents=True, exist_ok=True)
    tracked = set(repo.tracked(ignoring))
    for name in sorted({*tracked, *repo.untracked(ignoring)}):
        if os.path.lexists(repo.root / name):
            contents = _copy(repo.root / name, target / name)
            if name in tracked or repo.is_code(name):
                digest.update(os.fsencode(name) + b"\0" + contents)
    return digest.hexdigest()


def _copy(source: Path, copy: Path) -> bytes:
    """Returns something that changes when the contents do."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        copy.symlink_to(source.readlink())
        return os.fsencode(source.readlink())
    if not source.is_file():
        return snapshot(Repo(source), copy).encode() if (source / ".git").exists() else b""
    if source.stat().st_size > _LINKED_BYTES:
        copy.symlink_to(source)
        return str(source.stat().st_mtime_ns).encode()
    shutil.copy(source, copy)
    return copy.read_bytes()
