"""Copies of a commit or of the working tree, made without touching the repository."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from adbench.model.errors import UserError
from adbench.model.file_kinds import is_code
from adbench.system.git import GitError, Repo, git
from adbench.versions import data
from adbench.versions.changes import WorkingTree

_LINKED_BYTES = 2**20  # a build's larger files are shared with its copies, as hard links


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


def snapshot(working: WorkingTree, target: Path, store: Path) -> None:
    """The working tree as it is now, less ignored files. `store` is for data that is left out."""
    tracked, untracked = _with_nested(working.repo, working.repo.tracked(), working.untracked)
    _copy(working.repo.root, tracked, untracked, target, store)


def copy_files(origin: Path, names: list[str], target: Path, store: Path) -> None:
    """Files of the working tree, tracked or not, to the same places under `target`."""
    _copy(origin, [], names, target, store)
    own_links(origin, target, store, names)


def own_links(origin: Path, root: Path, store: Path, names: Iterable[str]) -> None:
    """Has every link in a copy lead where it does in the working tree, but never back into that."""
    for name in names:
        link = root / name
        if not link.is_symlink() or store in link.readlink().parents:
            continue
        aim = Path(os.path.normpath((origin / name).parent / link.readlink()))
        # Only the part outside the repository is resolved: the rest may differ in this version.
        entrance = next((p for p in [*reversed(aim.parents), aim] if _is_in(p, origin)), None)
        if entrance:
            within = (entrance.resolve() / aim.relative_to(entrance)).relative_to(origin)
            if link.readlink().is_absolute() or not _is_in(link, root):
                data.offer(origin, within, root, store)
            aim = Path(os.path.relpath(root / within, link.parent))
        link.unlink()
        link.symlink_to(aim)


def add_built(built: Path, root: Path) -> None:
    """Lays what a build has left over a copy of the same version, whose own links stay."""
    for name in data.files_under(built, built):
        source, copy = built / name, root / name
        if not copy.is_symlink():
            data.vacated(root, name)
            if source.lstat().st_size > _LINKED_BYTES:
                os.link(source, copy)
            else:
                shutil.copy2(source, copy, follow_symlinks=False)


def _is_in(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(folder)


def _with_nested(repo: Repo, tracked: list[str], untracked: list[str]) -> list[list[str]]:
    """With each submodule, or other repository, replaced by its own files."""
    found: list[list[str]] = [[], []]
    for names, kept in zip((tracked, untracked), found, strict=True):
        for name in names:
            if (folder := repo.root / name).is_symlink() or not (folder / ".git").exists():
                kept.append(name)
                continue
            inner = Repo(folder)
            nested = _with_nested(inner, inner.tracked(), inner.untracked())
            for own, into in zip(nested, (kept, found[1]), strict=True):
                into += [os.path.join(name, each) for each in own]
    return found


def _copy(
    origin: Path, tracked: Iterable[str], untracked: list[str], target: Path, store: Path
) -> None:
    target.mkdir(parents=True, exist_ok=True)
    later = data.too_much(origin, [name for name in untracked if not is_code(name)])
    for name in {*tracked, *untracked}:
        source = origin / name
        if name in later:
            data.postpone(name, target, store)
        elif source.is_symlink() or source.is_file():
            shutil.copy(source, data.vacated(target, name), follow_symlinks=False)
