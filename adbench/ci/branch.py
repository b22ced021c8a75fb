"""`adbench ci fetch` and `push`: the results branch, which only ever gains comparison files.

Each file has a name of its own, so writers never conflict; one that loses a race starts again.
"""

import os
import random
import tempfile
import time
from pathlib import Path

from adbench.commands import DONE
from adbench.config import Config
from adbench.model.errors import UserError
from adbench.results.formats.comparison import ESTIMATE_SUFFIX, SUFFIX
from adbench.results.store import Store
from adbench.system import files
from adbench.system.console import counted, say
from adbench.system.git import GitError, Repo, git
from adbench.versions.checkout import export

_FOLDER = "comparisons"
_ATTEMPTS = 12
_IDENTITY = {"NAME": "adbench", "EMAIL": "adbench@localhost"}


def fetch(config: Config, remote: str, branch: str) -> int:
    repo = config.repository()
    tip = _tip(repo, remote, branch)
    if tip is None:
        say(f"{remote} has no branch {branch} yet.")
        return DONE
    target = config.results / _FOLDER
    with files.explained(target):
        files.make_folder(target)
        with tempfile.TemporaryDirectory() as folder:
            export(repo.root, tip, Path(folder, "tree"))
            found = [p for p in _results_in(Path(folder, "tree", _FOLDER)) if not p.is_symlink()]
            for path in found:
                if not os.path.lexists(target / path.name):
                    files.write(target / path.name, path.read_bytes())
    say(f"{branch} holds {counted(len(found), 'comparison')}.")
    return DONE


def push(config: Config, remote: str, branch: str) -> int:
    repo = config.repository()
    folders = [
        f / name for f in Store.of(config).folders for name in (_FOLDER, "rankings", "estimates")
    ]
    stored = {path.name: path for folder in folders for path in _results_in(folder)}.values()
    local = [path for path in sorted(stored) if "-dirty" not in path.name]
    for attempt in range(_ATTEMPTS):
        tip = _tip(repo, remote, branch)
        listing = git(repo.root, "ls-tree", "-rz", "--name-only", tip).split("\0") if tip else []
        if any(name and not name.startswith(f"{_FOLDER}/") for name in listing):
            raise UserError(f"{branch} holds more than results: give --branch a branch of its own")
        new = [path for path in local if f"{_FOLDER}/{path.name}" not in listing]
        try:
            if new:
                commit = _commit(repo, tip, new)
                git(repo.root, "push", "--no-verify", "--", remote, f"{commit}:refs/heads/{branch}")
        except GitError as error:
            if attempt and _tip(repo, remote, branch) == tip:  # no race, so it will not get better
                raise UserError(
                    f"{error}. The results stay in {config.results}: check write access"
                ) from None
            time.sleep(random.uniform(0, 0.5 * (attempt + 1)))
        else:
            say(f"Added {counted(len(new), 'comparison')} to {branch}.")
            return DONE
    raise UserError(f"{branch} kept moving. The results stay in {config.results}: push again")


def _results_in(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*") if path.suffix in (SUFFIX, ESTIMATE_SUFFIX)]


def _tip(repo: Repo, remote: str, branch: str) -> str | None:
    ref = f"refs/heads/{branch}"
    listed = git(repo.root, "ls-remote", "--", remote, ref).split()
    if not listed:
        return None
    # The branch only moves forward, so fetching it brings the listed commit too.
    git(repo.root, "fetch", "--no-tags", "--no-write-fetch-head", "--refmap=", "--", remote, ref)
    return listed[0]


def _commit(repo: Repo, parent: str | None, paths: list[Path]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        env = {
            f"GIT_{role}_{k}": v for role in ("AUTHOR", "COMMITTER") for k, v in _IDENTITY.items()
        }
        env["GIT_INDEX_FILE"] = f"{folder}/index"
        git(repo.root, "read-tree", parent or "--empty", env=env)
        for path in paths:
            blob = git(repo.root, "hash-object", "-w", "--no-filters", "--", str(path.resolve()))
            git(
                repo.root,
                "update-index",
                "--add",
                "--cacheinfo",
                f"100644,{blob},{_FOLDER}/{path.name}",
                env=env,
            )
        tree = git(repo.root, "write-tree", env=env)
        message = f"Add {counted(len(paths), 'comparison')}"
        parents = ["-p", parent] if parent else []
        return git(
            repo.root, "commit-tree", "--no-gpg-sign", tree, *parents, "-m", message, env=env
        )
