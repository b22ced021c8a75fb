"""Copies of a commit or of the working tree, made without touching the repository."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable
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


def snapshot(repo: Repo, target: Path, ignoring: Iterable[Path] = ()) -> str:
    """The working tree as it is now, less ignored files. Returns a digest of its contents."""
    digest = hashlib.sha256()
    target.mkdir(parents=True, exist_ok=True)
    listing = git(repo.root, "ls-files", "-coz", "--exclude-standard", *repo.pathspec(ignoring))
    environments = [
        os.path.dirname(name) + "/" for name in listing.split("\0") if name.endswith("/pyvenv.cfg")
    ]
    for name in sorted(set(listing.split("\0")) - {""}):
        source, copy = repo.root / name, target / name
        if name.startswith(tuple(environments)) or not os.path.lexists(source):
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        digest.update(os.fsencode(name) + b"\0")
        if source.is_symlink():
            copy.symlink_to(source.readlink())
            digest.update(os.fsencode(source.readlink()))
        elif source.is_dir():
            if (source / ".git").exists():
                digest.update(snapshot(Repo(source), copy).encode())
        elif source.stat().st_size > _LINKED_BYTES:
            copy.symlink_to(source)
            digest.update(str(source.stat().st_mtime_ns).encode())
        elif source.is_file():
            shutil.copy(source, copy)
            digest.update(copy.read_bytes())
    return digest.hexdigest()
