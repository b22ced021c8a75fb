"""Keeps an estimate's made-up values out of the user's files.

A case that saves a checkpoint would fill it with zeros. Unlike a test, it may use the network and
the caches of downloaded models.
"""

import errno
import os
import tempfile
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from adbench.model.api import Confined
from adbench.worker.confinement import guard, kernel, writable_paths


class FileGuard(guard.Guard):
    """For the rest of the process, its forks and all that they start."""

    def __init__(self, folders: Confined) -> None:
        downloads = _download_caches()
        writable = writable_paths([*folders, *downloads])
        super().__init__(guard.Rules(writable, "", kernel.restrict(writable, None), False, []))
        self._checks = self._file_checks
        os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(dir=folders.temporary)
        self.install()

    def refuse(self, action: str) -> None:
        why = f"an estimate has no real values, so it may not {action}"
        raise PermissionError(errno.EACCES, f"{why}: use a relative path, or leave that step out")


def _download_caches() -> list[str]:
    """Landlock can allow only a folder that exists."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    hub = Path(os.environ.get("HF_HOME") or home / "huggingface")
    torch = Path(os.environ.get("TORCH_HOME") or home / "torch")
    folders = [Path(os.environ.get("HF_HUB_CACHE") or hub / "hub"), hub / "xet", hub / "modules"]
    users = dict.fromkeys(folders, "huggingface_hub") | {torch / "hub": "torchvision"}
    for folder in (folder for folder, package in users.items() if PathFinder.find_spec(package)):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
    return list(map(str, users))
